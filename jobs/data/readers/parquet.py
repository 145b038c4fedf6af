"""Parquet. Its cells pass through text, so that they mean what they would in a CSV."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from jobs.data.errors import DatasetError
from jobs.data.options import ReaderOptions
from jobs.data.readers.cells import Block
from jobs.data.readers.columns import BLOCK_CELLS, Table, store_table
from jobs.data.writing import DatasetWriter
from jobs.spec.datasets import DatasetDescription

_PANDAS_INDEX = "__index_level_"


def read(path: Path, options: ReaderOptions, writer: DatasetWriter) -> DatasetDescription:
    try:
        return _read(pl.scan_parquet(path, glob=False), options, writer)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise DatasetError(f"the file is not Parquet, or is damaged: {cause}") from None


def _read(scan: pl.LazyFrame, options: ReaderOptions, writer: DatasetWriter) -> DatasetDescription:
    kept, notes = {}, []
    for position, (name, dtype) in enumerate(scan.collect_schema().items()):
        if name.startswith(_PANDAS_INDEX):
            notes.append(f"left out {name}, the index")
        elif dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            notes.append(f"left out {name}, which holds {dtype}; upload such values as NPZ")
        else:
            kept[name] = position, dtype
    writer.expect(scan.select(pl.len()).collect().item() * len(kept) * 8)
    texts = scan.select(pl.nth(position).cast(pl.String) for position, _ in kept.values())

    def blocks() -> Iterator[Block]:
        start = 1
        for frame in texts.collect_batches(chunk_size=BLOCK_CELLS // len(kept)):
            if frame.height:
                cells = frame.select(pl.concat_list(pl.all()).explode()).to_series()
                yield Block(cells, list(range(start, start := start + frame.height)))

    words = [name for name, (_, dtype) in kept.items() if not dtype.is_numeric()]
    update = {"decimal": "point", "categorical": [*options.categorical, *words]}
    table = Table(names=list(kept), blocks=blocks, place="row", usual_mark="point", notes=notes)
    return store_table(table, options.model_copy(update=update), writer)
