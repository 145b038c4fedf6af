"""Answering a query for a job's steps. The caller's transaction must be one snapshot."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, bindparam, select

from app.metrics import blocks
from app.metrics.curve import Curve, join
from app.metrics.schemas import Cursor, MetricsQuery
from app.metrics.tables import metric_attempts
from app.metrics.thinning import round_up, thin

DEFAULT_LIMIT = 1000
# Of a trainer's metrics, about this many have their extremes at steps of their own.
_RESTLESS_METRICS = 4

_ATTEMPTS = (
    select(metric_attempts.c.attempt, metric_attempts.c.after_step)
    .where(metric_attempts.c.job_id == bindparam("job"))
    .where(metric_attempts.c.attempt >= bindparam("since"))
)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A query, resolved to the steps above `after` and up to `until`."""

    job_id: str
    names: list[str] | None
    after: int
    until: int
    attempt: int
    rewound_to: int | None

    @property
    def end(self) -> Cursor:
        return Cursor(attempt=self.attempt, step=max(self.after, self.until))


@dataclass(frozen=True, kw_only=True)
class Page:
    curve: Curve
    next: Cursor
    rewound_to: int | None


def select_steps(connection: Connection, job_id: str, query: MetricsQuery) -> Selection:
    cursor = Cursor.parse(query.after or "0-0")
    attempts = connection.execute(_ATTEMPTS, {"job": job_id, "since": cursor.attempt}).all()
    # However many restarts the reader slept through, what none of them replaced still stands.
    restarts = [row.after_step for row in attempts if row.attempt > cursor.attempt]
    standing = min([cursor.step, *restarts])

    after, until = max(standing, query.after_step), blocks.last_step(connection, job_id)
    if query.until_step is not None:
        until = min(until, query.until_step)
    if query.until is not None:
        until = min(until, blocks.last_step_until(connection, job_id, _microseconds(query.until)))
    if query.since is not None:
        first = blocks.first_step_since(connection, job_id, _microseconds(query.since))
        after = max(after, until if first is None else first - 1)
    return Selection(
        job_id=job_id,
        names=query.metric_names,
        after=after,
        until=until,
        attempt=max((row.attempt for row in attempts), default=cursor.attempt),
        rewound_to=standing + 1 if standing < cursor.step else None,
    )


def read_page(connection: Connection, job_id: str, query: MetricsQuery) -> Page:
    selection = select_steps(connection, job_id, query)
    if query.max_points is not None:
        curve = _view(connection, selection, min(query.max_points, query.limit or query.max_points))
        return Page(curve=curve, next=selection.end, rewound_to=selection.rewound_to)

    parts, room, cursor = [], query.limit or DEFAULT_LIMIT, selection.end
    for part in every_step(connection, selection):
        parts.append(part.take(slice(room)))
        room -= len(parts[-1])
        if room == 0:
            cursor = Cursor(attempt=selection.attempt, step=int(parts[-1].step[-1]))
            break
    return Page(curve=join(parts), next=cursor, rewound_to=selection.rewound_to)


def every_step(connection: Connection, selection: Selection) -> Iterator[Curve]:
    for block in blocks.scan(
        connection, selection.job_id, selection.after, selection.until, selection.names
    ):
        if part := block.without_empty_rows():
            yield part


def metric_names(connection: Connection, selection: Selection) -> list[str]:
    """The names asked for, or else all that the selected steps have."""
    if selection.names is not None:
        return selection.names
    return list(_overview(connection, selection, blocks.TOP_LEVEL).last_values())


def _view(connection: Connection, selection: Selection, max_points: int) -> Curve:
    # A fork's steps may start far above `after`.
    steps = blocks.scan(connection, selection.job_id, selection.after, selection.until, names=())
    start = next(filter(None, steps), None)
    if start is None:
        return join([])
    restless = min(len(selection.names or ()) or _RESTLESS_METRICS, _RESTLESS_METRICS)
    buckets = max((max_points - 2) // (2 * restless), 1)
    width = (selection.until - int(start.step[0])) // buckets + 1
    level = max(level for level, cell in enumerate(blocks.CELLS) if level == 0 or 2 * cell <= width)
    curve, cell = _overview(connection, selection, level), blocks.CELLS[level]
    if len(curve) <= max_points:
        return curve
    return thin(curve, max_points=max_points, width=round_up(width, cell), grain=cell)


def _overview(connection: Connection, selection: Selection, level: int) -> Curve:
    return blocks.overview(
        connection, selection.job_id, selection.after, selection.until, selection.names, level
    )


def _microseconds(moment: datetime) -> int:
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
