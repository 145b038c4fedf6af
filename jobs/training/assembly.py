"""Builds everything that a Train task needs, and runs it."""

import contextlib
import logging

from jobs.channel import Train
from jobs.data.batches import Source, open_batches
from jobs.protocol import Outcome
from jobs.spec.base import PythonTarget
from jobs.spec.errors import SpecError
from jobs.spec.plan import plan_for_feed
from jobs.training.backend import tune_for_convolutions
from jobs.training.group import Group
from jobs.training.link import WorkerLink
from jobs.training.loop import Run
from jobs.training.losses import build_loss
from jobs.training.networks import build_model
from jobs.training.objective import Objective

log = logging.getLogger(__name__)


def _load_source(target: PythonTarget, field: str) -> Source:
    raise SpecError(field, "this worker cannot load python targets")


def train(task: Train, link: WorkerLink, group: Group) -> Outcome:
    spec = task.spec
    batches = open_batches(
        spec.data,
        seed=spec.seed,
        classification=spec.loss.takes_labels,
        dataset=task.dataset,
        validation_dataset=task.validation_dataset,
        load_source=_load_source,
    )
    with contextlib.closing(batches):
        plan = plan_for_feed(spec, batches.feed)
        convolves = plan.layers is None or any("conv" in each.layer.type for each in plan.layers)
        if task.device.kind == "cpu" and convolves:
            tune_for_convolutions()
        model = build_model(plan, group)
        objective = Objective(model.cell, build_loss(spec), len(batches.feed.inputs))
        objective.set_train(True)
        return Run(task, plan, batches, model, objective, link).train()
