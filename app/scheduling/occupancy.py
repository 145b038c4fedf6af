"""Each worker with its devices, the job that holds each, and what it last measured."""

from datetime import datetime
from typing import Literal

from pydantic import TypeAdapter
from sqlalchemy import select

from app.core.replies import Page, Reply, page, read_position
from app.core.service import Service
from app.jobs.lease_tables import StoredLease
from app.workers.readings import ReadingView, latest_readings
from app.workers.tables import Worker
from jobs.spec.base import Text
from jobs.spec.job import DeviceKind

_POSITION: TypeAdapter[str] = TypeAdapter(Text)


class DeviceView(Reply):
    kind: DeviceKind
    index: int
    """The id that the vendor's tools use, or the number of the CPU slot."""
    name: str
    memory_bytes: int | None
    threads: int | None
    """A CPU slot's share of the cores."""
    job_id: str | None
    """The job that holds the device."""
    rank: int | None
    """The device's rank in that job."""
    reading: ReadingView | None
    """Null if its worker has none to give."""


class WorkerView(Reply):
    id: str
    host: str
    address: str
    """Where trainers on other hosts reach this one."""
    state: Literal["online", "draining", "offline"]
    last_seen: datetime
    labels: dict[str, str]
    allowed_modules: tuple[str, ...]
    allowed_functions: tuple[str, ...]
    allow_code: bool
    devices: list[DeviceView]


def list_page(service: Service, limit: int, after: str | None) -> Page[WorkerView]:
    query = select(Worker).order_by(Worker.id).limit(limit + 1)
    if after is not None:
        query = query.where(Worker.id > read_position(after, _POSITION))
    with service.database.read() as session:
        workers = session.scalars(query).all()
        readings = latest_readings(session, [worker.id for worker in workers])
        held = {
            (lease.worker_id, placement.device): (lease.job_id, placement.rank)
            for lease in session.scalars(select(StoredLease).where(StoredLease.active))
            for placement in lease.placements
        }

    def view(worker: Worker) -> WorkerView:
        info, devices = worker.info, []
        for device in info.devices:
            job_id, rank = held.get((worker.id, device), (None, None))
            reading = readings.get((worker.id, device.kind, device.index))
            devices.append(DeviceView(**dict(device), job_id=job_id, rank=rank, reading=reading))
        return WorkerView(
            **info.model_dump(exclude={"devices", "boot_id", "draining"}),
            state="offline" if not worker.online else "draining" if info.draining else "online",
            last_seen=worker.last_seen,
            devices=devices,
        )

    return page(workers, limit, view, lambda worker: worker.id)
