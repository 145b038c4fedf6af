"""The guard of every route under /v1/worker/leases/{lease_id}."""

from dataclasses import dataclass
from secrets import compare_digest
from typing import Annotated

from fastapi import APIRouter, Depends, Header
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from app.core.problems import Problem
from app.jobs.lease_tables import StoredLease
from app.jobs.tables import Job
from app.tokens.auth import needs
from jobs.protocol import LEASE_TOKEN_HEADER, WorkKind

# Built once: every report runs them, and building takes longer than running.
_named = StoredLease.id == bindparam("lease")
_LEASE = select(StoredLease).where(_named).execution_options(populate_existing=True)
_JOB = select(Job).where(Job.id == select(StoredLease.job_id).where(_named).scalar_subquery())
_LOCKED_JOB = _JOB.with_for_update().execution_options(populate_existing=True)


def lease_router() -> APIRouter:
    return APIRouter(
        prefix="/v1/worker/leases/{lease_id}",
        dependencies=[Depends(needs("worker"))],
        include_in_schema=False,
    )


def lease_gone() -> Problem:
    return Problem(409, "The lease is gone: the job has ended or moved on.")


@dataclass(frozen=True, kw_only=True)
class LeaseKey:
    id: str
    token: str

    def open(
        self,
        session: Session,
        *,
        lock: bool = False,
        ended_too: bool = False,
        kind: WorkKind | None = None,
    ) -> tuple[StoredLease, Job]:
        """The lease and its job, or a 409. With `lock`, it cannot end during the transaction."""
        job = session.scalar(_LOCKED_JOB if lock else _JOB, {"lease": self.id})
        lease = session.scalar(_LEASE, {"lease": self.id})
        if not (job and lease and compare_digest(lease.token.encode(), self.token.encode())):
            raise lease_gone()
        if not lease.active and not ended_too:
            raise lease_gone()
        if kind not in (None, lease.kind):
            raise Problem(404, f"This route is for a lease of the kind {kind}.")
        return lease, job


async def _lease_key(
    lease_id: str, token: Annotated[str, Header(alias=LEASE_TOKEN_HEADER)]
) -> LeaseKey:
    return LeaseKey(id=lease_id, token=token)


CurrentLease = Annotated[LeaseKey, Depends(_lease_key)]
