"""Sending a job's worker its pull, and receiving its push."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastapi import Request, Response
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from app.core.downloads import joined_response
from app.core.problems import Problem
from app.core.service import Service
from app.exchange import rounds, windows
from app.jobs import events
from app.jobs.states import stop_waiting, wait_for_round
from app.jobs.tables import Job
from app.scheduling.leases import LeaseKey
from app.weights import contents
from app.weights.averaging import check_averageable
from app.weights.tables import weights_topic
from app.weights.tensors import check_finite, map_file
from jobs.protocol import WEIGHTS_VERSION_HEADER, Reason, ReasonCode
from jobs.spec.patterns import matches

# Why a job waits also depends on the states of its partners, which the set's topic does not cover.
_RECHECK_SECONDS = 5


async def send_pull(
    service: Service, key: LeaseKey, window: int, wait: float, *, with_pushed: bool
) -> Response:
    deadline = time.monotonic() + wait
    try_pull = partial(_try_pull, service, key, window, with_pushed=with_pushed)
    name, reply = await run_in_threadpool(try_pull)
    if reply is None and wait:
        _, reply = await service.changes.wait_for(
            weights_topic(name),
            try_pull,
            until=lambda found: found[1] is not None,
            seconds=deadline - time.monotonic(),
            recheck_seconds=_RECHECK_SECONDS,
        )
    return reply or Response(status_code=204)


def _try_pull(
    service: Service, key: LeaseKey, window: int, *, with_pushed: bool
) -> tuple[str, Response | None]:
    """The set's name, and the tensors unless the job has to wait."""
    download = None
    with service.database.read() as session:
        _, job = key.open(session)
        wanted = windows.exchange_of(job)
        newest = windows.check_exchange(session, wanted)
        reason = windows.reason_to_wait(session, job, window)
        if reason is None:
            entries = newest.manifest.tensors
            patterns = (*wanted.pull, *wanted.push) if with_pushed else wanted.pull
            chosen = [name for name in entries if matches(name, patterns)]
            download = contents.download(session, wanted.weights, entries, chosen)
            headers = {WEIGHTS_VERSION_HEADER: str(newest.version)}

    if reason != job.waits_for and job.stop_reason is None:
        with service.database.write() as session:
            _, job = key.open(session, lock=True)
            if reason is None:
                stop_waiting(session, job)
            else:
                _wait(session, job, reason)
    if download is None:
        return wanted.weights, None
    return wanted.weights, joined_response(service.store, download.file_parts(), headers)


def _wait(session: Session, job: Job, reason: Reason) -> None:
    before = job.waits_for
    wait_for_round(session, job, reason.message, reason.code)
    if job.waits_for != before and reason.code == ReasonCode.ROUND_DEADLOCK:
        events.record(session, job, reason.code, reason.message)


async def receive_push(
    service: Service,
    key: LeaseKey,
    window: int,
    request: Request,
    *,
    samples: int,
    version: int,
    then_pull: int | None,
) -> Response:
    def apply(path: Path) -> Response | None:
        tensors = map_file(path)
        check_finite(tensors)
        with (
            contents.staging(service.store, tensors) as staged,
            service.database.write() as session,
        ):
            _, job = key.open(session, lock=True)
            if is_update := windows.exchange_of(job).push_as == "average":
                check_averageable(tensors)
            weights = windows.push(
                session, service.settings, job, window, staged, samples=samples, version=version
            )
        if is_update:
            rounds.settle_if_complete(service, weights)
        elif weights.policy is not None:
            rounds.settle(service, weights)
        if then_pull is None:
            return None
        # The push is done, so a pull that fails must do so in a request of its own.
        with suppress(Problem):
            return _try_pull(service, key, then_pull, with_pushed=False)[1]
        return None

    async with service.store.receive(request, service.settings.max_upload_bytes) as path:
        return await run_in_threadpool(apply, path) or Response(status_code=204)
