"""Waiting for a change in the database without holding a thread."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from starlette.concurrency import run_in_threadpool

T = TypeVar("T")

# Commits in this process wake a waiter at once. Those of other processes are found by looking.
POLL_SECONDS = 0.5
CLOSING = "closing"


class Watch:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()

    def wake(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._changed.set)

    async def wait(self, seconds: float = POLL_SECONDS) -> None:
        """Return when it is worth looking again. No change since the last call is missed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), seconds)
        self._changed.clear()


class Changes:
    def __init__(self) -> None:
        # Only the event loop changes this. Other threads read it, so its values are immutable.
        self._watches: dict[str, frozenset[Watch]] = {}
        self.closed = False

    def publish(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for watch in self._watches.get(topic, ()):
                watch.wake()

    def close(self) -> None:
        """End every long poll, so that the server can shut down promptly."""
        self.closed = True
        self.publish([CLOSING])

    @contextmanager
    def watch(self, *topics: str) -> Iterator[Watch]:
        watch, topics = Watch(), (*topics, CLOSING)
        for topic in topics:
            self._watches[topic] = self._watches.get(topic, frozenset()) | {watch}
        try:
            yield watch
        finally:
            for topic in set(topics):
                self._watches[topic] -= {watch}
                if not self._watches[topic]:
                    del self._watches[topic]

    async def wait_for(
        self,
        topic: str,
        look: Callable[[], T],
        until: Callable[[T], object],
        seconds: float,
        run: Callable[[Callable[[], T]], Awaitable[T]] = run_in_threadpool,
    ) -> T:
        """Call `look` in a thread until its result satisfies `until` or the time is up."""
        deadline = time.monotonic() + seconds
        with self.watch(topic) as watch:
            while True:
                found = await run(look)
                left = deadline - time.monotonic()
                if until(found) or left <= 0 or self.closed:
                    return found
                await watch.wait(min(left, POLL_SECONDS))
