"""Handing tasks to workers, and taking their results."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.database import announce
from app.core.problems import invalid
from app.core.store import keep, release
from app.core.tables import utc_now
from app.jobs.lease_tables import StoredLease
from app.jobs.leases import begin_lease
from app.jobs.tables import Job, lock_job
from app.jobs.task_tables import Task, TaskStatus
from app.jobs.tasks import drop_task, fail_task, halt_task, questions_to, task_demand, task_of
from app.usage.standings import Standings
from app.workers.fleet import accepts
from jobs.protocol import RETRIED_FAULTS, Outcome, TaskKind, WorkerInfo

MAX_FAULTS = 3
# Each is a trainer process of half a gigabyte, beside those that train.
AT_ONCE_ON_A_WORKER: dict[TaskKind, int] = {"export": 1, "evaluation": 1, "prediction": 2}
# The first lets a new model's asker come back, and the second finds one who has gone.
MODEL_YIELDS_AFTER = timedelta(seconds=5)
MODEL_UNWANTED_AFTER = timedelta(seconds=60)


def assign_tasks(session: Session, workers: Sequence[WorkerInfo], standings: Standings) -> None:
    """Hand out the waiting tasks, the oldest first."""
    waiting = select(Task, Job).join(Job).where(Task.status == TaskStatus.WANTED)
    rows = sorted(session.execute(waiting), key=lambda row: row[0].created_at)
    if not rows:
        return
    under_way = StoredLease.active & (StoredLease.kind != "training")
    held = session.execute(select(StoredLease.worker_id, StoredLease.kind).where(under_way))
    load = Counter(map(tuple, held))
    for task, job in rows:
        kind, owner = task.kind, task.charged_to
        if owner is not None and standings.room(owner) < 1:
            continue
        if kind == "prediction" and _drop_if_idle(session, task, MODEL_UNWANTED_AFTER):
            continue
        demand = task_demand(job, kind)
        able = [worker for worker in workers if accepts(worker, demand)]
        free = [worker for worker in able if load[worker.id, kind] < AT_ONCE_ON_A_WORKER[kind]]
        worker = min(free, key=lambda each: load[each.id, kind], default=None)
        if worker is None and kind == "prediction" and (worker := _unload_one(session, able)):
            load[worker.id, kind] -= 1
        if worker and _is_still(session, task, TaskStatus.WANTED):
            load[worker.id, kind] += 1
            _lease(session, task, job, worker)
            if owner is not None:
                standings.count(owner, 1)


def finish_task(session: Session, lease: StoredLease, outcome: Outcome) -> None:
    task = task_of(session, lease)
    if outcome.status == "failed":
        if outcome.reason.code not in RETRIED_FAULTS or task.faults >= MAX_FAULTS:
            fail_task(session, task, outcome.reason)
            return
        task.status, task.faults = TaskStatus.WANTED, task.faults + 1
    elif task.kind == "prediction":
        drop_task(session, task)
        return
    elif outcome.status == "stopped":
        task.status = TaskStatus.WANTED
    else:
        if not lease.uploads:
            raise invalid("outcome", "a task that succeeds must have uploaded its result")
        release(session, task.file_owner)
        task.status, task.files = TaskStatus.READY, lease.uploads
        for file in task.files.values():
            keep(session, task.file_owner, file)
    halt_task(session, task)


def _lease(session: Session, task: Task, job: Job, worker: WorkerInfo) -> None:
    task.status = TaskStatus.MAKING
    lease = StoredLease(
        job_id=job.id,
        attempt=job.attempt,
        worker_id=worker.id,
        boot_id=worker.boot_id,
        placements=(),
        checkpoint_step=task.step,
        kind=task.kind,
        task_key=task.key,
    )
    begin_lease(session, lease, task.charged_to)
    announce(session, task.topic)


def _unload_one(session: Session, workers: Sequence[WorkerInfo]) -> WorkerInfo | None:
    """Drop the model that these workers have had the least use for, if any is idle."""
    by_id = {worker.id: worker for worker in workers}
    leases = session.scalars(select(StoredLease).filter_by(active=True, kind="prediction"))
    models = [
        (task_of(session, each), each.worker_id) for each in leases if each.worker_id in by_id
    ]
    for task, worker_id in sorted(models, key=lambda model: model[0].changed_at):
        if task.status == TaskStatus.LOADED and _drop_if_idle(session, task, MODEL_YIELDS_AFTER):
            return by_id[worker_id]
    return None


def _drop_if_idle(session: Session, task: Task, patience: timedelta) -> bool:
    def is_idle() -> bool:
        unanswered = questions_to(task).filter_by(refused=None)
        return utc_now() - task.changed_at > patience and not session.scalar(unanswered)

    if dropped := is_idle() and _is_still(session, task, task.status) and is_idle():
        drop_task(session, task)
    return dropped


def _is_still(session: Session, task: Task, status: str) -> bool:
    """Locks its job."""
    identity = (task.job_id, task.step, task.kind, task.key)
    now = lock_job(session, task.job_id) and session.get(Task, identity, populate_existing=True)
    return now is not None and task.status == status
