"""A gauge for each reading of each device."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily
from sqlalchemy.orm import Session

from app.core.tables import utc_now
from app.jobs.lease_tables import StoredLease
from app.workers.readings import latest_readings
from app.workers.tables import Worker

_LABELS = ("worker", "host", "kind", "index")


def device_gauges(
    session: Session, workers: Sequence[Worker], leases: Sequence[StoredLease]
) -> Iterator[GaugeMetricFamily]:
    """Of a stale reading, only the age: Prometheus would take an old value for today's."""
    age = _gauge("reading_age_seconds", "Time since the device was last measured.")
    utilization = _gauge("utilization_ratio", "How busy the device is, from 0 to 1.")
    used = _gauge("memory_used_bytes", "The device's memory that is in use.")
    total = _gauge("memory_total_bytes", "All of a card's memory.")
    idle = _gauge("idle_seconds", "Time that a job has held the device without using it.", "job_id")

    hosts = {worker.id: worker.info.host for worker in workers if worker.online}
    holders = {
        (lease.worker_id, place.device.kind, place.device.index): lease.job_id
        for lease in leases
        for place in lease.placements
    }
    readings, now = latest_readings(session, list(hosts)), utc_now()
    for (worker_id, kind, index), reading in readings.items():
        labels = [worker_id, hosts[worker_id], kind, str(index)]
        age.add_metric(labels, max((now - reading.measured_at).total_seconds(), 0))
        if reading.stale:
            continue
        for gauge, value in (
            (utilization, reading.utilization),
            (used, reading.memory_used_bytes),
            (total, reading.memory_total_bytes),
        ):
            if value is not None:
                gauge.add_metric(labels, value)
        if job_id := holders.get((worker_id, kind, index)):
            idle.add_metric([*labels, job_id], reading.idle_seconds)
    yield from (utilization, used, total, idle, age)


def _gauge(name: str, meaning: str, *more_labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"stepcell_device_{name}", meaning, labels=[*_LABELS, *more_labels])
