from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import func, select

from app.evaluations import asking
from app.jobs.task_tables import StoredQuestion
from app.scheduling import tasks
from jobs.protocol import QUESTION_HEADER
from jobs.using import QUESTION
from tests.support.api import expect, refused_fields, submit

ROWS = [{"x": 1}]


def predict(training, **fields):
    url = f"/v1/jobs/{training.job_id}/predict"
    return training.worker.client.post(url, json={"rows": ROWS} | fields)


def load(training, **fields):
    waiting = predict(training, **fields)
    assert (expect(waiting, 202)["state"], waiting.headers["retry-after"]) == ("loading", "1")
    lease = training.worker.start()
    expect(lease.request("GET", "/questions"), 204)
    return lease


def answer(lease, reply, refused=False):
    """Returns the question."""
    question = lease.request("GET", "/questions?wait=60")
    route = f"/questions/{question.headers[QUESTION_HEADER]}?refused={refused:d}"
    expect(lease.request("PUT", route, json=reply), 204)
    return QUESTION.validate_json(question.content)


def stored_questions(service):
    with service.database.read() as session:
        return session.scalar(select(func.count(StoredQuestion.id)))


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as threads:
        yield threads


def test_each_asker_gets_its_own_answer_also_through_another_process(
    make_client, service, training, threads
):
    lease, url = load(training), f"/v1/jobs/{training.job_id}"
    first = threads.submit(predict, training)
    assert answer(lease, {"for": "rows"}).rows == ROWS
    assert expect(first.result()) == {"for": "rows"}

    other = make_client()
    second = threads.submit(other.post, f"{url}/predict?format=CSV&delimiter=;", content=b"\xff;")
    file = answer(lease, {"field": "body", "message": "row 1 is odd"}, refused=True)
    assert (file.content, file.options.format, file.options.delimiter) == (
        b"\xff;",
        "csv",
        "semicolon",
    )
    assert refused_fields(second.result()) == {"body": "row 1 is odd"}

    third = threads.submit(other.post, f"{url}/generate", json={"prompt": "a", "seed": 3})
    assert answer(lease, {"text": "b"}).prompt.seed == 3
    assert expect(third.result()) == {"text": "b"}
    assert stored_questions(service) == 0


def test_a_slow_answer_waits_for_the_repeat_of_its_request(service, training, monkeypatch):
    lease = load(training)
    monkeypatch.setattr(asking, "ANSWER_SECONDS", 0)
    for _ in range(2):
        assert "working on it" in expect(predict(training), 202)["reason"]["message"]
    training.checkpoint(20)
    assert stored_questions(service) == 1
    answer(lease, {"checkpoint": 10})
    assert expect(predict(training)) == {"checkpoint": 10}


def test_retries_end_although_the_job_saves_faster_than_a_model_loads(training, threads):
    lease = load(training)
    training.checkpoint(20)
    retried = threads.submit(predict, training)
    answer(lease, {"checkpoint": 10})
    assert expect(retried.result()) == {"checkpoint": 10}
    newer = load(training).assignment.model
    assert newer != lease.assignment.model


def test_an_abandoned_request_does_not_pin_last(training, monkeypatch):
    abandoned = load(training)
    training.checkpoint(20)
    monkeypatch.setattr(asking, "RETRIED_WITHIN", timedelta(0))
    assert load(training).assignment.model != abandoned.assignment.model


def test_a_crash_loads_the_model_again_and_a_refusal_reaches_the_user(service, training, threads):
    lease = load(training)
    asked = threads.submit(predict, training)
    assert lease.request("GET", "/questions?wait=60").status_code == 200
    lease.fail("trainer_crashed")
    expect(asked.result(), 202)
    training.worker.start().fail("invalid_spec", "it returns only its loss")
    assert "it returns only its loss" in refused_fields(predict(training))[""]
    assert stored_questions(service) == 0


def test_an_idle_model_makes_way_and_one_that_has_left_is_loaded_anew(training, monkeypatch):
    training.checkpoint(20, score=1)
    training.checkpoint(30)
    oldest, kept = (load(training, checkpoint=step) for step in (10, 20))
    monkeypatch.setattr(tasks, "MODEL_YIELDS_AFTER", timedelta(hours=1))
    expect(predict(training, checkpoint=30), 202)
    assert training.worker.claim().start == ()
    monkeypatch.setattr(tasks, "MODEL_YIELDS_AFTER", timedelta(0))
    load(training, checkpoint=30)
    assert (oldest.send().status_code, kept.send().status_code) == (409, 204)
    kept.succeed()
    load(training, checkpoint=20)


def test_with_no_worker_the_reply_says_so(training):
    training.succeed()
    training.worker.info["draining"] = True
    training.worker.claim()
    reason = expect(predict(training), 202)["reason"]
    assert reason["code"] == "no_worker"
    assert "the worker on worker is offline" in reason["message"]


def test_a_request_that_cannot_be_read_is_refused_before_any_model_loads(sqlite_client):
    url = f"/v1/jobs/{submit(sqlite_client)}"
    for route, options, field, cause in (
        ("predict", {}, "", "the body is empty"),
        ("predict", {"content": b"a,b\n1,2"}, "", "?format=csv"),
        ("predict", {"json": {"rows": []}}, "rows", "at least one"),
        ("predict", {"json": {"rows": ROWS * 10_001}}, "rows", "evaluate"),
        ("predict", {"json": {"rows": ROWS, "check": 1}}, "check", ""),
        ("predict?checkpoint=1", {"json": {"rows": ROWS, "checkpoint": 2}}, "checkpoint", "URL"),
        ("predict?delimiter=tab", {"json": {"rows": ROWS}}, "delimiter", "goes with a file"),
        ("predict?format=npz&delimiter=tab", {"content": b"1"}, "delimiter", "does not apply"),
        ("predict?format=csv&delimeter=tab", {"content": b"1"}, "delimeter", "mean 'delimiter'"),
        ("generate", {"json": {}}, "prompt", "either"),
        ("generate", {"json": {"prompt": "a", "top_p": 0}}, "top_p", "greater than 0"),
    ):
        assert cause in refused_fields(sqlite_client.post(f"{url}/{route}", **options))[field]
    large = sqlite_client.post(f"{url}/predict?format=csv", content=bytes(2**25 + 1))
    assert "evaluate" in expect(large, 413)["detail"]
    expect(sqlite_client.post(f"{url}/predict", json={"rows": ROWS}), 409)
