"""Jobs and what belongs to them, as they are stored."""

import json
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Annotated

from sqlalchemy import (
    CheckConstraint,
    ForeignKey,
    Index,
    Text,
    UniqueConstraint,
    false,
)
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.problems import Problem
from app.core.replies import Real
from app.core.tables import Document, Serial, Table, utc_now
from app.core.topics import QUEUE as QUEUE
from app.workers.demand import Demand
from jobs.protocol import (
    CheckpointFiles,
    Message,
    Reason,
    ReasonCode,
    RemoteFile,
    Rendezvous,
)
from jobs.recovery import Recovery, Rollback
from jobs.spec.job import JobSpec
from jobs.spec.metrics import Direction
from jobs.spec.stored import current_version, read_stored
from jobs.spec.warnings import SpecWarning


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ENDED = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED})
# The `best_group` of jobs without a validated step, which come last.
UNRANKED = 1000

TRIALS = "trials"
"""The topic of whatever may let a sweep move on."""
SCHEDULER_LOCK = "scheduler"
"""Taken before all else by a transaction that may lock more than one job."""

OwningJob = Annotated[
    str, mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
]


class Inputs(Message):
    """The stored files that a job starts from."""

    dataset: RemoteFile | None = None
    validation_dataset: RemoteFile | None = None
    init_weights: RemoteFile | None = None
    code: RemoteFile | None = None
    base: RemoteFile | None = None


class Job(Table):
    __tablename__ = "jobs"
    __table_args__ = (
        CheckConstraint(f"state IN {tuple(state.value for state in State)}", name="state"),
        UniqueConstraint("owner", "idempotency_key"),
        Index(None, "created_at", "id"),
        Index(None, "state", "created_at", "id"),
        Index(None, "name", "created_at", "id"),
        Index(None, "owner", "created_at", "id"),
        Index("ix_jobs_queue", "state", "demand_key", "urgency", "created_at", "id"),
        Index("ix_jobs_own_queue", "state", "owner", "demand_key", "urgency", "created_at", "id"),
        Index("ix_jobs_places", "state", "urgency", "created_at", "id"),
        Index("ix_jobs_best", "best_group", "best_by", "best_rank", "id"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str | None]
    owner: Mapped[str]
    spec_json: Mapped[str] = mapped_column(deferred=True)
    spec_version: Mapped[int] = mapped_column(server_default="1")
    inputs: Mapped[Inputs] = mapped_column(Document(Inputs), deferred=True)
    warnings: Mapped[tuple[SpecWarning, ...]] = mapped_column(
        Document(tuple[SpecWarning, ...]), default=(), server_default="[]"
    )
    recoveries: Mapped[tuple[Recovery, ...]] = mapped_column(
        Document(tuple[Recovery, ...]), default=(), server_default="[]"
    )
    rollbacks: Mapped[tuple[Rollback, ...]] = mapped_column(
        Document(tuple[Rollback, ...]), default=(), server_default="[]"
    )
    parent_id: Mapped[str | None]
    parent_step: Mapped[int | None]
    sweep_id: Mapped[str | None]
    sweep_is_open: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Until its sweep ends, a trial's pins hold for those to come, and its result is needed."""
    pause_at: Mapped[int | None]
    """A trial's rung: the step after which its trainer measures `best_by` and stops."""
    rung_score: Mapped[float | None]
    idempotency_key: Mapped[str | None]
    request_sha256: Mapped[str | None]

    demand: Mapped[Demand] = mapped_column(Document(Demand, remembered=10_000))
    demand_key: Mapped[str]
    negated_priority: Mapped[int] = mapped_column("urgency")
    """So that the queue is one ascending index."""

    state: Mapped[str]
    reason: Mapped[Reason | None] = mapped_column(Document(Reason))
    """Why it entered its state."""
    waits_for: Mapped[Reason | None] = mapped_column(Document(Reason))
    """Set while a running job holds its devices and cannot take its next step."""
    stop_reason: Mapped[Reason | None] = mapped_column(Document(Reason))
    """Set while a running job is asked to checkpoint and give its devices back."""
    parked_until: Mapped[datetime | None] = mapped_column(index=True)
    """It gave way while waiting for a round, and takes only devices that no other job wants."""
    turn_since: Mapped[datetime | None] = mapped_column(index=True)
    """Under fair share, a queued job keeps its turn once devices are held for it, and when it has
    only stopped to go back to a checkpoint."""
    attempt: Mapped[int] = mapped_column(default=0)
    restarts: Mapped[int] = mapped_column(default=0)
    rendezvous: Mapped[Rendezvous | None] = mapped_column(Document(Rendezvous))

    step: Mapped[int] = mapped_column(default=0)
    total_steps: Mapped[int | None]
    first_step: Mapped[int | None]
    first_step_time: Mapped[float | None]
    """This attempt's first step, and when it ended by the worker's clock."""
    seconds_per_step: Mapped[float | None]
    earlier_seconds: Mapped[float] = mapped_column(default=0.0, server_default="0")
    latest: Mapped[dict[str, float]] = mapped_column(Document(dict[str, int | Real]), default=dict)
    best_by: Mapped[str]
    best_direction: Mapped[Direction] = mapped_column(Text, server_default="min")
    best_step: Mapped[int | None]
    best_value: Mapped[float | None]
    best_group: Mapped[int] = mapped_column(default=UNRANKED)
    best_rank: Mapped[float] = mapped_column(default=0.0)
    """After `best_group` and `best_by`, the place in `sort=best`: lower is better."""

    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]

    @property
    def spec(self) -> JobSpec:
        return _read_spec(self.spec_json, self.spec_version)

    @spec.setter
    def spec(self, spec: JobSpec) -> None:
        self.spec_json, self.spec_version = spec.model_dump_json(), current_version()

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def seconds_trained(self) -> float:
        """Over all attempts, each from its first step to its last."""
        if self.first_step is None or self.seconds_per_step is None:
            return self.earlier_seconds
        return self.earlier_seconds + self.seconds_per_step * (self.step - self.first_step)

    @property
    def is_at_rung(self) -> bool:
        return self.state == State.PAUSED and bool(
            self.reason and self.reason.code == ReasonCode.AT_RUNG
        )

    @property
    def own_spec(self) -> JobSpec:
        """To start another job from: a trial's, without the label of its sweep."""
        labels = {key: value for key, value in self.spec.labels.items() if value != self.sweep_id}
        return self.spec.model_copy(update={"labels": labels})

    @property
    def file_owner(self) -> str:
        return f"job {self.id}"

    def ask_for(self, demand: Demand) -> None:
        self.demand, self.demand_key = demand, demand.key


