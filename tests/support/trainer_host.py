"""A trainer that serves task after task, so that tests share MindSpore, a group and graphs.

It is `python -m jobs.training` without the exit.
"""

import gc
import logging
import socket
import sys
import traceback

from jobs import channel
from jobs.protocol import Outcome
from jobs.training.assembly import train
from jobs.training.reuse import Shelf
from jobs.training.runtime import backend, group
from jobs.training.runtime.failures import explain
from jobs.training.runtime.link import WorkerLink


class Boundless(Shelf):
    def has_room(self, task, *, convolves):
        return True


def may_reuse(spec):
    """Balanced weights are in the graph, and all tests' data has one name."""
    is_balanced = getattr(spec.loss, "class_weights", None) == "balanced"
    return spec.mode == "graph" and not (spec.python_targets or is_balanced)


if __name__ == "__main__":
    import mindspore as ms  # After jobs.training, which sets its log level.

    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("jobs").setLevel(logging.INFO)
    link = WorkerLink(socket.socket(fileno=int(sys.argv[1])))
    ranks, shelf = None, Boundless()
    while True:
        task = link.receive()
        if not isinstance(task, channel.JobTask):
            continue
        link.stop_requested = False
        if ranks is None:
            size = task.spec.parallel.devices
            ranks = {shares: group.Group(task.rank, size, shares) for shares in (False, True)}
            backend.bind(task.device)
            if task.rendezvous:
                group.join(task.device, task.rendezvous, size=size, rank=task.rank)
        try:
            match task:
                case channel.Train():
                    kept = shelf if may_reuse(task.spec) else None
                    outcome = train(task, link, ranks[task.shares_memory], kept)
                case channel.Evaluate():
                    from jobs.training.inference.evaluation import evaluate

                    outcome = evaluate(task, link)
                case channel.Predict():
                    from jobs.training.inference.answering import answer_questions

                    outcome = answer_questions(task, link)
                case channel.Export():
                    from jobs.training.export.task import export

                    outcome = export(task)
        except Exception as error:
            traceback.print_exc()
            if explain(error).code not in ("diverged", "invalid_spec"):
                shelf = Boundless()
            outcome = Outcome(status="failed", reason=explain(error))
        # An own step on several devices sets it for the process.
        ms.reset_auto_parallel_context()
        link.send(channel.Finished(outcome=outcome))
        # Or each compile would collect through what all the earlier tasks have left.
        gc.collect()
        gc.freeze()
