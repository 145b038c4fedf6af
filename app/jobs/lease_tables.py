"""Leases as they are stored."""

from datetime import datetime
from secrets import token_hex

from sqlalchemy import ForeignKey, Index, Text
from sqlalchemy.orm import Mapped, mapped_column

from app.core.problems import invalid
from app.core.tables import Document, Table, utc_now
from jobs.protocol import Placement, RemoteFile, WorkKind


class StoredLease(Table):
    """One worker's share of one attempt, or one try at a task."""

    __tablename__ = "leases"
    __table_args__ = (Index(None, "active", "worker_id"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    token: Mapped[str] = mapped_column(default=lambda: token_hex(32))
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    attempt: Mapped[int]
    worker_id: Mapped[str]
    boot_id: Mapped[str]
    placements: Mapped[tuple[Placement, ...]] = mapped_column(
        Document(tuple[Placement, ...], remembered=1000)
    )
    checkpoint_step: Mapped[int | None]
    """The checkpoint to continue from, or that of the task."""
    kind: Mapped[WorkKind] = mapped_column(Text, server_default="training")
    task_key: Mapped[str | None]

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
    def trains(self) -> bool:
        return self.kind == "training"

    @property
    def leads(self) -> bool:
        return any(placement.rank == 0 for placement in self.placements)

    def upload_owner(self, name: str) -> str:
        return f"lease {self.id} {name}"

    def uploaded(self, name: str) -> RemoteFile:
        if name not in self.uploads:
            raise invalid("", f"the report needs the file {name}, which was not uploaded")
        return self.uploads[name]
