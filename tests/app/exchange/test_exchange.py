"""Jobs' pulls and pushes, by workers that speak the protocol and train nothing."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import numpy as np
from safetensors.numpy import load, save

from tests.support.api import eventually, expect, get_job, small_spec, submit
from tests.support.protocol_worker import ProtocolWorker
from tests.support.weights import Weights, filled, levels

SHAPES = {"0.weight": (10, 64), "0.bias": (10,)}
CLIENT = {"weights": "fleet", "pull": ["*"], "push": ["*"], "push_as": "average"}
SERVER = {"weights": "fleet", "pull": ["*.weight"], "push": ["*.bias"]}


class Party:
    """A job on a worker of its own."""

    def __init__(self, client, exchange):
        own = {"party": uuid4().hex}
        self.worker = ProtocolWorker(client, own["party"], labels=own)
        self.worker.claim()
        self.client, self.id = client, submit(client, exchange=exchange, worker_labels=own)
        self.lease = self.worker.start()
        self.lease.report()
        self.shapes = SHAPES if exchange["push"] == ["*"] else {"0.bias": (10,)}

    def pull(self, window, wait=0):
        response = self.lease.request("GET", f"/exchange/{window}", params={"wait": wait})
        if response.status_code == 204:
            return None
        assert response.status_code == 200, response.text
        self.version = int(response.headers["weights-version"])
        return levels(load(response.content))

    def push(self, window, value, samples=1, status=204):
        params = {"samples": samples, "version": self.version}
        body = save(filled(self.shapes, value))
        return expect(
            self.lease.request("PUT", f"/exchange/{window}", params=params, content=body), status
        )

    def train(self, window, value, samples=1):
        assert self.pull(window) is not None
        self.push(window, value, samples)

    def restart(self):
        self.worker.restart()
        eventually(lambda: self.worker.claim().start)
        (self.lease,) = self.worker.holding.values()

    @property
    def reason(self):
        return get_job(self.client, self.id)["reason"]

    @property
    def event_types(self):
        return [e["type"] for e in expect(self.client.get(f"/v1/jobs/{self.id}/events"))["items"]]


def fleet(client, **policy):
    weights = Weights(client)
    weights.put(filled(SHAPES, 0))
    if policy:
        weights.policy(**policy)
    return weights


def test_a_push_counts_once_even_from_a_later_attempt(client):
    weights, job = fleet(client), Party(client, SERVER)
    assert job.pull(0) == {"0.weight": 0}
    job.push(0, 1)
    job.push(0, 2)
    job.train(1, 3)
    stale = job.lease
    job.restart()
    job.train(0, 4)
    job.train(1, 5)

    assert weights.describe()["version"] == 3
    assert levels(weights.tensors()) == {"0.weight": 0, "0.bias": 3}
    job.lease = stale
    job.push(2, 6, status=409)


def test_a_push_is_answered_with_the_next_pull_unless_that_must_wait(client):
    def push_and_pull(party, window, value):
        params = {"samples": 1, "version": party.version, "then_pull": window + 1}
        body = save(filled(party.shapes, value))
        return party.lease.request("PUT", f"/exchange/{window}", params=params, content=body)

    fleet(client, participants=2)
    ann, bob = Party(client, CLIENT), Party(client, CLIENT)
    assert ann.pull(0) == bob.pull(0) == {"0.weight": 0, "0.bias": 0}

    assert push_and_pull(ann, 0, 1).status_code == 204
    for _ in range(2):  # The second is a replay.
        reply = push_and_pull(bob, 0, 5)
        assert levels(load(reply.content)) == {"0.weight": 3, "0.bias": 3}
        assert reply.headers["weights-version"] == "2"


def test_an_exchange_that_cannot_work_is_refused(sqlite_client):
    def refusal(exchange):
        response = sqlite_client.post("/v1/jobs", json=small_spec(exchange=exchange))
        return expect(response, 422)["errors"][0]["field"]

    assert refusal(SERVER) == "exchange.weights"
    weights = fleet(sqlite_client)
    assert refusal(CLIENT) == "exchange.push_as"
    weights.put({name: np.zeros(shape) for name, shape in SHAPES.items()})
    assert refusal(SERVER) == "exchange.pull"

    fleet(sqlite_client, participants=1)
    job = Party(sqlite_client, {**CLIENT, "pull": []})
    assert job.pull(0) == {}
    assert "NaN" in job.push(0, np.nan, status=422)["detail"]
    expect(sqlite_client.delete(f"{weights.url}/policy"), 409)
    weights.put(filled({"0.weight": (1,), "0.bias": (10,)}, 0))
    job.push(0, 1, status=422)


def test_a_hybrid_round_goes_from_the_clients_to_the_server_and_back(client):
    weights = fleet(client, participants=2, hybrid=True)
    ann, bob, server = (Party(client, exchange) for exchange in (CLIENT, CLIENT, SERVER))

    ann.train(0, 1, samples=3)
    assert ann.pull(1) is server.pull(0) is None
    waiting = {"code": "waiting_for_round", "message": "Round 1 of fleet has 1 of 2 updates."}
    assert ann.reason == server.reason == waiting

    with ThreadPoolExecutor() as pool:
        mean = pool.submit(server.pull, 0, wait=60)
        bob.train(0, 5)
    assert mean.result() == {"0.weight": 2}
    assert server.reason is None
    assert ann.pull(1) is None
    assert "held for a server-side job" in ann.reason["message"]

    server.push(0, 9)
    assert ann.pull(1) == {"0.weight": 2, "0.bias": 9}
    assert ann.reason is None
    assert server.pull(1) is None
    assert weights.describe()["round"]["number"] == 2

    # Waiting in a replayed window would be waiting for a push that does not count.
    server.restart()
    server.train(0, 100)
    assert server.pull(1) is None
    assert weights.describe()["version"] == 3


def test_a_late_push_is_noted_and_the_job_goes_on(client):
    weights, slow = fleet(client, participants=1), Party(client, CLIENT)
    slow.pull(0)
    weights.update(filled(SHAPES, 1))
    slow.push(0, 100)

    assert "late_push" in slow.event_types
    assert slow.pull(1) == {"0.weight": 1, "0.bias": 1}


def test_a_job_says_so_when_those_that_it_waits_for_are_paused_or_gone(client):
    weights = fleet(client, participants=2)
    ann, bob = Party(client, CLIENT), Party(client, CLIENT)
    for job in (ann, bob):
        job.train(0, 1)
    ann.train(1, 4)

    expect(client.post(f"/v1/jobs/{bob.id}/pause"))
    bob.lease.hand_back()
    assert ann.pull(2) is None
    assert f"Paused, and so not pushing: {bob.id}" in ann.reason["message"]

    expect(client.post(f"/v1/jobs/{bob.id}/cancel"))
    assert ann.pull(2) is ann.pull(2) is None
    assert ann.reason["code"] == "round_deadlock"
    assert f"{bob.id} (cancelled)" in ann.reason["message"]
    assert ann.event_types.count("round_deadlock") == 1

    weights.policy(participants=1)
    assert ann.pull(2) == {"0.weight": 4, "0.bias": 4}
    assert ann.reason is None


def test_clients_say_so_when_the_server_side_job_is_missing_or_done(sqlite_client):
    fleet(sqlite_client, participants=1, hybrid=True)
    ann = Party(sqlite_client, CLIENT)
    ann.train(0, 1)
    assert ann.pull(1) is None
    assert ann.reason["code"] == "waiting_for_round"
    assert "There is no such job" in ann.reason["message"]

    server = Party(sqlite_client, SERVER)
    server.train(0, 2)
    server.lease.succeed()
    ann.train(1, 3)
    assert ann.pull(2) is None
    assert ann.reason["code"] == "round_deadlock"
