"""The device's part of the built-in step. It holds nothing of one run that `start_afresh` does not
reset, so that the next trial of a sweep need not compile it again."""

from functools import cached_property

from jobs.spec.job import JobSpec
from jobs.training.models.model import Model
from jobs.training.models.objective import Objective
from jobs.training.runtime.calling import QuickCall
from jobs.training.step.averaging import MovingAverage
from jobs.training.step.cell import Backward, EarlierPass, StepCell
from jobs.training.step.optimizer import Optimizer
from jobs.training.step.statistics import RunningStatistics


class StepGraphs:
    def __init__(self, spec: JobSpec, model: Model, objective: Objective) -> None:
        self._spec, self.model, self.terms = spec, model, objective.terms
        self.optimizer = Optimizer(spec, model)
        weights = [each.weight for each in self.optimizer.trained]
        self._backward = Backward(objective, weights, accumulates=spec.accumulate > 1)
        self.earlier_pass = QuickCall(EarlierPass(self._backward))
        self.statistics = RunningStatistics(model)
        self.step = self._build_step(wide_norms=False)
        names = [each.name for each in self.optimizer.trained]
        self.average = MovingAverage(model, names, spec.ema.decay) if spec.ema else None

    @cached_property
    def step_with_wide_norms(self) -> QuickCall:
        return self._build_step(wide_norms=True)

    def start_afresh(self) -> None:
        self.optimizer.start_afresh()
        if self.average:
            self.average.start_afresh()

    def _build_step(self, *, wide_norms: bool) -> QuickCall:
        parts = self.model, self._backward, self.statistics, self.optimizer
        return QuickCall(StepCell(self._spec, *parts, wide_norms=wide_norms))
