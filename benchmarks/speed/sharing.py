"""Jobs that share their work: two ranks, and an exchange of weights."""

from functools import partial

import numpy as np

from benchmarks.contenders import workload
from benchmarks.speed.measuring import CORES, compare, in_turns, serving, show, with_spread
from benchmarks.turns import Job


def ranks(options):
    spec = workload.job_spec("cnn", 1, batch=256)
    # MindSpore runs two threads at least, so a lone rank must be held to its share of cores.
    with serving(slots=2, threads=CORES // 2) as pair, serving(threads=CORES // 2) as lone:
        two, one = in_turns(
            options.rounds,
            partial(Job, pair, spec | {"parallel": {"devices": 2}}),
            partial(Job, lone, spec),
        )
    compare("Steps/s, CNN, batch 256, 2 ranks", two, "1 rank", one)


def exchange(options):
    spec = workload.job_spec("cnn", 1) | {"network": {"type": "lenet"}}
    window = {"weights": "lenet", "pull": ["*"], "push": ["*"], "every_steps": 1}
    with serving(threads=CORES) as cluster, serving(threads=CORES) as other:
        model = cluster.call("GET", f"/v1/jobs/{cluster.train(spec)['id']}/model").content
        cluster.call("PUT", "/v1/weights/lenet", content=model)
        ours, alone = 1000 / in_turns(
            options.rounds,
            partial(Job, cluster, spec | {"exchange": window}),
            partial(Job, other, spec),
        )
    measure = "ms a step, LeNet, pulling and pushing all of it"
    added = f"adds {with_spread(ours - alone, ' ms', 1)}"
    show(measure, f"{np.median(ours):.1f}", f"without: {np.median(alone):.1f}", added)
