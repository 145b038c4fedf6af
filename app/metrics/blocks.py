"""A job's steps in the database: blocks of steps, under a pyramid of summaries.

Level 0 holds every step. Each level above holds, for each cell of steps, only those that a view
may need (see thinning.py), and its cells are eight times as wide as the ones below. Block n of a
level covers the steps from n * span + 1 to (n + 1) * span. The last block of level 0 grows with
each batch; a summary is written once, when the job has passed its end.
"""

from collections.abc import Collection, Iterator

import numpy as np
from sqlalchemy import Connection, and_, bindparam, delete, insert, select, update

from app.metrics import codec
from app.metrics.curve import Curve, join
from app.metrics.tables import metric_blocks
from app.metrics.thinning import round_up, summarise

# Part of the stored format, by level.
CELLS = (1, *(64 * 8**power for power in range(7)))
SPANS = (512, *(128 * cell for cell in CELLS[1:]))
TOP_LEVEL = len(CELLS) - 1

Names = Collection[str] | None

_block = metric_blocks.c
_of_level = and_(_block.job_id == bindparam("job"), _block.level == bindparam("of_level"))
_LAST_STEP = select(_block.last_step).where(_of_level).order_by(_block.number.desc()).limit(1)
_BLOCKS = (
    select(_block.number, _block.data)
    .where(_of_level, _block.number.between(bindparam("low"), bindparam("high")))
    .order_by(_block.number)
    .limit(32)
)
_REPLACE = update(metric_blocks).where(_of_level, _block.number == bindparam("of_number"))
_DELETE_FROM = delete(metric_blocks).where(_of_level, _block.number >= bindparam("low"))


def last_step(connection: Connection, job_id: str) -> int:
    """The newest stored step, or 0."""
    return connection.scalar(_LAST_STEP, {"job": job_id, "of_level": 0}) or 0


def scan(
    connection: Connection, job_id: str, after: int, until: int, names: Names = None, level: int = 0
) -> Iterator[Curve]:
    """The steps of one level above `after` and up to `until`, a block at a time."""
    low, high = after // SPANS[level], (until - 1) // SPANS[level]
    while after < until and low <= high:
        wanted = {"job": job_id, "of_level": level, "low": low, "high": high}
        found = connection.execute(_BLOCKS, wanted).all()
        if not found:
            return
        for block in found:
            yield codec.decode(block.data, names).between(after, until)
        low = found[-1].number + 1


def overview(
    connection: Connection, job_id: str, after: int, until: int, names: Names, level: int
) -> Curve:
    """A range's summary at `level`, with finer levels where it ends inside a cell or block."""
    last = last_step(connection, job_id)

    def cover(after: int, until: int, level: int) -> Iterator[Curve]:
        if level == 0:
            yield from scan(connection, job_id, after, until, names)
            return
        start = round_up(after, CELLS[level])
        end = min(until - until % CELLS[level], last - last % SPANS[level])
        if start >= end:
            yield from cover(after, until, level - 1)
            return
        yield from cover(after, start, level - 1)
        yield from scan(connection, job_id, start, end, names, level)
        yield from cover(end, until, level - 1)

    return join(list(cover(after, min(until, last), level))).without_empty_rows()


def extend(connection: Connection, job_id: str, last: int, batch: Curve) -> None:
    """Store steps that come after `last`, the newest stored one."""
    span = SPANS[0]
    for number in np.unique((batch.step - 1) // span).tolist():
        part = batch.between(number * span, (number + 1) * span)
        if last > number * span:
            earlier = scan(connection, job_id, number * span, last)
            _replace(connection, job_id, number, join([*earlier, part]))
        else:
            _insert(connection, job_id, 0, number, part)

    touched = np.append(batch.step, last) if last else batch.step
    for level in range(1, TOP_LEVEL + 1):
        span = SPANS[level]
        passed = range(last // span, int(batch.step[-1]) // span)
        if not passed:
            break
        for number in np.unique((touched - 1) // span).tolist():
            if number in passed:
                below = scan(
                    connection, job_id, number * span, (number + 1) * span, None, level - 1
                )
                summary = summarise(join(list(below)), CELLS[level])
                _insert(connection, job_id, level, number, summary)


def truncate(connection: Connection, job_id: str, step: int) -> None:
    """Delete the steps after `step`, and every summary that is no longer behind the job."""
    number = step // SPANS[0]
    kept = join(list(scan(connection, job_id, number * SPANS[0], step)))
    connection.execute(_DELETE_FROM, {"job": job_id, "of_level": 0, "low": number})
    _insert(connection, job_id, 0, number, kept)
    last = last_step(connection, job_id)
    for level in range(1, TOP_LEVEL + 1):
        doomed = {"job": job_id, "of_level": level, "low": last // SPANS[level]}
        connection.execute(_DELETE_FROM, doomed)


def first_step_since(connection: Connection, job_id: str, time: int) -> int | None:
    reaching = select(_block.data).where(_of_level, _block.latest_time >= time)
    data = connection.scalar(
        reaching.order_by(_block.number).limit(1), {"job": job_id, "of_level": 0}
    )
    if data is None:
        return None
    curve = codec.decode(data, names=())
    return int(curve.step[curve.time >= time][0])


def last_step_until(connection: Connection, job_id: str, time: int) -> int:
    reaching = select(_block.data).where(_of_level, _block.earliest_time <= time)
    data = connection.scalar(
        reaching.order_by(_block.number.desc()).limit(1), {"job": job_id, "of_level": 0}
    )
    if data is None:
        return 0
    curve = codec.decode(data, names=())
    return int(curve.step[curve.time <= time][-1])


def _insert(connection: Connection, job_id: str, level: int, number: int, curve: Curve) -> None:
    if len(curve):
        key = {"job_id": job_id, "level": level, "number": number}
        connection.execute(insert(metric_blocks), {**key, **_contents(curve)})


def _replace(connection: Connection, job_id: str, number: int, curve: Curve) -> None:
    key = {"job": job_id, "of_level": 0, "of_number": number}
    connection.execute(_REPLACE, {**key, **_contents(curve)})


def _contents(curve: Curve) -> dict[str, int | bytes]:
    return {
        "last_step": int(curve.step[-1]),
        "earliest_time": int(curve.time.min()),
        "latest_time": int(curve.time.max()),
        "data": codec.encode(curve),
    }
