"""The trainer's end of the channel to its worker."""

import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from jobs import channel
from jobs.protocol import Event, Message, Steps
from jobs.spec.warnings import SpecWarning

# Each flush costs the worker and the service some CPU, but a step must show within 250 ms.
FLUSH_SECONDS = 0.16
_NOT_COMPILING = nullcontext()


class WorkerLink:
    """Steps are buffered and sent from a thread, so that training never waits for the worker."""

    def __init__(
        self, connection: socket.socket, on_close: Callable[[], None] = lambda: os._exit(0)
    ) -> None:
        self.stop_requested = False
        self._connection, self._on_close = connection, on_close
        self._inbox: queue.SimpleQueue[channel.ToTrainer] = queue.SimpleQueue()
        self._unsent: queue.SimpleQueue[tuple[int, float, dict[str, float]]] = queue.SimpleQueue()
        self._worked = self._has_published = False
        self._compiled: set[Hashable] = set()
        self._sending = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._read, name="link-reader", daemon=True).start()
        threading.Thread(target=self._flush_regularly, name="link-flusher", daemon=True).start()

    def receive(self) -> channel.ToTrainer:
        return self._inbox.get()

    def next_trial(self) -> channel.Train:
        while not isinstance(task := self.receive(), channel.Train):
            pass  # A Stop that came too late.
        self._compiled.clear()
        self._has_published = False
        return task

    def send(self, message: Message | None) -> None:
        """Sends any buffered steps first, so that the worker sees everything in order."""
        with self._sending:
            for outgoing in (self._take_steps(), message):
                if outgoing is not None:
                    self._connection.sendall(channel.encode(outgoing))

    def ask(self, request: channel.Pull | channel.Push) -> None:
        """Leaves the buffered steps: their report would hold up the answer."""
        with self._sending:
            self._connection.sendall(channel.encode(request))

    def publish(self, step: int, metrics: dict[str, float]) -> None:
        self._unsent.put((step, time.time(), metrics))
        if not self._has_published:  # Someone is waiting for the first loss.
            self._has_published = True
            self.send(None)

    def note(self, type: str, message: str, step: int | None = None) -> None:
        self.send(
            channel.Noted(event=Event(time=time.time(), type=type, message=message, step=step))
        )

    def warn(self, warning: SpecWarning) -> None:
        self.send(channel.Warned(warning=warning))

    def show_life(self) -> None:
        self._worked = True

    def compiling_once(self, graph: Hashable) -> AbstractContextManager[None]:
        """The first block for each `graph` is held to the worker's limit for compiling."""
        return _NOT_COMPILING if graph in self._compiled else self._compiling(graph)

    @contextmanager
    def _compiling(self, graph: Hashable) -> Iterator[None]:
        self._compiled.add(graph)
        self.send(channel.Compiling())
        yield
        self.send(channel.Compiling(done=True))

    def _take_steps(self) -> channel.StepsDone | None:
        rows = [self._unsent.get() for _ in range(self._unsent.qsize())]
        if not rows:
            return None
        steps, times, metrics = zip(*rows, strict=True)
        names = dict.fromkeys(name for row in metrics for name in row)
        values = {name: [row.get(name) for row in metrics] for name in names}
        return channel.StepsDone(steps=Steps(step=list(steps), time=list(times), values=values))

    def _flush_regularly(self) -> None:
        while not self._closed.wait(FLUSH_SECONDS):
            worked, self._worked = self._worked, False
            self.send(channel.Progress() if worked else None)

    def _read(self) -> None:
        try:
            for line in self._connection.makefile("rb"):
                message = channel.TO_TRAINER.validate_json(line)
                if isinstance(message, channel.Stop | channel.Train):
                    self.stop_requested = isinstance(message, channel.Stop)
                self._inbox.put(message)
        finally:
            self._closed.set()
            self._on_close()
