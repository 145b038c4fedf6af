"""`python -m jobs.training.selfcheck KIND`: does this device compute what NumPy does?

It prints one line of JSON for each check. The model is a convolution whose kernel covers the whole
image, then a dense layer, which keeps the NumPy side short enough to check by eye.
"""

import json
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from jobs import channel
from jobs.data.writing import write_arrays
from jobs.protocol import Device
from jobs.spec.job import parse_spec
from jobs.spec.plan import Resources, plan_job
from jobs.training import backend
from jobs.training.assembly import train
from jobs.training.failures import explain
from jobs.training.group import Group
from jobs.training.link import WorkerLink

Arrays = dict[str, NDArray[np.float32]]
Curves = dict[str, list[float]]

STEPS, ROWS, LR, MAX_NORM, POISONED_STEP = 8, 16, 0.01, 1.0, 4
SHAPES = {"0.weight": (8, 2, 3, 3), "0.bias": (8,), "3.weight": (2, 8), "3.bias": (2,)}
LAYERS = [
    {"type": "conv2d", "channels": 8, "kernel": 3},
    {"type": "tanh"},
    {"type": "flatten"},
    {"type": "dense", "units": 2},
]
# Accelerators may multiply float32 with a 10-bit mantissa (TF32, HF32).
FLOAT32_TOLERANCE = {"cpu": 1e-4, "gpu": 5e-3, "ascend": 5e-3}
FLOAT16_TOLERANCE = 2e-2


def expected_curves(data: Arrays, start: Arrays) -> Curves:
    weights = [start[name].astype(np.float64).reshape(len(start[name]), -1) for name in SHAPES]
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    curves: Curves = {"loss": [], "grad_norm": []}
    batches = zip(
        data["x"].reshape(STEPS, ROWS, -1), data["y"].reshape(STEPS, ROWS, -1), strict=True
    )
    for t, (x, y) in enumerate(((x, y) for x, y in batches if np.isfinite(x).all()), start=1):
        hidden = np.tanh(weights[0] @ x.T + weights[1])
        error = weights[2] @ hidden + weights[3] - y.T
        outer = 2 * error / error.size
        inner = weights[2].T @ outer * (1 - hidden**2)
        gradients = [inner @ x, inner.sum(1)[:, None], outer @ hidden.T, outer.sum(1)[:, None]]
        norm = float(np.sqrt(sum(np.sum(gradient**2) for gradient in gradients)))
        curves["loss"].append(float(np.mean(error**2)))
        curves["grad_norm"].append(norm)
        for weight, mean, square, gradient in zip(weights, means, squares, gradients, strict=True):
            gradient *= MAX_NORM / max(norm, MAX_NORM)
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            weight -= LR * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
    return curves


def trained_curves(device: Device, dtype: str, data: Arrays, start: Arrays, folder: Path) -> Curves:
    document = {
        "network": {"type": "sequential", "layers": LAYERS},
        "init": {"weights": "start"},
        "data": {"dataset": "data", "global_batch_size": ROWS, "shuffle": False},
        "loss": {"type": "mse"},
        "optimizer": {"type": "adam", "lr": LR},
        "clip": {"type": "global_norm", "max_norm": MAX_NORM},
        "precision": {"dtype": dtype, "loss_scale": 128},
        "stop": {"steps": STEPS},
    }
    save_file(start, folder / "start")
    resources = Resources(dataset=write_arrays(folder / "data", data))
    task = channel.Train(
        job_id="selfcheck",
        spec=plan_job(parse_spec(document), resources).spec,
        device=device,
        folder=folder,
        dataset=folder / "data",
        init_weights=folder / "start",
    )
    ours, theirs = socket.socketpair()
    closed = threading.Event()
    train(task, WorkerLink(theirs, on_close=closed.set), Group())
    ours.shutdown(socket.SHUT_WR)
    closed.wait()
    theirs.shutdown(socket.SHUT_WR)
    curves: Curves = {}
    for message in map(channel.TO_WORKER.validate_json, ours.makefile("rb")):
        if isinstance(message, channel.StepsDone):
            for name, values in message.steps.values.items():
                curves.setdefault(name, []).extend(value for value in values if value is not None)
    return curves


def run_checks(device: Device) -> Iterator[tuple[str, bool, str]]:
    backend.bind(device)
    generator = np.random.default_rng(0)
    start = {
        name: generator.standard_normal(shape, np.float32) / 3 for name, shape in SHAPES.items()
    }
    data = {
        "x": generator.standard_normal((STEPS * ROWS, 2, 3, 3), np.float32),
        "y": generator.standard_normal((STEPS * ROWS, 2), np.float32),
    }
    data["x"][(POISONED_STEP - 1) * ROWS] = np.nan
    expected = expected_curves(data, start)
    for dtype, tolerance in (
        ("float32", FLOAT32_TOLERANCE[device.kind]),
        ("float16", FLOAT16_TOLERANCE),
    ):
        with tempfile.TemporaryDirectory() as folder:
            curves = trained_curves(device, dtype, data, start, Path(folder))
        skipped = [step for step, flag in enumerate(curves["skipped"], start=1) if flag]
        yield f"{dtype} skips a NaN batch", skipped == [POISONED_STEP], f"skipped steps: {skipped}"
        for name, curve in expected.items():
            error = np.max(np.abs(np.delete(curves[name], POISONED_STEP - 1) / curve - 1))
            yield (
                f"{dtype} {name}",
                bool(error <= tolerance),
                f"off by {error:.1e}, of {tolerance:.0e} allowed",
            )


def main() -> None:
    device = Device.model_validate({"kind": sys.argv[1], "index": 0, "name": sys.argv[1]})
    results: list[tuple[str, bool, str]] = []
    try:
        results.extend(run_checks(device))
    except Exception as error:
        results.append(("training", False, explain(error).message))
    for name, ok, detail in results:
        print(json.dumps({"name": name, "ok": ok, "detail": detail}))
    sys.exit(not all(ok for _, ok, _ in results))


if __name__ == "__main__":
    main()
