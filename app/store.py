"""Files by their SHA-256, in a folder or on S3. A file lives while something refers to it."""

import hashlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, cast
from uuid import uuid4

import fsspec
from fastapi import Request
from fastapi.responses import StreamingResponse
from fsspec.implementations.local import LocalFileSystem
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Mapped, Session, mapped_column
from starlette.concurrency import run_in_threadpool

from app.database import Database, announce, lock
from app.guards import allow_body
from app.problems import Problem
from app.settings import Settings, StartupError
from app.tables import Serial, Table, utc_now
from jobs.protocol import RemoteFile

LAYOUT = "v1"
CHUNK_BYTES = 2**20
RELEASED_FILES = "released files"
# Longer than any request: what is this old and still unclaimed was left by a crash.
ABANDONED_AFTER = timedelta(days=1)


class FileReference(Table):
    __tablename__ = "file_references"

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    sha256: Mapped[str] = mapped_column(index=True)
    owner: Mapped[str] = mapped_column(index=True)
    expires_at: Mapped[datetime | None] = mapped_column(index=True)


def keep(session: Session, owner: str, file: RemoteFile) -> None:
    """Refer to a file: one in `Store.adding`, or one whose other owner this transaction locks."""
    session.add(FileReference(sha256=file.sha256, owner=owner))


def release(session: Session, owner: str) -> None:
    """Drop all of an owner's references. Files that have no other are deleted soon after."""
    references = update(FileReference).where(FileReference.owner == owner)
    session.execute(references.values(expires_at=utc_now()))
    announce(session, RELEASED_FILES)


class Store:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self._scratch = settings.data_dir / "scratch"
        self._scratch.mkdir(exist_ok=True)
        url = settings.store_url or str(settings.data_dir / "files")
        try:
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise StartupError(f"STEPCELL_STORE_URL: {error}; S3 needs stepcell[s3]") from error
        self._is_local = isinstance(self._files, LocalFileSystem)

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        with TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    @asynccontextmanager
    async def receive(self, request: Request, limit: int) -> AsyncIterator[Path]:
        """The request's body as a file, alone in a scratch folder; 413 past `limit` bytes."""
        allow_body(request, limit)
        with self.scratch_folder() as folder:
            path = folder / "upload"
            with path.open("wb") as file:
                async for chunk in request.stream():
                    await run_in_threadpool(file.write, chunk)
            yield path

    @contextmanager
    def adding(self, path: Path) -> Iterator[RemoteFile]:
        """Store a scratch file durably. It stays only if a transaction in the block `keep`s it."""
        with path.open("rb") as source:
            digest = hashlib.file_digest(source, "sha256").hexdigest()
        hold = f"upload {uuid4()}"
        # The reference comes before the bytes, so `sweep` is either done with them or spares them.
        with self._database.write() as session:
            lock(session, f"file {digest}")
            expires_at = utc_now() + ABANDONED_AFTER
            session.add(FileReference(sha256=digest, owner=hold, expires_at=expires_at))
        try:
            with self._reaching():
                self._put(path, self._path(digest))
            yield RemoteFile(sha256=digest, size=path.stat().st_size)
        finally:
            with self._database.write() as session:
                release(session, hold)

    def open(self, file: RemoteFile) -> BinaryIO:
        with self._reaching():
            return cast(BinaryIO, self._files.open(self._path(file.sha256), "rb"))

    @contextmanager
    def local_path(self, file: RemoteFile) -> Iterator[Path]:
        """The file on this host's disk, to read or map but not to change."""
        if self._is_local:
            yield Path(self._path(file.sha256))
            return
        with self.scratch_folder() as folder:
            with self._reaching():
                self._files.get_file(self._path(file.sha256), str(folder / file.sha256))
            yield folder / file.sha256

    def response(self, file: RemoteFile, filename: str | None = None) -> StreamingResponse:
        """A download. `filename` must be of our own making, never a user's text."""
        source = self.open(file)

        def chunks() -> Iterator[bytes]:
            with source:
                while chunk := source.read(CHUNK_BYTES):
                    yield chunk

        headers = {"Content-Length": str(file.size), "ETag": f'"{file.sha256}"'}
        if filename:
            headers["Content-Disposition"] = f'attachment; filename="{filename}"'
        return StreamingResponse(chunks(), headers=headers, media_type="application/octet-stream")

    def check(self) -> None:
        """Raise a 503 unless the store can be reached."""
        with self._reaching():
            if self._is_local:
                Path(self._root).mkdir(parents=True, exist_ok=True)
            elif not self._files.exists(bucket := self._root.partition("/")[0]):
                raise Problem(503, f"The file store's bucket {bucket} does not exist.")

    def sweep(self) -> None:
        """Delete the files whose last reference has expired."""
        expired = FileReference.expires_at <= utc_now()
        with self._database.read() as session:
            digests = set(session.scalars(select(FileReference.sha256).where(expired)))
        if digests:  # Wait for a store that is down here, not below with the write lock held.
            self.check()
        for digest in digests:
            with self._database.write() as session:
                lock(session, f"file {digest}")
                same_file = FileReference.sha256 == digest
                session.execute(delete(FileReference).where(same_file, expired))
                if session.scalar(select(FileReference.id).where(same_file).limit(1)) is None:
                    with self._reaching(), suppress(FileNotFoundError):
                        self._files.rm_file(self._path(digest))

    def clear_abandoned_scratch(self) -> None:
        cutoff = time.time() - ABANDONED_AFTER.total_seconds()
        for folder in self._scratch.iterdir():
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime < cutoff:
                    shutil.rmtree(folder)

    def _path(self, digest: str) -> str:
        return f"{self._root}/{LAYOUT}/{digest[:2]}/{digest}"

    def _put(self, source: Path, target: str) -> None:
        if not self._is_local:
            if not self._files.exists(target):
                self._files.put_file(str(source), target)
            return
        folder = Path(target).parent
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f"{uuid4()}.partial"
        try:
            try:
                partial.hardlink_to(source)
            except OSError:  # Another file system, or one without links.
                shutil.copyfile(source, partial)
            _flush(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        for directory in (folder, folder.parent):
            _flush(directory)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise Problem(404, "The file is no longer in the store.") from None
        except Exception as error:
            # A remote store's client library raises errors of its own, with no common base.
            if self._is_local or isinstance(error, Problem):
                raise
            raise Problem(503, f"The file store is unreachable: {error}") from error


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
