"""Evaluations as their readers see them."""

from datetime import datetime
from typing import Literal

from fastapi import Response
from pydantic import AwareDatetime, TypeAdapter, ValidationError
from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from app.core.downloads import chunks_of, file_response
from app.core.problems import Problem, invalid
from app.core.replies import Page, Real, Reply, page, read_position
from app.core.service import Service
from app.core.store import NamedFile, named
from app.jobs.tables import Job, find_job
from app.jobs.task_tables import UNFINISHED, Task, TaskStatus
from app.jobs.tasks import drop_task, task_of, why_task_waits
from app.scheduling.leases import LeaseKey
from app.tokens.auth import Caller
from jobs.protocol import Reason
from jobs.spec.base import Text
from jobs.spec.errors import SpecError
from jobs.using import Confusion, EvaluationPart, Scores

EvaluationState = Literal["queued", "running", "succeeded", "failed"]

_STATES: dict[str, EvaluationState] = {
    TaskStatus.WANTED: "queued",
    TaskStatus.MAKING: "running",
    TaskStatus.READY: "succeeded",
    TaskStatus.FAILED: "failed",
}
_POSITION: TypeAdapter[tuple[datetime, str]] = TypeAdapter(tuple[AwareDatetime, Text])


class EvaluationView(Reply):
    id: str
    job: str
    owner: str
    dataset: str
    version: int
    checkpoint: int
    """The step of the model."""
    state: EvaluationState
    reason: Reason | None
    """Why it waits, or why it failed."""
    rows: int | None
    metrics: dict[str, Real]
    """Empty until it has succeeded, and for a dataset without the target."""
    confusion: Confusion | None
    """For up to 100 classes."""
    notes: tuple[str, ...]
    """What was assumed about the rows."""
    created_at: datetime
    ended_at: datetime | None


def view_of(session: Session, job: Job, task: Task) -> EvaluationView:
    assert task.order is not None
    scores = task.scores if task.status == TaskStatus.READY else None
    waits = task.status == TaskStatus.WANTED
    return EvaluationView(
        id=task.key,
        job=task.job_id,
        owner=task.order.owner,
        dataset=task.order.dataset,
        version=task.order.version,
        checkpoint=task.step,
        state=_STATES[task.status],
        reason=why_task_waits(session, job, task) if waits else task.failure,
        **dict(scores) if scores else {"rows": None, "metrics": {}, "confusion": None, "notes": ()},
        created_at=task.created_at,
        ended_at=None if task.status in UNFINISHED else task.changed_at,
    )


def look_up(session: Session, id: str) -> Task | None:
    query = select(Task).filter_by(kind="evaluation", key=id)
    return session.scalar(query.execution_options(populate_existing=True))


async def watch(service: Service, id: str, wait: float) -> EvaluationView:
    """The evaluation once it has ended, or after `wait` seconds."""

    def topic() -> str:
        with service.database.read() as session:
            return _find(session, id).topic

    def look() -> EvaluationView:
        with service.database.read() as session:
            task = _find(session, id)
            return view_of(session, find_job(session, task.job_id), task)

    if wait:
        watched = await run_in_threadpool(topic)
        await service.changes.wait_for(watched, look, lambda seen: seen.ended_at, wait)
    return await run_in_threadpool(look)


def list_page(service: Service, job_id: str, limit: int, after: str | None) -> Page[EvaluationView]:
    query = select(Task).filter_by(job_id=job_id, kind="evaluation")
    if after is not None:
        query = query.where(tuple_(Task.created_at, Task.key) < read_position(after, _POSITION))
    query = query.order_by(Task.created_at.desc(), Task.key.desc()).limit(limit + 1)
    with service.database.read() as session:
        job = find_job(session, job_id)
        return page(
            session.scalars(query).all(),
            limit,
            lambda task: view_of(session, job, task),
            lambda task: (task.created_at, task.key),
        )


def send_predictions(service: Service, id: str, format: Literal["csv", "npz"]) -> Response:
    return file_response(service.store, _part(service, id, format), f"{id}.{format}")


def send_mistakes(service: Service, id: str) -> Response:
    content = b"".join(chunks_of(service.store, [_part(service, id, "mistakes")]))
    return Response(content, media_type="application/json")


def delete(service: Service, caller: Caller, id: str) -> None:
    with service.database.write() as session:
        job = find_job(session, _find(session, id).job_id, lock=True)
        task = _find(session, id)
        if task.order and caller.name != job.owner:
            caller.require_owner(task.order.owner)
        drop_task(session, task)


def record_scores(service: Service, key: LeaseKey, body: bytes) -> None:
    """They count once the lease reports success."""
    try:
        scores = Scores.model_validate_json(body)
    except ValidationError as error:
        raise SpecError.from_validation(error, None) from None
    with service.database.write() as session:
        lease, _ = key.open(session, lock=True, kind="evaluation")
        task_of(session, lease).scores = scores


def _find(session: Session, id: str) -> Task:
    if (task := look_up(session, id)) is None:
        raise Problem(404, f"There is no evaluation {id!r}.")
    return task


def _part(service: Service, id: str, part: EvaluationPart) -> NamedFile:
    with service.database.read() as session:
        task = _find(session, id)
    if task.status != TaskStatus.READY:
        cause = f" {task.failure.message}" if task.failure else ""
        raise Problem(409, f"The evaluation's state is {_STATES[task.status]}.{cause}")
    if part in task.files:
        return named(task.files[part], f"the {part} of evaluation {id}")
    if "npz" in task.files:
        raise invalid("format", "each row has more values than a spreadsheet has columns; use npz")
    raise Problem(404, "This evaluation has no predictions; its `notes` say why.")
