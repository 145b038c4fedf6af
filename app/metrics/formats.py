"""Steps as JSON and CSV text.

Written a column at a time: a model per point would cost more than all the rest of a read.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from app.metrics.curve import COUNTERS, Column, Curve

Nonfinite = Literal["string", "null"]

_SPELLING = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def json_points(curve: Curve, nonfinite: Nonfinite) -> str:
    """One object per step, separated by commas."""
    spelling = {
        key: f'"{word}"' if nonfinite == "string" else "null" for key, word in _SPELLING.items()
    }
    steps_and_times = zip(curve.step.tolist(), _times(curve), strict=True)
    members = [[f'{{"step":{step},"time":"{time}"' for step, time in steps_and_times]]
    for name, column in curve.columns.items():
        key = f',"{name}":'
        members.append([text and key + text for text in _texts(name, column, spelling)])
    return ",".join(["".join(point) + "}" for point in zip(*members, strict=True)])


def json_array(parts: Iterable[Curve], nonfinite: Nonfinite) -> Iterator[str]:
    yield "["
    for index, part in enumerate(parts):
        yield ("," if index else "") + json_points(part, nonfinite)
    yield "]"


def csv_table(parts: Iterable[Curve], names: Sequence[str], nonfinite: Nonfinite) -> Iterator[str]:
    yield ",".join(["step", "time", *names]) + "\r\n"
    for part in parts:
        yield _csv_rows(part, names, nonfinite)


def _csv_rows(curve: Curve, names: Sequence[str], nonfinite: Nonfinite) -> str:
    spelling = _SPELLING if nonfinite == "string" else dict.fromkeys(_SPELLING, "")
    cells = [list(map(str, curve.step.tolist())), _times(curve)]
    for name in names:
        cells.append(_texts(name, curve.columns.get(name) or Column.absent(len(curve)), spelling))
    return "".join([",".join(row) + "\r\n" for row in zip(*cells, strict=True)])


def _times(curve: Curve) -> list[str]:
    times: list[str] = np.datetime_as_string(curve.time.view("M8[us]"), timezone="UTC").tolist()
    return times


def _texts(name: str, column: Column, spelling: dict[str, str]) -> list[str]:
    """Each value in its shortest form, and "" where there is none."""
    # Printing is the costly part, and most metrics repeat a few values.
    distinct, positions = np.unique(column.values, return_inverse=True)
    printed = distinct.astype(np.int64 if name in COUNTERS else np.float32).astype(str).tolist()
    texts = np.array([*(spelling.get(text, text) for text in printed), ""], object)
    chosen: list[str] = texts[np.where(column.present, positions, -1)].tolist()
    return chosen
