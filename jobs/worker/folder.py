"""The folder that one running worker has to itself."""

import fcntl
import itertools
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from jobs.worker.settings import SetupError

_FORMAT_VERSION = 1


class _Identity(BaseModel):
    version: int
    id: str = ""


@dataclass(frozen=True, kw_only=True)
class WorkerFolder:
    worker_id: str
    identity: Path
    cache: Path
    compiler: Path
    leases: Path
    heartbeat: Path
    """Touched while the worker lives, for a container's health check."""


@contextmanager
def own_folder(data_dir: Path) -> Iterator[WorkerFolder]:
    """Lock the first of `workers/0`, `workers/1`… that is free, so a restart finds its own."""
    for number in itertools.count():
        folder = data_dir.resolve() / "workers" / str(number)
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with (folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            worker_id = _worker_id(folder / "identity.json")
            # The leases of an earlier start are lost, and their files with them.
            shutil.rmtree(folder / "leases", ignore_errors=True)
            yield WorkerFolder(
                worker_id=worker_id,
                identity=folder / "identity.json",
                cache=folder / "cache",
                compiler=folder / "compiler",
                heartbeat=folder / "alive",
                leases=folder / "leases",
            )
            return


def write_identity(path: Path, worker_id: str) -> None:
    with path.with_suffix(".new").open("w") as file:
        file.write(_Identity(version=_FORMAT_VERSION, id=worker_id).model_dump_json())
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".new").replace(path)


def _worker_id(path: Path) -> str:
    if not path.exists():
        write_identity(path, uuid.uuid4().hex)
    try:
        identity = _Identity.model_validate_json(path.read_bytes())
    except ValidationError:
        raise SetupError(f"{path} is damaged; delete it to start as a new worker") from None
    if identity.version > _FORMAT_VERSION:
        raise SetupError(f"{path} was written by a newer stepcell; upgrade this one")
    return identity.id
