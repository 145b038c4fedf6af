"""Real trainers that pull and push."""

import numpy as np
import pytest

from tests.support.cluster import digits_spec
from tests.support.weights import Weights

LAYERS = [
    {"type": "reshape", "shape": [1, 8, 8]},
    {"type": "conv2d", "channels": 2, "kernel": 3, "name": "conv1"},
    {"type": "relu"},
    {"type": "flatten"},
    {"type": "dense", "units": 10, "name": "fc1"},
]
SHAPES = {
    "conv1.weight": (2, 1, 3, 3),
    "conv1.bias": (2,),
    "fc1.weight": (10, 72),
    "fc1.bias": (10,),
}
CLIENT = {"pull": ["*"], "push": ["*"], "push_as": "average"}
SERVER = {"pull": ["conv*"], "push": ["fc*"]}


def random_tensors(seed, prefix=""):
    rng = np.random.default_rng(seed)
    tensors = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in SHAPES.items()}
    return part(tensors, prefix)


def part(tensors, prefix):
    return {name: tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def same(tensors, others):
    return tensors.keys() == others.keys() and all(
        np.array_equal(tensor, others[name]) for name, tensor in tensors.items()
    )


def exchanging(weights, exchange, windows, **changes):
    return digits_spec(
        network={"type": "sequential", "layers": LAYERS},
        exchange={"weights": weights.name, "every_steps": 5, **exchange},
        stop={"steps": 5 * windows},
        **changes,
    )


def waiting(code="waiting_for_round", step=0):
    return lambda job: (job["reason"] or {}).get("code") == code and job["step"] >= step


@pytest.fixture
def weights(cluster, request):
    weights = Weights(cluster.http, request.node.name)
    weights.put(random_tensors(0))
    return weights


def test_a_job_changes_only_what_it_pulls_and_pushes_and_sees_a_patch(cluster, weights):
    # The job's pull waits for a round, which holds it between windows for as long as we like.
    weights.policy(participants=2)
    exchange = {**SERVER, "push_as": "average"}
    job_id = cluster.submit(exchanging(weights, exchange, 2, freeze=["conv*"]))
    cluster.wait(job_id, waiting(step=5))
    patch = random_tensors(1, "conv")
    weights.patch(patch | {"fc1.bias": np.full(10, 100, np.float32)})
    weights.policy(participants=1)
    cluster.succeed(job_id)

    model, stored = cluster.model(job_id), weights.tensors()
    assert same(part(model, "conv"), patch)
    assert np.abs(model["fc1.bias"]).max() < 1
    assert same(stored, model)


def test_with_two_ranks_a_plain_push_overwrites_only_its_own_tensors(cluster, weights):
    job = cluster.train(exchanging(weights, SERVER, 3, parallel={"devices": 2}))

    model, stored = cluster.model(job["id"]), weights.tensors()
    assert weights.describe()["version"] == 4
    assert same(part(stored, "fc"), part(model, "fc"))
    assert same(part(stored, "conv"), random_tensors(0, "conv"))
    # Adam moves a weight by about its rate at most, so this is five steps from the last pull.
    drift = np.abs(model["conv1.weight"] - stored["conv1.weight"]).max()
    assert 0 < drift < 5 * 0.003 * 1.5


def test_tensors_to_push_are_checked_before_the_first_step(cluster, weights):
    # As with a `python` network, the submit cannot know of the misfit: it comes later.
    weights.policy(participants=1, hybrid=True)
    job_id = cluster.submit(exchanging(weights, SERVER, 1))
    weights.put(random_tensors(0) | {"fc1.bias": np.zeros(3, np.float32)})
    weights.policy(participants=1)
    job = cluster.wait(job_id, lambda job: job["state"] == "failed")
    assert (job["reason"]["code"], job["step"]) == ("invalid_spec", 0)
    assert "exchange.push: 'fc1.bias' is stored as [3]" in job["reason"]["message"]


def test_a_waiting_job_can_be_paused_and_cancelled_and_says_when_it_is_stranded(cluster, weights):
    weights.policy(participants=2)
    short, long = (cluster.submit(exchanging(weights, CLIENT, windows)) for windows in (1, 3))
    cluster.succeed(short)
    stranded = cluster.wait(long, waiting("round_deadlock", step=10))
    assert short in stranded["reason"]["message"]

    cluster.act(long, "pause")
    assert cluster.wait(long, lambda job: job["state"] == "paused")["step"] == 10
    cluster.act(long, "resume")
    cluster.wait(long, lambda job: job["attempt"] == 2 and waiting("round_deadlock")(job))
    assert weights.describe()["round"]["clients"] == [f"job:{long}"]
    assert cluster.act(long, "cancel")["state"] == "cancelled"


def test_jobs_that_wait_on_one_another_take_turns_on_too_few_devices(cluster, weights):
    weights.policy(participants=1, hybrid=True)
    lone_slot = {"worker_labels": {"only": "slot"}}
    worker = cluster.add_worker("--label", "only=slot")
    try:
        server = cluster.submit(exchanging(weights, SERVER, 1, freeze=["conv*"], **lone_slot))
        cluster.wait(server, waiting())
        client = cluster.submit(exchanging(weights, CLIENT, 1, **lone_slot))
        assert cluster.succeed(server)["attempt"] == 2
        cluster.succeed(client)
    finally:
        worker.stop()

    stored = weights.tensors()
    assert same(part(stored, "conv"), part(cluster.model(client), "conv"))
    assert same(stored, cluster.model(server))
