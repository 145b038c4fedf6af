"""IDX, the format of MNIST: images and labels, one file after the other or in an archive."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from jobs.data.errors import DatasetError
from jobs.data.options import ReaderOptions
from jobs.data.readers.archives import expanding, included, is_archive, open_archive
from jobs.data.readers.raw import copy_rows, read_exactly
from jobs.data.writing import DatasetWriter
from jobs.spec.datasets import DatasetDescription

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read(path: Path, options: ReaderOptions, writer: DatasetWriter) -> DatasetDescription:
    rows: dict[str, int] = {}
    notes: list[str] = []
    for label, file in _files(path, options, writer.max_bytes, notes):
        while magic := file.read(4):
            if not _is_idx(magic):
                raise DatasetError(f"{label} is not IDX, or has bytes after its last array")
            shape = tuple(read_exactly(file, label, (magic[3],), np.dtype(">u4")).tolist())
            name = "y" if len(shape) == 1 else "x"
            if name in rows:
                raise DatasetError(
                    f"{label} has a second set of {'labels' if name == 'y' else 'images'}; send "
                    "one of each, or choose them from an archive with, say, include=train*",
                    option="include",
                )
            copy_rows(file, name, shape, np.dtype(_DTYPES[magic[2]]), writer)
            rows[name] = shape[0]
    if "x" not in rows:
        raise DatasetError("has no IDX images; send both files: cat IMAGES LABELS | curl -T - URL")
    if rows.get("y", rows["x"]) != rows["x"]:
        raise DatasetError(f"has {rows['x']} images but {rows['y']} labels; send a matching pair")
    arrays = tuple(writer.describe(name) for name in sorted(rows))
    return DatasetDescription(kind="arrays", rows=rows["x"], arrays=arrays, notes=tuple(notes))


def _is_idx(magic: bytes) -> bool:
    return len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _DTYPES and magic[3] > 0


def _files(
    path: Path, options: ReaderOptions, max_bytes: int, notes: list[str]
) -> Iterator[tuple[str, IO[bytes]]]:
    if not is_archive(path):
        if options.include:
            raise DatasetError("chooses from an archive, and this is none", option="include")
        with path.open("rb") as whole:
            yield "the file", whole
        return
    with open_archive(path, options, max_bytes) as members:
        for member in included(members, options.include):
            with member.open() as packed, expanding(packed) as file:
                if _is_idx(file.read(4)):
                    file.seek(0, io.SEEK_SET)
                    yield str(member.path), file
                elif len(notes) < 10:
                    notes.append(f"left out {member.path}, which is not IDX")
