"""Arrays that lie in a stream as plain bytes, as in NPY and IDX files."""

import math
from typing import IO, Any

import numpy as np

from jobs.data.errors import DatasetError
from jobs.data.readers.archives import MAX_ITEM_BYTES
from jobs.data.stored import Array
from jobs.data.writing import BLOCK_BYTES, DatasetWriter

MAX_AXES = 8


def rows_per_block(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    if min(shape) < 1 or not dtype.itemsize or len(shape) > MAX_AXES:
        raise DatasetError(
            f"{name!r} has shape {list(shape)}; an array needs values, and {MAX_AXES} axes at most"
        )
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    if row_bytes > MAX_ITEM_BYTES:
        raise DatasetError(f"one row of {name!r} has over {MAX_ITEM_BYTES:,} bytes")
    return max(1, BLOCK_BYTES // row_bytes)


def read_exactly(file: IO[bytes], name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if len(content := file.read(size)) < size:
        raise DatasetError(f"{name!r} is cut short: it has fewer values than its header says")
    return np.frombuffer(content, dtype).reshape(shape)


def copy_rows(
    file: IO[bytes], name: str, shape: tuple[int, ...], dtype: np.dtype[Any], writer: DatasetWriter
) -> None:
    step = rows_per_block(name, shape, dtype)
    # Wider floats are stored as float32.
    writer.expect(math.prod(shape) * min(dtype.itemsize, 4 if dtype.kind == "f" else 8))
    for start in range(0, shape[0], step):
        block_shape = (min(step, shape[0] - start), *shape[1:])
        writer.append(name, read_exactly(file, name, block_shape, dtype))
