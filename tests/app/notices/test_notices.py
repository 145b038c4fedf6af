"""Notices, sent to a receiver of the test's own. No job with any other URL ever ends."""

import os
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta

import httpx
import pytest
from pydantic import ValidationError
from sqlalchemy import update
from standardwebhooks import Webhook, WebhookVerificationError

from app.core.service import Service
from app.core.settings import Settings
from app.core.tables import utc_now
from app.delivery import attempts
from app.jobs import states
from app.jobs.tables import lock_job
from app.notices.hosts import why_refused
from app.notices.tables import Notice
from app.retention.notices import forget_old_notices
from jobs.spec.features import SOFTWARE_FEATURES
from tests.support.api import (
    ADMIN_TOKEN,
    act,
    eventually,
    expect,
    get_job,
    refused_fields,
    serving,
    small_spec,
    submit,
    token_headers,
)
from tests.support.cluster import ROOT, Cluster
from tests.support.protocol_worker import ProtocolWorker
from tests.support.receiver import receiving


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture
def client(make_client, receiver):
    return make_client(admin_token=ADMIN_TOKEN, webhook_hosts=receiver.host)


@pytest.fixture
def eager(monkeypatch):
    """A failed notice is due again at once."""
    monkeypatch.setattr(attempts, "FIRST_WAIT", timedelta(0))


def cancelled(client, url, headers=None):
    job_id = submit(client, headers, notify={"url": url})
    act(client, job_id, "cancel")
    return job_id


def notices(client, **query):
    return expect(client.get("/v1/notices", params=query))["items"]


def settled(client, about, state):
    (notice,) = eventually(lambda: notices(client, about=about, state=state))
    return notice


def timeline(client, job_id):
    events = expect(client.get(f"/v1/jobs/{job_id}/events"))["items"]
    return [(each["type"], each["message"]) for each in events if "notice" in each["type"]]


def secret(client, headers=None, method="GET"):
    return expect(client.request(method, "/v1/notices/secret", headers=headers))["secret"]


def sweep_of(**changes):
    space = {"optimizer.lr": {"type": "choice", "values": [0.25]}}
    return {"spec": small_spec(), "space": space, "search": {"type": "grid"}} | changes


def test_a_job_tells_of_each_recovery_and_of_its_end_with_its_owners_signature(client, receiver):
    vision = token_headers(client, "vision", "submit")
    notify = {"url": f"{receiver.url}/hook?to=a%20b"}
    job_id = submit(client, vision, name='größe "<b>"', labels={"a": "b"}, notify=notify)
    worker = ProtocolWorker(client)
    worker.start().fail("trainer_crashed")  # It is tried again, which is no news.
    lease = worker.start()
    assert lease.assignment.spec.notify is None
    lease.steps(1, 3, val_loss=0.5)
    recovery = {"step": 3, "cause": "data", "rewound_to": 2, "message": "Left out a batch."}
    for _ in range(2):
        lease.report(recoveries=[recovery])
    receiver.wait_for(1)
    lease.succeed()

    got, verifier = receiver.wait_for(2), Webhook(secret(client, vision))
    recovered, ended = (verifier.verify(each.body, each.headers) for each in got)
    assert (recovered["type"], recovered["data"]["state"]) == ("job.recovered", "running")
    assert recovered["data"]["recovery"] == get_job(client, job_id)["recoveries"][0]
    assert (ended["type"], got[1].path) == ("job.succeeded", "/hook?to=a%20b")
    assert ended["data"] == {
        "id": job_id,
        "name": 'größe "<b>"',
        "owner": "vision",
        "state": "succeeded",
        "reason": {"code": "completed", "message": "as the test says"},
        "labels": {"a": "b"},
        "step": 3,
        "best": {"step": 3, "metric": "val_loss", "value": 0.5},
        "sweep": None,
        "recovery": None,
    }
    first = expect(client.get("/v1/notices?limit=1"))
    listed = [*notices(client, after=first["next"]), *first["items"]]
    assert [each["id"] for each in listed] == [each.headers["webhook-id"] for each in got]
    assert timeline(client, job_id) == []

    renewed = secret(client, vision, "POST")
    for other in (secret(client), renewed):
        with pytest.raises(WebhookVerificationError):
            Webhook(other).verify(got[1].body, got[1].headers)
    submit(client, vision, notify=notify)
    worker.start().fail("diverged")
    last = receiver.wait_for(3)[2]
    assert Webhook(renewed).verify(last.body, last.headers)["type"] == "job.failed"


