"""Builds everything that a Train task needs, and runs it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from jobs.channel import Accepted, Train
from jobs.data.batches import open_batches
from jobs.data.model_file import ModelFile
from jobs.data.stream import BatchStream
from jobs.protocol import Outcome
from jobs.spec.checks import check_exchange
from jobs.spec.data import Pipeline
from jobs.spec.losses import PythonLoss
from jobs.spec.networks import PythonNetwork
from jobs.spec.plan import Plan, plan_accepted, plan_for_feed
from jobs.training.feeding.feeder import Feeder
from jobs.training.feeding.weighing import Weighing, Weights, class_weights
from jobs.training.loop import Run
from jobs.training.models.losses import build_loss
from jobs.training.models.model import Model
from jobs.training.models.networks import build_model, reset_model
from jobs.training.models.networks.last_activation import output_warnings
from jobs.training.models.objective import Objective
from jobs.training.models.substitutes import warnings_for_ascend
from jobs.training.models.target_units import build_target_units
from jobs.training.own_code.loss import build_own_loss
from jobs.training.own_code.modules import OwnCode
from jobs.training.own_code.network import build_own_model
from jobs.training.own_code.pipeline import PipelineBatches
from jobs.training.own_code.pitfalls import Warn
from jobs.training.own_code.retracing import retraced
from jobs.training.own_code.step import build_own_step
from jobs.training.reuse import Built, Shelf
from jobs.training.runtime.backend import log_peak_memory, running_in, tune_for_own_code
from jobs.training.runtime.group import Group
from jobs.training.runtime.link import WorkerLink
from jobs.training.runtime.parameters import set_training
from jobs.training.state.progress import Progress
from jobs.training.state.restoring import inherited_encoding
from jobs.training.step.base import Step
from jobs.training.step.built_in import BuiltInStep
from jobs.training.step.graphs import StepGraphs
from jobs.training.step.own import OwnStep
from jobs.training.validation.validator import Validator


@dataclass(frozen=True, kw_only=True)
class _Setting:
    task: Train
    code: OwnCode
    link: WorkerLink
    group: Group
    warn: Warn


@dataclass(frozen=True, kw_only=True)
class _Parts:
    plan: Plan
    model: Model
    objective: Objective | None
    feeder: Feeder
    make_step: Callable[[Progress], Step]


def train(task: Train, link: WorkerLink, group: Group, shelf: Shelf | None = None) -> Outcome:
    """The shelf has what earlier trials have compiled."""
    code = OwnCode(task, task.folder, group)
    warn: Warn = link.warn if group.rank == 0 else lambda warning: None
    setting = _Setting(task=task, code=code, link=link, group=group, warn=warn)
    with code.blamed(), running_in(task.spec.mode), contextlib.closing(_open(setting)) as batches:
        plan, built = _plan(setting, batches, shelf or Shelf())
        if task.spec.step:
            parts = _own_step(setting, plan, batches)
        else:
            parts = _built_in_step(setting, plan, batches, built)
        spec, model, feeder, validator = parts.plan.spec, parts.model, parts.feeder, None
        check_exchange(spec, list(model.tensors.values()), stored=None)
        if spec.data.validation and parts.objective:
            validator = Validator(
                spec, batches.feed, model, parts.objective, feeder, code, warn, built
            )
        run = Run(task, parts.plan, batches, model, parts.make_step, validator, link)
        code.seed_steps(rank=group.rank, steps_done=run.steps_done)
        with retraced(code, spec, partial(_run_latest_pass, parts, batches)):
            outcome = run.train()
    log_peak_memory(task.device)
    return outcome


def _open(setting: _Setting) -> BatchStream:
    task, spec = setting.task, setting.task.spec
    if isinstance(spec.data.source, Pipeline):
        return PipelineBatches(spec, setting.code, setting.group, setting.warn)
    return open_batches(
        spec.data,
        seed=spec.seed,
        classification=spec.loss.takes_labels,
        dataset=task.dataset,
        validation_dataset=task.validation_dataset,
        load_source=setting.code.source,
        inheritance=inherited_encoding(task),
        base=task.base,
        show_life=setting.link.show_life if task.rank == 0 else lambda: None,
    )


def _plan(setting: _Setting, batches: BatchStream, shelf: Shelf) -> tuple[Plan, Built]:
    """Also tunes the back end for the user's code, before that can use oneDNN."""
    spec, kind = setting.task.spec, setting.task.device.kind
    planner = plan_for_feed if spec.data.source else plan_accepted
    plan = planner(spec, batches.feed, batches.timeline(spec))
    convolves = plan.layers is None or any("conv" in each.layer.type for each in plan.layers)
    is_offered = shelf.is_used
    built = shelf.parts_for(setting.task, batches, convolves=convolves)
    if is_offered:
        setting.link.send(Accepted())
    if kind == "cpu":
        tune_for_own_code(spec)
    for warning in (*batches.warnings, *(warnings_for_ascend(plan) if kind == "ascend" else ())):
        setting.warn(warning)
    return plan, built


