"""Training speed through the API, side by side with its rivals. `make bench` runs it.

python -m benchmarks.speed --rivals VENV [--rounds 5] [PART ...]
"""

import argparse
import io
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks import metrics_store
from benchmarks.contenders import workload
from benchmarks.metrics_store import medians
from jobs.protocol import Device
from jobs.worker.environment import trainer_environment
from tests.support.cluster import ENDED, ROOT, Cluster, digits_spec, eventually

CORES = len(os.sched_getaffinity(0))
STEPS = {"mlp": 3000, "cnn": 100}
# The stock script's convolutions take seconds a step on AVX-512.
STOCK_STEPS = {"mlp": 800, "cnn": 30}


@contextmanager
def serving(*flags, **worker):
    with TemporaryDirectory() as folder, Cluster(folder) as cluster:
        cluster.add_worker(*flags, **worker)
        images, labels = workload.fashion()
        np.savez(archive := io.BytesIO(), x=images, y=labels)
        cluster.call("PUT", "/v1/datasets/fashion?format=npz", content=archive.getvalue())
        cluster.train(workload.job_spec("mlp", 1))  # The worker fetches the data.
        yield cluster


def wait_for_quiet():
    """A worker loads its next trainer after each job, which must not count against anyone."""
    eventually(lambda: psutil.cpu_percent(0.5) < 20, seconds=600, what="an idle machine")


def follow(cluster, spec, pause):
    """Submit and poll. Returns when it was submitted, and each step's times done and seen."""
    wait_for_quiet()
    submitted, job_id = time.time(), cluster.submit(spec)
    times, query = [], {"limit": 10_000, "names": "loss"}
    while len(times) < spec["stop"]["steps"]:
        time.sleep(pause)
        reply = cluster.call("GET", f"/v1/jobs/{job_id}/metrics", params=query).json()
        seen, query["after"] = time.time(), reply["next"]
        times += [(point["time"], seen) for point in reply["points"]]
        assert reply["points"] or cluster.job(job_id)["state"] != "failed", cluster.job(job_id)
    cluster.succeed(job_id)
    done = [datetime.fromisoformat(moment).timestamp() for moment, _ in times]
    return submitted, np.array(done), np.array([seen for _, seen in times])


def job_rate(cluster, spec):
    return workload.rate(follow(cluster, spec, pause=1)[1])


def contender(name, network, steps, python=sys.executable, env=None):
    wait_for_quiet()
    began = time.time()
    command = [python, "-m", f"benchmarks.contenders.{name}", network, str(steps)]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout.splitlines()[-1])
    return result | {"start": result["first_step_at"] - began}


def show(measure, ours, other, ratio):
    print(f"| {measure} | {ours} | {other} | {ratio} |", flush=True)


def throughput(network, options):
    def rate(*arguments, **keywords):
        return lambda: contender(*arguments, **keywords)["rate"]

    steps, slot = STEPS[network], Device(kind="cpu", index=0, name="bare", threads=CORES)
    with serving(threads=CORES) as cluster:
        ours, bare, stock, pytorch = medians(
            options.rounds,
            partial(job_rate, cluster, workload.job_spec(network, steps)),
            rate("bare", network, steps, env=trainer_environment(slot)),
            rate("stock", network, STOCK_STEPS[network]),
            rate("pytorch", network, steps, python=options.rivals / "bin" / "python"),
        )
    measure = f"Steps/s, {network.upper()}"
    show(measure, f"{ours:.1f}", f"stock script: {stock:.1f}", f"{ours / stock:.2f}×")
    show(measure, f"{ours:.1f}", f"PyTorch: {pytorch:.1f}", f"{ours / pytorch:.2f}×")
    show(measure, f"{ours:.1f}", f"bare loop: {bare:.1f}", f"costs {1 - ours / bare:.1%}")


def latency(options):
    def first_loss():
        submitted, _, seen = follow(cluster, workload.job_spec("mlp", 500), pause=0.05)
        return seen[0] - submitted

    with serving(threads=CORES) as cluster:
        ours, stock = medians(
            options.rounds, first_loss, lambda: contender("stock", "mlp", 20)["start"]
        )
        _, done, seen = follow(cluster, workload.job_spec("mlp", 10_000), pause=0.02)
    show("Seconds to the first loss", f"{ours:.2f}", f"stock: {stock:.2f}", f"{ours / stock:.2f}×")
    median, high, longest = 1000 * np.percentile(seen - done, [50, 99, 100])
    spread = f"median {median:.0f}, 99% {high:.0f}, longest {longest:.0f}"
    show("ms from a step to its poller", spread, "", "")


def ranks(options):
    spec = workload.job_spec("cnn", 30, batch=256)
    with serving("--label=slots=two", slots=2, threads=CORES // 2) as cluster:
        # MindSpore runs two threads at least, so a lone rank must be held to its share of cores.
        cluster.add_worker("--label=slots=one", threads=CORES // 2)
        pair = {"parallel": {"devices": 2}, "worker_labels": {"slots": "two"}}
        two, one = medians(
            options.rounds,
            partial(job_rate, cluster, spec | pair),
            partial(job_rate, cluster, spec | {"worker_labels": {"slots": "one"}}),
        )
    show(
        "Steps/s, CNN, batch 256, 2 ranks", f"{two:.2f}", f"1 rank: {one:.2f}", f"{two / one:.2f}×"
    )


def exchange(options):
    spec = workload.job_spec("cnn", 300) | {"network": {"type": "lenet"}}
    window = {"weights": "lenet", "pull": ["*"], "push": ["*"], "every_steps": 1}
    with serving(threads=CORES) as cluster:
        start = cluster.train(spec | {"stop": {"steps": 1}})["id"]
        model = cluster.call("GET", f"/v1/jobs/{start}/model").content
        cluster.call("PUT", "/v1/weights/lenet", content=model)
        rates = medians(
            options.rounds,
            partial(job_rate, cluster, spec | {"exchange": window}),
            partial(job_rate, cluster, spec),
        )
    ours, alone = (1000 / rate for rate in rates)
    measure = "ms a step, LeNet, pulling and pushing all of it"
    show(measure, f"{ours:.1f}", f"without: {alone:.1f}", f"adds {ours - alone:.1f} ms")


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
    show("MB, trainer", growth, "", "")
    show("MB, service meanwhile", f"at most {service.max():.0f}", "", "")


def store(options):
    with TemporaryDirectory() as folder:
        metrics_store.against_mlflow(Path(folder), options.rivals / "bin" / "mlflow", 1_000_000)


def scale(options):
    with TemporaryDirectory() as folder:
        metrics_store.against_a_tenth(Path(folder), jobs=10_000, steps=10_000_000)


PARTS = {name: partial(throughput, name) for name in STEPS} | {
    part.__name__: part for part in (latency, ranks, exchange, store, scale, memory)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--rivals", type=lambda path: Path(path).absolute(), required=True)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    print("| Measure | stepcell | Against | |\n|---|---|---|---|")
    for name in options.parts or PARTS:
        PARTS[name](options)


if __name__ == "__main__":
    main()
