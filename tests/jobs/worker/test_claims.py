"""The claim loop, against a real service in this process."""

import asyncio
from types import SimpleNamespace

import httpx

from jobs.protocol import WorkerInfo
from jobs.worker.claims import ClaimLoop
from jobs.worker.folder import own_folder
from tests.support.api import eventually, expect, serving
from tests.support.protocol_worker import ProtocolWorker


def test_a_worker_takes_a_new_id_once_its_clone_has_started(tmp_path):
    async def run_beside_a_clone(client, folder):
        def listed():
            return expect(client.get("/v1/workers"))["items"]

        def start_the_clone():
            eventually(listed)
            clone.claim()
            eventually(lambda: len(listed()) == 2)

        async def forward(request):
            options = {"content": request.content, "headers": request.headers}
            reply = await asyncio.to_thread(client.post, request.url.path, **options)
            return httpx.Response(reply.status_code, content=reply.content)

        clone = ProtocolWorker(client, folder.worker_id)
        http = httpx.AsyncClient(
            base_url="http://127.0.0.1", transport=httpx.MockTransport(forward)
        )
        host = SimpleNamespace(
            http=http,
            folder=folder,
            pool=SimpleNamespace(refill=lambda: None),
            settings=SimpleNamespace(drain_seconds=60),
        )
        claims = ClaimLoop(WorkerInfo(**clone.info | {"boot_id": "the original's"}), host)
        running = asyncio.create_task(claims.run())
        try:
            await asyncio.to_thread(start_the_clone)
        finally:
            claims.drain()
            await running
        return {worker["id"] for worker in listed()}

    with serving(data_dir=tmp_path, lease_seconds=3) as client, own_folder(tmp_path) as before:
        ids = asyncio.run(run_beside_a_clone(client, before))
    with own_folder(tmp_path) as after:
        assert ids == {before.worker_id, after.worker_id}
