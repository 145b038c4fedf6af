"""One lease, from its assignment until its processes are dead and its outcome is delivered."""

import asyncio
import contextlib
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import httpx

from jobs import channel
from jobs.protocol import (
    Assignment,
    Device,
    EvaluationAssignment,
    ExportAssignment,
    Outcome,
    PredictionAssignment,
    ReasonCode,
    RemoteFile,
    Report,
    TaskAssignment,
    TrainingAssignment,
)
from jobs.worker import outcomes
from jobs.worker.cache import FileCache
from jobs.worker.checkpoints import CheckpointUploads
from jobs.worker.devices import cores_of_their_own, cpu_slots, usable_cores
from jobs.worker.folder import WorkerFolder
from jobs.worker.group import Group
from jobs.worker.lease_api import LeaseApi, LeaseGone, Refused
from jobs.worker.outbox import Outbox
from jobs.worker.outcomes import Ended
from jobs.worker.pool import WarmPool
from jobs.worker.questions import relay_questions
from jobs.worker.settings import WorkerSettings
from jobs.worker.trainer import Trainer

log = logging.getLogger(__name__)

# Ranks on other hosts need a moment to see a clean end, and must not wait long for a failure.
_REMOTE_RANKS_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Host:
    """What the leases of one worker share."""

    settings: WorkerSettings
    address: str
    http: httpx.AsyncClient
    cache: FileCache
    pool: WarmPool
    folder: WorkerFolder


