"""The messages between a worker and the service. Not part of the public API.

    POST /v1/worker/claim                        Claim -> Orders; the long poll and the heartbeat

With the header `Lease-Token`, under /v1/worker/leases/{lease id}:

    POST /reports                                Report
    GET  /files/{sha256}                         a file that the assignment names
    PUT  /checkpoints/{step}/{model|state}       counts once a Report names the checkpoint
    PUT  /export                                 the result of an ExportAssignment
    PUT  /evaluation/{csv|npz|mistakes|scores}   those of an EvaluationAssignment
    GET  /questions?wait=S                       the oldest that a loaded model has to answer, with
                                                 its id in the header `Question-Id`; or 204
    PUT  /questions/{id}?refused=                the reply for its sender, or the cause of a refusal
    GET  /exchange/{window}?wait=S               safetensors to pull, or 204 while a round is open;
                                                 `with_pushed` adds those that the job pushes
    PUT  /exchange/{window}?samples=&version=    safetensors to push; a replay changes nothing.
                                                 With `then_pull=WINDOW` it is answered as that GET

409 means that the lease is gone: the worker kills its trainers and drops what it had spooled.
"""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_serializer

from jobs.recovery import Recovery, Rollback
from jobs.spec.base import Count, Index, Sha256, Text
from jobs.spec.datasets import Notation
from jobs.spec.features import for_any_worker
from jobs.spec.job import DeviceKind, JobSpec, Labels
from jobs.spec.metrics import Metric
from jobs.spec.stored import AcceptedSpec
from jobs.spec.warnings import SpecWarning

PROTOCOL_VERSION = 1
LEASE_TOKEN_HEADER = "Lease-Token"
WEIGHTS_VERSION_HEADER = "Weights-Version"
QUESTION_HEADER = "Question-Id"

ExportFormat = Literal["ckpt", "mindir", "onnx", "peft", "hf"]
TaskKind = Literal["export", "evaluation", "prediction"]
"""Work on one of a job's checkpoints."""
WorkKind = Literal["training", TaskKind]


class Message(BaseModel):
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, ser_json_inf_nan="strings"
    )


class ReasonCode(StrEnum):
    """Why a job waits, or why it ended."""

    NO_WORKER = "no_worker"
    WAITING_FOR_DEVICES = "waiting_for_devices"
    WAITING_FOR_WORKER = "waiting_for_worker"
    WAITING_FOR_ROUND = "waiting_for_round"
    ROUND_DEADLOCK = "round_deadlock"
    QUOTA = "quota"
    PAUSED = "paused"
    AT_RUNG = "at_rung"
    GOING_BACK = "going_back"
    PREEMPTED = "preempted"
    WORKER_DRAINED = "worker_drained"

    COMPLETED = "completed"
    EARLY_STOPPED = "early_stopped"
    TIME_LIMIT = "time_limit"
    CANCELLED = "cancelled"

    INVALID_SPEC = "invalid_spec"
    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out_of_memory"
    USER_CODE_ERROR = "user_code_error"
    TRAINING_ERROR = "training_error"
    EXCHANGE_REFUSED = "exchange_refused"
    FILE_DAMAGED = "file_damaged"

    LEASE_EXPIRED = "lease_expired"
    WORKER_RESTARTED = "worker_restarted"
    TRAINER_CRASHED = "trainer_crashed"
    TRAINER_STALLED = "trainer_stalled"
    DEVICE_UNAVAILABLE = "device_unavailable"
    DISK_FULL = "disk_full"


# Faults of the machine rather than of the job: another attempt may well succeed.
RETRIED_FAULTS = frozenset(
    {
        ReasonCode.LEASE_EXPIRED,
        ReasonCode.WORKER_RESTARTED,
        ReasonCode.TRAINER_CRASHED,
        ReasonCode.TRAINER_STALLED,
        ReasonCode.DEVICE_UNAVAILABLE,
        ReasonCode.DISK_FULL,
    }
)


