"""A million steps: storing them, viewing them, and the memory that they take."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks import metrics_store
from benchmarks.speed.measuring import show
from tests.support.cluster import ENDED, Cluster, digits_spec


def memory(options):
    with TemporaryDirectory() as folder, Cluster(folder) as cluster:
        worker = cluster.add_worker()
        job_id = cluster.submit(
            digits_spec(network={"type": "mlp", "hidden": []}, stop={"steps": 1_000_000})
        )
        cluster.wait(job_id, lambda job: job["step"] > 10_000)
        processes = (*worker.trainers(), psutil.Process(cluster.service.process.pid))
        samples = []
        while cluster.job(job_id)["step"] < 990_000:
            assert cluster.job(job_id)["state"] not in ENDED
            samples.append([process.memory_info().rss / 1e6 for process in processes])
            time.sleep(1)
    trainer, service = np.transpose(samples)
    growth = f"{trainer[0]:.0f} at step 10,000, at most {trainer.max():.0f} up to 990,000"
    show("MB, trainer", growth)
    show("MB, service meanwhile", f"at most {service.max():.0f}")


def store(options):
    with TemporaryDirectory() as folder:
        metrics_store.against_mlflow(Path(folder), options.python.with_name("mlflow"), 1_000_000)


def scale(options):
    with TemporaryDirectory() as folder:
        metrics_store.against_a_tenth(Path(folder), jobs=10_000, steps=10_000_000)
