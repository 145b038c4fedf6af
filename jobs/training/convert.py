"""`python -m jobs.training.convert IN.ckpt OUT.safetensors`: a MindSpore checkpoint as weights."""

import sys
import tempfile
from pathlib import Path

import mindspore as ms
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save


def read_ckpt(path: Path) -> dict[str, NDArray[np.generic]]:
    """Every tensor under its own name, floats as float32. Text entries are left out."""
    with tempfile.TemporaryDirectory() as folder:
        # MindSpore insists on the suffix, of the file that a link leads to as well.
        copy = Path(folder, "model.ckpt")
        copy.write_bytes(path.read_bytes())
        try:
            entries = ms.load_checkpoint(str(copy), crc_check=True)
        except (ValueError, RuntimeError) as error:
            cause = "not a MindSpore checkpoint, or one that is empty, damaged or encrypted"
            raise ValueError(cause) from error
    arrays = {}
    for name, entry in entries.items():
        if isinstance(entry, ms.Tensor):
            is_float = entry.dtype in (ms.float16, ms.bfloat16, ms.float32, ms.float64)
            arrays[name] = np.array((entry.float() if is_float else entry).asnumpy(), order="C")
    if not arrays:
        raise ValueError("the checkpoint holds no tensors")
    return arrays


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: python -m jobs.training.convert IN.ckpt OUT.safetensors")
    ms.set_device("CPU")
    try:
        Path(sys.argv[2]).write_bytes(save(read_ckpt(Path(sys.argv[1]))))
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