class LeaseRun:
    def __init__(self, assignment: Assignment, host: Host) -> None:
        self._assignment = assignment
        self._host = host
        self._folder = host.folder.leases / assignment.id
        self._result = self._folder / "result"
        self._api = LeaseApi(host.http, assignment)
        self._outbox = Outbox(self._folder)
        self._uploads = CheckpointUploads(self._outbox)
        self._pins = contextlib.ExitStack()
        training = isinstance(assignment, TrainingAssignment)
        placements = assignment.placements if isinstance(assignment, TrainingAssignment) else ()
        ranks = assignment.spec.parallel.devices if training else 1
        self._devices = [placement.device for placement in placements]
        self._leads = not training or any(placement.rank == 0 for placement in placements)
        self._spans_hosts = training and len(placements) < ranks
        self._sweep = _sweep_to_share_with(assignment)
        self._group = Group(
            ranks=ranks,
            folder=self._folder,
            api=self._api,
            outbox=self._outbox,
            uploads=self._uploads,
        )
        self._drained = False
        self._stop = asyncio.Event()
        self._abort = asyncio.Event()
        self._gone = asyncio.Event()

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    @property
    def stuck_devices(self) -> list[Device]:
        """Once `run` has returned: those of trainers that would not die."""
        return self._devices if self._group.alive else []

    async def reap(self) -> None:
        """Clean up after stuck trainers that have died at last."""
        await self._group.kill()

    def stop(self) -> None:
        """Checkpoint and hand the job back."""
        self._stop.set()

    def drain(self) -> None:
        """An export or an evaluation may finish. Without rank 0, the service has that rank's
        worker stop."""
        lasts = self._devices or isinstance(self._assignment, PredictionAssignment)
        if self._leads and lasts and not self.stopping:
            self._drained = True
            self.stop()

    def abort(self) -> None:
        """Hand the job back now, without a new checkpoint."""
        self._abort.set()

    def drop(self) -> None:
        """Kill the trainers and report nothing."""
        self._gone.set()

    async def run(self) -> None:
        """End it with `drop`, not by cancelling: the clean-up must not be interrupted."""
        job_id = self._assignment.job_id
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_raise_when(self._gone, LeaseGone()))
                delivery = tasks.create_task(self._deliver())
                outcome = await self._work()
                log.info("job %s: %s: %r", job_id, outcome.status, outcome.reason.message)
                self._outbox.close(outcome)
                await delivery
                self.drop()
        except* LeaseGone:
            log.info("job %s: the lease has ended", job_id)
        except* Exception:
            log.exception("job %s: could not report to the service", job_id)
        finally:
            await self._group.kill()
            self._pins.close()
            self._host.pool.release(self._devices)
            await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)

    async def _deliver(self) -> None:
        try:
            await self._outbox.deliver(self._api.report)
        except (Refused, OSError) as error:
            # Going on would leave a hole in the curve.
            await self._group.kill()
            last = Report(sequence=self._outbox.delivered + 1, outcome=outcomes.of_error(error))
            await self._api.report(last.model_dump_json().encode())
            self.drop()

    async def _work(self) -> Outcome:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            async with asyncio.TaskGroup() as tasks:
                uploading = tasks.create_task(self._uploads.deliver(self._api.upload))
                outcome = await self._supervise()
                if self._spans_hosts and outcome.status != "failed":
                    await asyncio.sleep(_REMOTE_RANKS_SECONDS)
                if self._sweep and (used := self._group.spare_leader()):
                    self._host.pool.keep(self._devices[0], self._sweep, used)
                await self._group.kill()
                self._uploads.close()
                if self._spans_hosts and outcome.status == "failed":
                    await asyncio.wait([uploading], timeout=_REMOTE_RANKS_SECONDS)
                    uploading.cancel()
            if outcome.status == "succeeded":
                await self._upload_result()
        except Exception as error:
            outcome = _outcome_of(error)
            await self._group.kill()
        if outcome.reason.code == ReasonCode.DISK_FULL:
            self._host.cache.shrink(0)
        by_itself = outcome.reason.code in (ReasonCode.AT_RUNG, ReasonCode.GOING_BACK)
        drained = self._drained and outcome.status == "stopped" and not by_itself
        return outcomes.stopped(drained=True) if drained else outcome

    async def _supervise(self) -> Outcome:
        """Without rank 0, this returns only for a failure: the service ends the lease."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._obey_stop())
                tasks.create_task(_raise_when(self._abort, Ended(outcomes.stopped(drained=True))))
                if isinstance(self._assignment, TrainingAssignment):
                    await self._train(self._assignment, tasks)
                else:
                    await self._run_task(self._assignment, tasks)
        except ExceptionGroup as errors:
            return _outcome_of(errors)
        raise AssertionError("only an exception ends the tasks")

    async def _train(self, assignment: TrainingAssignment, tasks: asyncio.TaskGroup) -> None:
        group, checkpoint = self._group, assignment.checkpoint
        used = self._host.pool.take_used(self._devices[0], self._sweep)
        # A new trainer loads MindSpore while the files are fetched.
        trainers = [await group.adopt(used, rank=0)] if used else await self._adopt(assignment)
        task = channel.Train(
            **dict(await self._job_task()),
            job_id=assignment.job_id,
            device=self._devices[0],
            direct_convolutions=self._host.settings.direct_convolutions,
            shares_memory=self._devices[0].kind == "cpu" and not self._spans_hosts,
            folder=self._folder,
            dataset=await self._fetch(assignment.dataset),
            validation_dataset=await self._fetch(assignment.validation_dataset),
            init_weights=await self._fetch(assignment.init_weights),
            checkpoint_model=await self._fetch(checkpoint.model if checkpoint else None),
            checkpoint_state=await self._fetch(checkpoint.state if checkpoint else None),
            pause_at=assignment.pause_at,
            rollbacks=assignment.rollbacks,
            seconds_used=assignment.seconds_used,
            may_stay=self._sweep is not None,
        )
        rendezvous = assignment.rendezvous
        if self._leads:
            tasks.create_task(group.detect_stall(self._host.settings))
            tasks.create_task(group.relay_exchanges())
            if assignment.spec.parallel.devices > 1:
                host = self._host.address if self._spans_hosts else "127.0.0.1"
                rendezvous = await group.coordinate(self._devices[0], host)
                self._outbox.add(rendezvous)
        cores = {} if self._host.settings.unpinned_ranks else cores_of_their_own(self._devices)
        seated = [
            task.model_copy(
                update=dict(placement, core=cores.get(placement.device), rendezvous=rendezvous)
            )
            for placement in assignment.placements
        ]
        if used and not await group.offer(used, seated[0]):
            used, trainers = None, await self._adopt(assignment)
        for own, trainer in zip(seated, trainers, strict=True):
            if not used:
                trainer.send(own)
            tasks.create_task(group.follow(trainer, own.rank))
        await group.stepping.wait()
        self._host.pool.refill()

    async def _adopt(self, assignment: TrainingAssignment) -> list[Trainer]:
        return [
            await self._group.adopt(await self._host.pool.take(placement.device), placement.rank)
            for placement in assignment.placements
        ]

    async def _run_task(self, assignment: TaskAssignment, tasks: asyncio.TaskGroup) -> None:
        one_thread = cpu_slots(usable_cores())[0]
        trainer = await self._group.adopt(Trainer(one_thread), rank=0)
        shared = dict(await self._job_task())
        shared["model"] = await self._fetch(assignment.model)
        match assignment:
            case ExportAssignment():
                trainer.send(
                    channel.Export(**shared, format=assignment.format, output=self._result)
                )
            case EvaluationAssignment(metrics=metrics):
                shared["dataset"] = await self._fetch(assignment.dataset)
                shared["notation"] = assignment.notation
                trainer.send(channel.Evaluate(**shared, metrics=metrics, output=self._result))
            case PredictionAssignment():
                shared["notation"] = assignment.notation
                question, answer = self._folder / "question", self._folder / "answer"
                trainer.send(task := channel.Predict(**shared, question=question, answer=answer))
                tasks.create_task(relay_questions(self._api, self._group, trainer, task))
        tasks.create_task(self._group.detect_stall(self._host.settings))
        tasks.create_task(self._group.follow(trainer, rank=0))

    async def _upload_result(self) -> None:
        """A task leaves a file, or a folder of them."""
        if self._result.is_file():
            await self._api.upload(self._assignment.kind, self._result)
        for part in sorted(self._result.glob("*")):
            await self._api.upload(f"{self._assignment.kind}/{part.name}", part)

    async def _job_task(self) -> channel.JobTask:
        """What a trainer needs for every kind of work."""
        return channel.JobTask(
            spec=self._assignment.spec,
            allowed_modules=self._host.settings.allowed_modules,
            allowed_functions=self._host.settings.allowed_functions,
            code=await self._fetch_code() or self._host.settings.code_folder,
            base=await self._fetch(self._assignment.base),
        )

    async def _obey_stop(self) -> None:
        await self._stop.wait()
        if self._group.started:
            self._group.stop()
        elif self._leads:
            raise Ended(outcomes.stopped(drained=False))

    async def _fetch_code(self) -> Path | None:
        if self._assignment.code and not self._host.settings.allow_code:
            message = "code: this worker was started without --allow-code"
            raise Ended(outcomes.failed(ReasonCode.INVALID_SPEC, message))
        return await self._fetch(self._assignment.code)

    async def _fetch(self, file: RemoteFile | None) -> Path | None:
        if file is None:
            return None
        self._pins.enter_context(self._host.cache.pin(file))
        return await self._host.cache.fetch(file, self._api.download)


def _sweep_to_share_with(assignment: Assignment) -> str | None:
    """The sweep whose trials may have one trainer. None that has run a user's code is reused."""
    if not isinstance(assignment, TrainingAssignment):
        return None
    spec = assignment.spec
    is_plain = spec.parallel.devices == 1 and spec.mode == "graph"
    return assignment.sweep if is_plain and not (spec.python_targets or assignment.code) else None


def _outcome_of(error: Exception) -> Outcome:
    if isinstance(error, LeaseGone) or (
        isinstance(error, ExceptionGroup) and error.subgroup(LeaseGone)
    ):
        raise LeaseGone
    return outcomes.of_error(error)


async def _raise_when(event: asyncio.Event, error: Exception) -> NoReturn:
    await event.wait()
    raise error
