"""Ends the leases of workers that have gone silent."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import islice

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from app.core.bulk import BulkQuery
from app.core.database import Database, announce, lock
from app.core.tables import utc_now
from app.jobs.lease_tables import StoredLease
from app.jobs.leases import training_leases
from app.jobs.tables import QUEUE, SCHEDULER_LOCK, lock_job
from app.scheduling.claims import revoke
from app.usage.ledger import close_holding
from app.workers.tables import Worker
from jobs.protocol import Reason, ReasonCode

BEHIND = "behind"
"""Announced by a service process that is slow to answer workers."""
FORGET_WORKERS_AFTER = timedelta(days=7)
TOLERATED_DELAY = 1 / 6
"""Of a lease period. A claim waits for a third, and can be held up before and after."""
# A look holds up other writers, so it leaves the rest to the next after this many.
REVOKED_PER_LOOK = 100

# A heartbeat gives all of a worker's leases the same time.
_RENEWALS = BulkQuery(
    select(StoredLease.worker_id, StoredLease.renewed_at).where(StoredLease.active).distinct()
)
_SIGHTINGS = BulkQuery(select(Worker.id, Worker.last_seen).where(Worker.online))

_Sign = tuple[str, datetime]


def announce_being_behind(database: Database) -> None:
    """Keep the other service processes from blaming this one's workers."""
    with database.write() as session:
        announce(session, BEHIND)


class Expiry:
    """Times silence on this process's own clock, and only while it can see the database and keeps
    up with claims. So no restart, outage, overload or clock that is set wrong can cost a healthy
    worker its lease."""

    def __init__(
        self, database: Database, lease_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._database = database
        self._lease_seconds = lease_seconds
        self._clock = clock
        self._last_look = clock()
        self._first_seen: dict[_Sign, float] = {}

    def look(self, *, behind: bool = False) -> None:
        """Call it several times in each lease period. `behind`: claims are being kept waiting."""
        try:
            if behind:
                self._first_seen = {}
            self._expire()
        except Exception:
            self._first_seen = {}
            raise

    def _expire(self) -> None:
        with self._database.write() as session:
            renewals = {(id, at) for id, at in _RENEWALS.rows(session)}
            sightings = {(id, at) for id, at in _SIGHTINGS.rows(session)}
            if silent := self._unchanged_for_a_period(renewals | sightings):
                lock(session, SCHEDULER_LOCK)
                self._revoke_leases(session, renewals & silent)
                _mark_offline(session, sightings & silent)

    def _revoke_leases(self, session: Session, renewals: set[_Sign]) -> None:
        leases = (
            lease
            for worker_id, renewed_at in sorted(renewals)
            for lease in session.scalars(
                select(StoredLease).filter_by(
                    active=True, worker_id=worker_id, renewed_at=renewed_at
                )
            ).all()
        )
        for lease in islice(leases, REVOKED_PER_LOOK):
            host = session.get_one(Worker, lease.worker_id).info.host
            message = f"The worker on {host} was silent for {self._lease_seconds:g} s."
            _stop_charging(session, lease, renewals)
            revoke(session, lease, Reason(code=ReasonCode.LEASE_EXPIRED, message=message))

    def _unchanged_for_a_period(self, signs_of_life: set[_Sign]) -> set[_Sign]:
        now = self._clock()
        if now - self._last_look > self._lease_seconds / 2:  # We were cut off or frozen ourselves.
            self._first_seen = {}
        self._last_look = now
        self._first_seen = {sign: self._first_seen.get(sign, now) for sign in signs_of_life}
        return {
            sign for sign, seen in self._first_seen.items() if now - seen >= self._lease_seconds
        }


def _stop_charging(session: Session, lease: StoredLease, silent: set[_Sign]) -> None:
    """A silent worker's devices count until its last heartbeat. A gang can lose several at once."""
    if job := lock_job(session, lease.job_id):
        for each in training_leases(session, job) if lease.trains else [lease]:
            if (each.worker_id, each.renewed_at) in silent:
                close_holding(session, each.id, each.renewed_at)


def _mark_offline(session: Session, sightings: set[_Sign]) -> None:
    if not sightings:
        return
    for worker_id, last_seen in sightings:
        still_silent = update(Worker).filter_by(id=worker_id, last_seen=last_seen)
        session.execute(still_silent.values(online=False))
    long_gone = Worker.last_seen < utc_now() - FORGET_WORKERS_AFTER
    holding = Worker.id.in_(select(StoredLease.worker_id).where(StoredLease.active))
    session.execute(delete(Worker).where(~Worker.online, long_gone, ~holding))
    announce(session, QUEUE)
