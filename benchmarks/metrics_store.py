"""Measures the metrics store over HTTP, side by side with an MLflow server. Both use SQLite."""

import json
import os
import signal
import sqlite3
import statistics
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from functools import partial

import httpx
import numpy as np
import psutil

from jobs.worker.outbox import MAX_REPORT_STEPS
from tests.support.cluster import Cluster, digits_spec, eventually
from tests.support.programs import free_port
from tests.support.protocol_worker import ProtocolWorker

METRICS = 7
# MLflow takes at most 1,000 values in a request.
MLFLOW_BATCH = 1000 // METRICS
# Only to fill long jobs quickly: a worker closes a report at MAX_REPORT_STEPS.
FULL_BATCH = 6000
JSON = {"Content-Type": "application/json"}


def batch(first, count):
    """Steps as a trainer reports them, with noise that does not compress."""
    rng, step = np.random.default_rng(first), np.arange(first, first + count)
    norm = rng.lognormal(0, 0.5, count)
    floats = {
        "loss": 0.2 + step**-0.3 * rng.lognormal(0, 0.3, count),
        "grad_norm": norm,
        "lr": 1e-3 * np.cos(step / 7e5) ** 2,
        "step_seconds": rng.uniform(7e-4, 1e-3, count),
    }
    counters = {"clipped": norm > 2, "skipped": step < 0, "epoch": step // 938 + 1}
    values = {name: column.astype(np.float32).tolist() for name, column in floats.items()}
    values |= {name: column.astype(int).tolist() for name, column in counters.items()}
    times = 1.8e9 + step * 1e-3 + rng.uniform(0, 3e-4, count)
    return {"step": step.tolist(), "time": times.tolist(), "values": values}


class Log:
    """A run to log to. Only the requests are timed, not the making of their bodies."""

    last_step = 0

    def add(self, count, batch_size, **options):
        """Returns the values stored per second."""
        seconds, end = 0, self.last_step + count
        while self.last_step < end:
            steps = batch(self.last_step + 1, min(batch_size, end - self.last_step))
            seconds += timed(self.request(steps, **options))
            self.last_step = steps["step"][-1]
        return count * METRICS / seconds


class StepcellLog(Log):
    def __init__(self, cluster, **spec):
        self.job_id = cluster.submit(digits_spec(stop={"steps": 10**9}, **spec))
        self.lease = ProtocolWorker(cluster.http, self.job_id).start()
        self.get = partial(cluster.http.get, f"/v1/jobs/{self.job_id}/metrics")

    def request(self, steps):
        self.lease.sequence += 1
        body = json.dumps({"sequence": self.lease.sequence, "steps": steps})
        return partial(self.lease.request, "POST", "/reports", content=body, headers=JSON)


class MlflowLog(Log):
    def __init__(self, http):
        self.http = http
        created = http.post("/api/2.0/mlflow/runs/create", json={"experiment_id": "0"})
        self.run_id = created.raise_for_status().json()["run"]["info"]["run_id"]

    def request(self, steps, only=None):
        metrics = [
            {"key": name, "value": value, "step": step, "timestamp": int(seconds * 1000)}
            for name, column in steps["values"].items()
            if only in (None, name)
            for step, seconds, value in zip(steps["step"], steps["time"], column, strict=True)
        ]
        body = json.dumps({"run_id": self.run_id, "metrics": metrics})
        return partial(self.http.post, "/api/2.0/mlflow/runs/log-batch", content=body, headers=JSON)

    def view(self):
        query = {"run_ids": self.run_id, "metric_key": "loss", "max_results": 1000}
        return self.http.get("/ajax-api/2.0/mlflow/metrics/get-history-bulk-interval", params=query)


@contextmanager
def mlflow_server(program, database):
    port = free_port()
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with database.with_suffix(".log").open("w") as log:
        server = subprocess.Popen(
            [program, "server", f"--backend-store-uri=sqlite:///{database}", f"-p{port}", "-w1"],
            cwd=database.parent,
            env=os.environ | quiet,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def is_up():
        assert server.poll() is None, database.with_suffix(".log").read_text()
        with suppress(httpx.TransportError):
            return http.get("/health").is_success

    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False
        ) as http:
            eventually(is_up, seconds=600, what="MLflow")
            yield http
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def timed(request):
    start = time.perf_counter()
    request().raise_for_status()
    return time.perf_counter() - start


def medians(rounds, *measures):
    """Each measure's median, with the measures taking turns."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def alternating(repeats, *measures):
    """The medians after a round of warming up."""
    medians(1, *measures)
    return medians(repeats, *measures)


def milliseconds(repeats, *requests):
    return [1000 * s for s in alternating(repeats, *(partial(timed, r) for r in requests))]


def database_bytes(path):
    with closing(sqlite3.connect(path)) as database:
        pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return database.execute(pages).fetchone()[0]


def show(measure, ours, other, note):
    print(f"| {measure} | {ours:,.1f} | {other:,.1f} | {note} |", flush=True)


def against_mlflow(folder, program, steps):
    databases = (folder / "service" / "stepcell.db", folder / "mlflow.db")
    with (
        Cluster(folder, lease_seconds=3600) as cluster,
        mlflow_server(program, databases[1]) as http,
    ):
        ours, theirs = StepcellLog(cluster), MlflowLog(http)
        empty = [database_bytes(path) for path in databases]
        share = max(steps // 500, MLFLOW_BATCH)
        full, small, mlflow = alternating(
            5,
            partial(ours.add, 4 * FULL_BATCH, MAX_REPORT_STEPS),
            partial(ours.add, 5 * share, MLFLOW_BATCH),
            partial(theirs.add, share, MLFLOW_BATCH),
        )
        show("Values/s, a worker's full reports", full, mlflow, f"{full / mlflow:.0f}× as many")
        show("Values/s, 994 values a request", small, mlflow, f"{small / mlflow:.0f}× as many")
        size, their_size = (
            (database_bytes(path) - before) / (log.last_step * METRICS)
            for path, before, log in zip(databases, empty, (ours, theirs), strict=True)
        )
        show("Bytes per value", size, their_size, f"1/{their_size / size:.0f}")

        ours, theirs = StepcellLog(cluster), MlflowLog(http)
        ours.add(steps, FULL_BATCH)
        theirs.add(steps, 1000, only="loss")  # A seventh of the data, to save time.
        one, every, mlflow = milliseconds(
            7,
            partial(ours.get, params={"max_points": 1000, "names": "loss"}),
            partial(ours.get, params={"max_points": 1000}),
            theirs.view,
        )
        view = f"ms, 1,000-point view of {steps:,} steps"
        show(f"{view}: loss", one, mlflow, f"{mlflow / one:.0f}× as fast")
        show(f"{view}: all seven (MLflow: loss)", every, mlflow, f"{mlflow / every:.0f}× as fast")


def fill(cluster, jobs, steps):
    """Ended jobs, then ten that share the steps. Returns the requests to time."""
    for _ in range(jobs - 10):
        cluster.act(cluster.submit(digits_spec()), "cancel")
    for _ in range(10):
        log = StepcellLog(cluster)
        log.add(steps // 10, FULL_BATCH)
    cursor = log.get(params={"after_step": log.last_step}).json()["next"]
    log.add(100, 100)
    assert len(log.get(params={"after": cursor}).json()["points"]) == 100
    return {
        "job list": partial(cluster.http.get, "/v1/jobs"),
        "poll for 100 new steps": partial(log.get, params={"after": cursor}),
    }


def against_a_tenth(folder, jobs, steps):
    for name in ("large", "small"):
        (folder / name).mkdir()
    with (
        Cluster(folder / "large", lease_seconds=3600) as large,
        Cluster(folder / "small", lease_seconds=3600) as small,
    ):
        many, few = fill(large, jobs, steps), fill(small, jobs // 10, steps // 10)
        for name in many:
            at_large, at_small = milliseconds(101, many[name], few[name])
            measure = f"ms, {name}, {jobs:,} jobs and {steps:,} steps"
            show(measure, at_large, at_small, f"{at_large / at_small:.2f}× the time")
        memory = psutil.Process(large.service.process.pid).memory_info().rss
        print(f"| MB, the larger service | {memory / 1e6:.0f} | | |")
