"""Probes for a load balancer or Kubernetes. They need no token."""

from typing import Literal

from fastapi import APIRouter
from sqlalchemy import select

from app.replies import Reply
from app.service import CurrentService

router = APIRouter(tags=["probes"])


class Health(Reply):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def check_health() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz")
def check_readiness(service: CurrentService) -> Health:
    """The database and the file store answer too; 503 if not."""
    with service.database.read() as session:
        session.execute(select(1))
    service.store.check()
    return Health()
