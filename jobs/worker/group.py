"""The processes of one lease: starts them, listens to them, and tells how they ended."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NoReturn

from jobs import channel
from jobs.protocol import Device, Outcome, ReasonCode, Rendezvous
from jobs.worker import cgroups, outcomes
from jobs.worker.checkpoints import CheckpointUploads
from jobs.worker.lease_api import LeaseApi, Refused
from jobs.worker.outbox import Outbox
from jobs.worker.outcomes import Ended
from jobs.worker.rendezvous import open_rendezvous
from jobs.worker.settings import WorkerSettings
from jobs.worker.trainer import Trainer

# When all ranks fail alike, as on divergence, rank 0 still has its last steps to hand over.
_GRACE_SECONDS = 1.0
_TICK_SECONDS = 0.5
KILL_SECONDS = 30.0


class Group:
    """Its coroutines run side by side, until one of them raises Ended."""

    def __init__(
        self, *, ranks: int, folder: Path, api: LeaseApi, outbox: Outbox, uploads: CheckpointUploads
    ) -> None:
        self._ranks = ranks
        self._folder = folder
        self._api = api
        self._outbox = outbox
        self._uploads = uploads
        self._processes: list[Trainer] = []
        self._leader: Trainer | None = None
        self._exchanges: asyncio.Queue[channel.Pull | channel.Push] = asyncio.Queue()
        self._awaits_service = False
        self._compiling = 0
        self._silent_seconds = 0.0
        self._first_failure: Outcome | None = None
        self._oom_kills_before = cgroups.oom_kills()
        self._leader_stays = False
        self.started = False
        """Rank 0 is past its set-up, so there may be work to save."""
        self.stepping = asyncio.Event()
        """Set by the first step."""
        self.listening: asyncio.Queue[channel.Listening] = asyncio.Queue()

    async def adopt(self, trainer: Trainer, rank: int | None) -> Trainer:
        """From here on, `kill` ends the process."""
        self._processes.append(trainer)
        await trainer.connect(partial(self._outbox.add_output, rank))
        return trainer

    async def offer(self, used: Trainer, task: channel.Train) -> bool:
        """Whether a trainer that has stayed takes the task. If not, it is gone."""
        used.send(task)
        while isinstance(reply := await used.receive(), channel.Progress):
            self._silent_seconds = 0
        if not isinstance(reply, channel.Accepted):
            await used.end()
        return isinstance(reply, channel.Accepted)

    def spare_leader(self) -> Trainer | None:
        """If it has finished and stays. `kill` then leaves it alone."""
        if not (self._leader and self._leader_stays):
            return None
        self._processes.remove(self._leader)
        self._leader.leave_job()
        return self._leader

    async def coordinate(self, device: Device, host: str) -> Rendezvous:
        scheduler = await self.adopt(Trainer(device), rank=None)
        if rendezvous := await open_rendezvous(scheduler, device, host, ranks=self._ranks):
            return rendezvous
        raise Ended(_blame("the group's scheduler", await self._death(scheduler)))

    async def follow(self, trainer: Trainer, rank: int) -> None:
        """Act on a trainer's messages. Rank 0's end, or any failure, ends the group."""
        if rank == 0:
            self._leader = trainer
        outcome = await self._listen(trainer) or await self._death(trainer)
        if outcome.status != "failed":
            if rank == 0:
                raise Ended(outcome)
            return
        blamed = _blame(f"rank {rank}", outcome) if self._ranks > 1 else outcome
        first = self._first_failure = self._first_failure or blamed
        if rank != 0:
            await asyncio.sleep(_GRACE_SECONDS)
        elif outcome.reason.code == first.reason.code == ReasonCode.DIVERGED:
            raise Ended(outcome)
        raise Ended(first)

    def stop(self) -> None:
        assert self._leader
        self._leader.send(channel.Stop())

    async def relay_exchanges(self) -> NoReturn:
        pulled = self._folder / "pulled.safetensors"
        first = True
        while True:
            request = await self._exchanges.get()
            assert self._leader
            try:
                with self.waiting_for_service():
                    if isinstance(request, channel.Pull):
                        version = await self._api.pull(request.window, pulled, with_pushed=first)
                        reply = channel.Pulled(tensors=pulled, version=version, with_pushed=first)
                        self._leader.send(reply)
                        first = False
                    else:
                        ahead = await self._api.push(request, pulled)
                        request.tensors.unlink()
                        self._leader.send(channel.Pushed(pulled=ahead))
            except Refused as refusal:
                raise Ended(outcomes.failed(ReasonCode.EXCHANGE_REFUSED, str(refusal))) from None

    @contextlib.contextmanager
    def waiting_for_service(self) -> Iterator[None]:
        """Meanwhile, a trainer's silence is no stall."""
        self._awaits_service = True
        yield
        self._awaits_service = False

    async def detect_stall(self, settings: WorkerSettings) -> NoReturn:
        """Only for rank 0's worker: the other ranks are silent, and hold rank 0 up if they hang."""
        while True:
            # Counting ticks, not reading a clock, forgives the time that the host was suspended.
            await asyncio.sleep(_TICK_SECONDS)
            self._silent_seconds += _TICK_SECONDS
            if self._awaits_service:
                self._silent_seconds = 0
            if self.stepping.is_set() and not self._compiling:
                limit, flag = settings.stall_seconds, "--stall-seconds"
            else:
                limit, flag = settings.compile_seconds, "--compile-seconds"
            if self._silent_seconds > limit:
                message = f"the trainer made no progress for {limit:g} s (the worker's {flag})"
                raise Ended(outcomes.failed(ReasonCode.TRAINER_STALLED, message))

    @property
    def alive(self) -> bool:
        return any(process.alive for process in self._processes)

    async def kill(self) -> None:
        """A process that hangs in a driver outlasts SIGKILL. The group then stays `alive`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(KILL_SECONDS):
                await asyncio.gather(*(process.end() for process in self._processes))

    async def _listen(self, trainer: Trainer) -> Outcome | None:
        while message := await trainer.receive():
            self._silent_seconds = 0
            match message:
                case channel.StepsDone():
                    self._outbox.add(message.steps)
                    self.stepping.set()
                case channel.Pull() | channel.Push():
                    self._exchanges.put_nowait(message)
                case channel.Listening():
                    self.listening.put_nowait(message)
                case channel.Compiling():
                    self._compiling += -1 if message.done else 1
                case channel.Started():
                    self._outbox.set_total_steps(message.total_steps)
                    self.started = True
                case channel.Noted():
                    self._outbox.add(message.event)
                case channel.Warned():
                    self._outbox.add(message.warning)
                case channel.Recovered():
                    self._outbox.add(message.recovery)
                case channel.CheckpointSaved():
                    self._uploads.add(message)
                case channel.Finished():
                    self._leader_stays = message.stays
                    return message.outcome
            if self._outbox.spool_error:
                raise self._outbox.spool_error
        return None

    async def _death(self, trainer: Trainer) -> Outcome:
        # Its channel closes a moment before it exits, and killing it would hide its exit code.
        exit_code = await trainer.end(patience=_GRACE_SECONDS)
        return outcomes.of_death(
            exit_code,
            trainer.last_line,
            oom_kills_before=self._oom_kills_before,
            folder=self._folder,
        )


def _blame(culprit: str, outcome: Outcome) -> Outcome:
    return outcomes.failed(outcome.reason.code, f"{culprit}: {outcome.reason.message}")
