import random
from concurrent.futures import ThreadPoolExecutor

from tests.support.api import expect, submit
from tests.support.protocol_worker import ProtocolWorker
from tests.support.racing import race, service_processes


def test_racing_workers_get_each_job_once_and_pollers_see_no_error(database_url, tmp_path):
    with service_processes(tmp_path, database_url) as clients:
        assert race(clients, jobs=60, workers=20, pollers=50) > 0


def test_commands_that_race_with_workers_never_double_book_a_device(make_client, caplog):
    clients = [make_client(), make_client()]
    ids = [submit(clients[0], priority=number % 3) for number in range(12)]

    def steer(seed):
        choose = random.Random(seed).choice
        for _ in range(40):
            url = f"/v1/jobs/{choose(ids)}/{choose(['pause', 'resume', 'resume'] * 3 + ['cancel'])}"
            assert choose(clients).post(url).status_code in (200, 409)

    def work(number):
        worker = ProtocolWorker(clients[number % 2], f"worker-{number}", devices=2)
        outcome = {"status": "stopped", "reason": {"code": "paused", "message": ""}}
        for _ in range(20):
            worker.claim()
            held = [lease.assignment.placements[0].device for lease in worker.holding.values()]
            assert len(held) == len(set(held))
            for lease in list(worker.holding.values()):
                if lease.id in worker.stopping:
                    assert lease.send(outcome=outcome).status_code in (204, 409)

    with ThreadPoolExecutor(5) as threads:
        for done in [
            threads.submit(task, n)
            for task, n in [(steer, 0), (steer, 1), (work, 0), (work, 1), (work, 2)]
        ]:
            done.result()
    for job_id in ids:
        expect(clients[0].post(f"/v1/jobs/{job_id}/cancel"))
    workers = expect(clients[1].get("/v1/workers"))["items"]
    assert {device["job_id"] for worker in workers for device in worker["devices"]} == {None}
    assert [record.message for record in caplog.records if record.name.startswith("app")] == []
