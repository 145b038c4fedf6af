"""The messages between a worker and its trainers, as lines of JSON on an inherited socket.

The worker runs `python -m jobs.training FD`, ahead of need if it likes: the process imports
MindSpore, sends Ready, serves one task and exits. Only after a trial may it stay, for others of the
same sweep. It also exits as soon as the socket closes, so it cannot outlive its worker. Its stdout
and stderr are the job's log.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from jobs.protocol import (
    Checkpoint,
    Device,
    Event,
    ExportFormat,
    Message,
    Outcome,
    Rendezvous,
    Steps,
)
from jobs.recovery import Recovery, Rollback
from jobs.spec.datasets import Notation
from jobs.spec.metrics import Metric
from jobs.spec.stored import AcceptedSpec
from jobs.spec.warnings import SpecWarning

MODEL_FILE = "model.safetensors"
STATE_FILE = "state.safetensors"
SCORES_FILE = "scores"


class JobTask(Message):
    spec: AcceptedSpec
    code: Path | None = None
    """A zip of the job's modules, or their folder."""
    base: Path | None = None
    """The model of a `pretrained` network."""
    allowed_modules: tuple[str, ...] = ()
    allowed_functions: tuple[str, ...] = ()


class Train(JobTask):
    kind: Literal["train"] = "train"
    job_id: str
    """A checkpoint of another job is one that this job was forked from."""
    device: Device
    """The trainer binds itself to it, and tunes itself for it."""
    direct_convolutions: bool = False
    core: int | None = None
    """Where to keep all the trainer's threads."""
    rank: int = 0
    rendezvous: Rendezvous | None = None
    """Set when the job has several devices."""
    shares_memory: bool = False
    """They are all CPU slots of this worker."""
    folder: Path
    """Where to write checkpoints and pushes."""
    dataset: Path | None = None
    validation_dataset: Path | None = None
    init_weights: Path | None = None
    checkpoint_model: Path | None = None
    checkpoint_state: Path | None = None
    pause_at: int | None = None
    rollbacks: tuple[Rollback, ...] = ()
    seconds_used: float = 0
    may_stay: bool = False
    """It is a trial on one device, and runs none of the user's code."""


class Coordinate(Message):
    """Be the scheduler of a process group. It never sends Finished and its exit code means
    nothing: kill it when the ranks are done."""

    kind: Literal["coordinate"] = "coordinate"
    device: Device
    """Rank 0's."""
    ranks: int
    rendezvous: Rendezvous


class Probe(Message):
    """Answered with BackEnd."""

    kind: Literal["probe"] = "probe"
    device: Device


class Export(JobTask):
    kind: Literal["export"] = "export"
    format: ExportFormat
    model: Path
    output: Path


class UseModel(JobTask):
    model: Path
    notation: Notation = Notation()


class Evaluate(UseModel):
    kind: Literal["evaluate"] = "evaluate"
    dataset: Path
    metrics: tuple[Metric, ...]
    output: Path
    """A folder to make, for SCORES_FILE and each EvaluationPart."""


class Predict(UseModel):
    """Answered with Listening, and so is each Ask."""

    kind: Literal["predict"] = "predict"
    question: Path
    answer: Path


class Ask(Message):
    """The next question is in its file."""

    kind: Literal["ask"] = "ask"


class Stop(Message):
    """To rank 0: checkpoint and end, with all ranks. It also answers an open Pull."""

    kind: Literal["stop"] = "stop"


class Pulled(Message):
    kind: Literal["pulled"] = "pulled"
    tensors: Path
    version: int
    with_pushed: bool = False
    """An attempt's first pull also holds the tensors to push, to check before any training."""


class Pushed(Message):
    kind: Literal["pushed"] = "pushed"
    pulled: Pulled | None = None
    """For the push's `then_pull`, unless that window has to wait."""


class Ready(Message):
    kind: Literal["ready"] = "ready"


class BackEnd(Message):
    kind: Literal["back_end"] = "back_end"
    problem: str | None = None
    """Why MindSpore cannot use the device, and what to install."""
    bfloat16: bool = False


class Accepted(Message):
    """From a trainer that has stayed, if it takes the next trial. Otherwise it exits."""

    kind: Literal["accepted"] = "accepted"


class Started(Message):
    kind: Literal["started"] = "started"
    total_steps: int


class Progress(Message):
    """Work other than a step got done, such as a validation batch: the trainer is not hung."""

    kind: Literal["progress"] = "progress"


class Compiling(Message):
    """Comes before work that may compile a graph, and again with `done` after it."""

    kind: Literal["compiling"] = "compiling"
    done: bool = False


class StepsDone(Message):
    kind: Literal["steps"] = "steps"
    steps: Steps


class Noted(Message):
    kind: Literal["event"] = "event"
    event: Event


class Warned(Message):
    kind: Literal["warning"] = "warning"
    warning: SpecWarning


class Recovered(Message):
    kind: Literal["recovery"] = "recovery"
    recovery: Recovery


class CheckpointSaved(Message):
    """Comes after its steps. The folder, with MODEL_FILE and STATE_FILE, is now the worker's."""

    kind: Literal["checkpoint"] = "checkpoint"
    checkpoint: Checkpoint
    folder: Path


class Pull(Message):
    """Sent before each window, also with nothing to pull, since a round may have to close first."""

    kind: Literal["pull"] = "pull"
    window: int


class Push(Message):
    kind: Literal["push"] = "push"
    window: int
    tensors: Path
    samples: int
    version: int
    """Of this window's pull."""
    then_pull: int | None = None
    """The next window, if it is about to begin."""


class Listening(Message):
    """The model is loaded, and any answer is in its file."""

    kind: Literal["listening"] = "listening"
    refused: bool = False


class Finished(Message):
    """Each rank's last message. Trust it over the exit code, which misleads in a group."""

    kind: Literal["finished"] = "finished"
    outcome: Outcome
    stays: bool = False


ToTrainer = Train | Coordinate | Probe | Export | Evaluate | Predict | Ask | Stop | Pulled | Pushed
# Ranks other than 0 send only Ready, Compiling and Finished.
ToWorker = (
    Ready
    | BackEnd
    | Accepted
    | Started
    | Progress
    | Compiling
    | StepsDone
    | Noted
    | Warned
    | Recovered
    | CheckpointSaved
    | Pull
    | Push
    | Listening
    | Finished
)

TO_TRAINER: TypeAdapter[ToTrainer] = TypeAdapter(Annotated[ToTrainer, Field(discriminator="kind")])
TO_WORKER: TypeAdapter[ToWorker] = TypeAdapter(Annotated[ToWorker, Field(discriminator="kind")])


def encode(message: Message) -> bytes:
    return message.model_dump_json().encode() + b"\n"
