"""The routes through which a worker pulls and pushes for its job."""

from typing import Annotated

from fastapi import Path, Query, Request, Response

from app.core.service import CurrentService
from app.exchange.transfers import receive_push, send_pull
from app.scheduling.leases import CurrentLease, lease_router
from jobs.spec.base import MAX_SIZE

router = lease_router()

_Window = Annotated[int, Path(ge=0, le=MAX_SIZE)]
_Number = Annotated[int, Query(ge=1, lt=2**53)]


@router.get("/exchange/{window}")
async def pull(
    window: _Window,
    key: CurrentLease,
    service: CurrentService,
    wait: Annotated[float, Query(ge=0, le=60)] = 0,
    with_pushed: bool = False,
) -> Response:
    return await send_pull(service, key, window, wait, with_pushed=with_pushed)


@router.put("/exchange/{window}", status_code=204)
async def push(
    window: _Window,
    samples: _Number,
    version: _Number,
    key: CurrentLease,
    service: CurrentService,
    request: Request,
    then_pull: Annotated[int | None, Query(ge=0, le=MAX_SIZE)] = None,
) -> Response:
    return await receive_push(
        service, key, window, request, samples=samples, version=version, then_pull=then_pull
    )
