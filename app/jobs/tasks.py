"""Asking workers for work on a checkpoint: an export, an evaluation, or a loaded model."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import Select, delete, select
from sqlalchemy.orm import Session

from app.core.database import announce
from app.core.store import release
from app.core.tables import utc_now
from app.jobs.lease_tables import StoredLease
from app.jobs.leases import end_lease
from app.jobs.tables import QUEUE, Job, StoredCheckpoint
from app.jobs.task_tables import UNFINISHED, StoredQuestion, Task, TaskStatus
from app.usage.standings import Standings
from app.workers.demand import Demand
from app.workers.fleet import accepts, known_fleet, online_fleet
from app.workers.reasons import why_no_worker, why_over_quota
from jobs.protocol import Reason, ReasonCode, TaskKind
from jobs.spec.features import BFLOAT16

# Long enough for all who poll to see the failure; a later request tries afresh.
FAILURE_MEMORY = timedelta(seconds=60)


def want_task(session: Session, job: Job, step: int, kind: TaskKind, key: str) -> Task:
    """That task, queued if there is none."""
    task = session.get(Task, (job.id, step, kind, key))
    if task and task.status == TaskStatus.FAILED and utc_now() - task.changed_at > FAILURE_MEMORY:
        drop_task(session, task)
        task = None
    if task is None:
        task = Task(job_id=job.id, step=step, kind=kind, key=key, status=TaskStatus.WANTED)
        session.add(task)
        session.flush()
        announce(session, QUEUE)
    return task


def tasks_of(session: Session, job_id: str, **fields: object) -> Sequence[Task]:
    return session.scalars(select(Task).filter_by(job_id=job_id, **fields)).all()


def task_of(session: Session, lease: StoredLease) -> Task:
    """That of an active lease."""
    identity = (lease.job_id, lease.checkpoint_step, lease.kind, lease.task_key)
    return session.get_one(Task, identity, populate_existing=True)


def questions_to(task: Task) -> Select[StoredQuestion]:
    query = select(StoredQuestion).order_by(StoredQuestion.created_at)
    return query.filter_by(job_id=task.job_id, step=task.step, kind=task.kind, key=task.key)


def halt_task(session: Session, task: Task) -> None:
    """End its lease. Whoever waits for an answer asks again."""
    leases = select(StoredLease).filter_by(
        active=True,
        job_id=task.job_id,
        checkpoint_step=task.step,
        kind=task.kind,
        task_key=task.key,
    )
    for lease in session.scalars(leases).all():
        end_lease(session, lease)
    asked = questions_to(task).with_only_columns(StoredQuestion.id)
    session.execute(delete(StoredQuestion).where(StoredQuestion.id.in_(asked)))
    announce(session, task.topic)


def fail_task(session: Session, task: Task, reason: Reason) -> None:
    halt_task(session, task)
    release(session, task.file_owner)
    task.status, task.failure = TaskStatus.FAILED, reason


def drop_task(session: Session, task: Task) -> None:
    halt_task(session, task)
    release(session, task.file_owner)
    session.delete(task)
    session.flush()


def forget_checkpoint(session: Session, checkpoint: StoredCheckpoint) -> None:
    """Only evaluations outlive their checkpoint."""
    for task in tasks_of(session, checkpoint.job_id, step=checkpoint.step):
        if task.kind != "evaluation":
            drop_task(session, task)
        elif task.status in UNFINISHED:
            message = f"The job went back to before step {task.step}, and gave that checkpoint up."
            fail_task(session, task, Reason(code=ReasonCode.CANCELLED, message=message))


def task_demand(job: Job, kind: TaskKind) -> Demand:
    # Labels pick hardware, which a task ignores, or hosts where the job's own code can run.
    own_code = job.demand.code or job.demand.modules
    labels = job.demand.labels if own_code else {}
    features = tuple(feature for feature in job.demand.features if feature != BFLOAT16)
    update = {"work": kind, "kind": None, "devices": 1, "labels": labels, "features": features}
    return job.demand.model_copy(update=update)


def why_task_waits(session: Session, job: Job, task: Task) -> Reason:
    kind, owner = task.kind, task.charged_to
    demand, fleet = task_demand(job, kind), online_fleet(session)
    if any(accepts(worker, demand) for worker in fleet):
        if owner is not None and (standings := Standings(session, utc_now())).room(owner) < 1:
            message = why_over_quota(owner, 1, standings.held[owner], standings.quotas[owner])
            return Reason(code=ReasonCode.QUOTA, message=message)
        return Reason(code=ReasonCode.WAITING_FOR_WORKER, message="Waiting for a worker's turn.")
    knowing = [worker for worker in fleet if kind in worker.kinds]
    message = f"No connected worker is new enough for {kind}s; upgrade stepcell on one."
    too_old = Reason(code=ReasonCode.NO_WORKER, message=message)
    if fleet and not knowing:
        return too_old
    return why_no_worker(demand, knowing, known_fleet(session)) or too_old
