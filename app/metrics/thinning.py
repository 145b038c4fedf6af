"""Choosing the steps that stand for many.

Bucket k of width w holds the steps from k * w + 1 to (k + 1) * w. What is kept is always whole,
true steps. So thinning a thinned curve into buckets that are a multiple as wide gives the same
steps as thinning the original, which is what lets stored summaries stand in for it.
"""

from collections.abc import Iterator

import numpy as np

from app.metrics.curve import Curve, Flags, Integers


def summarise(curve: Curve, width: int) -> Curve:
    """Keep what any later view may need of each bucket."""
    bucket = (curve.step - 1) // width
    picks = [*_nonfinite(curve, bucket), *_extremes(curve, bucket), *_ends(curve, bucket)]
    return curve.take(np.unique(_chain(picks)))


def thin(curve: Curve, *, max_points: int, width: int, grain: int) -> Curve:
    """Keep at most `max_points` steps, in buckets of at least `width`, a multiple of `grain`."""
    whole = np.zeros(len(curve), np.int64)
    ends = list(_ends(curve, whole))
    while width < curve.step[-1] - curve.step[0]:
        bucket = (curve.step - 1) // width
        rows = np.unique(_chain([*_nonfinite(curve, bucket), *_extremes(curve, bucket), *ends]))
        if len(rows) <= max_points:
            return curve.take(rows)
        width = round_up(int(width * max(len(rows) / max_points, 1.05)) + 1, grain)
    # One bucket is left, and even that may be too much: the most telling steps go first.
    ranked = _chain([*_nonfinite(curve, whole), *_extremes(curve, whole), *ends])
    return curve.take(np.array(sorted(list(dict.fromkeys(ranked))[:max_points]), np.int64))


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _nonfinite(curve: Curve, bucket: Integers) -> Iterator[Integers]:
    """Each bucket's first NaN, first infinity and first negative infinity, per metric."""
    for column in curve.columns.values():
        if not np.isfinite(column.values).all():
            for is_kind in (np.isnan, np.isposinf, np.isneginf):
                yield _firsts(is_kind(column.values), bucket)


def _extremes(curve: Curve, bucket: Integers) -> Iterator[Integers]:
    """Where each bucket first has its largest and its smallest finite value, per metric."""
    starts = _starts(bucket)
    sizes = np.diff(starts, append=len(bucket))
    for column in curve.columns.values():
        values = np.where(column.present & np.isfinite(column.values), column.values, np.nan)
        for extreme in (np.fmax, np.fmin):
            yield _firsts(values == np.repeat(extreme.reduceat(values, starts), sizes), bucket)


def _ends(curve: Curve, bucket: Integers) -> Iterator[Integers]:
    """Each bucket's last and first value, per metric."""
    for column in curve.columns.values():
        yield len(curve) - 1 - _firsts(column.present[::-1], bucket[::-1])
        yield _firsts(column.present, bucket)


def _firsts(flags: Flags, bucket: Integers) -> Integers:
    rows = np.flatnonzero(flags)
    return rows[_starts(bucket[rows])]


def _starts(bucket: Integers) -> Integers:
    is_start = np.ones(len(bucket), bool)
    is_start[1:] = bucket[1:] != bucket[:-1]
    return np.flatnonzero(is_start)


def _chain(picks: list[Integers]) -> Integers:
    return np.concatenate([np.zeros(0, np.int64), *picks])
