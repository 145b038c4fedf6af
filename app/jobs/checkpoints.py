"""A job's checkpoints: adding one, choosing one, and which ones stay."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.problems import Problem
from app.core.store import NamedFile, keep, named, release
from app.jobs.tables import Job, StoredCheckpoint
from app.jobs.task_tables import UNFINISHED, Task
from app.jobs.tasks import forget_checkpoint
from jobs.protocol import CheckpointFiles
from jobs.spec.reporting import ranked

Which = Literal["last", "best"] | int
WHICH_PATTERN = r"^(last|best|[0-9]{1,10})$"


def checkpoints_of(session: Session, job: Job) -> Sequence[StoredCheckpoint]:
    """Oldest first."""
    query = select(StoredCheckpoint).where(StoredCheckpoint.job_id == job.id)
    return session.scalars(query.order_by(StoredCheckpoint.step)).all()


def best_of(job: Job, checkpoints: Iterable[StoredCheckpoint]) -> StoredCheckpoint | None:
    direction = job.best_direction
    scored = [(ranked(c.score, direction), c.step, c) for c in checkpoints if c.score is not None]
    return min(scored)[2] if scored else None


def choose(session: Session, job: Job, which: Which) -> StoredCheckpoint:
    """That checkpoint, or a 404 that says which there are."""
    checkpoints = checkpoints_of(session, job)
    if not checkpoints:
        raise Problem(404, f"Job {job.id} has no checkpoint; its state is {job.state}.")
    if which == "last":
        return checkpoints[-1]
    if which == "best":
        if best := best_of(job, checkpoints):
            return best
        raise Problem(404, f"No checkpoint of job {job.id} has a {job.best_by}; ask for `last`.")
    for checkpoint in checkpoints:
        if checkpoint.step == which:
            return checkpoint
    steps = ", ".join(str(checkpoint.step) for checkpoint in checkpoints[-50:])
    raise Problem(404, f"Job {job.id} has no checkpoint at step {which}; it has {steps}.")


def from_text(text: str) -> Which:
    """Of a query parameter that matches WHICH_PATTERN."""
    return int(text) if text.isdigit() else "best" if text == "best" else "last"


def named_files(checkpoint: StoredCheckpoint) -> tuple[NamedFile, NamedFile]:
    """Its model and its state."""
    whose = f"of job {checkpoint.job_id} at step {checkpoint.step}"
    return (
        named(checkpoint.model, f"the model {whose}"),
        named(checkpoint.state, f"the training state {whose}"),
    )


def add(session: Session, job: Job, files: CheckpointFiles, score: float | None) -> None:
    checkpoint = session.get(StoredCheckpoint, (job.id, files.step))
    if checkpoint is None:
        checkpoint = StoredCheckpoint(job_id=job.id, step=files.step)
    else:  # An attempt that stopped before its first step saves that step again.
        release(session, checkpoint.file_owner)
    checkpoint.model, checkpoint.state = files.model, files.state
    if score is not None and math.isfinite(score):
        checkpoint.score = score
    session.add(checkpoint)
    for file in (files.model, files.state):
        keep(session, checkpoint.file_owner, file)


def steps_to_retain(steps: Sequence[int], newest: int) -> set[int]:
    """The first of these rising steps, the `newest` last, and in between enough that no gap is
    more than twice as long as its distance from the end. That distance only grows."""
    retained = [steps[0]]
    for step, following in pairwise(steps[1 : max(0, len(steps) - newest + 1)]):
        if following - retained[-1] > 2 * (steps[-1] - following):
            retained.append(step)
    return {*retained, *steps[-newest:]}


def prune(session: Session, job: Job) -> None:
    checkpoints = checkpoints_of(session, job)
    retained = steps_to_retain([c.step for c in checkpoints], job.spec.checkpoint.keep)
    if best := best_of(job, checkpoints):
        retained.add(best.step)
    keep_only(session, job, retained)


def keep_only(session: Session, job: Job, steps: set[int]) -> None:
    """And those that a task is using."""
    pending = select(Task.step).where(Task.job_id == job.id, Task.status.in_(UNFINISHED))
    retained = steps.union(session.scalars(pending))
    for checkpoint in checkpoints_of(session, job):
        if checkpoint.step not in retained:
            remove(session, checkpoint)


def go_back(session: Session, job: Job, step: int) -> None:
    """Have the job's next attempt start from the checkpoint at `step`, or from 0. End any attempt
    that runs in the same transaction, or it could save a later one."""
    for checkpoint in checkpoints_of(session, job):
        if checkpoint.step > step:
            remove(session, checkpoint)


def remove(session: Session, checkpoint: StoredCheckpoint) -> None:
    forget_checkpoint(session, checkpoint)
    release(session, checkpoint.file_owner)
    session.delete(checkpoint)
