"""A trainer process, as its worker sees it."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable

from jobs import channel
from jobs.protocol import Device
from jobs.worker.environment import PYTHON_MODULE, trainer_environment

MAX_LINE_BYTES = 4000
_MAX_MESSAGE_BYTES = 64 * 2**20
_PIPE_BYTES = 2**16


class Trainer:
    """Starts at once and loads MindSpore; it gets its task later."""

    def __init__(self, device: Device) -> None:
        self._socket, theirs = socket.socketpair()
        self._output, their_output = os.pipe()
        fd = str(theirs.fileno())
        try:
            self._keeper = subprocess.Popen(
                [*PYTHON_MODULE, "jobs.worker.keeper", fd, *PYTHON_MODULE, "jobs.training", fd],
                env=trainer_environment(device),
                stdin=subprocess.PIPE,
                stdout=their_output,
                stderr=their_output,
                pass_fds=[theirs.fileno()],
                # Ctrl-C in the worker's terminal must drain the job, not interrupt it.
                start_new_session=True,
            )
        finally:
            theirs.close()
            os.close(their_output)
        os.set_blocking(self._output, False)
        self._reader = asyncio.StreamReader(limit=_MAX_MESSAGE_BYTES)
        self._transport: asyncio.WriteTransport | None = None
        self._on_line: Callable[[str], None] = lambda line: None
        self._unfinished_line = b""
        self.last_line = ""

    @property
    def keeper_pid(self) -> int:
        return self._keeper.pid

    @property
    def alive(self) -> bool:
        # WNOWAIT keeps the pid ours, so that `end` can signal its group safely.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._keeper.returncode is None and not os.waitid(os.P_PID, self._keeper.pid, flags)

    @property
    def is_ending(self) -> bool:
        assert self._keeper.stdin
        return self._keeper.stdin.closed

    async def connect(self, on_line: Callable[[str], None]) -> None:
        """Open the channel, and pass on each line of output, from the process's start or
        from its last job's end."""
        loop = asyncio.get_running_loop()
        self._on_line = on_line
        if self._transport:
            return
        loop.add_reader(self._output, self._read_output)
        self._transport, _ = await loop.create_unix_connection(
            lambda: asyncio.StreamReaderProtocol(self._reader), sock=self._socket
        )

    def leave_job(self) -> None:
        """It lives on, and what it has written so far is that job's."""
        self._read_output()
        self._on_line = lambda line: None

    def send(self, message: channel.ToTrainer) -> None:
        assert self._transport
        self._transport.write(channel.encode(message))

    async def receive(self) -> channel.ToWorker | None:
        """The next message, or None once the process is gone."""
        try:
            line = await self._reader.readuntil()
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        return channel.TO_WORKER.validate_json(line)

    async def end(self, patience: float = 0) -> int:
        """Kill it, unless it exits within `patience` seconds, and wait for all its descendants.

        Returns the exit code as a shell would. May be called again.
        """
        deadline = time.monotonic() + patience
        assert self._keeper.stdin
        while self.alive:
            if time.monotonic() >= deadline:
                self._keeper.stdin.close()
            await asyncio.sleep(0.01)
        if self._keeper.returncode is None:
            # In case the keeper itself was killed before it could clean up.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.stdin.close()
            self._keeper.wait()
            self._close()
        code = self._keeper.returncode
        return code if code >= 0 else 128 - code

    def _close(self) -> None:
        self._read_output()
        self._emit(self._unfinished_line)
        asyncio.get_running_loop().remove_reader(self._output)
        os.close(self._output)
        (self._transport or self._socket).close()

    def _read_output(self) -> None:
        try:
            chunk = os.read(self._output, _PIPE_BYTES)
        except BlockingIOError:
            return
        if not chunk:
            asyncio.get_running_loop().remove_reader(self._output)
        lines = (self._unfinished_line + chunk).replace(b"\r", b"\n").split(b"\n")
        self._unfinished_line = lines.pop()[: MAX_LINE_BYTES + 1]
        for line in lines:
            self._emit(line)

    def _emit(self, line: bytes) -> None:
        if line.strip():
            text = line[:MAX_LINE_BYTES].decode(errors="replace").replace("\0", "\ufffd")
            self.last_line = text + "…" * (len(line) > MAX_LINE_BYTES)
            self._on_line(self.last_line)
