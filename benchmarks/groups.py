"""Runs 2-rank jobs in a row, and checks that each leaves no process or port behind.

python -m benchmarks.groups [--jobs 20]
"""

import argparse
import contextlib
import statistics
import time
from tempfile import TemporaryDirectory

import psutil

from tests.support.cluster import Cluster, digits_spec, eventually

RANKS = 2


def listening_ports(worker):
    ports = set()
    for process in worker.offspring():
        with contextlib.suppress(psutil.NoSuchProcess):
            ports |= {s.laddr.port for s in process.net_connections() if s.status == "LISTEN"}
    return ports


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20)
    spec = digits_spec(parallel={"devices": RANKS}, stop={"steps": 100}, max_restarts=0)
    with TemporaryDirectory() as folder, Cluster(folder) as cluster:
        worker = cluster.add_worker(slots=RANKS)
        results, seconds = [], []
        for _ in range(parser.parse_args().jobs):
            began = time.monotonic()
            results.append(cluster.result(cluster.submit(spec)))
            seconds.append(time.monotonic() - began)
            assert not worker.trainers()
            assert not listening_ports(worker)
            # All that may remain is a warm trainer for each slot, with its keeper.
            eventually(lambda: len(worker.offspring()) == 2 * RANKS, what="an idle worker")
        assert all(result == results[0] for result in results)
        assert worker.stop() == 0
        assert not worker.offspring()
    print(
        f"{len(results)} jobs succeeded with the same bits and left nothing; seconds a job: "
        f"median {statistics.median(seconds):.1f}, longest {max(seconds):.1f}"
    )


if __name__ == "__main__":
    main()
