"""Why a queued job waits now. It is worked out when asked for, at no cost to scheduling."""

from functools import cached_property

from sqlalchemy import select
from sqlalchemy.orm import Session, object_session

from app.core.bulk import BulkQuery
from app.core.tables import utc_now
from app.core.wording import counted
from app.jobs import queue
from app.jobs.lease_tables import StoredLease
from app.jobs.queue import Waiting
from app.jobs.quotas import QuotaGate
from app.jobs.resting import resting_devices
from app.jobs.tables import Job
from app.usage.standings import Standings
from app.workers.fleet import DeviceSet, Fleet, known_fleet
from app.workers.reasons import why_no_worker, why_over_quota
from jobs.protocol import Reason, ReasonCode

_BLAMES_A_WORKER = frozenset(
    {
        ReasonCode.LEASE_EXPIRED,
        ReasonCode.WORKER_RESTARTED,
        ReasonCode.WORKER_DRAINED,
        ReasonCode.DEVICE_UNAVAILABLE,
        ReasonCode.DISK_FULL,
    }
)
_HELD = BulkQuery(select(StoredLease.worker_id, StoredLease.placements).where(StoredLease.active))


def why_queued(job: Job, fleet: Fleet) -> Reason:
    """What put it back in the queue, while that still holds, and then what it waits for."""
    outlook = _outlook(job, fleet)
    earlier = None if outlook.is_mended(job) else job.reason
    before = f"{earlier.message.rstrip('.')}. " if earlier else ""
    standings, needed = outlook.standings, job.demand.devices
    if needed > (quota := standings.quotas.get(job.owner, needed)):
        # The client knows this wait from others for a quota by "cannot start until".
        way_out = "" if job.sweep_id else ", or it is paused and resumed on fewer devices"
        message = (
            f"It needs {needed} devices, and {job.owner}'s quota is now {quota}. It cannot start "
            f"until an admin raises the quota{way_out}."
        )
        return Reason(code=ReasonCode.QUOTA, message=before + message)
    if not fleet.choices(job.demand):
        impossible = why_no_worker(job.demand, fleet, outlook.known)
        assert impossible is not None
        return Reason(code=impossible.code, message=before + impossible.message)
    if earlier and job.parked_until is not None:
        return earlier
    if over := outlook.lack_of_quota(job):
        return Reason(code=ReasonCode.QUOTA, message=before + over)
    code = earlier.code if earlier else ReasonCode.WAITING_FOR_DEVICES
    return Reason(code=code, message=before + outlook.lack_of_devices(job))


def _outlook(job: Job, fleet: Fleet) -> "_Outlook":
    """One for each transaction, so that a page of jobs reads the leases and the queue once."""
    session = object_session(job)
    assert session is not None
    outlook = session.info.get(_Outlook)
    if not isinstance(outlook, _Outlook) or outlook.fleet is not fleet:
        outlook = session.info[_Outlook] = _Outlook(session, fleet)
    return outlook


class _Outlook:
    """The devices as the scheduler would find them. Each part is read when it is first needed."""

    def __init__(self, session: Session, fleet: Fleet) -> None:
        self._session = session
        self.fleet = fleet
        self._now = utc_now()

    @cached_property
    def known(self) -> Fleet:
        return known_fleet(self._session)

    @cached_property
    def standings(self) -> Standings:
        return Standings(self._session, self._now)

    def is_mended(self, job: Job) -> bool:
        """Whether the workers that its reason blames are back at work."""
        if job.reason is None or job.reason.code not in _BLAMES_A_WORKER:
            return False
        last = select(StoredLease.worker_id).filter_by(
            job_id=job.id, attempt=job.attempt, kind="training"
        )
        return all(
            (worker := self.fleet.by_id.get(worker_id))
            and not worker.draining
            and not self.fleet.of_worker(worker_id) & self._resting
            for worker_id in self._session.scalars(last)
        )

    def lack_of_quota(self, job: Job) -> str | None:
        standings, owner, needed = self.standings, job.owner, job.demand.devices
        if owner not in standings.quotas:
            return None
        if needed > standings.room(owner):
            return why_over_quota(owner, needed, standings.held[owner], standings.quotas[owner])
        # Without devices it would wait anyway, and the queue need not be read.
        if not any(each & self._free for each in self.fleet.choices(job.demand).values()):
            return None
        _, quotas = self._walk
        if (first := quotas.first_held_back.get(owner)) and first[:4] < Waiting.of(job)[:4]:
            return f"Waiting for {owner}'s quota: what is left of it is {self._held_for(first)}"
        return None

    def lack_of_devices(self, job: Job) -> str:
        needed = job.demand.devices
        choices = self.fleet.choices(job.demand).values()
        usable = max(choices, key=lambda devices: (devices & self._free).bit_count())
        free, resting = usable & self._free, (usable & self._resting).bit_count()
        waiting = f"Waiting for {counted(needed, 'free device')}"
        if free and (first := self._first_to_claim(free, job)):
            return f"{waiting}: {_are(free.bit_count())} free, but {self._held_for(first)}"
        if free.bit_count() >= needed:
            return "Waiting for its turn."
        counts = f"of {usable.bit_count()} that it could use, {_are(free.bit_count())} free"
        at_rest = f" and {_are(resting)} resting after a fault" if resting else ""
        return f"{waiting}: {counts}{at_rest}."

    def _held_for(self, first: Waiting) -> str:
        name = self._session.scalar(select(Job.name).filter_by(id=first.job_id))
        return (
            f"held for job {first.job_id}{f' ({name})' if name else ''}, which is ahead in the "
            f"queue and needs {first.demand.devices}."
        )

    def _first_to_claim(self, devices: DeviceSet, job: Job) -> Waiting | None:
        claims, _ = self._walk
        first = next((head for head, claimed in claims if claimed & devices), None)
        return first if first and first[:4] < Waiting.of(job)[:4] else None

    @cached_property
    def _walk(self) -> tuple[list[tuple[Waiting, DeviceSet]], QuotaGate]:
        """The jobs for which free devices are kept until there are enough, in their turns, and
        those for which a quota is."""
        claims, left, quotas = [], self._free, QuotaGate(self.standings, self.fleet)
        heads = queue.heads(self._session, self._now, by_owner=bool(self.standings.quotas))
        once = {head.job_id: head for head in (*heads, *queue.keeping_turns(self._session))}
        for head in filter(quotas.admits, sorted(once.values())):
            choices = self.fleet.choices(head.demand).values()
            fits = any((devices & left).bit_count() >= head.demand.devices for devices in choices)
            if not fits and (claimed := sum(choices) & left):
                claims.append((head, claimed))
                quotas.promise(head)
                left ^= claimed
        return claims, quotas

    @cached_property
    def _free(self) -> DeviceSet:
        free = self.fleet.everything & ~self._resting
        for worker_id, placements in _HELD.rows(self._session):
            free &= ~self.fleet.set_of(worker_id, (each.device for each in placements))
        return free

    @cached_property
    def _resting(self) -> DeviceSet:
        return resting_devices(self._session, self.fleet, self._now)


def _are(count: int) -> str:
    return {0: "none is", 1: "1 is"}.get(count, f"{count} are")