def _own_step(setting: _Setting, plan: Plan, batches: BatchStream) -> _Parts:
    own, link = (
        build_own_step(setting.code, plan, batches, setting.group, setting.warn),
        setting.link,
    )
    feeder = Feeder(plan, batches, own.model, None, Weighing(plan.spec, None), link)
    return _Parts(
        plan=plan,
        model=own.model,
        objective=own.objective,
        feeder=feeder,
        make_step=lambda progress: OwnStep(own, batches.feed, feeder, progress, link),
    )


def _built_in_step(setting: _Setting, plan: Plan, batches: BatchStream, built: Built) -> _Parts:
    code, link, feed = setting.code, setting.link, batches.feed
    counts = len(feed.inputs), len(feed.targets)
    own = None
    if isinstance(plan.spec.network, PythonNetwork):
        own = build_own_model(code, plan, batches, setting.group, setting.warn)
    plan, model = (own.plan, own.model) if own else (plan, _built_in_model(setting, plan, built))
    spec, timeline = plan.spec, plan.timeline
    assert timeline is not None
    weights: Weights | None = class_weights(spec, model.output_shape, batches, setting.group, link)

    with_network = partial(Objective, model.cell, input_count=counts[0], target_count=counts[1])
    if own and (loss := own.loss) is not None:
        objective = with_network(loss, network_takes_targets=own.takes_targets, terms=loss.terms)
    elif isinstance(spec.loss, PythonLoss):
        loss = build_own_loss(code, plan, batches, model, setting.warn)
        objective = with_network(loss, terms=loss.terms)
    else:
        units = build_target_units(feed, batches.preprocessing)
        objective = built.part(
            "objective", lambda: with_network(build_loss(spec, weights), target_units=units)
        )
    set_training(objective, True)

    feeder = Feeder(plan, batches, model, objective, Weighing(spec, weights), link)
    graphs = built.part(
        "step", partial(StepGraphs, spec, model, objective), StepGraphs.start_afresh
    )
    make_step = partial(BuiltInStep, spec, timeline, graphs, feeder, link=link)
    return _Parts(plan=plan, model=model, objective=objective, feeder=feeder, make_step=make_step)


def _built_in_model(setting: _Setting, plan: Plan, built: Built) -> Model:
    task = setting.task
    allows_fourier = task.device.kind == "cpu" and not task.direct_convolutions
    base = ModelFile(task.base) if task.base else None
    build = partial(
        build_model, plan, setting.group, weights=base, allows_fourier=allows_fourier, for_loss=True
    )
    model: Model = built.part("model", build, partial(reset_model, plan.spec, base))
    if plan.spec.network.type == "sequential":
        assert plan.architecture is not None
        for warning in output_warnings(plan.architecture, plan.spec):
            setting.warn(warning)
    return model


def _run_latest_pass(parts: _Parts, batches: BatchStream) -> None:
    """Forward only, where that can be had."""
    if (fed := parts.feeder.latest) is None:
        return
    if parts.objective:
        parts.objective(tuple(fed.arguments))[0].asnumpy()
    else:
        parts.model.cell(
            tuple(fed.arguments[: len(batches.feed.inputs) + len(batches.feed.targets)]), ()
        )
