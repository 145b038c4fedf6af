"""The devices that get no work for a while, after a fault of their machine."""

from datetime import datetime

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from app.jobs.lease_tables import StoredLease
from app.workers.fleet import DeviceSet, Fleet

_RESTING = select(StoredLease).where(StoredLease.resting_until > bindparam("now"))


def resting_devices(session: Session, fleet: Fleet, now: datetime) -> DeviceSet:
    resting = 0
    for lease in session.scalars(_RESTING, {"now": now}):
        if (worker := fleet.by_id.get(lease.worker_id)) and worker.boot_id == lease.boot_id:
            resting |= fleet.set_of(worker.id, (each.device for each in lease.placements))
    return resting
