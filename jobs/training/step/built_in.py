"""The host's part of a step: what goes into the step cell, and what its report means."""

import logging
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from mindspore import Tensor

from jobs.data.stream import StepBatch
from jobs.spec.clipping import PercentileClip
from jobs.spec.job import JobSpec
from jobs.spec.timeline import Timeline
from jobs.training.feeding.feeder import Feeder, Share
from jobs.training.runtime.calling import QuickCall
from jobs.training.runtime.group import Array
from jobs.training.runtime.link import WorkerLink
from jobs.training.state.progress import NonFiniteStreak, Progress
from jobs.training.step.averaging import load_unaveraged
from jobs.training.step.base import StepResult
from jobs.training.step.cell import StepCell
from jobs.training.step.clipping import NormHistory
from jobs.training.step.graphs import StepGraphs
from jobs.training.step.signals import Report, Requests, Settings
from jobs.training.step.updates import coefficients

log = logging.getLogger(__name__)

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(slots=True, kw_only=True)
class _Launched:
    batch: StepBatch
    share: Share
    requests: Requests
    lr: float
    loss_scale: float
    ceiling: float | None


class BuiltInStep:
    """The spec's loss, clip rule and optimizer. Each `launch` is followed by its `collect`, since
    the next step's loss scale, clip threshold and update count depend on the report."""

    def __init__(
        self,
        spec: JobSpec,
        timeline: Timeline,
        graphs: StepGraphs,
        feeder: Feeder,
        progress: Progress,
        link: WorkerLink,
    ) -> None:
        self._spec, self._timeline, self._graphs, self._feeder = spec, timeline, graphs, feeder
        self._progress, self._link = progress, link
        self._model, self._terms = graphs.model, graphs.terms
        self.optimizer, self._average = graphs.optimizer, graphs.average
        self._norm_history = (
            NormHistory(spec.clip.percentile) if isinstance(spec.clip, PercentileClip) else None
        )
        log.info("Holds %s values of optimizer state", f"{self.optimizer.held_values:,}")
        self._pending: tuple[_Launched, Tensor] | None = None

    def scheduled_rate(self, step: int) -> float:
        optimizer = self._spec.optimizer
        return optimizer.schedule.rate(optimizer.lr, step, self._timeline.total_steps)

    def try_batch(self, batch: StepBatch) -> float:
        """Its loss, with nothing changed. Needs `recover`."""
        self.launch(batch, Requests(), ceiling=-_LARGEST)
        return self.collect().metrics["loss"]

    def launch(
        self,
        batch: StepBatch,
        requests: Requests,
        *,
        rate: float | None = None,
        ceiling: float | None = None,
    ) -> None:
        if self._average:
            self._average.begin()
        scale = self._spec.precision.loss_scale
        launched = _Launched(
            batch=batch,
            share=self._feeder.training(batch),
            requests=requests,
            lr=self.scheduled_rate(batch.step) if rate is None else rate,
            loss_scale=self._progress.dynamic_scale.value if scale == "dynamic" else scale,
            # Rounded as the cell will see it, so that both come to the same answer.
            ceiling=None if ceiling is None else float(np.float32(ceiling)),
        )
        with self._link.compiling_once(("step", batch.rows)):
            self._pending = launched, self._run_passes(self._graphs.step, launched)

    def collect(self) -> StepResult:
        assert self._pending is not None
        (launched, vector), self._pending = self._pending, None
        # Any rank may be the one that meets a new shape, and this one then waits for it here.
        with self._link.compiling_once(("other ranks", launched.batch.rows)):
            report = Report.read(vector, len(self._terms))
        requests = report.requests if self._model.group.rank else launched.requests
        if launched.ceiling is not None and not -math.inf < report.loss <= launched.ceiling:
            report.finite = False
            metrics = self._metrics(launched, report)
            return StepResult(metrics=metrics, requests=requests, held_back=True)
        call = self._graphs.step
        if self._only_norms_overflowed(report):
            call = self._graphs.step_with_wide_norms
            with self._link.compiling_once(("wide norms", launched.batch.rows)):
                report = Report.read(self._run_passes(call, launched), len(self._terms))
        if report.finite:
            self.optimizer.broadcast_updates()
        if report.finite and self._average:
            with self._link.compiling_once("average"):
                self._average.update()
        self._record(launched.batch, report, call.cell)
        return StepResult(metrics=self._metrics(launched, report), requests=requests)

    def state_dict(self) -> dict[str, Array]:
        history = self._norm_history.state_dict() if self._norm_history else {}
        unaveraged = self._average.state_dict() if self._average else {}
        return self.optimizer.state_dict() | history | unaveraged

    def load_state_dict(self, state: Mapping[str, Array], *, same_optimizer: bool) -> bool:
        if self._average:
            self._average.begin()
        load_unaveraged(self._model, state)
        if self._norm_history:
            self._norm_history.load_state_dict(state)
        if fits := same_optimizer and all(name in state for name in self.optimizer.state_plan):
            self.optimizer.load_state_dict(state)
        return fits

    def keep_statistics(self) -> None:
        """A skipped step returns to these values."""
        self._graphs.statistics.keep_current()

    def weights_to_use(self) -> AbstractContextManager[None]:
        return self._average.in_the_model() if self._average else nullcontext()

    def _run_passes(self, call: QuickCall, launched: _Launched) -> Tensor:
        spec, share = self._spec, launched.share
        # Where every label is ignored, the loss and the gradient are 0.
        total_weight = share.total_weight or 1
        reduce_weight = share.weight / total_weight if spec.parallel.gradients_mean else 1.0
        unit_seed = spec.sens * launched.loss_scale / (share.weight or 1)
        if not call.cell.clips_first:
            # Weighting the seed saves a pass over the gradients, and reaches sharded layers too.
            unit_seed *= reduce_weight

        for fed in share.passes:
            seed = unit_seed * fed.factor
            # A loss that is NaN makes every rank skip the step.
            loss_weight = math.nan if fed.spoiled else fed.factor / total_weight
            if fed is not share.passes[-1]:
                weights = (Tensor(np.float32(weight)) for weight in (seed, loss_weight))
                self._feeder.run(fed, self._graphs.earlier_pass, *weights)
        settings = Settings(
            seed=seed,
            loss_weight=loss_weight,
            unscale=1 / launched.loss_scale,
            reduce_weight=reduce_weight,
            stop=launched.requests.stop,
            checkpoint=launched.requests.checkpoint,
            finish=launched.requests.finish,
            ceiling=_LARGEST if launched.ceiling is None else launched.ceiling,
            clip=self._norm_history.settings() if self._norm_history else (),
            update=coefficients(spec.optimizer, launched.lr, self._progress.updates + 1),
        )
        return self._feeder.run(fed, call, settings.as_tensor())

    def _record(self, batch: StepBatch, report: Report, cell: StepCell) -> None:
        progress, dynamic = self._progress, self._spec.precision.loss_scale == "dynamic"
        if report.finite:
            progress.updates += 1
            progress.streak = None
            if progress.first_loss is None:
                progress.first_loss = report.loss
            if self._norm_history:
                self._norm_history.add(report.grad_norm)
        # Gradients that overflow while a dynamic scale can still fall are no sign of divergence.
        elif not (dynamic and progress.dynamic_scale.can_fall and math.isfinite(report.loss)):
            progress.streak = progress.streak or NonFiniteStreak(
                first_step=batch.step, first_tensor=self._first_non_finite(batch, report, cell)
            )
            progress.streak.steps += 1
        if dynamic:
            progress.dynamic_scale.record(finite=report.finite)

    def _metrics(self, launched: _Launched, report: Report) -> dict[str, float]:
        metrics = {
            "loss": report.loss,
            "grad_norm": report.grad_norm,
            "clipped": report.clipped if report.finite else 0,
            "skipped": float(not report.finite),
            "lr": launched.lr,
            "epoch": launched.batch.position.epoch,
        }
        metrics.update(zip(self._terms, report.terms, strict=True))
        if self._norm_history and report.finite:
            metrics["clip_threshold"] = report.clip_threshold
        if self._spec.precision.loss_scale == "dynamic":
            metrics["loss_scale"] = launched.loss_scale
        return metrics

    def _only_norms_overflowed(self, report: Report) -> bool:
        """An infinite norm may come from finite gradients, except in float16's narrow range."""
        return (
            math.isinf(report.grad_norm)
            and math.isfinite(report.loss)
            and self._spec.precision.dtype != "float16"
        )

    def _first_non_finite(self, batch: StepBatch, report: Report, cell: StepCell) -> str:
        """Causes before effects. A collective, since weights may be sharded."""
        names = cell.suspects.non_finite(self._model.group)
        if name := self._feeder.first_non_finite(batch):
            return f"the data's {name!r}"
        if name := self._model.first_non_finite():
            return f"the weight {name}"
        statistics, trained = self._model.statistics, self.optimizer.trained
        found = [f"the running statistic {each}" for each in statistics if each in names]
        found += [f"the gradient of {each.name}" for each in trained if each.name in names]
        if not math.isfinite(report.loss):
            found.insert(0, "the loss")
        return ", then ".join(found[:2]) or "the global gradient norm"
