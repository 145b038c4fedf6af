"""A trainer per device that has already loaded MindSpore, which takes over a second. After a trial,
also the one that has compiled its network."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from jobs.protocol import Device
from jobs.worker.group import KILL_SECONDS
from jobs.worker.trainer import Trainer

log = logging.getLogger(__name__)

# It holds memory meanwhile, on its card too.
KEEP_SECONDS = 30.0


@dataclass(frozen=True)
class _Used:
    trainer: Trainer
    sweep: str
    expiry: asyncio.Task[None]


class WarmPool:
    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = tuple(devices)
        self._warm: dict[Device, Trainer] = {}
        self._used: dict[Device, _Used] = {}
        self._busy: set[Device] = set()
        self._holders: dict[Device, int] = {}

    async def take(self, device: Device) -> Trainer:
        self._busy.add(device)
        await self._end_used(device)
        trainer = self._warm.pop(device, None)
        if trainer and not trainer.alive:
            await trainer.end()
            trainer = None
        trainer = trainer or Trainer(device)
        self._holders[device] = trainer.keeper_pid
        return trainer

    def take_used(self, device: Device, sweep: str | None) -> Trainer | None:
        used = self._used.get(device)
        if not (used and used.sweep == sweep and used.trainer.alive and not used.trainer.is_ending):
            return None
        self._used.pop(device).expiry.cancel()
        self._busy.add(device)
        self._holders[device] = used.trainer.keeper_pid
        return used.trainer

    def keep(self, device: Device, sweep: str, trainer: Trainer) -> None:
        async def expire() -> None:
            await asyncio.sleep(KEEP_SECONDS)
            await trainer.end()

        self._used[device] = _Used(trainer, sweep, asyncio.create_task(expire()))

    async def _end_used(self, device: Device) -> None:
        if used := self._used.get(device):
            # If it hangs in a driver, the next trainer finds the card taken, and says so.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(used.trainer.end(), KILL_SECONDS)
            self._used.pop(device).expiry.cancel()

    def holder_of(self, device: Device) -> int | None:
        """The pid of the keeper whose trainer has a job on the device. Any thread may ask."""
        return self._holders.get(device)

    def release(self, devices: Sequence[Device]) -> None:
        self._busy.difference_update(devices)
        for device in devices:
            self._holders.pop(device, None)

    def refill(self) -> None:
        """Replace the used trainers, but not on cores that a job is training on."""
        slots = {device for device in self._devices if device.kind == "cpu"}
        for device in self._devices:
            would_compete = device in slots and slots <= self._busy
            if device not in self._warm and not would_compete:
                try:
                    self._warm[device] = Trainer(device)
                except OSError as error:
                    log.warning("could not start a trainer ahead of need: %s", error)

    async def close(self) -> None:
        self._devices = ()
        await asyncio.gather(
            *(trainer.end() for trainer in self._warm.values()),
            *map(self._end_used, list(self._used)),
        )
