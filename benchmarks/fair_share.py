"""Fair share and quotas: the real scheduler and database, on a simulated clock.

python -m benchmarks.fair_share [--jobs 10000] [--seed 0]

Every figure comes from the leases that the scheduler grants, and not from its own accounts.
"""

import argparse
import heapq
import random
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory
from unittest.mock import patch

from sqlalchemy import event, func, select

from app.core import tables
from app.core.service import Service
from app.core.settings import Settings
from app.datasets.catalog import add_built_ins
from app.jobs import states
from app.jobs.lease_tables import StoredLease
from app.jobs.tables import Job, State, lock_job
from app.scheduling.scheduler import schedule
from app.submission.resolving import resolve
from app.submission.submitting import Submission, add_job
from app.tokens.auth import caller_named
from app.tokens.issuing import TokenRequest, issue
from app.usage.report import UsageQuery, read_usage
from app.workers.tables import Worker
from jobs.protocol import Outcome, Reason, ReasonCode, WorkerInfo
from jobs.spec.job import parse_spec
from tests.support.api import ADMIN_TOKEN, small_spec

START = datetime(2030, 1, 1, tzinfo=UTC)
DEVICES_OF_A_WORKER = 8
NEVER_ABSENT = 1e9
DONE = Outcome(status="succeeded", reason=Reason(code=ReasonCode.COMPLETED, message="Done."))
MOST_OFF_SHARE = 0.05
LEAST_BUSY = 0.9

# The chance of each number of devices.
SINGLE = {1: 1}
SMALL = {1: 6, 2: 3, 4: 1}
MIXED = {1: 40, 2: 25, 4: 18, 8: 12, 16: 4, 32: 1}
GANGS = {8: 10, 16: 6, 32: 3, 64: 1}


@dataclass(frozen=True, kw_only=True)
class Owner:
    name: str
    share: float
    sizes: dict[int, int]
    quota: int | None = None


TEAM = (
    Owner(name="gangs", share=4, sizes=GANGS),
    Owner(name="mixed-1", share=4, sizes=MIXED),
    Owner(name="mixed-2", share=3, sizes=MIXED, quota=96),
    Owner(name="mixed-3", share=2, sizes=MIXED),
    Owner(name="mixed-4", share=2, sizes=MIXED, quota=64),
    Owner(name="mixed-5", share=1, sizes=MIXED),
    Owner(name="small-1", share=2, sizes=SMALL, quota=40),
    Owner(name="small-2", share=1, sizes=SMALL, quota=20),
    Owner(name="single", share=1, sizes=SINGLE),
    Owner(name="capped", share=2, sizes=SINGLE, quota=12),  # Half of what its share would give.
)


@dataclass(frozen=True, kw_only=True)
class Work:
    owner: Owner
    devices: int
    minutes: int
    arrives: int = 0


@dataclass
class Figures:
    """Device time is in device-minutes."""

    got: Counter = field(default_factory=Counter)
    """While the owner had work waiting, as is `due`."""
    due: Counter = field(default_factory=Counter)
    used: Counter = field(default_factory=Counter)
    most_held: Counter = field(default_factory=Counter)
    minutes: int = 0
    succeeded: int = 0
    reported: dict = field(default_factory=dict)
    """By GET /v1/usage."""
    starts: list = field(default_factory=list)
    """The minute and the work of each."""

    def off_share(self, owner):
        return self.got[owner.name] / self.due[owner.name] - 1

    def busy(self, devices):
        return self.used.total() / (devices * self.minutes)


def divide(devices, wants, owners):
    """By share. What an owner cannot use goes to the others."""
    parts, left = {}, sorted(owners, key=lambda owner: wants[owner.name] / owner.share)
    for number, owner in enumerate(left):
        by_share = devices * owner.share / sum(each.share for each in left[number:])
        parts[owner.name] = min(wants[owner.name], by_share)
        devices -= parts[owner.name]
    return parts


def draw_work(owners, devices, jobs, seed, minutes=(10, 180)):
    """All at once, one owner's after another's. Each has about as much as their part will run."""
    rng = random.Random(seed)
    parts = divide(devices, {owner.name: owner.quota or devices for owner in owners}, owners)
    work, asked = [], Counter()
    for _ in range(jobs):
        owner = min(owners, key=lambda each: asked[each.name] / parts[each.name])
        (size,) = rng.choices(list(owner.sizes), list(owner.sizes.values()))
        work.append(Work(owner=owner, devices=size, minutes=rng.randint(*minutes)))
        asked[owner.name] += size * work[-1].minutes
    return sorted(work, key=lambda each: each.owner.name)


class Clock(datetime):
    time = START

    @classmethod
    def now(cls, tz=None):
        return cls.time


