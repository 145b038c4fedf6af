"""How long a loss takes to show."""

import time
from datetime import datetime

import numpy as np

from benchmarks.contenders import workload
from benchmarks.speed.measuring import CORES, compare, serving, show, wait_for_quiet
from benchmarks.turns import Script

STARTS = 5


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def follow(cluster, spec, pause):
    """Submit and poll. Returns when it was submitted, and each step's times done and seen."""
    wait_for_quiet()
    submitted, job_id = time.time(), cluster.submit(spec)
    times, query = [], {"limit": 10_000, "names": "loss"}
    while len(times) < spec["stop"]["steps"]:
        time.sleep(pause)
        reply = cluster.call("GET", f"/v1/jobs/{job_id}/metrics", params=query).json()
        seen, query["after"] = time.time(), reply["next"]
        times += [(moment(point["time"]), seen) for point in reply["points"]]
        assert reply["points"] or cluster.job(job_id)["state"] != "failed", cluster.job(job_id)
    cluster.succeed(job_id)
    return submitted, *np.transpose(times)


def latency(options):
    def first_loss():
        submitted, _, seen = follow(cluster, workload.job_spec("mlp", 500), pause=0.05)
        return seen[0] - submitted

    def first_step():
        wait_for_quiet()
        script = Script("stock", "mlp")
        script.finish()
        return script.seconds_to_first_step

    with serving(threads=CORES) as cluster:
        ours, stock = np.transpose([(first_loss(), first_step()) for _ in range(STARTS)])
        _, done, seen = follow(cluster, workload.job_spec("mlp", 10_000), pause=0.02)
    compare("Seconds to the first loss", ours, "stock script", stock)
    median, high, longest = 1000 * np.percentile(seen - done, [50, 99, 100])
    spread = f"median {median:.0f}, 99% {high:.0f}, longest {longest:.0f}"
    show("ms from a step to its poller", spread)


def waits(cluster, job_id):
    """For each attempt, the seconds from its start to its first loss."""
    done = np.array([moment(point["time"]) for point in cluster.points(job_id, names="loss")])
    events = cluster.items(job_id, "events")
    starts = [moment(event["time"]) for event in events if event["type"] == "running"]
    return [done[done > start][0] - start for start in starts]


def trials(options):
    """A sweep's first trial is the cold start, though its trainer has loaded MindSpore."""
    spec = workload.job_spec("mlp", 300)
    spec["data"] |= {"validation": {"fraction": 0.01}}
    sweep = {
        "spec": spec,
        "space": {"optimizer.lr": {"type": "choice", "values": [0.001, 0.003, 0.01]}},
        "search": {"type": "grid"},
        "concurrency": 1,
        "halving": {"min_steps": 100, "factor": 3},
    }
    rows = []
    with serving(threads=CORES) as cluster:
        for _ in range(STARTS):
            wait_for_quiet()
            url = cluster.call("POST", "/v1/sweeps", json=sweep).headers["location"]
            ended = cluster.call("GET", url, params={"wait": 100}).json()
            by_trial = [waits(cluster, trial["job"]) for trial in ended["trials"]]
            cold, *following = (attempts[0] for attempts in by_trial)
            (promoted,) = (wait for attempts in by_trial for wait in attempts[1:])
            rows.append((cold, np.mean(following), promoted))
    cold, following, promoted = np.transpose(rows)
    compare("Seconds to the first loss of a sweep's next trial", following, "its first", cold)
    compare("The same, of a promoted trial", promoted, "its first", cold)
