"""Sweeps on a worker that trains nothing: a trial's score is a formula of its values."""

import json
import math
import random
import time

import pytest
import yaml

from jobs.spec.features import SOFTWARE_FEATURES
from tests.support.api import (
    act,
    eventually,
    expect,
    get_job,
    refused_fields,
    serving,
    small_spec,
    token_headers,
)
from tests.support.datasets import npz_bytes
from tests.support.protocol_worker import ProtocolWorker

RATES = {"optimizer.lr": {"type": "float", "low": 1e-4, "high": 1, "log": True}}
TOTAL = 1000


def sweep_of(**changes):
    return {"spec": small_spec(), "space": RATES, "trials": 9, "concurrency": 3} | changes


def choices(path, *values):
    return {path: {"type": "choice", "values": values}}


def grid_of_rates(*rates, **changes):
    return (
        sweep_of(space=choices("optimizer.lr", *rates), search={"type": "grid"}, trials=None)
        | changes
    )


def start(client, document, **options):
    return "/v1/sweeps/" + expect(client.post("/v1/sweeps", json=document, **options), 201)["id"]


def loss_of(rate, step):
    return round(abs(math.log10(rate) + 2) + 10 / step, 4)


def worker_of(client):
    return ProtocolWorker(client, devices=8, features=SOFTWARE_FEATURES)


def train(lease, diverges=lambda rate, step: False):
    given = lease.assignment
    rate, last = given.spec.optimizer.lr, min(given.pause_at or TOTAL, TOTAL)
    if diverges(rate, last):
        return lease.fail("diverged", "Steps 1 to 10 were all non-finite")
    first = given.checkpoint.step + 1 if given.checkpoint else 1
    lease.steps(first, last, **{"val_loss": loss_of(rate, last)} if last == TOTAL else {})
    lease.checkpoint(last)
    if last == TOTAL:
        return lease.succeed()
    reason = {"code": "at_rung", "message": "waits"}
    lease.report(outcome={"status": "stopped", "reason": reason, "score": loss_of(rate, last)})
    return lease.worker.holding.pop(lease.id)


def run(client, url, worker, chance=None, faults=0.0, **options):
    """Trials end in an order that `chance` decides."""
    chance, deadline = chance or random.Random(0), time.monotonic() + 120
    while not (sweep := expect(client.get(url)))["ended_at"]:
        assert time.monotonic() < deadline, sweep
        worker.claim(0 if worker.holding else 0.05)
        assert len(worker.holding) <= sweep["definition"]["concurrency"]
        if worker.holding and chance.random() < 0.6:
            lease = chance.choice(list(worker.holding.values()))
            if chance.random() < faults:
                lease.fail("trainer_crashed")
            else:
                train(lease, **options)
    return sweep


def rates(trials):
    return [trial["values"]["optimizer.lr"] for trial in trials]


@pytest.mark.slow
def test_halving_promotes_the_best_whoever_is_quickest_and_whichever_process_acts(make_client):
    client, _other_process = make_client(), make_client()
    worker, results = worker_of(client), []
    document = sweep_of(spec=small_spec(max_restarts=99), trials=18, halving={"min_steps": 20})
    for seed in (0, 1):
        sweep = run(client, start(client, document), worker, random.Random(seed), seed / 5)
        results.append([{**trial, "job": None} for trial in sweep["trials"]])
    assert results[0] == results[1]

    ranked = sorted(sweep["trials"], key=lambda trial: loss_of(*rates([trial]), 1))
    assert [trial["steps"] for trial in ranked] == [TOTAL, 180, *[60] * 4, *[20] * 12]
    assert [trial["rank"] for trial in ranked] == list(range(1, 19))
    assert [trial["state"] for trial in ranked] == ["succeeded", *["pruned"] * 17]
    assert all(t["score"] == loss_of(*rates([t]), t["steps"]) for t in ranked)
    assert (sweep["state"], sweep["best"]) == ("succeeded", ranked[0])
    assert (sweep["rungs"], sweep["steps_used"]) == ([20, 60, 180], 1660)
    kept = [expect(client.get(f"/v1/jobs/{t['job']}/checkpoints"))["items"] for t in ranked]
    assert [bool(checkpoints) for checkpoints in kept] == [True, *[False] * 17]

    jobs = expect(client.get("/v1/jobs", params={"label": f"sweep={sweep['id']}"}))["items"]
    assert sorted(job["id"] for job in jobs) == sorted(trial["job"] for trial in ranked)
    assert expect(client.get("/v1/jobs?trials=false"))["items"] == []
    assert yaml.safe_load(client.get(f"/v1/jobs/{jobs[0]['id']}/spec").text)["labels"] == {}
    newest = expect(client.get("/v1/sweeps?limit=1"))
    older = expect(client.get("/v1/sweeps", params={"after": newest["next"]}))["items"]
    assert [each["steps_used"] for each in newest["items"] + older] == [1660, 1660]
    assert newest["items"][0]["best"] == ranked[0] | {"rank": None}


