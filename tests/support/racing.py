"""Protocol clients that race for jobs through two service processes, while others poll."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx

from tests.support.api import eventually, expect, submit
from tests.support.cluster import Program
from tests.support.programs import free_port
from tests.support.protocol_worker import ProtocolWorker

STEPS = 20
POLL_SECONDS = 2


@contextmanager
def service_processes(folder, database_url):
    """A client of each of two processes that share one database and store."""
    env = {
        "STEPCELL_DATA_DIR": str(folder),
        "STEPCELL_DATABASE_URL": database_url or "",
        "STEPCELL_LEASE_SECONDS": "600",
    }
    with ExitStack() as stack:
        clients = []
        for number in range(2):
            port = free_port()
            program = Program(
                ["serve", "--no-worker", "--port", port], folder / f"{number}.log", env
            )
            stack.callback(program.stop)
            limits = httpx.Limits(max_keepalive_connections=100, keepalive_expiry=60)
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, limits=limits)
            clients.append(stack.enter_context(client))
        eventually(lambda: all(map(_is_ready, clients)), 120)
        yield clients


def _is_ready(client):
    with suppress(httpx.TransportError):
        return client.get("/readyz").is_success


def race(clients, *, jobs, workers, pollers):
    """Run the jobs, and check that each was handed out once. Returns how many polls were made."""
    with ThreadPoolExecutor(4) as threads:
        ids = list(threads.map(lambda number: submit(clients[number % 2]), range(jobs)))
    handed_out, over = [], threading.Event()

    def work(number):
        worker = ProtocolWorker(clients[number % 2], f"worker-{number}")
        while len(handed_out) < jobs and not over.is_set():
            for given in worker.claim(wait_seconds=1).start:
                handed_out.append(given.job_id)
                lease = worker.holding[given.id]
                lease.steps(1, STEPS // 2)
                worker.client = clients[len(handed_out) % 2]
                lease.steps(STEPS // 2 + 1, STEPS)
                lease.succeed()

    def poll(number):
        client, polls = clients[number % 2], 0
        while not over.wait(POLL_SECONDS if polls else POLL_SECONDS * number / pollers):
            job = f"/v1/jobs/{(handed_out or ids)[-1]}"
            paths = (f"{job}/metrics", job, "/v1/jobs?state=running&limit=5")
            expect(client.get(paths[(number + polls) % 3]))
            polls += 1
        return polls

    with ThreadPoolExecutor(workers + pollers) as threads:
        polling = [threads.submit(poll, number) for number in range(pollers)]
        try:
            list(threads.map(work, range(workers)))
        finally:
            over.set()
        polls = sum(each.result() for each in polling)

    assert Counter(handed_out) == Counter(ids)
    ended = expect(clients[0].get(f"/v1/jobs?limit={jobs}"))["items"]
    outcomes = Counter((job["state"], job["attempt"], job["step"]) for job in ended)
    assert outcomes == {("succeeded", 1, STEPS): jobs}
    return polls