@contextmanager
def simulated_service(owners, devices):
    with TemporaryDirectory() as folder, patch.object(tables, "datetime", Clock):
        Clock.time = START
        service = Service(Settings(data_dir=folder, admin_token=ADMIN_TOKEN, scheduling="fair"))
        event.listen(
            service.database.engine, "connect", lambda to, _: to.execute("PRAGMA synchronous = OFF")
        )
        try:
            service.database.migrate()
            add_built_ins(service)
            for owner in owners:
                limits = {"share": owner.share, "max_devices": owner.quota}
                issue(service, TokenRequest(name=owner.name, scopes=("submit",), **limits))
            with service.database.write() as session:
                session.add_all(map(worker, range(devices // DEVICES_OF_A_WORKER)))
            yield service
        finally:
            service.close()


def worker(number):
    cards = [{"kind": "gpu", "index": i, "name": "card"} for i in range(DEVICES_OF_A_WORKER)]
    name = f"host-{number}"
    info = WorkerInfo(id=name, boot_id="first", host=name, address="127.0.0.1", devices=cards)
    return Worker(id=name, info=info, online=True, last_seen=START)


class Simulation:
    def __init__(self, service, owners, work):
        self._service, self._owners = service, owners
        self._coming = sorted(work, key=lambda each: each.arrives)[::-1]
        self._resolved = resolve(service, parse_spec(small_spec(device="gpu")))
        self._queued, self._ends = {}, []
        self._waiting, self._held = Counter(), Counter()
        self.figures = Figures()

    def run(self):
        while True:
            with self._service.database.write() as session:
                self._end_jobs(session)
                self._submit_jobs(session)
                while schedule(session, NEVER_ABSENT, fair=True) == Clock.time:
                    pass
                self._note_starts(session)
            events = [end for end, *_ in self._ends[:1]] + [w.arrives for w in self._coming[-1:]]
            if not events:
                break
            self._let_pass(min(events) - self.figures.minutes)
        with self._service.database.read() as session:
            done = select(func.count()).where(Job.state == State.SUCCEEDED)
            self.figures.succeeded = session.scalar(done)
        usage = read_usage(self._service, UsageQuery()).items
        self.figures.reported = {item.owner: item.device_seconds / 60 for item in usage}
        return self.figures

    def _end_jobs(self, session):
        while self._ends and self._ends[0][0] == self.figures.minutes:
            _, job_id, owner, devices = heapq.heappop(self._ends)
            states.finish(session, lock_job(session, job_id), DONE)
            self._held[owner] -= devices

    def _submit_jobs(self, session):
        while self._coming and self._coming[-1].arrives == self.figures.minutes:
            work = self._coming.pop()
            caller = caller_named(session, self._service.settings, work.owner.name)
            demand = self._resolved.demand.model_copy(update={"devices": work.devices})
            submission = Submission(caller=caller, idempotency_key=None, request="")
            job = add_job(session, submission, replace(self._resolved, demand=demand), None, "")
            job.created_at -= timedelta(microseconds=len(self._coming))  # The clock stands still.
            self._queued[job.id] = work
            self._waiting[work.owner.name] += work.devices

    def _note_starts(self, session):
        new = select(StoredLease.job_id, StoredLease.placements)
        granted = Counter()
        for job_id, placements in session.execute(
            new.filter_by(active=True, renewed_at=Clock.time)
        ):
            granted[job_id] += len(placements)
        for job_id, devices in granted.items():
            work, now = self._queued.pop(job_id), self.figures.minutes
            owner = work.owner.name
            heapq.heappush(self._ends, (now + work.minutes, job_id, owner, devices))
            self._waiting[owner] -= devices
            self._held[owner] += devices
            self.figures.starts.append((now, work))
        self.figures.most_held |= self._held

    def _let_pass(self, minutes):
        """An owner is due their share of the devices in use, as far as work and quota go."""
        wants = self._held + self._waiting
        for owner in self._owners:
            wants[owner.name] = min(wants[owner.name], owner.quota or wants[owner.name])
        for name, part in divide(self._held.total(), wants, self._owners).items():
            self.figures.used[name] += minutes * self._held[name]
            if self._waiting[name]:
                self.figures.got[name] += minutes * self._held[name]
                self.figures.due[name] += minutes * part
        self.figures.minutes += minutes
        Clock.time += timedelta(minutes=minutes)


def simulate(owners, devices, work):
    with simulated_service(owners, devices) as service:
        return Simulation(service, owners, work).run()


def verdicts(figures, owners, devices, jobs):
    """Each target in words, and whether it holds."""
    worst = max(abs(figures.off_share(owner)) for owner in owners)
    busy = figures.busy(devices)
    over = sum(figures.most_held[owner.name] > (owner.quota or devices) for owner in owners)
    return {
        f"Furthest from their share: {worst:.1%}": worst <= MOST_OFF_SHARE,
        f"Devices busy, from the first start to the last end: {busy:.1%}": busy > LEAST_BUSY,
        f"Owners who ever exceeded their quota: {over}": not over,
        f"Jobs that ran: {figures.succeeded:,} of {jobs:,}": figures.succeeded == jobs,
        "The usage report equals the leases' time": figures.reported == dict(figures.used),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options, devices = parser.parse_args(), 256
    work = draw_work(TEAM, devices, options.jobs, options.seed)
    figures = simulate(TEAM, devices, work)

    print(f"{len(TEAM)} owners, {devices} devices, {figures.minutes / 1440:.1f} simulated days")
    print("Owner     Share   Jobs  Largest  Quota  Most held  Device-hours      Due  Off share")
    for owner in TEAM:
        name, sizes = owner.name, [each.devices for each in work if each.owner is owner]
        print(
            f"{name:10}{owner.share:5}{len(sizes):7,}{max(sizes):9}{owner.quota or '':7}"
            f"{figures.most_held[name]:11}{figures.got[name] / 60:14,.0f}"
            f"{figures.due[name] / 60:9,.0f}{figures.off_share(owner):+11.1%}"
        )
    results = verdicts(figures, TEAM, devices, options.jobs)
    for text, holds in results.items():
        print(f"{text}  {'ok' if holds else 'MISS'}")
    sys.exit(0 if all(results.values()) else 1)


if __name__ == "__main__":
    main()
