"""Keeps what the trials of a sweep have compiled, for its next trials in this process."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import psutil

from jobs.channel import Train
from jobs.data.stream import BatchStream

Part = TypeVar("Part")

# No compiled graph holds these. A field that is missing here only costs a compile.
_READ_ON_THE_HOST: dict[str, Any] = {
    **dict.fromkeys(("name", "labels", "seed", "priority", "worker_labels", "max_restarts"), True),
    **dict.fromkeys(("sens", "stop", "checkpoint", "notify"), True),
    "optimizer": {"lr", "schedule"},
    "data": {"shuffle", "skip_steps", "augment"},
}
# MindSpore and a small network take half of it.
_ROOM_BYTES = 2**30


class Unsuitable(Exception):
    """The trial needs a new process."""


class Built:
    """The parts of one network and its step, by name."""

    def __init__(self) -> None:
        self._parts: dict[str, object] = {}

    def part(
        self, name: str, build: Callable[[], Part], reset: Callable[[Part], None] | None = None
    ) -> Part:
        if name not in self._parts:
            self._parts[name] = build()
        elif reset:
            reset(cast(Part, self._parts[name]))
        return cast(Part, self._parts[name])


class Shelf:
    def __init__(self) -> None:
        self._built: dict[tuple[object, ...], Built] = {}
        self._has_convolved = False

    @property
    def is_used(self) -> bool:
        return bool(self._built)

    def parts_for(self, task: Train, batches: BatchStream, *, convolves: bool) -> Built:
        key = (
            task.spec.model_dump_json(exclude=_READ_ON_THE_HOST),
            *(each.model_dump_json() for each in (batches.feed, batches.preprocessing)),
            *(task.base, task.direct_convolutions, task.shares_memory),
        )
        if key not in self._built:
            if self.is_used and not self.has_room(task, convolves=convolves):
                raise Unsuitable
            self._built[key] = Built()
            self._has_convolved = convolves
        return self._built[key]

    def has_room(self, task: Train, *, convolves: bool) -> bool:
        """For another network. oneDNN is tuned once for a process, and a card is all the job's."""
        is_plain = task.device.kind == "cpu" and not (convolves or self._has_convolved)
        return is_plain and psutil.Process().memory_info().rss < _ROOM_BYTES