@pytest.mark.slow
def test_tpe_closes_in_on_the_best_rate(sqlite_client):
    document = sweep_of(trials=30, concurrency=1)
    sweep = run(sqlite_client, start(sqlite_client, document), worker_of(sqlite_client))
    misses = [abs(math.log10(rate) + 2) for rate in rates(sweep["trials"])]
    # Random draws miss by 1 on average.
    assert sum(misses[10:]) / 20 < 0.6
    assert sweep["best"]["number"] == misses.index(min(misses))


def test_the_next_best_takes_over_from_a_promoted_trial_that_diverges(sqlite_client):
    url = start(sqlite_client, grid_of_rates(0.01, 0.02, -1, 0.5, halving={"min_steps": 20}))
    sweep = run(
        sqlite_client,
        url,
        worker_of(sqlite_client),
        diverges=lambda rate, step: rate == 0.01 and step > 20,
    )
    found = {t["values"]["optimizer.lr"]: (t["state"], t["score"]) for t in sweep["trials"]}
    assert found == {
        0.02: ("succeeded", loss_of(0.02, TOTAL)),
        0.5: ("pruned", loss_of(0.5, 20)),
        0.01: ("failed", None),
        -1: ("invalid", None),
    }
    assert [warning["code"] for warning in sweep["warnings"]] == ["invalid_trials"]


def test_a_sweep_whose_trials_all_fail_says_why(sqlite_client):
    url = start(sqlite_client, sweep_of(trials=3, halving={"min_steps": 20}))
    sweep = run(sqlite_client, url, worker_of(sqlite_client), diverges=lambda *_: True)
    assert (sweep["state"], sweep["best"], sweep["reason"]["code"]) == ("failed", None, "diverged")
    assert "was cancelled. Trial 2: Steps 1 to 10" in sweep["reason"]["message"]


def states(client, url):
    return [trial["state"] for trial in expect(client.get(url))["trials"]]


def test_trials_that_are_cancelled_or_deleted_by_hand_rank_last(sqlite_client):
    client, worker = sqlite_client, worker_of(sqlite_client)
    url = start(
        client, grid_of_rates(0.01, 0.02, 0.03, 0.5, concurrency=4, halving={"min_steps": 9})
    )
    eventually(lambda: worker.claim() and len(worker.holding) == 4)
    leases = {lease.assignment.spec.optimizer.lr: lease for lease in worker.holding.values()}
    train(leases[0.01])
    assert "Fork it" in act(client, leases[0.01].job_id, "resume", 409)["detail"]
    for rate in (0.01, 0.02):
        act(client, leases[rate].job_id, "cancel")
    expect(client.delete(f"/v1/jobs/{leases[0.02].job_id}"), 204)
    eventually(lambda: expect(client.get(url))["best"] is None)
    refused = client.post(f"/v1/jobs/{leases[0.01].job_id}/fork", json={"step": 9})
    assert "were freed" in refused_fields(refused)["step"]
    sweep = run(client, url, worker)
    assert rates([sweep["best"]]) == [0.03]
    assert sorted(states(client, url)) == ["cancelled", "cancelled", "pruned", "succeeded"]


