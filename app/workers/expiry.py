"""Ends the leases of workers that have gone silent."""

import time
from collections.abc import Callable, Hashable, Iterable
from datetime import timedelta

from sqlalchemy import delete, select

from app.database import Database, lock
from app.tables import utc_now
from app.workers.claims import revoke
from app.workers.scheduler import online_workers
from app.workers.tables import SCHEDULER_LOCK, StoredLease, Worker
from jobs.protocol import Reason, ReasonCode

FORGET_WORKERS_AFTER = timedelta(days=7)


class Expiry:
    """Times silence on this process's own clock, and only while it can see the database. So no
    restart, outage or clock that is set wrong can cost a healthy worker its lease."""

    def __init__(
        self, database: Database, lease_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._database = database
        self._lease_seconds = lease_seconds
        self._clock = clock
        self._last_look = clock()
        self._first_seen: dict[Hashable, float] = {}

    def look(self) -> None:
        """Call it several times in each lease period."""
        try:
            self._expire()
        except Exception:
            self._first_seen = {}
            raise

    def _expire(self) -> None:
        with self._database.write() as session:
            lock(session, SCHEDULER_LOCK)
            active = session.scalars(select(StoredLease).where(StoredLease.active))
            leases = {(lease.id, lease.renewed_at): lease for lease in active}
            workers = {(worker.id, worker.last_seen): worker for worker in online_workers(session)}
            silent = self._unchanged_for_a_period([*leases, *workers])
            for lease in (lease for sign, lease in leases.items() if sign in silent):
                host = session.get_one(Worker, lease.worker_id).info.host
                message = f"The worker on {host} was silent for {self._lease_seconds:g} s."
                revoke(session, lease, Reason(code=ReasonCode.LEASE_EXPIRED, message=message))
            for worker in (worker for sign, worker in workers.items() if sign in silent):
                worker.online = False
                long_gone = Worker.last_seen < utc_now() - FORGET_WORKERS_AFTER
                session.execute(delete(Worker).where(~Worker.online, long_gone))

    def _unchanged_for_a_period(self, signs_of_life: Iterable[Hashable]) -> set[Hashable]:
        now = self._clock()
        if now - self._last_look > self._lease_seconds / 2:  # We were cut off or frozen ourselves.
            self._first_seen = {}
        self._last_look = now
        self._first_seen = {sign: self._first_seen.get(sign, now) for sign in signs_of_life}
        return {
            sign for sign, seen in self._first_seen.items() if now - seen >= self._lease_seconds
        }
