"""A worker's claim: its heartbeat, and the difference from what it should hold."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session, undefer

from app.core.database import announce, lock
from app.core.problems import Problem, invalid
from app.core.service import Service
from app.core.tables import utc_now
from app.jobs import states
from app.jobs.lease_tables import StoredLease
from app.jobs.tables import QUEUE, SCHEDULER_LOCK, Job, State, lock_job, relock
from app.scheduling.assignments import assignment
from app.scheduling.passes import Passes
from app.scheduling.reports import conclude
from app.workers.tables import Worker, worker_topic
from jobs.protocol import (
    PROTOCOL_VERSION,
    Claim,
    Orders,
    Outcome,
    Reason,
    ReasonCode,
)

# A worker gives its first claim 5 s.
CATCH_UP_SECONDS = 2.5

# Built once: every heartbeat runs them, and building takes longer than running.
_own = StoredLease.active & (StoredLease.worker_id == bindparam("worker"))
_WORKER = select(Worker.info, Worker.online, Worker.last_seen).where(
    Worker.id == bindparam("worker")
)
_LEASES = (
    select(StoredLease.id, StoredLease.boot_id, StoredLease.accepted)
    .add_columns(Job.stop_reason.is_not(None).label("stopping"))
    .join(Job)
    .where(_own)
)
_SEEN = (
    update(Worker)
    .where(Worker.id == bindparam("worker"))
    .values(last_seen=bindparam("now"), readings=bindparam("measured"))
)
# Waiting for a lease's row while holding others could deadlock. The next heartbeat renews it.
_RENEWABLE = (
    select(StoredLease.id)
    .where(_own, StoredLease.id.in_(bindparam("held", expanding=True)) | ~StoredLease.accepted)
    .with_for_update(skip_locked=True)
    .correlate(None)
)
_RENEW = (
    update(StoredLease).where(StoredLease.id.in_(_RENEWABLE)).values(renewed_at=bindparam("now"))
)


async def answer_claim(
    service: Service, passes: Passes, claim: Claim, turn: AsyncExitStack
) -> Orders:
    """Check the worker in, give up its `turn`, and wait until there are orders for it."""
    if claim.protocol_version != PROTOCOL_VERSION:
        message = f"the service speaks version {PROTOCOL_VERSION}; run the same stepcell on both"
        raise invalid("protocol_version", message)
    lease_seconds = service.settings.lease_seconds
    deadline = time.monotonic() + min(claim.wait_seconds, lease_seconds / 3)

    def renew() -> None:
        with service.database.write() as session:
            check_in(session, claim, lease_seconds)

    def look() -> Orders:
        with service.database.read() as session:
            return orders_for(session, claim, lease_seconds)

    await service.heartbeats.run(renew)
    crowded = service.heartbeats.crowded
    await turn.aclose()
    # A claim that does not wait would miss the next pass. In a crowd, a prompt answer matters more.
    if not claim.wait_seconds and not crowded:
        with suppress(TimeoutError):
            await asyncio.wait_for(passes.catch_up(), CATCH_UP_SECONDS)
    return await service.changes.wait_for(
        worker_topic(claim.worker.id),
        look,
        lambda orders: orders.start or orders.stop or orders.kill,
        deadline - time.monotonic(),
        service.heartbeats.run,
    )


def check_in(session: Session, claim: Claim, lease_seconds: float) -> None:
    connection, worker = session.connection(), claim.worker
    held = [lease.id for lease in claim.holding]
    known = connection.execute(_WORKER, {"worker": worker.id}).first()
    leases = connection.execute(_LEASES, {"worker": worker.id}).all()
    lately = utc_now() - timedelta(seconds=lease_seconds)
    as_before = known and known.online and known.last_seen > lately and known.info == worker
    accepting = any(lease.id in held and not lease.accepted for lease in leases)
    if not as_before or worker.draining or accepting:
        _reconcile(session, claim)
    if not as_before:
        announce(session, QUEUE)
    # Last, since whoever holds a lease's row must not go on to wait for a job's.
    session.flush()
    renewal = {"worker": worker.id, "now": utc_now()}
    connection.execute(_SEEN, {**renewal, "measured": claim.readings})
    connection.execute(_RENEW, {**renewal, "held": held})


def _reconcile(session: Session, claim: Claim) -> None:
    """Bring the worker's record and its leases in line with what it says."""
    lock(session, SCHEDULER_LOCK)
    worker, held = claim.worker, {lease.id for lease in claim.holding}
    known = session.get(Worker, worker.id)
    if known and known.online and known.info.boot_id != worker.boot_id and claim.returning:
        # Taking this for a restart would have the two revoke each other's leases for ever.
        raise Problem(409, f"The worker on {known.info.host} has started with this worker's id.")
    if known and known.info.boot_id == worker.boot_id and known.info.draining:
        worker = known.info  # An abandoned claim can arrive after the one that replaced it.
    online = bool(held) or not worker.draining
    session.merge(Worker(id=worker.id, info=worker, online=online, last_seen=utc_now()))
    for lease in _leases_of(session, worker.id):
        if lease.boot_id != worker.boot_id:
            message = f"The worker on {worker.host} restarted."
            revoke(session, lease, Reason(code=ReasonCode.WORKER_RESTARTED, message=message))
            continue
        if lease.id in held and not lease.accepted and lock_job(session, lease.job_id):
            lease.accepted = True
        if not lease.accepted and any(p.device not in worker.devices for p in lease.placements):
            message = f"The worker on {worker.host} has withdrawn the device."
            revoke(session, lease, Reason(code=ReasonCode.DEVICE_UNAVAILABLE, message=message))
        elif worker.draining:
            _drain(session, lease, worker.host, left=claim.worker.draining and lease.id not in held)