def test_pausing_cancelling_and_deleting_reach_the_trials(client):
    url = start(client, sweep_of(halving={"min_steps": 20}))
    eventually(lambda: states(client, url) == ["queued"] * 3)
    ProtocolWorker(client, "older").claim()
    assert "halving" in expect(client.get(url))["reason"]["message"]
    assert expect(client.post(f"{url}/pause"))["state"] == "paused"
    assert states(client, url) == ["paused"] * 3
    expect(client.post(f"{url}/resume"))
    worker = worker_of(client)
    eventually(lambda: worker.claim() and worker.holding)
    train(next(iter(worker.holding.values())))
    eventually(lambda: len(states(client, url)) == 4)

    expect(client.delete(url), 409)
    assert expect(client.post(f"{url}/cancel"))["best"]["steps"] == 20
    assert {job["state"] for job in expect(client.get("/v1/jobs"))["items"]} == {"cancelled"}
    expect(client.post(f"{url}/resume"), 409)
    expect(client.delete(url), 204)
    assert expect(client.get("/v1/jobs"))["items"] == []
    expect(client.get(url), 404)


def test_trials_have_the_owners_rights_and_the_data_of_the_start(secured):
    def upload():
        rows = npz_bytes(x=[[0.5] * 64] * 100, y=list(range(10)) * 10)
        expect(secured.put("/v1/datasets/rows?format=npz", content=rows), 201)

    upload()
    owner = token_headers(secured, "owner", "submit", max_priority=2)
    spec = small_spec(priority=2, data={"dataset": "rows", "validation": {"fraction": 0.2}})
    too_high = sweep_of(spec=spec, space=choices("priority", 1, 3))
    expect(secured.post("/v1/sweeps", json=too_high, headers=owner), 403)
    once = owner | {"Idempotency-Key": "once"}
    url = start(secured, sweep_of(spec=spec, concurrency=1), headers=once)
    assert start(secured, sweep_of(spec=spec, concurrency=1), headers=once) == url
    expect(secured.post(f"{url}/cancel", headers=token_headers(secured, "other", "submit")), 403)

    upload()
    worker = worker_of(secured)
    train(eventually(lambda: worker.claim() and list(worker.holding.values()))[0])
    (second,) = eventually(lambda: worker.claim() and list(worker.holding.values()))
    job = get_job(secured, second.job_id)
    assert (job["owner"], job["spec"]["priority"], job["spec"]["data"]["version"]) == (
        "owner",
        2,
        1,
    )
    expect(secured.delete("/v1/tokens/owner"), 204)
    train(second)
    eventually(lambda: expect(secured.get(url))["state"] == "paused")
    assert states(secured, url) == ["succeeded"] * 2
    held = f"/v1/jobs/{second.job_id}", "/v1/datasets/rows"
    assert [secured.delete(each).status_code for each in held] == [409, 409]
    expect(secured.post(f"{url}/cancel"))
    assert [secured.delete(each).status_code for each in held] == [204, 204]


def test_a_lowered_limit_costs_a_sweep_none_of_its_trials(secured):
    owner = token_headers(secured, "owner", "submit", max_priority=2, max_devices=2)
    spec = small_spec(priority=2, parallel={"devices": 2})
    url = start(secured, sweep_of(spec=spec, trials=3, concurrency=1), headers=owner)
    worker = worker_of(secured)

    def next_trial():
        return eventually(lambda: worker.claim() and list(worker.holding.values()))[0]

    def reason():
        return (expect(secured.get(url))["reason"] or {}).get("message", "")

    first = next_trial()
    expect(secured.patch("/v1/tokens/owner", json={"max_devices": 1}))
    train(first)
    eventually(lambda: len(states(secured, url)) > 1)
    assert states(secured, url) == ["succeeded", "queued"]
    assert reason().endswith("It cannot start until an admin raises the quota.")

    expect(secured.patch("/v1/tokens/owner", json={"max_devices": 2, "max_priority": 0}))
    train(next_trial())
    eventually(lambda: expect(secured.get(url))["state"] != "running")
    assert "The priority 2 is above this token's limit, 0." in reason()
    expect(secured.patch("/v1/tokens/owner", json={"max_priority": 2}))
    expect(secured.post(f"{url}/resume"))
    train(next_trial())
    assert states(secured, url) == ["succeeded"] * 3


def test_a_sweep_pauses_once_its_trials_receiver_is_off_the_list(tmp_path):
    spec = small_spec(notify={"url": "http://127.0.0.1:9"})
    with serving(data_dir=tmp_path, webhook_hosts="127.0.0.1:9") as client:
        url = start(client, sweep_of(spec=spec, concurrency=1))
        eventually(lambda: states(client, url))
    with serving(data_dir=tmp_path) as client:  # It sends no notices.
        train(worker_of(client).start())
        eventually(lambda: expect(client.get(url))["state"] != "running")
        assert states(client, url) == ["succeeded"]
        assert "STEPCELL_WEBHOOK_HOSTS" in expect(client.get(url))["reason"]["message"]


