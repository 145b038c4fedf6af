"""One pass over the queue: start what fits, make room for what should, hold back the rest."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from app.database import announce, lock
from app.jobs import progress, states
from app.jobs.checkpoints import checkpoints_of
from app.jobs.tables import Demand, Job, State, relock
from app.tables import utc_now
from app.workers.exports import assign_exports
from app.workers.placement import (
    Holder,
    Slot,
    accepts,
    gang,
    is_coming_free,
    usable_kinds,
    victims,
)
from app.workers.tables import SCHEDULER_LOCK, StoredLease, Worker, worker_topic
from jobs.protocol import Placement, Reason, ReasonCode, WorkerInfo


def online_workers(session: Session) -> Sequence[Worker]:
    return session.scalars(select(Worker).where(Worker.online).order_by(Worker.id)).all()


def schedule(session: Session, lease_seconds: float) -> None:
    lock(session, SCHEDULER_LOCK)
    now = utc_now()
    workers = online_workers(session)
    if not workers:
        return
    # After an outage all workers still count as online, but only those that are back get work.
    present = [w.info for w in workers if now - w.last_seen < timedelta(seconds=lease_seconds)]
    assign_exports(session, present)

    heads = _queue_heads(session, now)
    parked = select(Job).where(Job.parked_until > now).order_by(Job.parked_until)
    stragglers = [job for job in session.scalars(parked) if job.state == State.QUEUED]
    if not heads and not stragglers:
        return
    pool = _Pool(session, [worker.info for worker in workers], _slots(session, present, now))
    while heads:
        job = min(heads, key=lambda job: (job.urgency, job.created_at, job.id))
        heads.remove(job)
        demand_key = job.demand_key
        if not pool.try_to_start(job):
            pool.make_room(job)
        elif following := _queue_head(session, demand_key, now):
            heads.append(following)
    for job in stragglers:
        pool.try_to_start(job)


def _queue_heads(session: Session, now: datetime) -> list[Job]:
    """The first job of each distinct demand. Those behind it fit only if it does, so a pass costs
    the same however long the queue is."""
    keys = select(Job.demand_key).where(Job.state == State.QUEUED).order_by(Job.demand_key).limit(1)
    heads, key = [], session.scalar(keys)
    while key is not None:
        if head := _queue_head(session, key, now):
            heads.append(head)
        key = session.scalar(keys.where(Job.demand_key > key))
    return heads


def _queue_head(session: Session, demand_key: str, now: datetime) -> Job | None:
    return session.scalar(
        select(Job)
        .where(Job.state == State.QUEUED, Job.demand_key == demand_key)
        .where(or_(Job.parked_until.is_(None), Job.parked_until <= now))
        .order_by(Job.urgency, Job.created_at, Job.id)
        .limit(1)
    )


def _slots(session: Session, workers: list[WorkerInfo], now: datetime) -> list[Slot]:
    resting = {
        (lease.worker_id, lease.boot_id, placement.device)
        for lease in session.scalars(select(StoredLease).where(StoredLease.resting_until > now))
        for placement in lease.placements
    }
    holders = {}
    running = select(StoredLease, Job).join(Job).where(StoredLease.active)
    for lease, job in session.execute(running):
        holder = Holder(
            job_id=job.id,
            priority=-job.urgency,
            submitted=job.created_at,
            leaving=job.stop_reason is not None,
            waits_on=job.demand.exchange if states.is_waiting_for_round(job) else None,
        )
        for placement in lease.placements:
            holders[lease.worker_id, placement.device.kind, placement.device.index] = holder
    return [
        Slot(
            worker=worker, device=device, holder=holders.get((worker.id, device.kind, device.index))
        )
        for worker in workers
        for device in worker.devices
        if (worker.id, worker.boot_id, device) not in resting
    ]


class _Pool:
    """The slots that this pass has neither given out nor promised to a job further ahead."""

    def __init__(self, session: Session, workers: list[WorkerInfo], slots: list[Slot]) -> None:
        self._session = session
        self._workers = workers
        self._slots = slots
        self._waiting = [slot for slot in slots if slot.holder and slot.holder.waits_on]

    def try_to_start(self, job: Job) -> bool:
        """False if the job has to wait."""
        demand = job.demand
        for slots in self._choices(demand):
            if chosen := gang([slot for slot in slots if slot.holder is None], demand.devices):
                if relock(self._session, job.id, State.QUEUED) and job.demand == demand:
                    _start_attempt(self._session, job, chosen)
                    self._take(chosen)
                return True
        return False

    def make_room(self, job: Job) -> None:
        """Promise the job the slots that come free, so that smaller jobs cannot starve it."""
        demand = job.demand
        choices = self._choices(demand)
        for slots in choices:
            coming = [slot for slot in slots if is_coming_free(slot)]
            if len(coming) >= demand.devices:
                self._take(coming[: demand.devices])
                return
        awaited = self._is_awaited_elsewhere(demand)
        for slots in choices:
            if chosen := victims(slots, demand, -job.urgency, awaited_elsewhere=awaited):
                for holder in chosen:
                    self._evict(holder, job)
                self._take([slot for slot in slots if slot.holder in chosen])
                break
        self._take([slot for slots in choices for slot in slots if is_coming_free(slot)])

    def _choices(self, demand: Demand) -> list[list[Slot]]:
        """The slots that the job could use, for each kind of device."""
        slots = [slot for slot in self._slots if accepts(slot.worker, demand)]
        kinds = usable_kinds(demand, self._workers)
        return [[slot for slot in slots if slot.device.kind == kind] for kind in kinds]

    def _is_awaited_elsewhere(self, demand: Demand) -> bool:
        kinds = usable_kinds(demand, self._workers)
        return any(
            not (accepts(slot.worker, demand) and slot.device.kind in kinds)
            for slot in self._waiting
            if slot.holder and slot.holder.waits_on == demand.exchange
        )

    def _take(self, taken: list[Slot]) -> None:
        self._slots = [slot for slot in self._slots if slot not in taken]

    def _evict(self, holder: Holder, newcomer: Job) -> None:
        outranked = holder.priority < -newcomer.urgency
        if holder.waits_on and (holder.waits_on == newcomer.demand.exchange or not outranked):
            message = f"Gave way to job {newcomer.id} while waiting for {holder.waits_on}'s round."
            reason = Reason(code=ReasonCode.WAITING_FOR_ROUND, message=message)
        else:
            message = f"Preempted by job {newcomer.id}, whose priority is {-newcomer.urgency}."
            reason = Reason(code=ReasonCode.PREEMPTED, message=message)
        if job := relock(self._session, holder.job_id, State.RUNNING):
            states.ask_to_stop(self._session, job, reason)


def _start_attempt(session: Session, job: Job, slots: list[Slot]) -> None:
    checkpoints = checkpoints_of(session, job)
    step = checkpoints[-1].step if checkpoints else None
    names = [f"{slot.worker.host} {slot.device.kind}:{slot.device.index}" for slot in slots]
    states.start(session, job, ", ".join(names) + (f", after step {step}" if step else ""))
    progress.rewind(session, job, step or 0)
    placements = defaultdict(list)
    for rank, slot in enumerate(slots):
        placements[slot.worker.id, slot.worker.boot_id].append(
            Placement(rank=rank, device=slot.device)
        )
    for (worker_id, boot_id), ranks in placements.items():
        session.add(
            StoredLease(
                job_id=job.id,
                attempt=job.attempt,
                worker_id=worker_id,
                boot_id=boot_id,
                placements=tuple(ranks),
                checkpoint_step=step,
            )
        )
        announce(session, worker_topic(worker_id))
