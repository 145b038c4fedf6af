"""One pass over the queue: start what fits, make room for what should, hold back the rest."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cached_property

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from app.core.bulk import BulkQuery
from app.core.database import announce, lock
from app.core.tables import utc_now
from app.jobs import progress, queue, states
from app.jobs.checkpoints import checkpoints_of
from app.jobs.lease_tables import StoredLease
from app.jobs.leases import begin_lease
from app.jobs.queue import NOT_YET, Waiting
from app.jobs.quotas import QuotaGate
from app.jobs.resting import resting_devices
from app.jobs.tables import QUEUE, SCHEDULER_LOCK, Job, State, relock
from app.scheduling.lineup import Lineup
from app.scheduling.placement import Holder, Slot, gang, victims
from app.scheduling.tasks import assign_tasks
from app.usage.recent import save_recent_use
from app.usage.standings import Standings
from app.workers.fleet import DeviceSet, Fleet, first, members, online_fleet
from app.workers.tables import Worker
from jobs.protocol import Placement, Reason, ReasonCode

# A pass holds up other writers, so it leaves the rest to the next after this many jobs. With
# many fewer, reading the queue and the fleet for each pass would cost more than the moves.
MOVES_PER_PASS = 128

_ABSENT = BulkQuery(select(Worker.id).where(Worker.online, Worker.last_seen <= bindparam("since")))
_HELD = BulkQuery(
    select(
        StoredLease.worker_id, StoredLease.placements, Job.id, Job.negated_priority, Job.created_at
    )
    .add_columns(Job.stop_reason.is_not(None), Job.waits_for.is_not(None), Job.demand, Job.owner)
    .join(Job)
    .where(StoredLease.active)
)


def schedule(session: Session, lease_seconds: float, *, fair: bool = False) -> datetime | None:
    """Returns when time alone calls for another pass, if ever."""
    lock(session, SCHEDULER_LOCK)
    now = utc_now()
    if fair:
        save_recent_use(session, now)
    fleet = online_fleet(session)
    if not fleet:
        return None
    # After an outage all workers still count as online, but only those that are back get work.
    absent = {id for (id,) in _ABSENT.rows(session, since=now - timedelta(seconds=lease_seconds))}
    # Devices are granted only here, under the lock, so what an owner holds can only fall meanwhile.
    standings = Standings(session, now)
    assign_tasks(session, [worker for worker in fleet if worker.id not in absent], standings)

    lineup, parked = Lineup(session, standings, now, fair), queue.parked(session, now)
    if not parked and not any(fleet.choices(job.demand) for job in lineup.heads):
        return None
    pool, quotas = _Pool(session, fleet, absent, now, standings), QuotaGate(standings, fleet)
    unmet: set[str] = set()
    for job in lineup:
        if pool.has_moved_enough or not pool.has_any_for(job.priority):
            break
        if not quotas.admits(job):
            if job.demand.exchange and quotas.could_ever_start(job):
                pool.make_room_in_quota(job)
        elif job.demand_key in unmet:  # Another owner's job just like it is ahead.
            continue
        elif pool.try_to_start(job):
            lineup.move_up_behind(job)
        else:
            unmet.add(job.demand_key)
            if pool.make_room(job):
                quotas.promise(job)
                if fair:
                    _keep_turn(session, job, now)
    for job in parked:
        if not pool.has_moved_enough and quotas.admits(job):
            pool.try_to_start(job)
    if pool.has_moved_enough:
        announce(session, QUEUE)
        return now
    return _next_lapse(session, now)


def _keep_turn(session: Session, job: Waiting, now: datetime) -> None:
    """Ranks shift while a gang gathers its devices, and it would lose them again and again."""
    if job.turn_since == NOT_YET and (locked := relock(session, job.job_id, State.QUEUED)):
        locked.turn_since = now


def _next_lapse(session: Session, now: datetime) -> datetime | None:
    columns = (StoredLease.resting_until, Job.parked_until)
    ends = (session.scalar(select(func.min(until)).where(until > now)) for until in columns)
    return min(filter(None, ends), default=None)


class _Pool:
    """The devices that this pass has neither given out nor promised to a job further ahead."""

    def __init__(
        self, session: Session, fleet: Fleet, absent: set[str], now: datetime, standings: Standings
    ) -> None:
        self._standings = standings
        self._session = session
        self._fleet = fleet
        self._moves = 0
        self._left = fleet.everything & ~sum(map(fleet.of_worker, absent))
        self._left &= ~resting_devices(session, fleet, now)

        self._holders: dict[int, Holder] = {}
        for row in _HELD.rows(session):
            worker_id, placements, job_id, negated, submitted, leaving, waits, demand, owner = row
            holder = Holder(
                job_id=job_id,
                owner=owner,
                priority=-negated,
                submitted=submitted,
                leaving=leaving,
                waits_on=demand.exchange if waits else None,
            )
            for placement in placements:
                if (position := fleet.position(worker_id, placement.device)) is not None:
                    self._holders[position] = holder

        self._free = self._coming_free = fleet.everything
        self._by_priority: dict[int, DeviceSet] = defaultdict(int)
        self._waiting_on: dict[str | None, DeviceSet] = defaultdict(int)
        for position, holder in self._holders.items():
            device = 1 << position
            self._free ^= device
            if not holder.leaving:
                self._coming_free ^= device
                self._by_priority[holder.priority] |= device
            if holder.waits_on:
                self._waiting_on[holder.waits_on] |= device & self._left
        self._waiting = sum(self._waiting_on.values())
        self._priorities = sorted(self._by_priority)
        self._outranked = sum(self._by_priority.values())

    @property
    def has_moved_enough(self) -> bool:
        return self._moves >= MOVES_PER_PASS

    def has_any_for(self, priority: int) -> bool:
        return bool(self._left & (self._coming_free | self._waiting | self._held_below(priority)))

    def try_to_start(self, job: Waiting) -> bool:
        """False if the job has to wait."""
        for devices in self._fleet.choices(job.demand).values():
            free = devices & self._left & self._free
            if free.bit_count() < job.demand.devices:
                continue
            chosen = gang(self._slots(free), job.demand.devices)
            assert chosen is not None
            self._moves += 1
            locked = relock(self._session, job.job_id, State.QUEUED)
            if locked and locked.demand == job.demand:
                _start_attempt(self._session, locked, chosen, self._fleet)
                self._take(chosen)
                self._standings.count(job.owner, len(chosen))
            return True
        return False

    def make_room(self, job: Waiting) -> bool:
        """Promise the job the devices that come free, so that smaller jobs cannot starve it.
        False if there are none yet."""
        before = self._left
        self._promise(job)
        return self._left != before

    def make_room_in_quota(self, job: Waiting) -> None:
        """Its owner's jobs may fill the quota while they wait for a round that needs this one."""
        if self._waiting_on.get(job.demand.exchange):
            waiting = self._slots(self._waiting & self._left & ~self._coming_free)
            own = [slot for slot in waiting if slot.holder and slot.holder.owner == job.owner]
            for holder in dict.fromkeys(slot.holder for slot in own if slot.holder):
                self._evict(holder, job)
            self._take(own)

    def _promise(self, job: Waiting) -> None:
        demand = job.demand
        if not (choices := self._fleet.choices(demand).values()):
            return
        for devices in choices:
            coming = devices & self._left & self._coming_free
            if coming.bit_count() >= demand.devices:
                self._left &= ~first(demand.devices, coming)
                return
        usable, partners = sum(choices), self._waiting_on.get(demand.exchange, 0)
        awaited = bool(partners & ~usable)
        idle = self._waiting if awaited else partners
        within_reach = self._left & (self._coming_free | idle | self._held_below(job.priority))
        for devices in choices:
            reachable = devices & within_reach
            if reachable & idle or reachable.bit_count() >= demand.devices:
                slots = self._slots(reachable)
                chosen = victims(slots, demand, job.priority, awaited_elsewhere=awaited)
                for holder in chosen:
                    self._evict(holder, job)
                self._take(slot for slot in slots if slot.holder in chosen)
                break
        self._left &= ~(usable & self._coming_free)

    def _held_below(self, priority: int) -> DeviceSet:
        """Jobs have their turns in falling priority, so this only shrinks."""
        while self._priorities and self._priorities[-1] >= priority:
            self._outranked ^= self._by_priority[self._priorities.pop()]
        return self._outranked

    @cached_property
    def _every_slot(self) -> list[Slot]:
        return [
            Slot(worker=worker, device=device, holder=self._holders.get(position))
            for position, (worker, device) in enumerate(self._fleet.devices)
        ]

    def _slots(self, devices: DeviceSet) -> list[Slot]:
        return list(members(devices, self._every_slot))

    def _take(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            self._left &= ~self._fleet.set_of(slot.worker.id, [slot.device])

    def _evict(self, holder: Holder, newcomer: Waiting) -> None:
        outranked = holder.priority < newcomer.priority
        if holder.waits_on and (holder.waits_on == newcomer.demand.exchange or not outranked):
            message = (
                f"Gave way to job {newcomer.job_id} while waiting for {holder.waits_on}'s round."
            )
            reason = Reason(code=ReasonCode.WAITING_FOR_ROUND, message=message)
        else:
            message = f"Preempted by job {newcomer.job_id}, whose priority is {newcomer.priority}."
            reason = Reason(code=ReasonCode.PREEMPTED, message=message)
        self._moves += 1
        if job := relock(self._session, holder.job_id, State.RUNNING):
            states.ask_to_stop(self._session, job, reason)


def _start_attempt(session: Session, job: Job, slots: list[Slot], fleet: Fleet) -> None:
    checkpoints = checkpoints_of(session, job)
    step = checkpoints[-1].step if checkpoints else None
    names = [
        f"{fleet.name_of(slot.worker)} {slot.device.kind}:{slot.device.index}" for slot in slots
    ]
    states.start(session, job, ", ".join(names) + (f", after step {step}" if step else ""))
    progress.rewind(session, job, step or 0)
    placements = defaultdict(list)
    for rank, slot in enumerate(slots):
        placements[slot.worker.id, slot.worker.boot_id].append(
            Placement(rank=rank, device=slot.device)
        )
    for (worker_id, boot_id), ranks in placements.items():
        lease = StoredLease(
            job_id=job.id,
            attempt=job.attempt,
            worker_id=worker_id,
            boot_id=boot_id,
            placements=tuple(ranks),
            checkpoint_step=step,
            kind="training",
        )
        begin_lease(session, lease, job.owner)
