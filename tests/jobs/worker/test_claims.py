"""The claim loop, against a real service in this process."""

import asyncio
from threading import Event
from types import SimpleNamespace

import httpx
import pytest

from jobs.protocol import WorkerInfo
from jobs.worker import group
from jobs.worker.cache import FileCache
from jobs.worker.claims import ClaimLoop
from jobs.worker.folder import own_folder
from jobs.worker.settings import WorkerSettings
from tests.support.api import (
    ADMIN_TOKEN,
    eventually,
    expect,
    get_job,
    serving,
    status,
    submit,
    token_headers,
)
from tests.support.protocol_worker import ProtocolWorker


class HungTrainer:
    """Says nothing, and dies only when the test lets it."""

    def __init__(self):
        self.dead = Event()

    @property
    def alive(self):
        return not self.dead.is_set()

    async def connect(self, on_line):
        pass

    def send(self, message):
        pass

    async def receive(self):
        await asyncio.Future()

    async def end(self):
        while self.alive:
            await asyncio.sleep(0.01)


@pytest.fixture
def client(tmp_path):
    with serving(data_dir=tmp_path, lease_seconds=6) as client:
        yield client


def workers(client):
    return expect(client.get("/v1/workers"))["items"]


def run_worker(client, folder, meanwhile, trainer=None, headers=None, readings=tuple, **settings):
    async def forward(request):
        options = {"content": request.content, "headers": request.headers}
        reply = await asyncio.to_thread(client.request, request.method, str(request.url), **options)
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

    def nothing(*_):
        return None

    async def take(device):
        return trainer

    async def run():
        host = SimpleNamespace(
            http=httpx.AsyncClient(
                base_url="http://127.0.0.1", headers=headers, transport=httpx.MockTransport(forward)
            ),
            folder=folder,
            cache=FileCache(folder.cache, 1e9),
            pool=SimpleNamespace(take=take, take_used=nothing, refill=nothing, release=nothing),
            settings=WorkerSettings(server="", data_dir=folder.cache, **settings),
        )
        info = ProtocolWorker(client, folder.worker_id, boot_id="the original's").info
        claims = ClaimLoop(WorkerInfo(**info), host, readings)
        running = asyncio.create_task(claims.run())
        try:
            await asyncio.to_thread(meanwhile)
        finally:
            claims.drain()
            await running

    asyncio.run(run())


@pytest.mark.slow
def test_a_worker_takes_a_new_id_once_its_clone_has_started(client, tmp_path):
    def start_the_clone():
        eventually(lambda: workers(client))
        ProtocolWorker(client, before.worker_id).claim()
        eventually(lambda: len(workers(client)) == 2)

    with own_folder(tmp_path) as before:
        run_worker(client, before, start_the_clone)
    with own_folder(tmp_path) as after:
        assert {worker["id"] for worker in workers(client)} == {before.worker_id, after.worker_id}


@pytest.mark.slow
def test_a_trainer_that_will_not_die_keeps_its_device_but_not_its_job(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr(group, "KILL_SECONDS", 0.2)
    trainer, job_id = HungTrainer(), submit(client)

    def watch():
        eventually(lambda: workers(client) and not workers(client)[0]["devices"])
        assert status(client, job_id) == ("queued", "no_worker")
        assert get_job(client, job_id)["restarts"] == 1
        expect(client.post(f"/v1/jobs/{job_id}/cancel"))
        trainer.dead.set()
        eventually(lambda: workers(client)[0]["devices"])

    with own_folder(tmp_path) as folder:
        run_worker(client, folder, watch, trainer, compile_seconds=0)


class ObedientTrainer(HungTrainer):
    def __init__(self):
        super().__init__()
        self.has_task = Event()

    def send(self, message):
        self.has_task.set()

    async def end(self):
        self.dead.set()


def test_a_worker_whose_token_is_revoked_ends_its_trainers(tmp_path):
    def revoke():
        assert trainer.has_task.wait(60)
        assert trainer.alive
        expect(client.delete("/v1/tokens/node"), 204)
        assert trainer.dead.wait(60)

    trainer = ObedientTrainer()
    with (
        serving(data_dir=tmp_path, lease_seconds=2, admin_token=ADMIN_TOKEN) as client,
        own_folder(tmp_path) as folder,
    ):
        submit(client)
        run_worker(client, folder, revoke, trainer, token_headers(client, "node", "worker"))
