"""The files that a worker fetches for a lease, and what follows when one of them is damaged."""

from fastapi import Response
from sqlalchemy.orm import Session

from app.core.downloads import file_response
from app.core.problems import Problem
from app.core.service import Service
from app.core.store import DamagedFile, NamedFile, named
from app.jobs import checkpoints, events
from app.jobs.lease_tables import StoredLease
from app.jobs.tables import Job
from app.jobs.tasks import task_of
from app.scheduling.assignments import starting_point
from app.scheduling.leases import LeaseKey, lease_gone
from app.scheduling.reports import conclude
from app.weights.versions import write_version
from jobs.protocol import Outcome, Reason, ReasonCode

_NO_CHECKPOINT_IS_THERE = (
    "So is every other file of the job's checkpoints. Is the store mounted? Once they are back, "
    "fork this job to continue it; or fork it at step 0."
)


def send_input(service: Service, key: LeaseKey, sha256: str) -> Response:
    """Damage ends the lease here, so a worker of any release needs only to obey the 409."""
    with service.database.read() as session:
        lease, job = key.open(session)
        start = starting_point(session, lease)
        of_checkpoint = checkpoints.named_files(start) if start else ()
        saved = checkpoints.checkpoints_of(session, job)
        order = None if lease.trains else task_of(session, lease).order
        of_task = [named(order.file, _dataset(order.dataset, order.version))] if order else []
        files = {file.sha256: file for file in (*of_checkpoint, *_named_inputs(job), *of_task)}
    if sha256 not in files:
        raise Problem(404, "The lease's assignment names no such file.")
    try:
        return _send(service, job, files[sha256])
    except DamagedFile as damage:
        # Falling back deletes a checkpoint, and a wrong store must not cost a job all of them.
        has_saved = any(service.store.has(c.model) or service.store.has(c.state) for c in saved)
        with service.database.write() as session:
            lease, job = key.open(session, lock=True)
            if files[sha256] in of_task:
                _fail(session, lease, job, f"{damage.detail} Upload it again, and evaluate that.")
            elif files[sha256] not in of_checkpoint:
                _fail(session, lease, job, f"{damage.detail} {_how_to_mend(job, sha256)}")
            elif not lease.trains:
                _fail(session, lease, job, damage.detail)
            elif has_saved:
                _fall_back(session, lease, job, damage.detail)
            else:
                _fail(session, lease, job, f"{damage.detail} {_NO_CHECKPOINT_IS_THERE}")
        raise lease_gone() from None


def _how_to_mend(job: Job, sha256: str) -> str:
    code, base, weights = job.inputs.code, job.inputs.base, job.inputs.init_weights
    if any(file and file.sha256 == sha256 for file in (code, base)):
        return "Upload it again, then fork this job or submit it again."
    if weights and weights.sha256 == sha256:
        return "Put the file back from a backup, or submit the job again with another `init`."
    # A fork keeps its parent's version, and an upload need not convert to the same bytes.
    return "Upload it again, then fork this job or submit it again with the new `version`."


def _send(service: Service, job: Job, file: NamedFile) -> Response:
    init, copy = job.spec.init, job.inputs.init_weights
    try:
        return file_response(service.store, file)
    except DamagedFile:
        if not (init and init.weights and init.version and copy and copy.sha256 == file.sha256):
            raise
    # It is only a copy of a weight set's version, which the job keeps from being pruned.
    with service.store.scratch_folder() as folder:
        write_version(service, init.weights, init.version, folder / "init")
        with service.store.adding(folder / "init"):
            return file_response(service.store, file)


def _named_inputs(job: Job) -> list[NamedFile]:
    data, inputs = job.spec.data, job.inputs
    files = [
        (inputs.dataset, _dataset(data.dataset, data.version)),
        (inputs.init_weights, f"the starting weights of job {job.id}"),
        (inputs.base, f"the pretrained model of job {job.id}"),
        (inputs.code, f"the code of job {job.id}"),
    ]
    if held_out := data.validation:
        files.append((inputs.validation_dataset, _dataset(held_out.dataset, held_out.version)))
    return [named(file, name) for file, name in files if file]


def _dataset(name: str | None, version: int | None) -> str:
    return f"version {version} of the dataset {name}"


def _fall_back(session: Session, lease: StoredLease, job: Job, damage: str) -> None:
    """Queue the job again without the checkpoint that it was to continue from."""
    start = starting_point(session, lease)
    assert start is not None, "nothing is pruned before the attempt has saved a checkpoint"
    earlier = [c.step for c in checkpoints.checkpoints_of(session, job) if c.step < start.step]
    if not earlier and job.parent_step:
        # From its first weights, a fork would train another model than was asked for.
        advice = f"This fork has no earlier checkpoint; fork {job.parent_id} at an earlier step."
        _fail(session, lease, job, f"{damage} {advice}")
        return
    checkpoints.go_back(session, job, earlier[-1] if earlier else 0)
    origin = f"the checkpoint at step {earlier[-1]}" if earlier else "its first step"
    message = f"{damage} The job continues from {origin}."
    events.record(session, job, "checkpoint_damaged", message)
    reason = Reason(code=ReasonCode.FILE_DAMAGED, message=message)
    conclude(session, lease, job, Outcome(status="stopped", reason=reason))


def _fail(session: Session, lease: StoredLease, job: Job, message: str) -> None:
    reason = Reason(code=ReasonCode.FILE_DAMAGED, message=message)
    conclude(session, lease, job, Outcome(status="failed", reason=reason))
