"""What every contender trains, and how it is timed. Needs only NumPy.

A contender is run as `python -m benchmarks.contenders.NAME NETWORK`. Once warmed up, it prints when
its first step was done; at SIGTERM, it prints when each was.
"""

import gzip
import json
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
BATCH, LEARNING_RATE, MAX_NORM = 64, 0.001, 1.0
WARM_UP_STEPS = 10
TEXTS_IN_A_BATCH, TOKENS = 4, 128
RELU, POOL = {"type": "relu"}, {"type": "max_pool2d", "kernel": 2}


def dense(units):
    return {"type": "dense", "units": units}


def conv(channels):
    return {"type": "conv2d", "channels": channels, "kernel": 5, "padding": 2}


LAYERS = {
    "mlp": [{"type": "flatten"}, dense(256), RELU, dense(128), RELU, dense(10)],
    "cnn": [
        *(conv(32), RELU, POOL, conv(64), RELU, POOL),
        *({"type": "flatten"}, dense(128), RELU, dense(10)),
    ],
}


ROW_BY_ROW = [
    {"type": "reshape", "shape": [28, 28]},
    {"type": "lstm", "units": 128, "output": "last"},
    dense(10),
]
NETWORKS = {name: {"type": "sequential", "layers": layers} for name, layers in LAYERS.items()} | {
    # Nothing was tuned for these two.
    "resnet8": {"type": "resnet", "blocks": 1},
    "lstm": {"type": "sequential", "layers": ROW_BY_ROW},
    # For the dry run, where the size of the images makes no difference.
    "resnet18": {"type": "resnet", "channels": [64, 128, 256, 512], "blocks": 2, "stem": "large"},
}


def job_spec(network, steps, batch=BATCH):
    return {
        "network": NETWORKS[network],
        "data": {"dataset": "fashion", "global_batch_size": batch, "drop_last": True},
        "loss": {"type": "cross_entropy"},
        "optimizer": {"type": "adam", "lr": LEARNING_RATE},
        "clip": {"type": "global_norm", "max_norm": MAX_NORM},
        "stop": {"steps": steps},
    }


def lora_spec():
    """With the weight set `base`, and `texts()` as the dataset `texts`."""
    sampler = {"type": "chat", "length": TOKENS + 1}
    return job_spec("mlp", 1) | {
        "network": {"type": "pretrained", "weights": "base"},
        "lora": {"rank": 8, "alpha": 16, "match": ["*.q_proj", "*.v_proj"]},
        "data": {"dataset": "texts", "global_batch_size": TEXTS_IN_A_BATCH, "sampler": sampler},
        "optimizer": {"type": "adam", "lr": LEARNING_RATE / 10},
    }


def texts():
    """As JSON lines. Each has more than TOKENS tokens, so that no contender pads."""
    sums = np.random.default_rng(0).integers(100, size=(256, 30, 2))
    lines = (" ".join(f"{a} and {b} make {a + b}." for a, b in row) for row in sums)
    return "".join(json.dumps({"text": line}) + "\n" for line in lines)


def fashion():
    """The training images as bytes, and their labels."""

    def read(name, header_bytes):
        content = gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    return read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8).astype(np.int32)


def shuffled_batches(images, labels):
    scaled, rng = images.astype(np.float32) / 255, np.random.default_rng(0)
    while True:
        order = rng.permutation(len(labels))
        for rows in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            yield scaled[rows], labels[rows]


def run(train):
    """`train(network, images, labels)` yields the loss of each step, without end."""
    began = time.time()
    images, labels = fashion()
    # stepcell unpacks a dataset once, at its upload, so no contender is charged for that.
    unpacking = time.time() - began
    times, stop = [], threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    for loss in train(sys.argv[1], images, labels):
        assert math.isfinite(loss)
        times.append(time.time())
        if len(times) == WARM_UP_STEPS:
            print(times[0] - unpacking, flush=True)
        if stop.is_set():
            print(json.dumps(times), flush=True)
            os._exit(0)
