"""The work that every service process does besides answering requests."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from app.problems import DATABASE_UNREACHABLE, Problem
from app.service import Service
from app.store import RELEASED_FILES
from app.weights.rounds import advance_rounds
from app.weights.turns import tend_parked
from app.workers.expiry import Expiry
from app.workers.scheduler import schedule
from app.workers.tables import QUEUE

log = logging.getLogger(__name__)


@asynccontextmanager
async def doing_chores(service: Service) -> AsyncIterator[None]:
    lease_seconds = service.settings.lease_seconds

    def serve_queue() -> None:
        with service.database.write() as session:
            schedule(session, lease_seconds)

    def tend_rounds() -> None:
        tend_parked(service.database)
        advance_rounds(service)

    expiry = Expiry(service.database, lease_seconds)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_repeat(service, serve_queue, 1, QUEUE))
        tasks.create_task(_repeat(service, expiry.look, min(1, lease_seconds / 10)))
        tasks.create_task(_repeat(service, service.store.sweep, 60, RELEASED_FILES))
        tasks.create_task(_repeat(service, service.store.clear_abandoned_scratch, 3600))
        tasks.create_task(_repeat(service, tend_rounds, 1))
        yield
        service.changes.close()


async def _repeat(
    service: Service, chore: Callable[[], None], seconds: float, *topics: str
) -> None:
    """Do the chore every so often, and at once when one of the topics is announced."""
    with service.changes.watch(*topics) as watch:
        while not service.changes.closed:
            try:
                # Not in the requests' thread pool, where a busy service would keep it waiting.
                await asyncio.to_thread(chore)
            except (*DATABASE_UNREACHABLE, Problem) as error:
                log.warning("%s has to wait: %s", chore.__qualname__, getattr(error, "orig", error))
            except Exception:
                log.exception("%s failed", chore.__qualname__)
            await watch.wait(seconds)
