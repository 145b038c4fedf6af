"""Workers and their leases, as they are stored."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from app.tables import Document, Table, utc_now
from jobs.protocol import ExportFormat, Placement, RemoteFile, WorkerInfo

QUEUE = "queue"
"""The topic of whatever may let a waiting job or export start."""


def worker_topic(worker_id: str) -> str:
    return f"worker {worker_id}"


class Worker(Table):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    info: Mapped[WorkerInfo] = mapped_column(Document(WorkerInfo))
    online: Mapped[bool] = mapped_column(index=True)
    last_seen: Mapped[datetime]


class StoredLease(Table):
    """One worker's share of one attempt, or one try at an export."""

    __tablename__ = "leases"
    __table_args__ = (Index(None, "active", "worker_id"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    token: Mapped[str]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    attempt: Mapped[int]
    worker_id: Mapped[str]
    boot_id: Mapped[str]
    placements: Mapped[tuple[Placement, ...]] = mapped_column(Document(tuple[Placement, ...]))
    checkpoint_step: Mapped[int | None]
    """The checkpoint to continue from, or to export."""
    export_format: Mapped[ExportFormat | None] = mapped_column(Document(ExportFormat))

    active: Mapped[bool] = mapped_column(default=True)
    accepted: Mapped[bool] = mapped_column(default=False)
    """The worker has shown that the assignment reached it."""
    renewed_at: Mapped[datetime] = mapped_column(default=utc_now)
    sequence: Mapped[int] = mapped_column(default=0)
    """Of the last report that was applied."""
    uploads: Mapped[dict[str, RemoteFile]] = mapped_column(
        Document(dict[str, RemoteFile]), default=dict
    )
    """Files that no report has named yet."""
    resting_until: Mapped[datetime | None] = mapped_column(index=True)
    """After a fault of the machine, its devices get no work for a while."""

    @property
    def leads(self) -> bool:
        return any(placement.rank == 0 for placement in self.placements)

    def upload_owner(self, name: str) -> str:
        return f"lease {self.id} {name}"
