"""Converts an upload in a process of its own, so that a decoder's crash, its memory and its hold
on the interpreter stay away from the requests that keep leases alive."""

import asyncio
import errno
import os
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

from app.problems import Problem, invalid
from jobs.data.options import Conversion, ReaderOptions, Refusal


async def convert_upload(upload: Path, options: ReaderOptions, max_bytes: int) -> Path:
    """The stored form, beside the upload."""
    stored = upload.with_name("stored")
    order = Conversion(upload=upload, stored=stored, options=options, max_bytes=max_bytes)
    # -P: a `jobs` folder in the operator's working directory must not stand in for ours.
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "jobs.data.convert", stdin=PIPE, stdout=PIPE
    )
    try:
        reply, _ = await process.communicate(order.model_dump_json(exclude_unset=True).encode())
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode != 0:
        raise invalid(
            "body",
            f"the {options.format} reader ended with status {process.returncode}; "
            "the file may be damaged, or too large for the service's memory",
        )
    if not reply:
        return stored
    refusal = Refusal.model_validate_json(reply)
    match refusal.cause:
        case "too_large":
            raise Problem(413, f"Refused: {refusal.message}.")
        case "disk_full":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    raise invalid(refusal.option or "body", refusal.message)
