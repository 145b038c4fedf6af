"""Do two handwritten digits show the same number? A two-input Cell, and a source of pairs.

`python pairs.py pairs.ckpt` writes a checkpoint, in place of one from your earlier training.
"""

import sys

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from sklearn.datasets import load_digits


class Matcher(nn.Cell):
    def __init__(self, width=32):
        super().__init__()
        self.encoder = nn.SequentialCell(nn.Dense(64, width), nn.ReLU(), nn.Dense(width, width))
        self.head = nn.Dense(width, 1)
        self.loss = nn.BCEWithLogitsLoss()

    def construct(self, left, right, same):
        """The inputs, then the target. Returns the mean loss."""
        return self.loss(self.predict(left, right), same)

    def predict(self, left, right):
        """What an export computes: a logit for each pair."""
        return self.head(ops.square(self.encoder(left) - self.encoder(right))).reshape(-1)


class DigitPairs:
    """Pairs among the images `first` to `last`; every other one is a match."""

    def __init__(self, first, last, pairs):
        digits = load_digits()
        self.images = (digits.data[first:last] / 16).astype(np.float32)
        self.labels = digits.target[first:last]
        self.pairs = pairs

    def __len__(self):
        return self.pairs

    def __getitem__(self, index):
        # Seeded by the index, so that a row is the same on every device and after a restart.
        random, same = np.random.default_rng(index), index % 2 == 0
        left = random.integers(len(self.labels))
        right = random.choice(np.flatnonzero((self.labels == self.labels[left]) == same))
        return self.images[left], self.images[right], float(same)


if __name__ == "__main__":
    ms.set_seed(1)
    ms.save_checkpoint(Matcher(), sys.argv[1])
