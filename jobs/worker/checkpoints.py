"""Sends a lease's checkpoints to the service, while its steps go on ahead."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path

from jobs.channel import MODEL_FILE, STATE_FILE, CheckpointSaved
from jobs.worker.outbox import Outbox

MAX_WAITING = 100
MAX_WAITING_BYTES = 2**30


class CheckpointUploads:
    """Past the limits, the oldest waiting checkpoints go; never the newest or the best."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._waiting: list[CheckpointSaved] = []
        self._changed = asyncio.Event()
        self._closed = False

    def add(self, saved: CheckpointSaved) -> None:
        self._waiting.append(saved)
        self._changed.set()
        size = sum(file.stat().st_size for file in saved.folder.iterdir())
        room = min(MAX_WAITING, MAX_WAITING_BYTES // max(size, 1))
        best = next((each for each in reversed(self._waiting) if each.checkpoint.best), None)
        spare = [each for each in self._waiting[:-1] if each is not best]
        for dropped in spare[: max(0, len(self._waiting) - room)]:
            self._waiting.remove(dropped)
            shutil.rmtree(dropped.folder)
            self._outbox.remark(
                f"the checkpoint of step {dropped.checkpoint.step} was dropped for a newer one: "
                "the service is not taking them as fast as they are made"
            )

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def deliver(self, upload: Callable[[str, Path], Awaitable[object]]) -> None:
        """Upload and report checkpoints until closed and none is waiting."""
        while self._waiting or not self._closed:
            if not self._waiting:
                self._changed.clear()
                await self._changed.wait()
                continue
            saved = self._waiting.pop(0)
            route = f"checkpoints/{saved.checkpoint.step}"
            await upload(f"{route}/model", saved.folder / MODEL_FILE)
            await upload(f"{route}/state", saved.folder / STATE_FILE)
            self._outbox.add(saved.checkpoint)
            shutil.rmtree(saved.folder)
