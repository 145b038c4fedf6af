"""What the host and the step cell tell each other, by name.

Each direction is a single vector, since a small network's step is mostly the cost of transfers and
launches. Only this file knows the order within them.

What is made anew for each step is not frozen, here and elsewhere: that takes four times as long.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Self

import numpy as np
from mindspore import Tensor, ops


@dataclass(slots=True, kw_only=True)
class Requests:
    """Rank 0's. They travel with the gradients, so that all ranks act on them at the same step."""

    stop: bool = False
    checkpoint: bool = False
    finish: bool = False
    """`stop.seconds` has passed."""


@dataclass(slots=True, kw_only=True)
class Settings:
    """To the cell."""

    seed: float = 1
    """Of the backward pass."""
    loss_weight: float = 1
    """This pass's share of the global batch."""
    unscale: float = 1
    reduce_weight: float = 1
    """This rank's weight in the sum of the gradients."""
    stop: bool = False
    checkpoint: bool = False
    finish: bool = False
    ceiling: float = 0
    """With `recover`, a step whose loss is higher changes nothing."""
    clip: Sequence[float] = ()
    """The clip rule's own."""
    update: Sequence[float] = ()
    """The optimizer's coefficients."""

    def as_tensor(self) -> Tensor:
        numbers = (*_NUMBERS_OF(self), *self.clip, *self.update)
        return Tensor.from_numpy(np.array(numbers, np.float32))


_NUMBERS = tuple(each.name for each in fields(Settings) if each.type in (float, bool))
_NUMBERS_OF = attrgetter(*_NUMBERS)


def read_settings(vector: Tensor, clip_length: int) -> dict[str, Any]:
    """In the graph: the fields of Settings, as tensors and tuples of them."""
    values, count = ops.unstack(vector), len(_NUMBERS)
    clip, update = values[count : count + clip_length], values[count + clip_length :]
    settings = {"clip": clip, "update": update}
    for i in range(count):
        settings[_NUMBERS[i]] = values[i]
    return settings


# The numbers of a Report, in two parts: the clip gives one, and the other is summed over the ranks.
OF_THE_CLIP = ("grad_norm", "clip_threshold", "clipped")
SUMMED = ("loss", "stop", "checkpoint", "finish")


def in_order(names: tuple[str, ...], values: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
    ordered: tuple[Tensor, ...] = ()
    for name in names:
        ordered = ordered + (values[name],)
    return ordered


def write_report(of_the_clip: tuple[Tensor, ...], summed: tuple[Tensor, ...]) -> Tensor:
    """In the graph. `summed` goes on with the checks of the running statistics, and ends with the
    loss's terms."""
    return ops.stack(of_the_clip + summed)


@dataclass(slots=True, kw_only=True)
class Report:
    """From the cell."""

    grad_norm: float
    clip_threshold: float
    clipped: float
    loss: float
    stop: float
    checkpoint: float
    finish: float
    terms: list[float]
    finite: bool
    """If not, the cell has skipped the update."""

    @classmethod
    def read(cls, vector: Tensor, term_count: int = 0) -> Self:
        # Not through NumPy, which takes seven times as long.
        values = vector.tolist()
        tested = len(values) - term_count
        numbers = dict(zip(OF_THE_CLIP + SUMMED, values, strict=False))
        return cls(**numbers, terms=values[tested:], finite=math.isfinite(sum(values[:tested])))

    @property
    def requests(self) -> Requests:
        return Requests(stop=self.stop > 0, checkpoint=self.checkpoint > 0, finish=self.finish > 0)