def revoke(session: Session, lease: StoredLease, reason: Reason) -> None:
    """Take a lease from a worker that is gone. A drain costs no restart, and nor does a lease
    that never reached the worker."""
    if job := lock_job(session, lease.job_id):
        session.refresh(lease)
        if lease.active:
            is_fault = lease.accepted and reason.code != ReasonCode.WORKER_DRAINED
            outcome = Outcome(status="failed" if is_fault else "stopped", reason=reason)
            conclude(session, lease, job, outcome)


def orders_for(session: Session, claim: Claim, lease_seconds: float) -> Orders:
    rows = session.connection().execute(_LEASES, {"worker": claim.worker.id})
    leases = {row.id: row for row in rows if row.boot_id == claim.worker.boot_id}
    held = {lease.id: lease for lease in claim.holding}
    kill = [lease_id for lease_id in held if lease_id not in leases]
    dying = [session.get(StoredLease, lease_id) for lease_id in kill]
    start, stop = [], []
    for id, row in leases.items():
        if id in held:
            if row.stopping and not held[id].stopping and session.get_one(StoredLease, id).leads:
                stop.append(id)
        # A lease that the worker accepted and then dropped cannot begin again; it expires.
        elif not row.accepted:
            lease = session.get_one(StoredLease, id)
            job = session.get_one(Job, lease.job_id, options=[undefer("*")])
            if _can_begin(lease, job, dying):
                start.append(assignment(session, lease, job))
    return Orders(
        lease_seconds=lease_seconds, start=tuple(start), stop=tuple(stop), kill=tuple(kill)
    )


def _leases_of(session: Session, worker_id: str) -> Sequence[StoredLease]:
    query = select(StoredLease).where(StoredLease.active, StoredLease.worker_id == worker_id)
    return session.scalars(query).all()


def _can_begin(lease: StoredLease, job: Job, dying: list[StoredLease | None]) -> bool:
    if not lease.trains:
        return True
    devices = {placement.device for placement in lease.placements}
    # A deleted job's lease leaves no record of its devices, so it could be on any.
    if any(old is None or any(p.device in devices for p in old.placements) for old in dying):
        return False
    return lease.leads or job.rendezvous is not None


def _drain(session: Session, lease: StoredLease, host: str, *, left: bool) -> None:
    """A worker has `left` a lease if it ran out of time before it could report an outcome."""
    message = f"The worker on {host} is shutting down."
    reason = Reason(code=ReasonCode.WORKER_DRAINED, message=message)
    if left or not lease.accepted:
        revoke(session, lease, reason)
    elif lease.placements and (job := relock(session, lease.job_id, State.RUNNING)):
        states.ask_to_stop(session, job, reason)
