"""Runs exported models as their users would, with nothing of stepcell."""

import subprocess
import sys

import numpy as np
import onnxruntime

_PLAIN_SCRIPT = """
import sys
import mindspore as ms
import numpy as np

ms.set_context(mode=ms.GRAPH_MODE)
for path in sys.argv[1:]:
    network = ms.nn.GraphCell(ms.load(path))
    inputs = np.load(path + ".npz").values()
    np.save(path + ".npy", network(*map(ms.Tensor, inputs)).asnumpy())
"""


def run_onnx(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def run_mindir(inputs_by_path):
    """The output of each file, from one process."""
    for path, inputs in inputs_by_path.items():
        np.savez(f"{path}.npz", **inputs)
    script = subprocess.run(
        [sys.executable, "-c", _PLAIN_SCRIPT, *inputs_by_path], capture_output=True, text=True
    )
    assert script.returncode == 0, script.stderr
    return {path: np.load(f"{path}.npy") for path in inputs_by_path}
