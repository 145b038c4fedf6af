"""Checks a request for an evaluation, and queues it."""

from hashlib import sha256
from secrets import token_hex
from typing import Annotated, Any

from pydantic import Field
from sqlalchemy.orm import Session

from app.access.names import lock_name
from app.core.database import lock
from app.core.problems import invalid
from app.core.service import Service
from app.core.store import keep
from app.evaluations.choosing import CheckpointChoice, choose
from app.evaluations.metrics import chosen_metrics
from app.evaluations.results import EvaluationView, look_up, view_of
from app.jobs.model_files import model_card
from app.jobs.tables import find_job
from app.jobs.task_tables import EvaluationOrder
from app.jobs.tasks import want_task
from app.submission.resolving import find_dataset
from app.tokens.auth import Caller
from jobs.data.errors import DatasetError
from jobs.data.inheritance import ParentCard
from jobs.data.new_rows.matching import match
from jobs.spec.base import Count, ResourceName, SpecModel
from jobs.spec.data import Pipeline
from jobs.spec.fine_tuning import language_model_of
from jobs.spec.metrics import MAX_METRICS


class EvaluationRequest(SpecModel):
    dataset: ResourceName
    """The name of an uploaded dataset."""
    version: Count | None = None
    """By default, the newest."""
    checkpoint: CheckpointChoice = None
    metrics: Annotated[tuple[str | dict[str, Any], ...], Field(max_length=MAX_METRICS)] | None = (
        None
    )
    """Names such as `f1`, or objects as in a spec's `metrics`. By default, the job's. The loss and
    what it measures besides, such as accuracy, are always there."""


def order_evaluation(
    service: Service, caller: Caller, job_id: str, asked: EvaluationRequest, key: str | None
) -> EvaluationView:
    id = "e" + (sha256(f"{caller.name}\n{key}".encode()).hexdigest() if key else token_hex())[:15]
    request_sha256 = sha256(f"{job_id} {asked.model_dump_json()}".encode()).hexdigest()
    with service.database.read() as session:
        if earlier := _earlier(session, id, request_sha256):
            return earlier
        job, checkpoint = choose(session, caller, job_id, asked.checkpoint, lock=False)
        spec, dataset = job.spec, find_dataset(session, "", asked.dataset, asked.version)
    metrics = spec.metrics if asked.metrics is None else chosen_metrics(spec, asked.metrics)
    card = ParentCard.model_validate_json(model_card(service.store, checkpoint.model))
    try:
        any_size = isinstance(spec.data.source, Pipeline)
        if not language_model_of(spec):
            match(card, dataset.description, with_targets=True, any_size=any_size)
        elif dataset.description.kind != "chats":
            raise DatasetError("a language model is evaluated on an upload with `format=jsonl`")
    except DatasetError as error:
        raise invalid("dataset", str(error)) from None

    with service.database.write() as session:
        lock(session, f"evaluation {id}")
        if earlier := _earlier(session, id, request_sha256):
            return earlier
        # Again, since a running job may have pruned the one whose card was read.
        job, checkpoint = choose(session, caller, job_id, asked.checkpoint, lock=True)
        lock_name(session, "dataset", dataset.name)
        dataset = find_dataset(session, "", dataset.name, dataset.version)
        task = want_task(session, job, checkpoint.step, "evaluation", id)
        task.order = EvaluationOrder(
            owner=caller.name,
            dataset=dataset.name,
            version=dataset.version,
            file=dataset.file,
            metrics=metrics,
            request_sha256=request_sha256,
        )
        keep(session, task.file_owner, dataset.file)
        return view_of(session, job, task)


def _earlier(session: Session, id: str, request_sha256: str) -> EvaluationView | None:
    if (task := look_up(session, id)) is None:
        return None
    if task.order and task.order.request_sha256 != request_sha256:
        raise invalid("Idempotency-Key", f"was used for another request, which made {id}")
    return view_of(session, find_job(session, task.job_id), task)