class JobLabel(Table):
    __tablename__ = "job_labels"
    __table_args__ = (Index(None, "key", "value", "created_at", "job_id"),)

    job_id: Mapped[OwningJob]
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]
    created_at: Mapped[datetime]
    """The job's, so that a page of a label's jobs is read straight from the index."""


class JobEvent(Table):
    __tablename__ = "job_events"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    time: Mapped[datetime] = mapped_column(default=utc_now)
    type: Mapped[str]
    message: Mapped[str]
    attempt: Mapped[int]
    step: Mapped[int | None]


class Improvement(Table):
    """Each step that was the best so far: a rewind falls back on an earlier one."""

    __tablename__ = "improvements"

    job_id: Mapped[OwningJob]
    step: Mapped[int] = mapped_column(primary_key=True)
    value: Mapped[float]


class StoredCheckpoint(Table):
    __tablename__ = "checkpoints"

    job_id: Mapped[OwningJob]
    step: Mapped[int] = mapped_column(primary_key=True)
    model: Mapped[RemoteFile] = mapped_column(Document(RemoteFile))
    state: Mapped[RemoteFile] = mapped_column(Document(RemoteFile))
    score: Mapped[float | None]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)

    @property
    def file_owner(self) -> str:
        return f"checkpoint {self.job_id} {self.step}"

    @property
    def files(self) -> CheckpointFiles:
        return CheckpointFiles(step=self.step, model=self.model, state=self.state)


def job_topic(job_id: str) -> str:
    """Announced at each report and each change of state."""
    return f"job {job_id}"


def end_topic(job_id: str) -> str:
    return f"end of job {job_id}"


@lru_cache(maxsize=32)
def _read_spec(text: str, version: int) -> JobSpec:
    return read_stored(json.loads(text), version)


def lock_job(session: Session, job_id: str) -> Job | None:
    """The job as it is now. Whoever changes a job or its leases locks it first."""
    session.flush()
    return session.get(Job, job_id, with_for_update=True, populate_existing=True)


def relock(session: Session, job_id: str, state: State) -> Job | None:
    """Lock a job that was seen in this state, unless it has moved on since."""
    job = lock_job(session, job_id)
    return job if job is not None and job.state == state else None


def find_job(session: Session, job_id: str, *, lock: bool = False) -> Job:
    """The job, or a 404."""
    job = lock_job(session, job_id) if lock else session.get(Job, job_id)
    if job is None:
        raise Problem(404, f"There is no job {job_id!r}.")
    return job
