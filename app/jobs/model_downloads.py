"""A checkpoint's model in the format asked for, or word that a worker is making it."""

from typing import Literal

from fastapi import Response
from fastapi.responses import JSONResponse

from app.core.downloads import file_response
from app.core.problems import invalid
from app.core.replies import Reply
from app.core.service import Service
from app.core.store import DamagedFile, named
from app.jobs import checkpoints, events
from app.jobs.model_files import model_card
from app.jobs.tables import find_job
from app.jobs.task_tables import Task
from app.jobs.tasks import drop_task, task_demand, want_task
from app.workers.fleet import accepts, online_fleet
from jobs.protocol import ExportFormat
from jobs.spec.fine_tuning import language_model_of
from jobs.spec.job import JobSpec
from jobs.spec.networks.pretrained import Pretrained

ModelFormat = Literal["safetensors", "json", ExportFormat]
_ZIPPED = ("peft", "hf")


class ExportPending(Reply):
    step: int
    """Ask again with this `checkpoint`, since a running job's `last` moves on."""
    message: str


def send_model(service: Service, job_id: str, checkpoint: str, format: ModelFormat) -> Response:
    """`checkpoint` is `last`, `best` or a step."""
    which = checkpoints.from_text(checkpoint)
    with service.database.read() as session:
        job = find_job(session, job_id)
        _check_format(job.spec, format)
        chosen = checkpoints.choose(session, job, which)
        is_new = session.get(Task, (job_id, chosen.step, "export", format)) is None
    model, _state = checkpoints.named_files(chosen)
    if format == "json":
        return Response(model_card(service.store, model), media_type="application/json")
    if format == "safetensors":
        return file_response(service.store, model, f"{job_id}-{chosen.step}.{format}")
    if is_new:
        service.store.verify(model)
    return _exported(service, job_id, chosen.step, format)


def _check_format(spec: JobSpec, format: ModelFormat) -> None:
    is_pretrained = isinstance(spec.network, Pretrained)
    if format == "peft" and spec.lora is None:
        whole = "hf" if is_pretrained else "safetensors"
        raise invalid("format", f"this job has no `lora`, so no adapter; its model is {whole}")
    if format == "hf" and not is_pretrained:
        others = "safetensors, ckpt, mindir or onnx" + ", or its adapter as peft" * bool(spec.lora)
        raise invalid("format", f"hf is for a `pretrained` network; ask for this one as {others}")
    if format in ("onnx", "mindir") and language_model_of(spec):
        message = f"a language model has no {format} export; hf gives what transformers loads"
        raise invalid("format", message)


def _exported(service: Service, job_id: str, step: int, format: ExportFormat) -> Response:
    with service.database.write() as session:
        job = find_job(session, job_id, lock=True)
        checkpoint = checkpoints.choose(session, job, step)
        export = want_task(session, job, checkpoint.step, "export", format)
        demand = task_demand(job, "export")
        possible = any(accepts(worker, demand) for worker in online_fleet(session))
    if made := export.files.get("export"):
        file = named(made, f"the {format} export of job {job_id} at step {step}")
        ending = f"-{format}.zip" if format in _ZIPPED else f".{format}"
        try:
            return file_response(service.store, file, f"{job_id}-{step}{ending}")
        except DamagedFile as damage:
            _discard(service, export, damage)
            return _exported(service, job_id, step, format)
    if export.failure is not None:
        raise invalid("format", f"the {format} export failed: {export.failure.message}")
    message = "A worker is making it." if possible else "No connected worker can load this network."
    location = f"/v1/jobs/{job_id}/model?checkpoint={step}&format={format}"
    return JSONResponse(
        ExportPending(step=step, message=message).model_dump(),
        202,
        {"Retry-After": "1", "Location": location},
    )


def _discard(service: Service, seen: Task, damage: DamagedFile) -> None:
    with service.database.write() as session:
        job = find_job(session, seen.job_id, lock=True)
        export = session.get(Task, (seen.job_id, seen.step, seen.kind, seen.key))
        if export is not None and export.files == seen.files:
            drop_task(session, export)
            events.record(session, job, "export_damaged", f"{damage.detail} It is made again.")
