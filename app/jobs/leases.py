"""A job's leases, which end with its attempt. `app.scheduling` grants and renews them."""

from datetime import datetime, timedelta
from secrets import token_hex

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.database import announce
from app.core.store import release
from app.core.tables import utc_now
from app.jobs.lease_tables import StoredLease
from app.jobs.tables import QUEUE, Job
from app.usage.ledger import close_holding
from app.usage.tables import Holding, milliseconds
from app.workers.tables import Worker, worker_topic

_JUST_NOW = timedelta(seconds=1)


def begin_lease(session: Session, lease: StoredLease, charged_to: str | None) -> None:
    """Tell its worker, and count its devices as that owner's. A task counts as one CPU device."""
    lease.id, lease.renewed_at = token_hex(12), utc_now()
    session.add(lease)
    if charged_to is not None:
        holding = Holding(
            lease_id=lease.id,
            job_id=lease.job_id,
            owner=charged_to,
            device=lease.placements[0].device.kind if lease.placements else "cpu",
            devices=len(lease.placements) or 1,
            began_ms=milliseconds(lease.renewed_at),
        )
        session.add(holding)
    announce(session, worker_topic(lease.worker_id))


def end_lease(session: Session, lease: StoredLease) -> None:
    """Free its devices, and have its worker kill whatever still runs on them."""
    lease.active = False
    for name in lease.uploads:
        release(session, lease.upload_owner(name))
    lease.uploads = {}
    close_holding(session, lease.id, _end_of_use(session, lease))
    announce(session, QUEUE, worker_topic(lease.worker_id))


def _end_of_use(session: Session, lease: StoredLease) -> datetime:
    """Now, unless its worker has restarted: nobody pays for the time that it was down."""
    now = utc_now()
    if now - lease.renewed_at < _JUST_NOW:
        return now
    worker = session.get(Worker, lease.worker_id)
    return now if worker and worker.info.boot_id == lease.boot_id else lease.renewed_at


def active_leases(session: Session, job: Job) -> list[StoredLease]:
    query = select(StoredLease).where(StoredLease.job_id == job.id).order_by(StoredLease.id)
    leases = session.scalars(query.execution_options(populate_existing=True))
    return [lease for lease in leases if lease.active]


def training_leases(session: Session, job: Job) -> list[StoredLease]:
    return [lease for lease in active_leases(session, job) if lease.trains]