def test_any_field_can_be_searched(sqlite_client):
    own = {"type": "python", "target": "m:Loss", "args": {"weights": [1, {"gain": 2}]}}
    layers = [{"type": "dense"}, {"type": "dense", "units": 10}]
    space = choices("optimizer.weight_decay", 0.25) | choices("loss.args.weights[1].gain", 7)
    space |= choices("optimizer", {"type": "adam"}, {"type": "sgd", "momentum": 0.5})
    space |= {"network.layers[0].units": {"type": "int", "low": 4, "high": 5}}
    spec = small_spec(network={"type": "sequential", "layers": layers}, loss=own)
    url = start(
        sqlite_client, sweep_of(spec=spec, space=space, search={"type": "grid"}, concurrency=4)
    )
    eventually(lambda: len(states(sqlite_client, url)) == 4)
    specs = [job["spec"] for job in expect(sqlite_client.get("/v1/jobs"))["items"]]
    tried = {(s["optimizer"]["type"], s["network"]["layers"][0]["units"]) for s in specs}
    assert tried == {("adam", 4), ("adam", 5), ("sgd", 4), ("sgd", 5)}
    fixed = {
        (s["optimizer"]["weight_decay"], s["loss"]["args"]["weights"][1]["gain"]) for s in specs
    }
    assert fixed == {(0.25, 7)}
    assert [w["code"] for w in expect(sqlite_client.get(url))["warnings"]] == ["small_grid"]


def test_a_choice_of_texts_is_read_as_it_was_typed(sqlite_client):
    spec = json.dumps(small_spec())
    body = f"{{spec: {spec}, trials: 1, space: {{labels.a: {{type: choice, values: [no, 010]}}}}}}"
    reply = sqlite_client.post("/v1/sweeps", content=body, headers={"Content-Type": "text/yaml"})
    assert expect(reply, 201)["definition"]["space"]["labels.a"]["values"] == ["no", "010"]


def test_what_cannot_run_is_refused_with_its_path(sqlite_client):
    own = small_spec(network={"type": "python", "target": "m:Net", "args": {"width": 1}})
    whole = {"type": "float", "low": 16, "high": 64}
    for changes, field, cause in [
        ({"space": choices("optimizer.rate", 1)}, "space.optimizer.rate", "unknown field"),
        ({"space": choices("optimiser.lr", 1)}, "space.optimiser.lr", "'optimizer'"),
        ({"space": choices("clip.max_norm", 1)}, "space.clip.max_norm", "clip.type"),
        (
            {"space": choices("network.layers[1].units", 1)},
            "space.network.layers[1].units",
            "1 items",
        ),
        ({"space": choices("network.layers.0", 1)}, "space.network.layers.0", "layers[0]"),
        ({"space": choices("a..b", 1)}, "space.a..b", "no path"),
        (
            {"space": choices("network.args.widht", 1), "spec": own},
            "space.network.args.widht",
            "'width'",
        ),
        ({"space": {"data.global_batch_size": whole}}, "space.data.global_batch_size", "integer"),
        ({"space": choices("seed")}, "space.seed.values", "at least 1"),
        ({"space": {"sens": whole | {"low": 65}}}, "space.sens.high", "empty"),
        ({"space": {"sens": whole | {"low": 0, "log": True}}}, "space.sens.low", "above 0"),
        ({"spec": small_spec(data={"dataset": "digits"})}, "spec.data.validation", "val_loss"),
        ({"spec": small_spec(stop={})}, "spec.stop.epochs", "give"),
        ({"search": {"type": "grid"}}, "space.optimizer.lr", "`choice`"),
        ({"halving": {"min_steps": TOTAL}}, "halving.min_steps", "1,000 steps"),
        ({"spec": small_spec(labels={f"k{n}": "v" for n in range(64)})}, "spec.labels", "63"),
        ({"trials": 1001}, "trials", "1000"),
        ({"trials": None}, "trials", "how many"),
    ]:
        found = refused_fields(sqlite_client.post("/v1/sweeps", json=sweep_of(**changes)))
        assert cause in found.get(field, ""), found
    assert expect(sqlite_client.get("/v1/sweeps"))["items"] == []