def test_a_sweep_tells_of_its_end_and_its_trials_of_theirs_if_their_spec_asks(client, receiver):
    notify = {"url": receiver.url}
    document = sweep_of(spec=small_spec(notify=notify), notify=notify)
    sweep_id = expect(client.post("/v1/sweeps", json=document), 201)["id"]
    worker = ProtocolWorker(client, features=SOFTWARE_FEATURES)
    eventually(lambda: worker.claim().start)
    (lease,) = worker.holding.values()
    lease.steps(1, 2, val_loss=0.5)
    lease.succeed()
    told = {message["type"]: message["data"] for message in receiver.messages(2)}
    assert told["job.succeeded"]["sweep"] == told["sweep.succeeded"]["id"] == sweep_id
    best = {"number": 0, "job": lease.job_id, "values": {"optimizer.lr": 0.25}, "score": 0.5}
    assert told["sweep.succeeded"]["best"] == best

    receiver.statuses = [410]
    other = expect(client.post("/v1/sweeps", json=sweep_of(notify=notify)), 201)["id"]
    expect(client.post(f"/v1/sweeps/{other}/cancel"))
    notice = settled(client, other, "failed")
    assert (notice["type"], notice["error"]) == ("sweep.cancelled", "the receiver answered 410")
    assert len(receiver.got) == 3


def test_failures_are_retried_under_one_id_and_show_on_the_timeline(
    client, receiver, eager, monkeypatch
):
    monkeypatch.setattr(attempts, "MAX_ATTEMPTS", 3)
    receiver.statuses = [307, 500]
    job_id = cancelled(client, receiver.url)
    notice = settled(client, job_id, "delivered")
    assert (notice["attempts"], notice["error"], notice["next_attempt_at"]) == (3, None, None)
    sent = [(each.path, each.headers["webhook-id"], each.body) for each in receiver.got]
    assert sent == [("/", notice["id"], sent[0][2])] * 3
    (delayed, why), (delivered, _) = timeline(client, job_id)
    assert (delayed, delivered) == ("notice_delayed", "notice_delivered")
    assert "307, and redirects are not followed" in why

    receiver.statuses = [503] * 9
    job_id = cancelled(client, receiver.url)
    assert settled(client, job_id, "failed")["attempts"] == 3
    message = "The notice job.cancelled was given up after 3 attempts: the receiver answered 503."
    assert timeline(client, job_id)[-1] == ("notice_failed", message)

    with client.app.state.service.database.write() as session:
        old = utc_now() - timedelta(days=31)
        session.execute(update(Notice).filter_by(id=notice["id"]).values(created_at=old))
    forget_old_notices(client.app.state.service.database)
    assert [each["about"] for each in notices(client)] == [job_id]


def test_the_waits_double_up_to_an_hour_and_last_for_three_days():
    waits = [attempts.wait_after(n).total_seconds() for n in range(1, attempts.MAX_ATTEMPTS)]
    assert waits == pytest.approx([min(2**n, 3600) for n in range(len(waits))], rel=0.11)
    assert sum(waits) == pytest.approx(3 * 86_400, rel=0.05)


def test_a_slow_receiver_delays_no_other_and_a_notice_outlives_its_job(client, receiver):
    slow = [cancelled(client, f"{receiver.url}/slow") for _ in range(7)]
    receiver.wait_for(attempts.AT_ONCE_FOR_A_URL)
    settled(client, cancelled(client, receiver.url), "delivered")
    assert len(receiver.got) == attempts.AT_ONCE_FOR_A_URL + 1
    expect(client.delete(f"/v1/jobs/{slow[-1]}"), 204)
    receiver.released.set()
    assert [settled(client, job_id, "delivered")["attempts"] for job_id in slow] == [1] * 7


