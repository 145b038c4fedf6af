"""A run of steps in memory, column-wise."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jobs.protocol import Steps

# Whole numbers, kept exactly. Every other metric has float32's precision.
COUNTERS = frozenset({"clipped", "skipped", "epoch"})
MAX_NAMES = 256
# Such a name needs no quoting in JSON or CSV, and is no formula in a spreadsheet.
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]{0,127}")
_YEAR_9999 = 253_370_764_800

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Column:
    values: NDArray[np.float64]
    present: Flags
    """False where a step has no such value, which is not the same as NaN."""

    @classmethod
    def absent(cls, rows: int) -> "Column":
        return cls(values=np.zeros(rows), present=np.zeros(rows, bool))


@dataclass(frozen=True, kw_only=True)
class Curve:
    step: Integers
    """Rising, perhaps with gaps."""
    time: Integers
    """Unix microseconds."""
    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(self.step)

    def take(self, rows: slice | Integers | Flags) -> "Curve":
        columns = {
            name: Column(values=column.values[rows], present=column.present[rows])
            for name, column in self.columns.items()
        }
        return Curve(step=self.step[rows], time=self.time[rows], columns=columns)

    def between(self, after: int, until: int) -> "Curve":
        """The steps above `after`, up to and including `until`."""
        return self.take(slice(*np.searchsorted(self.step, [after, until], side="right")))

    def without_empty_rows(self) -> "Curve":
        used = np.zeros(len(self), bool)
        for column in self.columns.values():
            used |= column.present
        return self if used.all() else self.take(used)

    def last_values(self) -> dict[str, float]:
        last = {
            name: column.values[column.present][-1]
            for name, column in self.columns.items()
            if column.present.any()
        }
        return {
            name: int(value) if name in COUNTERS else shortest(value)
            for name, value in last.items()
        }


def shortest(value: float) -> float:
    """The number with the fewest digits that is the same float32: 0.1, not 0.10000000149."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))


def join(parts: Sequence[Curve]) -> Curve:
    """Put curves end to end."""
    if len(parts) == 1:
        return parts[0]
    columns = {}
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        pieces = [part.columns.get(name) or Column.absent(len(part)) for part in parts]
        columns[name] = Column(
            values=np.concatenate([piece.values for piece in pieces]),
            present=np.concatenate([piece.present for piece in pieces]),
        )
    nothing = np.zeros(0, np.int64)
    return Curve(
        step=np.concatenate([nothing, *(part.step for part in parts)]),
        time=np.concatenate([nothing, *(part.time for part in parts)]),
        columns=columns,
    )


def from_report(steps: Steps) -> Curve:
    """Read a worker's batch, or raise a ValueError that says what is wrong with it."""
    step, seconds = np.array(steps.step, np.int64), np.array(steps.time, np.float64)
    if {len(seconds), *map(len, steps.values.values())} != {len(step)}:
        raise ValueError("`time` and each metric need one entry per step")
    if (np.diff(step) <= 0).any():
        raise ValueError("steps must rise")
    if not ((seconds >= 0) & (seconds < _YEAR_9999)).all():
        raise ValueError("`time` must be in Unix seconds")
    if len(steps.values) > MAX_NAMES:
        raise ValueError(f"a batch may hold {MAX_NAMES} metrics")
    columns = {name: _column(name, values) for name, values in steps.values.items()}
    return Curve(step=step, time=np.rint(seconds * 1e6).astype(np.int64), columns=columns)


def _column(name: str, entries: list[float | None]) -> Column:
    if name in ("step", "time") or not NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot be the name of a metric")
    values = np.array(entries, np.float64)
    present = ~np.isnan(values)
    if not present.all():
        present = np.array([entry is not None for entry in entries])
        values[~present] = 0
    if name not in COUNTERS:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32).astype(np.float64)
    elif not ((np.abs(values) < 2**53) & (values == np.rint(values))).all():
        raise ValueError(f"{name} must be a whole number")
    return Column(values=values, present=present)
