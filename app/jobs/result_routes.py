"""/v1/jobs/{id}: the timeline, the checkpoints and the model."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field, TypeAdapter
from sqlalchemy import select

from app.auth import Reader
from app.jobs import checkpoints
from app.jobs.model_files import model_card
from app.jobs.tables import JobEvent, StoredCheckpoint, find_job
from app.jobs.views import CheckpointView, EventView
from app.problems import invalid
from app.replies import After, Limit, Page, Reply, page, read_position
from app.service import CurrentService
from app.workers.exports import can_export, want_export
from app.workers.scheduler import online_workers
from jobs.protocol import ExportFormat

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["jobs"])

_POSITION: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0, lt=2**63)])
_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class ExportPending(Reply):
    step: int
    """Ask again with this `checkpoint`, since a running job's `last` moves on."""
    message: str


@router.get("/events")
def list_events(
    _: Reader, job_id: str, service: CurrentService, limit: Limit = 100, after: After = None
) -> Page[EventView]:
    """The job's timeline, oldest first."""
    query = select(JobEvent).where(JobEvent.job_id == job_id).order_by(JobEvent.id)
    if after is not None:
        query = query.where(JobEvent.id > read_position(after, _POSITION))
    with service.database.read() as session:
        find_job(session, job_id)
        events = session.scalars(query.limit(limit + 1)).all()
    return page(events, limit, EventView.model_validate, lambda event: event.id)


@router.get("/checkpoints")
def list_checkpoints(
    _: Reader, job_id: str, service: CurrentService, limit: Limit = 100, after: After = None
) -> Page[CheckpointView]:
    """What the job can be resumed or forked from, oldest first."""
    with service.database.read() as session:
        job = find_job(session, job_id)
        stored = checkpoints.checkpoints_of(session, job)
    best = checkpoints.best_of(job, stored)

    def view(checkpoint: StoredCheckpoint) -> CheckpointView:
        return CheckpointView(
            step=checkpoint.step,
            created_at=checkpoint.created_at,
            size=checkpoint.model.size + checkpoint.state.size,
            score=checkpoint.score,
            best=checkpoint is best,
        )

    seen = -1 if after is None else read_position(after, _POSITION)
    return page([each for each in stored if each.step > seen], limit, view, lambda each: each.step)


@router.get(
    "/model",
    response_class=Response,
    responses={
        200: {"description": "The model", "content": {**_FILE, "application/json": {}}},
        202: {
            "description": "A worker is making it: ask `Location` after `Retry-After` seconds",
            "content": {"application/json": {"schema": ExportPending.model_json_schema()}},
        },
    },
)
def download_model(
    _: Reader,
    job_id: str,
    service: CurrentService,
    checkpoint: Annotated[
        str, Query(pattern=r"^(last|best|[0-9]{1,10})$", description="`last`, `best` or a step.")
    ] = "last",
    format: Literal["safetensors", "json", ExportFormat] = "safetensors",
) -> Response:
    """A checkpoint's model, whole, however many devices trained it. `format=json` is its card:
    the class names and the preprocessing."""
    which: Literal["last", "best"] | int = (
        int(checkpoint) if checkpoint.isdigit() else "best" if checkpoint == "best" else "last"
    )
    if format == "safetensors" or format == "json":
        with service.database.read() as session:
            chosen = checkpoints.choose(session, find_job(session, job_id), which)
        if format == "json":
            return Response(model_card(service.store, chosen.model), media_type="application/json")
        return service.store.response(chosen.model, f"{job_id}-{chosen.step}.{format}")

    with service.database.write() as session:
        job = find_job(session, job_id, lock=True)
        step = checkpoints.choose(session, job, which).step
        export = want_export(session, job, step, format)
        possible = any(can_export(worker.info, job) for worker in online_workers(session))
    if export.file is not None:
        return service.store.response(export.file, f"{job_id}-{step}.{format}")
    if export.failure is not None:
        raise invalid("format", f"the {format} export failed: {export.failure.message}")
    message = "A worker is making it." if possible else "No connected worker can load this network."
    location = f"/v1/jobs/{job_id}/model?checkpoint={step}&format={format}"
    return JSONResponse(
        ExportPending(step=step, message=message).model_dump(),
        202,
        {"Retry-After": "1", "Location": location},
    )
