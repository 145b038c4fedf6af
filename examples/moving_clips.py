"""Generates clips whose class is told only by the order of their frames.

A square visits eight places in a row, among noise. The classes are four orders of those visits.
Everything else is drawn without regard to the class, so a model that ignores order gets 25%.

    python examples/moving_clips.py clips-train.npz --clips 4000 --seed 0
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SIZE, SQUARE = 16, 3
ORDERS = {
    "rightwards": [0, 1, 2, 3, 4, 5, 6, 7],
    "leftwards": [7, 6, 5, 4, 3, 2, 1, 0],
    "right-and-back": [0, 2, 4, 6, 7, 5, 3, 1],
    "left-and-back": [7, 5, 3, 1, 0, 2, 4, 6],
}


def frames_from_left_to_right(random: np.random.Generator) -> NDArray[np.uint8]:
    frames = random.integers(0, 96, (8, SIZE, SIZE), np.uint8)
    last = SIZE - SQUARE
    lefts = np.sort(random.choice(last + 1, len(frames), replace=False))
    tops = np.linspace(*random.integers(0, last + 1, 2), len(frames)).astype(int)
    brightness = random.integers(160, 256)
    for frame, top, left in zip(frames, tops, lefts, strict=True):
        frame[top : top + SQUARE, left : left + SQUARE] = brightness
    return frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the NPZ to write")
    parser.add_argument("--clips", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    labels = random.choice(list(ORDERS), arguments.clips)
    clips = [frames_from_left_to_right(random)[ORDERS[label]] for label in labels]
    np.savez(arguments.file, x=np.array(clips), y=labels)


if __name__ == "__main__":
    main()