def test_one_owners_slow_receivers_leave_room_and_time_out(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(attempts, "AT_ONCE", 3)
    monkeypatch.setattr(attempts, "AT_ONCE_FOR_AN_OWNER", 2)
    with serving(data_dir=tmp_path, admin_token=ADMIN_TOKEN, webhook_hosts=receiver.host) as client:
        vision = token_headers(client, "vision", "submit")
        for number in range(4):
            cancelled(client, f"{receiver.url}/slow/{number}", vision)
        receiver.wait_for(2)
        settled(client, cancelled(client, receiver.url), "delivered")
        assert len(receiver.got) == 3

        monkeypatch.setattr(attempts, "TIMEOUT_SECONDS", 0.05)
        job_id = cancelled(client, f"{receiver.url}/slow")
        assert "no answer in 0.05 seconds" in eventually(lambda: timeline(client, job_id))[0][1]


def test_several_processes_send_each_notice_once(client, make_client, receiver):
    other = make_client(admin_token=ADMIN_TOKEN, webhook_hosts=receiver.host)
    job_ids = [submit(client, notify={"url": f"{receiver.url}/{n}"}) for n in range(20)]
    service = client.app.state.service

    def cancel_all(session):
        for job_id in job_ids:
            states.cancel(session, lock_job(session, job_id), "the test")
        session.flush()

    with suppress(InterruptedError), service.database.write() as session:
        cancel_all(session)
        raise InterruptedError
    assert notices(client) == []
    with service.database.write() as session:
        cancel_all(session)
    other.app.state.service.changes.publish(["notices"])
    eventually(lambda: len(notices(client, state="delivered")) == 20)
    assert sorted(message["data"]["id"] for message in receiver.messages(20)) == sorted(job_ids)


def test_a_host_that_is_no_longer_allowed_gets_nothing(tmp_path, receiver):
    with serving(data_dir=tmp_path, webhook_hosts=receiver.host) as client:
        job_id = submit(client, notify={"url": receiver.url})
    with serving(data_dir=tmp_path) as client:
        act(client, job_id, "cancel")
        assert "STEPCELL_WEBHOOK_HOSTS" in eventually(lambda: timeline(client, job_id))[0][1]
        refused = refused_fields(client.post(f"/v1/jobs/{job_id}/fork", json={}))
        assert "STEPCELL_WEBHOOK_HOSTS" in refused["spec.notify.url"]
        act(client, job_id, "fork", 201, spec={"notify": None})
    assert receiver.got == []


def test_a_url_outside_the_allowed_hosts_is_a_422_wherever_it_is_given(client, receiver):
    parent = submit(client, notify={"url": receiver.url})
    with receiving() as other:
        notify = {"url": other.url}
        either = {"notify.url": {"type": "choice", "values": [receiver.url, other.url]}}
        for path, body, field in (
            ("jobs", small_spec(notify=notify), "notify.url"),
            ("jobs/validate", small_spec(notify=notify), "notify.url"),
            (f"jobs/{parent}/fork", {"step": 0, "spec": {"notify": notify}}, "spec.notify.url"),
            ("sweeps", sweep_of(notify=notify), "notify.url"),
            ("sweeps", sweep_of(spec=small_spec(notify=notify)), "spec.notify.url"),
            ("sweeps", sweep_of(space=either), "space.notify.url"),
        ):
            message = f"{other.host} is not in STEPCELL_WEBHOOK_HOSTS, which allows: "
            refused = refused_fields(client.post(f"/v1/{path}", json=body))
            assert refused == {field: message + receiver.host}
    host = receiver.host
    for url in (
        *("", host, f"ftp://{host}", f"http://me:secret@{host}", f"http://{host}/a b"),
        *(f"http://{host}/\n", f"http://{host}0000", "http://[", "http://\u2603..\u200d", 5),
    ):
        response = client.post("/v1/jobs/validate", json=small_spec(notify={"url": url}))
        assert list(refused_fields(response)) == ["notify.url"], url


def test_a_host_is_allowed_whole_on_any_port_or_on_the_one_that_is_listed():
    settings = Settings(webhook_hosts="Hooks.test, ci.test:443 [::1]:9000")
    allowed = "http://HOOKS.test:81/a https://hooks.test https://ci.test http://[::1]:9000"
    refused = "http://ci.test http://a.hooks.test http://hooks.test.a http://a.test/hooks.test"
    urls = f"{allowed} {refused} http://[::1]".split()
    assert [url for url in urls if why_refused(settings, url) is None] == allowed.split()
    for hosts in ("https://hooks.test", "*", "hooks.test/a", "::1"):
        with pytest.raises(ValidationError, match="is not HOST or HOST:PORT"):
            Settings(webhook_hosts=hosts)


def test_a_fork_inherits_notify_only_from_a_job_of_the_same_owner(client, receiver):
    parent = submit(client, notify={"url": receiver.url})
    assert act(client, parent, "fork", 201, step=0)["spec"]["notify"] == {"url": receiver.url}
    speech = token_headers(client, "speech", "read", "submit")
    fork = client.post(f"/v1/jobs/{parent}/fork", json={"step": 0}, headers=speech)
    assert expect(fork, 201)["spec"]["notify"] is None


@pytest.mark.slow
def test_a_notice_survives_a_kill_in_mid_delivery(tmp_path, database_url, receiver):
    with Cluster(tmp_path, database_url=database_url, webhook_hosts=receiver.host) as cluster:
        job_id = cancelled(cluster.http, f"{receiver.url}/slow")
        receiver.wait_for(1)
        cluster.service.kill()
        receiver.released.set()

        offline = Service(Settings(data_dir=tmp_path / "service", database_url=database_url))
        with offline.database.write() as session:  # As if the lost attempt's time had passed.
            notice = session.get_one(Notice, receiver.got[0].headers["webhook-id"])
            notice.next_attempt_at -= attempts.LOST_AFTER
        offline.close()
        cluster.service.start()
        cluster.wait_until_ready()

        assert settled(cluster.http, job_id, "delivered")["attempts"] == 2
        first, again = receiver.got
        assert (again.headers["webhook-id"], again.body) == (notice.id, first.body)
        assert Webhook(secret(cluster.http)).verify(again.body, again.headers)


def test_the_example_prints_a_notice_and_refuses_an_unsigned_one(tmp_path):
    with serving(data_dir=tmp_path, webhook_hosts="127.0.0.1") as client:
        command = [sys.executable, ROOT / "examples/notices.py", "0"]
        env = os.environ | {"NOTICE_SECRET": secret(client)}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as example:
            try:
                url = example.stdout.readline().split()[-1]
                assert httpx.post(url, json={}, trust_env=False).status_code == 401
                job_id = cancelled(client, url)
                settled(client, job_id, "delivered")
                assert example.stdout.readline() == f"job.cancelled {job_id} Cancelled by local.\n"
            finally:
                example.kill()
