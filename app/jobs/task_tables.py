"""Work on a job's checkpoints, and questions to a loaded model, as they are stored."""

from datetime import datetime
from enum import StrEnum
from secrets import token_hex

from sqlalchemy import ForeignKeyConstraint, Index, Text
from sqlalchemy.orm import Mapped, mapped_column

from app.core.tables import Document, Table, utc_now
from app.jobs.tables import OwningJob
from jobs.protocol import Message, Reason, RemoteFile, TaskKind
from jobs.spec.metrics import Metric
from jobs.using import Scores


class TaskStatus(StrEnum):
    WANTED = "wanted"
    MAKING = "making"
    LOADED = "loaded"
    """A model that takes questions."""
    READY = "ready"
    FAILED = "failed"


UNFINISHED = (TaskStatus.WANTED, TaskStatus.MAKING, TaskStatus.LOADED)


class EvaluationOrder(Message):
    owner: str
    dataset: str
    version: int
    file: RemoteFile
    metrics: tuple[Metric, ...]
    request_sha256: str


class Task(Table):
    """Work on one of a job's checkpoints. Whoever changes it locks the job first."""

    __tablename__ = "tasks"
    __table_args__ = (Index(None, "kind", "key"),)

    job_id: Mapped[OwningJob]
    step: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[TaskKind] = mapped_column(Text, primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    """Tells it from others of its kind: an export's format, an evaluation's id, or the word by
    which a loaded model was asked for."""
    order: Mapped[EvaluationOrder | None] = mapped_column("request", Document(EvaluationOrder))
    status: Mapped[str] = mapped_column(index=True)
    faults: Mapped[int] = mapped_column(default=0)
    files: Mapped[dict[str, RemoteFile]] = mapped_column(
        Document(dict[str, RemoteFile]), default=dict, server_default="{}"
    )
    """What it made, by the names under which the worker sent them."""
    scores: Mapped[Scores | None] = mapped_column(Document(Scores))
    failure: Mapped[Reason | None] = mapped_column(Document(Reason))
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    awaited_at: Mapped[datetime | None]
    """When a request last had to wait for this model to load, until it gets a question."""
    changed_at: Mapped[datetime] = mapped_column(default=utc_now, onupdate=utc_now)

    @property
    def file_owner(self) -> str:
        return f"{self.kind} {self.job_id} {self.step} {self.key}"

    @property
    def charged_to(self) -> str | None:
        """An evaluation counts as one device of whoever ordered it. Other tasks are free."""
        return self.order.owner if self.order else None

    @property
    def topic(self) -> str:
        """Announced when it moves on or goes, and for each question to it."""
        return f"task {self.file_owner}"


class StoredQuestion(Table):
    """A request to a loaded model, from when it is made until its sender has the answer."""

    __tablename__ = "questions"
    __table_args__ = (
        ForeignKeyConstraint(
            ["job_id", "step", "kind", "key"],
            ["tasks.job_id", "tasks.step", "tasks.kind", "tasks.key"],
            ondelete="CASCADE",
        ),
        Index(None, "job_id", "step", "kind", "key"),
    )

    id: Mapped[str] = mapped_column(primary_key=True, default=lambda: token_hex(12))
    job_id: Mapped[str]
    step: Mapped[int]
    kind: Mapped[str]
    key: Mapped[str]
    content: Mapped[bytes] = mapped_column(deferred=True)
    answer: Mapped[bytes | None] = mapped_column(deferred=True)
    refused: Mapped[bool | None]
    """None until it is answered."""
    left_by: Mapped[str | None]
    """The hash of a request that got a 202, whose repeat takes the question up again."""
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
