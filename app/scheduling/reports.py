"""What a worker reports under a lease, applied exactly once."""

from datetime import timedelta
from pathlib import Path

from fastapi import Request
from pydantic import ValidationError
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from app.core.database import announce, lock
from app.core.guards import allow_body
from app.core.problems import invalid
from app.core.service import Service
from app.core.settings import Settings
from app.core.store import keep, release
from app.core.tables import utc_now
from app.jobs import checkpoints, events, progress, recoveries, states
from app.jobs.lease_tables import StoredLease
from app.jobs.leases import end_lease, training_leases
from app.jobs.tables import SCHEDULER_LOCK, Job, job_topic
from app.logs.store import append_logs
from app.metrics.curve import shortest
from app.scheduling.leases import LeaseKey, lease_gone
from app.scheduling.tasks import finish_task
from app.workers.tables import worker_topic
from jobs.protocol import Checkpoint, CheckpointFiles, Outcome, ReasonCode, RemoteFile, Report
from jobs.spec.base import MAX_SIZE
from jobs.spec.errors import SpecError

# Trying again at once on the same devices would only use up the job's restarts.
LASTING_FAULTS = frozenset({ReasonCode.DEVICE_UNAVAILABLE, ReasonCode.DISK_FULL})
REST_LEASE_PERIODS = 2
MAX_REPORT_BYTES = 64 * 2**20
MAX_CHECKPOINT_BYTES = 2**40
MAX_UNIX_TIME = 1e11
MAX_WARNINGS = 100


async def receive_report(service: Service, request: Request, key: LeaseKey) -> None:
    def apply(body: bytes) -> None:
        try:
            report = Report.model_validate_json(body)
        except ValidationError as error:
            raise SpecError.from_validation(error, None) from None
        with service.database.write() as session:
            apply_report(session, key, report, service.settings)

    allow_body(request, MAX_REPORT_BYTES)
    await run_in_threadpool(apply, await request.body())


async def receive_upload(service: Service, request: Request, key: LeaseKey, name: str) -> None:
    def check_lease() -> None:
        with service.database.read() as session:
            key.open(session)

    def store(path: Path) -> None:
        with service.store.adding(path) as file, service.database.write() as session:
            record_upload(session, key, name, file)

    await run_in_threadpool(check_lease)
    async with service.store.receive(request, MAX_CHECKPOINT_BYTES) as path:
        await run_in_threadpool(store, path)


def record_upload(session: Session, key: LeaseKey, name: str, file: RemoteFile) -> None:
    lease, _ = key.open(session, lock=True)
    release(session, lease.upload_owner(name))
    keep(session, lease.upload_owner(name), file)
    lease.uploads = {**lease.uploads, name: file}


def apply_report(session: Session, key: LeaseKey, report: Report, settings: Settings) -> None:
    if report.outcome and report.outcome.reason.code == ReasonCode.GOING_BACK:
        # Or a pass under way could find its devices free, and not yet find it in the queue.
        lock(session, SCHEDULER_LOCK)
    lease, job = key.open(session, lock=True, ended_too=True)
    if report.sequence <= lease.sequence:
        return
    if not lease.active:
        raise lease_gone()
    if report.sequence != lease.sequence + 1:
        raise invalid("sequence", f"expected report {lease.sequence + 1}")
    _check(lease, report)
    lease.sequence, lease.accepted, lease.renewed_at = report.sequence, True, utc_now()

    if report.rendezvous:
        job.rendezvous = report.rendezvous
        announce(session, *(worker_topic(each.worker_id) for each in training_leases(session, job)))
    if report.total_steps is not None:
        job.total_steps = report.total_steps
    if report.steps:
        progress.record_steps(session, job, report.steps)
    if report.logs:
        append_logs(session, job.id, job.attempt, report.logs, settings.max_log_bytes)
    events.record_reported(session, job, lease.attempt, report.events)
    if report.warnings:
        job.warnings = tuple(dict.fromkeys((*job.warnings, *report.warnings)))[:MAX_WARNINGS]
    recoveries.add(session, job, report.recoveries)
    if report.checkpoint:
        _record_checkpoint(session, lease, job, report.checkpoint)
    if report.outcome:
        if report.outcome.reason.code in LASTING_FAULTS:
            rest = timedelta(seconds=REST_LEASE_PERIODS * settings.lease_seconds)
            lease.resting_until = utc_now() + rest
        if lease.placements and not lease.leads and report.outcome.status == "succeeded":
            end_lease(session, lease)  # Rank 0's worker may still be sending the model.
        else:
            conclude(session, lease, job, report.outcome)
    announce(session, job_topic(job.id))


def conclude(session: Session, lease: StoredLease, job: Job, outcome: Outcome) -> None:
    """End the attempt or the task that this lease is part of."""
    if lease.trains:
        if outcome.rollback:
            recoveries.roll_back(session, job, outcome.rollback)
        states.finish(session, job, outcome)
    else:
        finish_task(session, lease, outcome)


def _check(lease: StoredLease, report: Report) -> None:
    if not lease.leads and (report.steps or report.checkpoint or report.rendezvous):
        raise invalid("", "only rank 0's worker reports steps, checkpoints and the rendezvous")
    if not 0 <= (report.total_steps or 0) <= MAX_SIZE:
        raise invalid("total_steps", f"must be from 0 to {MAX_SIZE}")
    for event in report.events:
        if not (0 <= event.time <= MAX_UNIX_TIME and 0 <= (event.step or 0) <= MAX_SIZE):
            raise invalid("events", "`time` must be in Unix seconds, and `step` a step")


def _record_checkpoint(session: Session, lease: StoredLease, job: Job, saved: Checkpoint) -> None:
    names = model, state = f"{saved.step}/model", f"{saved.step}/state"
    files = CheckpointFiles(
        step=saved.step, model=lease.uploaded(model), state=lease.uploaded(state)
    )
    checkpoints.add(session, job, files, None if saved.score is None else shortest(saved.score))
    checkpoints.prune(session, job)
    for name in names:
        release(session, lease.upload_owner(name))
    lease.uploads = {name: file for name, file in lease.uploads.items() if name not in names}
