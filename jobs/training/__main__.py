"""A trainer process: `python -m jobs.training FD`. It serves one task from its worker, or
several trials of one sweep."""

import gc
import logging
import os
import signal
import socket
import sys
import time
import traceback

import mindspore as ms

from jobs import channel
from jobs.protocol import Device, Outcome, Reason, ReasonCode
from jobs.spec.errors import SpecError
from jobs.training.assembly import train
from jobs.training.reuse import Shelf, Unsuitable
from jobs.training.runtime import backend, group
from jobs.training.runtime.failures import JobFailure, explain, may_follow_from_another_rank
from jobs.training.runtime.link import WorkerLink

log = logging.getLogger("jobs.training")

# The first report ends the attempt, so the rank that broke a collective gets this long a lead.
_CULPRIT_SECONDS = 3
_BESIDE_TRAINING = Device(kind="cpu", index=0, name="task", threads=1)


def serve(task: channel.ToTrainer, link: WorkerLink, shelf: Shelf) -> Outcome:
    match task:
        case channel.Train():
            device, size = task.device, task.spec.parallel.devices
            threads = f", {device.threads} threads" if device.threads else ""
            log.info(
                "MindSpore %s on %s:%d (%s%s)",
                ms.__version__,
                device.kind,
                device.index,
                device.name,
                threads,
            )
            if not shelf.is_used:
                backend.bind(device, deterministic=task.spec.deterministic)
            if task.rendezvous:
                group.join(device, task.rendezvous, size=size, rank=task.rank)
            if task.core is not None:
                backend.pin(task.core)
            return train(task, link, group.Group(task.rank, size, task.shares_memory), shelf)
        case channel.Export():
            # Training has no use for ONNX and polars, which take a while to import.
            from jobs.training.export.task import export

            backend.bind(_BESIDE_TRAINING)
            return export(task)
        case channel.Evaluate():
            from jobs.training.inference.evaluation import evaluate

            backend.bind(_BESIDE_TRAINING)
            return evaluate(task, link)
        case channel.Predict():
            from jobs.training.inference.answering import answer_questions

            backend.bind(_BESIDE_TRAINING)
            return answer_questions(task, link)
        case channel.Probe():
            link.send(backend.describe(task.device))
            return Outcome(status="succeeded", reason=Reason(code=ReasonCode.COMPLETED, message=""))
        case channel.Coordinate():
            backend.bind_as_scheduler()
            group.join(task.device, task.rendezvous, size=task.ranks, rank=None)
            while True:
                signal.pause()
    raise ValueError(f"Not a task: {task.kind}")


def outcome_of(task: channel.ToTrainer, link: WorkerLink, shelf: Shelf, taken: int) -> Outcome:
    """`taken` is how much of the device's memory other processes have."""
    try:
        return serve(task, link, shelf)
    except Unsuitable:
        os._exit(0)
    except (Exception, SystemExit) as error:
        if isinstance(error, JobFailure | SpecError) and error.__cause__ is None:
            log.error("%s", error)
        else:
            traceback.print_exc()
        if may_follow_from_another_rank(error):
            time.sleep(_CULPRIT_SECONDS)
        return Outcome(status="failed", reason=explain(error, taken_by_others=taken))


def main() -> None:
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("jobs").setLevel(logging.INFO)
    link, shelf = WorkerLink(socket.socket(fileno=int(sys.argv[1]))), Shelf()
    link.send(channel.Ready())
    task = link.receive()
    taken = backend.memory_in_use(task.device) if isinstance(task, channel.Train) else 0
    while True:
        outcome = outcome_of(task, link, shelf, taken)
        is_intact = outcome.status != "failed" or outcome.reason.code == ReasonCode.DIVERGED
        stays = isinstance(task, channel.Train) and task.may_stay and is_intact
        link.send(channel.Finished(outcome=outcome, stays=stays))
        if not stays:
            # MindSpore's own shutdown is slow, and in a group it can hang or crash.
            os._exit(outcome.status == "failed")
        # Or each compile would collect through all that the earlier trials have built.
        gc.collect()
        gc.freeze()
        task = link.next_trial()


if __name__ == "__main__":
    main()
