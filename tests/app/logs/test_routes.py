from tests.support.api import eventually, expect, submit
from tests.support.protocol_worker import ProtocolWorker


def write(lease, *texts, rank=0):
    lease.report(logs=[{"time": 1_800_014_400.5, "rank": rank, "text": text} for text in texts])


def read(client, job_id, **params):
    return expect(client.get(f"/v1/jobs/{job_id}/logs", params=params))


def texts(page):
    return [line["text"] for line in page["items"]]


def test_lines_are_paged_and_filtered_by_rank_and_attempt(client):
    job_id, worker = submit(client), ProtocolWorker(client)
    assert read(client, job_id) == {"items": [], "next": None, "dropped_lines": 0}
    lease = worker.start()
    write(lease, "a", "b")
    write(lease, "<b>\x00</b>", rank=1)
    worker.restart()
    lease = eventually(lambda: worker.claim().start and worker.holding).popitem()[1]
    write(lease, "d", rank=None)

    first = read(client, job_id, limit=3)
    assert texts(first) == ["a", "b", "<b>\ufffd</b>"]
    last = {"number": 4, "time": "2027-01-15T12:00:00.500000Z", "attempt": 2, "rank": None}
    assert read(client, job_id, after=first["next"]) == {
        "items": [{**last, "text": "d"}],
        "next": None,
        "dropped_lines": 0,
    }
    assert texts(read(client, job_id, rank=0)) == ["a", "b"]
    assert texts(read(client, job_id, attempt=2)) == ["d"]
    assert texts(read(client, job_id, rank=0, tail=1)) == ["b"]
    assert len(texts(read(client, job_id, tail=100))) == 4
    expect(client.get("/v1/jobs/nothing/logs"), 404)


def test_past_the_limit_the_end_stays_and_the_reply_says_how_much_went(make_client):
    client = make_client(max_log_bytes=1000)
    job_id = submit(client)
    lease = ProtocolWorker(client).start()
    lines = [f"{number:036}" for number in range(25)]  # 100 bytes each, with the overhead.
    write(lease, *lines[:10])
    assert read(client, job_id)["dropped_lines"] == 0
    write(lease, *lines[10:])

    log = read(client, job_id)
    assert (texts(log), log["dropped_lines"]) == (lines[15:], 15)

    write(lease, "start" + "x" * 20_000 + "the error")
    (text,) = texts(read(client, job_id))
    assert (text[:5], text[-9:]) == ("start", "the error")
    assert "[3,630 characters cut]" in text
