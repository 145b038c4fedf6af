"""Time per batch, and resident memory while a 2 GB dataset is converted and read.

python benchmarks/data_feed.py    # needs 7 GB in the temporary folder
"""

import json
import statistics
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import numpy as np
import psutil

from jobs.data.batches import Batches, open_batches
from jobs.data.options import Conversion, ReaderOptions
from jobs.spec.data import Augment, Data

MIB = 2**20
BATCH = 64


def write_npz(path: Path, rows: int, shape: tuple[int, ...]) -> None:
    block = np.random.default_rng(0).integers(0, 256, (1000, *shape), np.uint8)
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("x.npy", "w", force_zip64=True) as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (rows, *shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(rows // len(block)):
                file.write(block.tobytes())
        with archive.open("y.npy", "w") as file:
            np.save(file, np.arange(rows) % 10)


def convert(upload: Path, stored: Path) -> float:
    """Run the converter as the service does, and return its peak resident MiB."""
    order = Conversion(
        upload=upload, stored=stored, options=ReaderOptions(format="npz"), max_bytes=2**40
    )
    peak = 0
    with psutil.Popen([sys.executable, "-m", "jobs.data.convert"], stdin=subprocess.PIPE) as child:
        child.stdin.write(order.model_dump_json().encode())
        child.stdin.close()
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.01)
    return peak / MIB


def no_source(*_: object) -> NoReturn:
    raise AssertionError("these jobs read a dataset")


def opened(stored: Path, augment: Augment | None = None) -> Batches:
    return open_batches(
        Data(dataset="benchmark", global_batch_size=BATCH, augment=augment),
        seed=0,
        classification=True,
        dataset=stored,
        validation_dataset=None,
        load_source=no_source,
    )


def one_epoch(batches: Batches) -> dict[str, float]:
    process, seconds, resident = psutil.Process(), [], []
    for step in range(1, batches.steps_per_epoch + 1):
        start = time.perf_counter()
        batches.training(step, 0, BATCH)
        seconds.append(time.perf_counter() - start)
        if step % 100 == 1:
            resident.append(process.memory_info().rss / MIB)
    return {
        "median_ms_per_batch": round(statistics.median(seconds) * 1000, 3),
        "resident_mib_first": round(resident[0]),
        "resident_mib_most": round(max(resident)),
    }


def main() -> None:
    for rows, shape in [(700_000, (3, 32, 32)), (60_000, (28, 28))]:
        with TemporaryDirectory() as folder:
            upload, stored = Path(folder, "upload"), Path(folder, "stored")
            write_npz(upload, rows, shape)
            result = {
                "converter_peak_mib": round(convert(upload, stored)),
                "stored_mib": round(stored.stat().st_size / MIB),
                "plain": one_epoch(opened(stored)),
                "augmented": one_epoch(opened(stored, Augment(flip=True, crop_padding=4))),
            }
        print(f"{rows} rows of {shape}:", json.dumps(result))


if __name__ == "__main__":
    main()
