"""STEPCELL_SCHEDULING=fair, and places in the queue."""

from datetime import timedelta

import pytest
from sqlalchemy import delete

from app.core.database import lock
from app.core.tables import utc_now
from app.jobs.tables import SCHEDULER_LOCK
from app.usage.tables import Holding, RecentUse, milliseconds
from benchmarks.fair_share import SINGLE, SMALL, Owner, Work, draw_work, simulate, verdicts
from tests.support.api import ADMIN_TOKEN, act, expect, get_job, submit, token_headers
from tests.support.counting import statements
from tests.support.protocol_worker import ProtocolWorker

DAY = 1440


@pytest.fixture
def fair(make_client):
    return make_client(admin_token=ADMIN_TOKEN, scheduling="fair")


def has_used(client, owner, hours):
    """Devices, for the last hour."""
    now = utc_now()
    times = {"began_ms": milliseconds(now - timedelta(hours=1)), "ended_ms": milliseconds(now)}
    with client.app.state.service.database.write() as session:
        row = Holding(lease_id=owner, job_id="j", owner=owner, device="cpu", devices=hours, **times)
        session.add(row)
        lock(session, SCHEDULER_LOCK)
        session.execute(delete(RecentUse))  # It has summed that hour up already.


def queue_of(client):
    """The ids by position, on which a page and a single job must agree."""
    jobs = expect(client.get("/v1/jobs"))["items"]
    places = {job["queue_position"]: job["id"] for job in jobs if job["state"] == "queued"}
    for job in jobs:
        assert get_job(client, job["id"])["queue_position"] == job["queue_position"]
        assert (job["queue_position"] is None) == (job["state"] != "queued")
    return [places[number + 1] for number in range(len(places))]


def test_by_default_the_place_follows_priority_and_age(secured):
    ana = token_headers(secured, "ana", "submit", share=100)
    first, second, third = submit(secured), submit(secured, device="gpu"), submit(secured, ana)
    urgent = submit(secured, priority=1)
    assert queue_of(secured) == [urgent, first, second, third]
    page = expect(secured.get("/v1/jobs?owner=admin&limit=2"))["items"]
    assert [job["queue_position"] for job in page] == [1, 3]
    worker = ProtocolWorker(secured)
    worker.start()
    act(secured, first, "pause")
    assert queue_of(secured) == [second, third]
    assert act(secured, first, "resume")["queue_position"] == 1


def test_within_a_priority_the_least_time_for_the_share_goes_first(fair):
    ana = token_headers(fair, "ana", "submit", max_priority=1)
    bo = token_headers(fair, "bo", "submit", share=2)
    has_used(fair, "ana", 2)
    has_used(fair, "bo", 3)
    anas, bos = ([submit(fair, owner) for _ in range(3)] for owner in (ana, bo))
    urgent = submit(fair, ana, priority=1)
    assert queue_of(fair) == [urgent, bos[0], anas[0], bos[1], bos[2], anas[1], anas[2]]
    worker = ProtocolWorker(fair)
    worker.start().succeed()
    lease = worker.start()
    assert lease.job_id == bos[0]
    expect(fair.patch("/v1/tokens/ana", json={"share": 2}))
    lease.succeed()
    assert worker.start().job_id == anas[0]


@pytest.mark.parametrize("scheduling", ["fifo", "fair"])
def test_places_take_no_more_statements_with_more_owners(make_client, scheduling):
    client = make_client(admin_token=ADMIN_TOKEN, scheduling=scheduling)
    for number in range(6):
        owner = token_headers(client, f"o{number}", "submit", max_priority=1, share=1 + number / 3)
        for priority in (0, 1, 0):
            submit(client, owner, priority=priority)
    with statements(client.app.state.service, "count(*)") as counts:
        expect(client.get("/v1/jobs"))
    assert len(counts) == 1
    assert len(queue_of(client)) == 18


def test_devices_that_come_free_together_are_split_by_share(fair):
    ana, bo = token_headers(fair, "ana", "submit"), token_headers(fair, "bo", "submit", share=3)
    for owner in [ana] * 4 + [bo] * 7:
        submit(fair, owner)
    ProtocolWorker(fair, devices=8).claim()
    quotas = expect(fair.get("/v1/quotas"))
    assert quotas["scheduling"] == "fair"
    held = [(each["owner"], each["share"], each["devices"]) for each in quotas["items"]]
    assert held == [("ana", 1, 2), ("bo", 3, 6)]


def test_a_gang_that_is_gathering_devices_keeps_its_turn(fair):
    ana, bo = (token_headers(fair, name, "submit") for name in ("ana", "bo"))
    has_used(fair, "ana", 5)
    submit(fair, ana)
    worker = ProtocolWorker(fair, devices=2)
    lease, gang = worker.start(), submit(fair, ana, parallel={"devices": 2})
    worker.claim()
    small = submit(fair, bo)
    assert worker.claim().start == ()
    assert queue_of(fair) == [gang, small]
    later = submit(fair, ana)
    assert queue_of(fair) == [gang, small, later]
    assert f"held for job {gang}" in get_job(fair, small)["reason"]["message"]
    lease.succeed()
    assert worker.start().job_id == gang


def test_a_job_that_goes_back_keeps_its_turn_and_one_that_fails_does_not(fair):
    ana, bo = (token_headers(fair, name, "submit") for name in ("ana", "bo"))
    has_used(fair, "ana", 5)
    recovering, worker = submit(fair, ana), ProtocolWorker(fair)
    lease, other = worker.start(), submit(fair, bo)
    lease.hand_back("going_back")
    lease = worker.start()
    assert lease.job_id == recovering
    lease.fail("lease_expired")
    assert worker.start().job_id == other


@pytest.mark.slow
def test_a_small_team_meets_the_simulations_targets():
    owners = (
        Owner(name="gangs", share=2, sizes={4: 2, 8: 1}),
        Owner(name="small", share=2, sizes=SMALL, quota=16),
        Owner(name="single", share=1, sizes=SINGLE),
        Owner(name="capped", share=2, sizes=SINGLE, quota=4),
    )
    work = draw_work(owners, 32, 400, seed=0, minutes=(1, 4))
    work = [Work(owner=w.owner, devices=w.devices, minutes=30 * w.minutes) for w in work]
    figures = simulate(owners, 32, work)
    assert [text for text, holds in verdicts(figures, owners, 32, 400).items() if not holds] == []
    assert figures.most_held["capped"] == 4


def test_an_owner_who_was_idle_for_a_month_does_not_take_every_device():
    busy, idle = (Owner(name=name, share=1, sizes={2: 1}) for name in ("busy", "idle"))
    work = [Work(owner=busy, devices=2, minutes=10 * DAY)] * 40
    work += [Work(owner=idle, devices=2, minutes=7 * DAY, arrives=30 * DAY)] * 16
    starts = simulate((busy, idle), 16, work).starts
    on_return = [work.owner.name for minute, work in starts if minute == 30 * DAY]
    assert sorted(on_return) == ["busy"] * 2 + ["idle"] * 6
