"""The worker's side of a loaded model: it fetches each question, and leaves the answer."""

from fastapi import Request, Response
from sqlalchemy import update
from starlette.concurrency import run_in_threadpool

from app.core.database import announce
from app.core.guards import allow_body
from app.core.service import Service
from app.core.tables import utc_now
from app.jobs.task_tables import StoredQuestion, TaskStatus
from app.jobs.tasks import questions_to, task_of
from app.scheduling.leases import LeaseKey
from jobs.protocol import QUESTION_HEADER

MAX_ANSWER_BYTES = 256 * 2**20


async def send_question(service: Service, key: LeaseKey, wait: float) -> Response:
    def look() -> Response | None:
        with service.database.read() as session:
            lease, _ = key.open(session)
            oldest = questions_to(task_of(session, lease)).filter_by(refused=None).limit(1)
            if (question := session.scalar(oldest)) is None:
                return None
            return Response(question.content, headers={QUESTION_HEADER: question.id})

    topic = await run_in_threadpool(_listen, service, key)
    return await service.changes.wait_for(topic, look, bool, wait) or Response(status_code=204)


async def receive_answer(
    service: Service, request: Request, key: LeaseKey, id: str, *, refused: bool
) -> None:
    def record(answer: bytes) -> None:
        with service.database.write() as session:
            lease, _ = key.open(session, lock=True, kind="prediction")
            task = task_of(session, lease)
            task.changed_at, task.faults = utc_now(), 0
            own = update(StoredQuestion).filter_by(id=id, job_id=task.job_id, refused=None)
            session.execute(own.values(answer=answer, refused=refused, content=b""))
            announce(session, task.topic)

    allow_body(request, MAX_ANSWER_BYTES)
    await run_in_threadpool(record, await request.body())


def _listen(service: Service, key: LeaseKey) -> str:
    """A worker's first request for a question shows that its model is loaded."""
    with service.database.read() as session:
        task = task_of(session, key.open(session, kind="prediction")[0])
    if task.status != TaskStatus.LOADED:
        with service.database.write() as session:
            task_of(session, key.open(session, lock=True)[0]).status = TaskStatus.LOADED
    return task.topic
