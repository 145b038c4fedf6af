"""The gauges come from the database, so every service process reports the same."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.core.counters import REGISTRY
from app.core.service import Service
from app.core.tables import utc_now
from app.jobs.lease_tables import StoredLease
from app.jobs.tables import Job, State
from app.monitoring.devices import device_gauges
from app.workers.tables import Worker
from jobs.spec.job import DeviceKind


def measures(service: Service) -> bytes:
    """The gauges and this process's counters, as Prometheus reads them."""
    with service.database.read() as session:
        gauges = generate_latest(_Gauges(session))
    return gauges + generate_latest(REGISTRY)


@dataclass
class _Gauges(Collector):
    session: Session

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from _queue(self.session)
        yield from _fleet(self.session)


def _queue(session: Session) -> Iterator[GaugeMetricFamily]:
    counts = {
        row[0]: row[1]
        for row in session.execute(select(Job.state, func.count()).group_by(Job.state))
    }
    jobs = GaugeMetricFamily("stepcell_jobs", "Jobs in each state.", labels=["state"])
    for state in State:
        jobs.add_metric([state], counts.get(state, 0))
    yield jobs

    oldest = session.scalar(select(func.min(Job.created_at)).where(Job.state == State.QUEUED))
    yield GaugeMetricFamily(
        "stepcell_oldest_queued_job_age_seconds",
        "Time since the oldest queued job was submitted; 0 if none is queued.",
        (utc_now() - oldest).total_seconds() if oldest else 0,
    )


def _fleet(session: Session) -> Iterator[GaugeMetricFamily]:
    workers = session.scalars(select(Worker)).all()
    leases = session.scalars(select(StoredLease).where(StoredLease.active)).all()

    by_status = GaugeMetricFamily("stepcell_workers", "Known workers.", labels=["status"])
    by_status.add_metric(["online"], sum(worker.online for worker in workers))
    by_status.add_metric(["offline"], sum(not worker.online for worker in workers))
    yield by_status

    busy = {(lease.worker_id, place.device) for lease in leases for place in lease.placements}
    counts = Counter(
        (device.kind, "busy" if (worker.id, device) in busy else "free")
        for worker in workers
        if worker.online
        for device in worker.info.devices
    )
    devices = GaugeMetricFamily(
        "stepcell_devices", "Devices of online workers.", labels=["kind", "status"]
    )
    for kind in get_args(DeviceKind):
        for status in ("busy", "free"):
            devices.add_metric([kind, status], counts[kind, status])
    yield devices
    yield from device_gauges(session, workers, leases)

    yield GaugeMetricFamily("stepcell_leases", "Active leases.", len(leases))
    yield GaugeMetricFamily(
        "stepcell_longest_lease_silence_seconds",
        "The longest time that an active lease has gone without renewal.",
        max(((utc_now() - lease.renewed_at).total_seconds() for lease in leases), default=0),
    )
