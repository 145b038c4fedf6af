"""Puts a question to a loaded model, and waits for its answer.

Both pass through the database, since the asker and the worker may reach different processes.
"""

import time
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from hashlib import sha256
from typing import Literal

from fastapi import Response
from pydantic import TypeAdapter
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from app.core.database import announce
from app.core.problems import invalid
from app.core.replies import Reply
from app.core.service import Service
from app.core.tables import utc_now
from app.evaluations.choosing import choose
from app.jobs.checkpoints import Which
from app.jobs.tables import QUEUE, Job, State
from app.jobs.task_tables import StoredQuestion, Task, TaskStatus
from app.jobs.tasks import questions_to, tasks_of, want_task, why_task_waits
from app.tokens.auth import Caller
from jobs.protocol import Reason, ReasonCode
from jobs.spec.errors import FieldError
from jobs.using import Question

# Shorter than a proxy's patience.
ANSWER_SECONDS = 20
FORGOTTEN_AFTER = timedelta(minutes=10)
RETRIED_WITHIN = timedelta(seconds=10)
_REFUSAL = TypeAdapter(FieldError)


class Loading(Reply):
    state: Literal["loading"] = "loading"
    reason: Reason


@dataclass(frozen=True, kw_only=True)
class _Asked:
    id: str
    topic: str
    request_sha256: str


async def ask(
    service: Service, caller: Caller, job_id: str, which: Which | None, question: Question
) -> Response:
    deadline = time.monotonic() + ANSWER_SECONDS
    while True:
        asked = await run_in_threadpool(_put, service, caller, job_id, which, question)
        if isinstance(asked, Reason):
            return _come_again(asked)
        try:
            look = partial(_is_open, service, asked)
            left = deadline - time.monotonic()
            is_open = await service.changes.wait_for(asked.topic, look, lambda so: not so, left)
        except ClientDisconnect:
            await run_in_threadpool(_take, service, asked)
            raise
        if is_open:
            await run_in_threadpool(_leave, service, asked)
            return _come_again(_waiting("The model is working on it."))
        # Without an answer, the model's lease has ended.
        if answered := await run_in_threadpool(_take, service, asked):
            answer, refused = answered
            if refused:
                cause = _REFUSAL.validate_json(answer)
                raise invalid(cause.field, cause.message)
            return Response(answer, media_type="application/json")


def _put(
    service: Service, caller: Caller, job_id: str, which: Which | None, question: Question
) -> _Asked | Reason:
    content = question.model_dump_json().encode()
    request_sha256 = sha256(f"{caller.name}\n".encode() + content).hexdigest()
    with service.database.write() as session:
        job, checkpoint = choose(session, caller, job_id, which, lock=True)
        task = _model(session, job, checkpoint.step, which, request_sha256)
        if task.failure is not None:
            failure = task.failure
        elif task.status == TaskStatus.WANTED:
            task.awaited_at = utc_now()
            announce(session, QUEUE)  # Another model may have become idle enough to make way.
            return why_task_waits(session, job, task)
        elif task.status == TaskStatus.MAKING:
            task.awaited_at = utc_now()
            return _waiting("A worker is loading the model.")
        else:
            return _add(session, task, content, request_sha256)
    raise invalid("", f"the model at step {task.step} cannot be loaded: {failure.message}")


def _model(session: Session, job: Job, step: int, which: Which | None, request_sha256: str) -> Task:
    """A running job may save checkpoints faster than they load. So `best` and `last` go on
    meaning what they did at the first 202, for as long as the request is repeated."""
    word = "" if isinstance(which, int) else which or "default"
    models = tasks_of(session, job.id, kind="prediction")
    for task in models:
        if task.step == step:
            return want_task(session, job, step, "prediction", task.key)
    for task in models:
        if word and task.key == word and task.failure is None and job.state == State.RUNNING:
            is_awaited = task.awaited_at and task.awaited_at > utc_now() - RETRIED_WITHIN
            if is_awaited or session.scalar(questions_to(task).filter_by(left_by=request_sha256)):
                return task
    return want_task(session, job, step, "prediction", word)


def _add(session: Session, task: Task, content: bytes, request_sha256: str) -> _Asked:
    now = task.changed_at = utc_now()
    task.awaited_at = None
    question = session.scalar(questions_to(task).filter_by(left_by=request_sha256))
    if question is None:
        old = questions_to(task).where(StoredQuestion.created_at < now - FORGOTTEN_AFTER)
        for forgotten in session.scalars(old).all():
            session.delete(forgotten)
        question = StoredQuestion(
            job_id=task.job_id, step=task.step, kind=task.kind, key=task.key, content=content
        )
        session.add(question)
    question.left_by = None
    session.flush()
    announce(session, task.topic)
    return _Asked(id=question.id, topic=task.topic, request_sha256=request_sha256)


def _is_open(service: Service, asked: _Asked) -> bool:
    with service.database.read() as session:
        unanswered = select(StoredQuestion.id).filter_by(id=asked.id, refused=None)
        return session.scalar(unanswered) is not None


def _take(service: Service, asked: _Asked) -> tuple[bytes, bool] | None:
    taking = delete(StoredQuestion).filter_by(id=asked.id)
    with service.database.write() as session:
        row = session.execute(
            taking.returning(StoredQuestion.answer, StoredQuestion.refused)
        ).first()
    return (row.answer, row.refused) if row and row.answer is not None else None


def _leave(service: Service, asked: _Asked) -> None:
    with service.database.write() as session:
        leaving = update(StoredQuestion).filter_by(id=asked.id)
        session.execute(leaving.values(left_by=asked.request_sha256))


def _waiting(message: str) -> Reason:
    return Reason(code=ReasonCode.WAITING_FOR_WORKER, message=message)


def _come_again(reason: Reason) -> Response:
    body = Loading(reason=reason).model_dump_json()
    return Response(body, 202, {"Retry-After": "1"}, "application/json")
