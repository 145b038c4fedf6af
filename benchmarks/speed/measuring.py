"""What the parts share: a service with the data, taking turns, and the rows of the table."""

import io
import os
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.contenders import workload
from benchmarks.turns import take_turns
from jobs.protocol import Device
from jobs.worker.environment import trainer_environment
from tests.support.cluster import Cluster, eventually

CORES = len(os.sched_getaffinity(0))
TURNS = 5


@contextmanager
def serving(*flags, **worker):
    with TemporaryDirectory() as folder, Cluster(folder, lease_seconds=600) as cluster:
        # A simulated card leaves files in the current directory.
        cluster.add_worker(*flags, **worker, prefix=("env", f"--chdir={folder}"))
        images, labels = workload.fashion()
        np.savez(archive := io.BytesIO(), x=images, y=labels)
        cluster.call("PUT", "/v1/datasets/fashion?format=npz", content=archive.getvalue())
        cluster.train(workload.job_spec("mlp", 1))  # The worker fetches the data.
        yield cluster


def tuned():
    """A rival gets a trainer's thread count and huge pages."""
    return trainer_environment(Device(kind="cpu", index=0, name="rival", threads=CORES))


def wait_for_quiet():
    """A worker loads its next trainer after each job, which must not count against anyone."""
    eventually(lambda: psutil.cpu_percent(0.5) < 20, seconds=600, what="an idle machine")


def in_turns(rounds, *starts, **options):
    """A process can be a tenth faster than its twin for life, so each round starts new ones."""
    wait_for_quiet()
    return np.hstack([take_turns(TURNS, *starts, **options) for _ in range(rounds)])


def show(measure, ours, other="", ratio=""):
    print(f"| {measure} | {ours} | {other} | {ratio} |", flush=True)


def with_spread(values, unit="×", digits=2):
    low, median, high = np.percentile(values, [25, 50, 75])
    return f"{median:.{digits}f}{unit} ({low:.{digits}f}–{high:.{digits}f})"


def compare(measure, ours, rival, theirs):
    ours, theirs = np.array(ours), np.array(theirs)
    medians = f"{np.median(ours):.4g}", f"{rival}: {np.median(theirs):.4g}"
    show(measure, *medians, with_spread(ours / theirs))
