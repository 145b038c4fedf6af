"""A small job for each named network, with data that suits it."""

import tempfile
from pathlib import Path

import numpy as np

from jobs.data.writing import write_arrays
from jobs.spec.job import parse_spec
from jobs.spec.plan import Resources, plan_job

ROWS = 5
_random = np.random.default_rng(0)


def normal(*shape):
    return _random.standard_normal(shape, np.float32)


def separation(lengths, speakers=2, samples=23):
    """The padding is noise, which shows wherever it is not ignored."""
    sources = normal(len(lengths), speakers, samples) + 0.5
    return {"mixture": sources.sum(1), "lengths": np.array(lengths, np.int32), "y": sources}


def _combinations():
    """Of 3 frames: all of them, then two or three of the pairs."""
    pairs = np.array([[0, 1, -1], [0, 2, -1], [1, 2, -1]])
    combinations = np.full((ROWS, 2, 3, 3), -1, np.int32)
    combinations[:, 0, 0] = [0, 1, 2]
    combinations[:, 1] = [_random.permutation(pairs) for _ in range(ROWS)]
    combinations[::2, 1, 2] = -1
    return combinations


_LABELS = np.arange(ROWS) % 3
_TEXT = np.arange(ROWS * 7).reshape(ROWS, 7) ** 2 % 13 % 7
_BACKBONE = [{"type": "conv2d", "channels": 2, "kernel": 3}, {"type": "tanh"}]

# The network's options, its loss and its data.
NETWORKS = {
    "mlp": (
        {"hidden": [5, 4], "activation": "tanh"},
        "mse",
        {"x": normal(ROWS, 2, 3), "y": normal(ROWS, 3, 2)},
    ),
    "lenet": ({}, "cross_entropy", {"x": normal(ROWS, 16, 16), "y": _LABELS}),
    "resnet": (
        {"channels": [2, 3], "blocks": 1},
        "cross_entropy",
        {"x": normal(ROWS, 2, 5, 6), "y": _LABELS},
    ),
    "transformer": (
        {"width": 8, "depth": 2, "heads": 2, "hidden": 5},
        "cross_entropy",
        {"x": _TEXT[:, :-1], "y": _TEXT[:, 1:]},
    ),
    "trn": (
        {"backbone": _BACKBONE, "features": 4, "hidden": 5},
        "cross_entropy",
        {"frames": normal(ROWS, 3, 2, 4, 5), "combinations": _combinations(), "y": _LABELS},
    ),
    "svoice": (
        {"features": 8, "kernel": 4, "chunk": 4, "hidden": 3, "depth": 2},
        "si_snr",
        separation([23, 6, 10, 11, 16]),
    ),
    "dbpn": (
        {"features": 3, "channels": 2, "stages": 2},
        "l1",
        {"x": normal(ROWS, 2, 3, 4), "y": normal(ROWS, 2, 6, 8)},
    ),
}


def small_job(name, network=None, **sections):
    """A spec of one SGD step over all rows, and its arrays. `network` changes the options."""
    options, loss, arrays = NETWORKS[name]
    document = {
        "network": {"type": name} | options | (network or {}),
        "data": {"dataset": "train", "global_batch_size": ROWS, "shuffle": False},
        "loss": {"type": loss},
        "optimizer": {"type": "sgd", "lr": 0.1},
        "stop": {"steps": 1},
    }
    return document | sections, arrays


def plan_for(document, arrays):
    with tempfile.TemporaryDirectory() as folder:
        dataset = write_arrays(Path(folder) / "dataset", arrays)
    return plan_job(parse_spec(document), Resources(dataset=dataset))
