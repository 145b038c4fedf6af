"""Describes a lease to its worker: one case for each kind of work."""

from typing import cast

from sqlalchemy.orm import Session

from app.datasets.tables import DatasetVersion
from app.jobs.lease_tables import StoredLease
from app.jobs.tables import Job, StoredCheckpoint
from app.jobs.tasks import task_of
from jobs.protocol import (
    Assignment,
    EvaluationAssignment,
    ExportAssignment,
    ExportFormat,
    Lease,
    PredictionAssignment,
    TrainingAssignment,
)
from jobs.spec.datasets import Notation


def assignment(session: Session, lease: StoredLease, job: Job) -> Assignment:
    checkpoint, inputs = starting_point(session, lease), job.inputs
    shared = Lease(
        id=lease.id,
        token=lease.token,
        job_id=job.id,
        spec=job.spec,
        code=inputs.code,
        base=inputs.base,
    )
    if lease.kind == "training":
        return TrainingAssignment(
            **dict(shared),
            attempt=lease.attempt,
            placements=lease.placements,
            rendezvous=None if lease.leads else job.rendezvous,
            dataset=inputs.dataset,
            validation_dataset=inputs.validation_dataset,
            init_weights=inputs.init_weights,
            checkpoint=checkpoint.files if checkpoint else None,
            pause_at=job.pause_at,
            rollbacks=job.rollbacks,
            seconds_used=job.earlier_seconds,
            sweep=job.sweep_id,
        )
    assert checkpoint is not None, "retention spares the checkpoint of a task"
    of_task = dict(shared, model=checkpoint.model)
    match lease.kind:
        case "export":
            return ExportAssignment(**of_task, format=cast(ExportFormat, lease.task_key))
        case "evaluation":
            order = task_of(session, lease).order
            assert order is not None
            return EvaluationAssignment(
                **of_task,
                notation=_notation(session, job),
                dataset=order.file,
                metrics=order.metrics,
            )
        case "prediction":
            return PredictionAssignment(**of_task, notation=_notation(session, job))


def _notation(session: Session, job: Job) -> Notation:
    data = job.spec.data
    dataset = session.get(DatasetVersion, (data.dataset, data.version)) if data.dataset else None
    return (dataset and dataset.description.notation) or Notation()


def starting_point(session: Session, lease: StoredLease) -> StoredCheckpoint | None:
    if lease.checkpoint_step is None:
        return None
    return session.get(StoredCheckpoint, (lease.job_id, lease.checkpoint_step))