class Reason(Message):
    code: ReasonCode
    """The cause, for programs."""
    message: str
    """The cause, for people."""


class Device(Message):
    kind: DeviceKind
    index: Index
    """The id that the vendor's tools use, or the number of the CPU slot."""
    name: Text
    memory_bytes: int | None = None
    threads: Count | None = None
    """A CPU slot's fixed share of the cores."""


class WorkerInfo(Message):
    id: Text
    """Kept in the worker's folder, so that it outlives a restart."""
    boot_id: Text
    """New at each start: leases given to an earlier boot are lost."""
    host: Text
    address: Text
    """Where trainers on other hosts reach this one."""
    devices: tuple[Device, ...]
    """Less any that are held by a trainer which will not die."""
    labels: Labels = {}
    allowed_modules: tuple[Text, ...] = ()
    """Packages whose classes a job may name, submodules included."""
    allowed_functions: tuple[Text, ...] = ()
    """Patterns of the installed functions and other objects that a job may name."""
    allow_code: bool = False
    kinds: tuple[Text, ...] = ("training", "export")
    """The kinds of work that it knows. A worker of the first release does not say."""
    features: tuple[Text, ...] = ()
    """Those of jobs/spec/features.py that it has. It gets no job that needs another."""
    draining: bool = False
    """Handing its jobs back before it exits; takes no new ones."""


class HeldLease(Message):
    id: Text
    stopping: bool = False
    """The worker has already passed on an order to checkpoint and stop."""


_Bytes = Annotated[int, Field(ge=0, lt=2**63)]
_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class Reading(Message):
    """What a device was last found to be doing."""

    kind: DeviceKind
    index: Index
    utilization: Annotated[float, Field(ge=0, le=1)] | None = None
    """The mean of its recent samples."""
    memory_used_bytes: _Bytes | None = None
    memory_total_bytes: _Bytes | None = None
    idle_seconds: _Seconds = 0
    """For how long a job had held it without using it."""
    age_seconds: _Seconds = 0
    """As the claim is sent. It grows while the driver fails or hangs."""


class Claim(Message):
    """All that a worker holds. The reply is the difference from what it should hold, so a lost
    reply costs nothing. Each claim renews the leases that it names."""

    protocol_version: int = PROTOCOL_VERSION
    worker: WorkerInfo
    holding: tuple[HeldLease, ...] = ()
    readings: tuple[Reading, ...] = ()
    """Not part of `worker`, since a change there wakes the scheduler."""
    returning: bool = False
    """This boot has had orders before. If another boot has taken its id since, as on a cloned
    disk, the claim gets 409 and the worker takes a new id."""
    wait_seconds: Annotated[float, Field(ge=0, le=60)] = 0
    """The service answers sooner when it has orders, and within a third of the lease period."""


class RemoteFile(Message):
    sha256: Sha256
    size: int


class CheckpointFiles(Message):
    step: int
    model: RemoteFile
    state: RemoteFile


class Rendezvous(Message):
    """Where the scheduler of a job's process group listens."""

    host: Text
    port: Annotated[int, Field(ge=1, le=65535)]


class Placement(Message):
    rank: int
    device: Device


class Lease(Message):
    """One worker's share of one attempt, or one try at a task."""

    id: str
    token: str
    job_id: str
    spec: AcceptedSpec
    """Resolved, with `parallel.devices` as it is for this attempt."""
    code: RemoteFile | None = None
    base: RemoteFile | None = None
    """The model of a `pretrained` network."""

    @field_serializer("spec", when_used="json")
    def _readable_by_older_workers(self, spec: JobSpec) -> dict[str, Any]:
        return for_any_worker(spec)


