"""The routes of one lease. Every call outlasts an outage: it is repeated until it is answered."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator
from pathlib import Path

import httpx
from tenacity import RetryCallState, retry, retry_if_exception_type, wait_random_exponential

from jobs.channel import Pulled, Push
from jobs.protocol import (
    LEASE_TOKEN_HEADER,
    QUESTION_HEADER,
    WEIGHTS_VERSION_HEADER,
    Lease,
    RemoteFile,
)
from jobs.worker.http import describe_refusal, is_from_service, stated_hash

log = logging.getLogger(__name__)

_CHUNK_BYTES = 2**20
_WAIT_SECONDS = 20
# 401 and 403 too: it is for the claim loop to tell when a refused token has cost the lease.
_PASSING_STATUSES = (401, 403, 408, 429)


class LeaseGone(Exception):
    """The job has moved on without this worker."""


class Refused(Exception):
    """The service will never accept this request."""


class DamagedFile(Exception):
    """A download does not have the hash that names it."""


class _Unavailable(Exception):
    pass


def _warn_once(state: RetryCallState) -> None:
    if state.attempt_number == 10 and state.outcome:
        log.warning("a request keeps failing; still trying: %r", state.outcome.exception())


_until_answered = retry(
    before_sleep=_warn_once,
    retry=retry_if_exception_type((httpx.TransportError, _Unavailable)),
    wait=wait_random_exponential(multiplier=0.1, max=2),
)


class LeaseApi:
    def __init__(self, http: httpx.AsyncClient, lease: Lease) -> None:
        self._http = http
        self._url = f"/v1/worker/leases/{lease.id}"
        self._headers = {LEASE_TOKEN_HEADER: lease.token}

    @_until_answered
    async def report(self, report_json: bytes) -> None:
        headers = self._headers | {"Content-Type": "application/json"}
        await _check(
            await self._http.post(f"{self._url}/reports", content=report_json, headers=headers)
        )

    @_until_answered
    async def download(self, file: RemoteFile, destination: Path) -> None:
        url, digest = f"{self._url}/files/{file.sha256}", hashlib.sha256()
        async with self._http.stream("GET", url, headers=self._headers) as response:
            await _check(response)
            with destination.open("wb") as output:
                async for chunk in response.aiter_bytes(_CHUNK_BYTES):
                    digest.update(chunk)
                    await asyncio.to_thread(output.write, chunk)
        if digest.hexdigest() != file.sha256:
            raise DamagedFile(f"the file {file.sha256} arrived with another hash")

    @_until_answered
    async def upload(self, route: str, source: Path) -> httpx.Response:
        size = source.stat().st_size
        response = await self._http.put(
            f"{self._url}/{route}",
            # A push is small and the trainer waits for it, so it skips the hop to a thread.
            content=source.read_bytes() if size <= _CHUNK_BYTES else _chunks(source),
            headers=self._headers | {"Content-Length": str(size)},
            # The answer comes once the file is in the store.
            timeout=httpx.Timeout(60 + size / 2**20, connect=5),
        )
        await _check(response)
        return response

    @_until_answered
    async def next_question(self, destination: Path, patience: float) -> str | None:
        """Its id, or None if none comes in that many seconds."""
        url = f"{self._url}/questions?wait={_WAIT_SECONDS}"
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            response = await self._http.get(url, headers=self._headers)
            await _check(response)
            if response.status_code != httpx.codes.NO_CONTENT:
                destination.write_bytes(response.content)
                return response.headers[QUESTION_HEADER]
        return None

    async def push(self, push: Push, destination: Path) -> Pulled | None:
        route = f"exchange/{push.window}?samples={push.samples}&version={push.version}"
        if push.then_pull is not None:
            route += f"&then_pull={push.then_pull}"
        version = _save_pulled(await self.upload(route, push.tensors), destination)
        return None if version is None else Pulled(tensors=destination, version=version)

    @_until_answered
    async def pull(self, window: int, destination: Path, *, with_pushed: bool) -> int:
        """Wait for the window's tensors, and return their version."""
        url = f"{self._url}/exchange/{window}?wait={_WAIT_SECONDS}&with_pushed={with_pushed:d}"
        while True:
            response = await self._http.get(url, headers=self._headers)
            await _check(response)
            if (version := _save_pulled(response, destination)) is not None:
                return version


def _save_pulled(response: httpx.Response, destination: Path) -> int | None:
    """Their version, if the reply has tensors."""
    if response.status_code == httpx.codes.NO_CONTENT:
        return None
    if stated_hash(response) not in (None, hashlib.sha256(response.content).hexdigest()):
        raise DamagedFile("the pulled tensors arrived with another hash")
    # A new file: the trainer may still have the last one mapped.
    destination.unlink(missing_ok=True)
    destination.write_bytes(response.content)
    return int(response.headers[WEIGHTS_VERSION_HEADER])


async def _check(response: httpx.Response) -> None:
    if response.is_success:
        return
    await response.aread()
    # A proxy with no service behind it answers anything, 404 included; only its size limit lasts.
    lasting = (
        is_from_service(response) or response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE
    )
    if not lasting or response.is_server_error or response.status_code in _PASSING_STATUSES:
        raise _Unavailable(describe_refusal(response))
    if response.status_code == httpx.codes.CONFLICT:
        raise LeaseGone
    raise Refused(describe_refusal(response))


async def _chunks(source: Path) -> AsyncIterator[bytes]:
    with source.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            yield chunk