class TrainingAssignment(Lease):
    kind: Literal["training"] = "training"
    attempt: int
    placements: tuple[Placement, ...]
    """The ranks that run on this worker."""
    rendezvous: Rendezvous | None = None
    """Set for workers without rank 0, which get their assignment once its worker reports one."""
    dataset: RemoteFile | None = None
    validation_dataset: RemoteFile | None = None
    init_weights: RemoteFile | None = None
    checkpoint: CheckpointFiles | None = None
    """Continue after this step: the job's last checkpoint, or the one that it was forked from."""
    pause_at: int | None = None
    """Stop after this step, with `at_rung` and a score."""
    rollbacks: tuple[Rollback, ...] = ()
    """All that earlier attempts asked for. The service has the steps up to the last one's `to`."""
    seconds_used: float = 0
    """Of `stop.seconds`, by earlier attempts."""
    sweep: str | None = None
    """Of which the job is a trial. A sweep has one owner."""


class TaskAssignment(Lease):
    """Work on a checkpoint. Runs on the CPU beside any training, and takes no device."""

    kind: TaskKind
    model: RemoteFile


class ExportAssignment(TaskAssignment):
    kind: Literal["export"] = "export"
    format: ExportFormat


class EvaluationAssignment(TaskAssignment):
    kind: Literal["evaluation"] = "evaluation"
    notation: Notation
    """Of the job's own dataset."""
    dataset: RemoteFile
    metrics: tuple[Metric, ...]


class PredictionAssignment(TaskAssignment):
    """Load the model, and answer questions until none has come for a while."""

    kind: Literal["prediction"] = "prediction"
    notation: Notation


Assignment = Annotated[
    TrainingAssignment | ExportAssignment | EvaluationAssignment | PredictionAssignment,
    Field(discriminator="kind"),
]


class Orders(Message):
    lease_seconds: float
    start: tuple[Assignment, ...] = ()
    """Never on a device of a lease that the claim still held, so a device has one trainer."""
    stop: tuple[str, ...] = ()
    """Leases to checkpoint and hand back, for a pause or a preemption."""
    kill: tuple[str, ...] = ()
    """Leases that are gone."""


class Steps(Message):
    """Whole steps, column-wise, in rising order. A fork and `data.skip_steps` leave gaps."""

    step: list[Count]
    time: list[float]
    """Unix seconds at the end of each step."""
    values: dict[Text, list[float | None]]
    """One entry per step for each metric; None where that step has no such value."""


class LogLine(Message):
    time: float
    rank: int | None
    """None for the worker's own remarks."""
    text: str


class Event(Message):
    """An entry for the job's timeline."""

    time: float
    type: Text
    message: str
    step: int | None = None


class Checkpoint(Message):
    step: Index
    score: float | None = None
    """The value of `checkpoint.best_by`, if this step was validated."""
    best: bool = False
    """No earlier step of the run scored better."""


class Outcome(Message):
    """How a lease ended. The trainers have been killed by the time that it is sent."""

    status: Literal["succeeded", "stopped", "failed"]
    """`stopped` is a clean hand-back: as ordered, or with `worker_drained`."""
    reason: Reason
    score: FiniteFloat | None = None
    """With `at_rung`: the value of `checkpoint.best_by` there, if it is finite."""
    rollback: Rollback | None = None
    """With `going_back`."""


class Report(Message):
    """Applied in one transaction, in the order of its fields."""

    sequence: Count
    """Counts from 1 in each lease. A repeat is acknowledged and changes nothing, also after the
    lease's outcome."""
    rendezvous: Rendezvous | None = None
    total_steps: int | None = None
    """From the trainer, since only it can measure a `python` source."""
    steps: Steps | None = None
    logs: tuple[LogLine, ...] = ()
    events: tuple[Event, ...] = ()
    warnings: tuple[SpecWarning, ...] = ()
    """What only a trainer can notice. One that the job already has is not added again."""
    recoveries: tuple[Recovery, ...] = ()
    """An attempt that repeats steps repeats these too, and the job keeps each once."""
    checkpoint: Checkpoint | None = None
    """Its files were uploaded, and its steps are in this report or an earlier one."""
    outcome: Outcome | None = None
    """Only rank 0's worker reports success or a stop; any worker's failure ends the attempt."""
