"""One pass over the validation rows, for all of a job's metrics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from jobs.spec.errors import SpecError
from jobs.spec.feed import Feed
from jobs.spec.job import JobSpec
from jobs.spec.losses import CrossEntropy, NetworkLoss
from jobs.spec.metrics import ClassMetric, Metric, reported_name
from jobs.spec.reporting import check_best_by, validation_measure
from jobs.spec.samplers import Chat
from jobs.training.feeding.feeder import Feeder, Pass
from jobs.training.models.losses import build_measure
from jobs.training.models.model import Model
from jobs.training.models.objective import Objective
from jobs.training.own_code.cells import beside_the_loss, packed, predictor_of, unpacked
from jobs.training.own_code.modules import OwnCode
from jobs.training.own_code.pitfalls import Warn
from jobs.training.reuse import Built
from jobs.training.runtime.calling import QuickCall
from jobs.training.runtime.parameters import set_training
from jobs.training.validation.outputs import OutputMetrics, Rows, tensors_of
from jobs.training.validation.scores import Array


class ValidationCell(nn.Cell):
    """Gives the means of the loss, the measure and the terms; and the output, if that is wanted."""

    def __init__(
        self,
        objective: Objective,
        measure: nn.Cell | None,
        predictor: nn.Cell | None,
        outputs: bool,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.objective, self.measure, self.predictor = objective, measure, predictor
        self.gives_output = outputs

    def construct(self, *batch: Tensor) -> tuple[Tensor, Any]:
        count = self.objective.input_count
        loss, output, terms = self.objective(batch)
        means = (loss,) + terms
        if self.measure is not None:
            means = means + (self.measure(output, batch[count], batch[:count]),)
        if not self.gives_output:
            return ops.stack(means), loss
        if self.predictor is not None:
            output = self.predictor(batch[:count], ())
        return ops.stack(means), packed(output)


class Validator:
    def __init__(
        self,
        spec: JobSpec,
        feed: Feed,
        model: Model,
        objective: Objective,
        feeder: Feeder,
        code: OwnCode,
        warn: Warn,
        built: Built,
    ) -> None:
        self._model, self._feeder = model, feeder
        listed, measure = on_the_host(spec), validation_measure(spec)
        self._outputs = OutputMetrics(spec, listed, code, model.group, warn)
        in_graph = [measure] if measure and measure not in self._outputs.names else []
        self._means = ["val_loss", *(f"val_{term}" for term in objective.terms), *in_graph]
        if twice := sorted({*self._means} & {*self._outputs.names}):
            message = f"{twice[0]} is also a term of the loss; give the metric another `name`"
            raise SpecError("metrics", message)
        check_best_by(spec, [*self._means, *self._outputs.names])

        predictor = None
        if listed and isinstance(spec.loss, NetworkLoss):
            names = [tensor.name for tensor in feed.inputs]
            predictor = predictor_of(model.cell.cell, names, spec.network_field)
        self._drops_loss = isinstance(spec.loss, NetworkLoss) and predictor is None
        if listed and self._drops_loss and not objective.loss.has_output:
            raise SpecError(
                "metrics",
                "they need the network's output; return it beside the loss, in a tuple or a dict, "
                "or give the Cell a method `predict(self, *inputs)`",
            )
        self._terms = objective.terms
        cell = ValidationCell(
            objective, build_measure(spec) if in_graph else None, predictor, bool(listed)
        )
        self._cell = built.part("validation", lambda: QuickCall(cell))

    def run(self, after_each_pass: Callable[[], None]) -> dict[str, float]:
        """A collective."""
        # The stored model has rank 0's running statistics, so those are the ones to measure.
        self._model.take_from_rank_0(self._model.statistics)
        set_training(self._cell.cell, False)
        self._outputs.clear()
        totals, weight = np.zeros(len(self._means)), 0.0
        for passes in self._feeder.validation():
            outputs: list[Rows] = []
            for fed in passes:
                means, output = self._feeder.run(fed, self._cell)
                if fed.rows:
                    totals, weight = totals + _checked(means, fed) * fed.factor, weight + fed.weight
                if fed.rows and self._outputs.names:
                    outputs.append((self._output_in(unpacked(output)), fed.batch.targets))
                after_each_pass()
            if self._outputs.names:
                self._outputs.update(outputs)
        set_training(self._cell.cell, True)

        *sums, weight = self._model.group.sum(np.append(totals, weight))
        values = [total / weight if weight else np.nan for total in sums]
        if self._outputs.names:
            # A comparison with NaN is false, so an accuracy would look like any other.
            unknown = [np.nan] * len(self._outputs.names)
            values += unknown if np.isnan(values[0]) else self._outputs.values()
        names = [*self._means, *self._outputs.names]
        with np.errstate(over="ignore"):
            return dict(zip(names, np.array(values, np.float32).tolist(), strict=True))

    def _output_in(self, returned: Any) -> dict[str, Array]:
        if not self._drops_loss:
            return tensors_of(returned)
        rest = beside_the_loss(returned, self._terms)
        return tensors_of(rest if rest[1:] else rest[0])


def on_the_host(spec: JobSpec) -> list[Metric]:
    """The loss's own accuracy is among them where it has labels to leave out or an axis to find."""
    loss, listed = spec.loss, list(spec.metrics)
    is_special = isinstance(loss, CrossEntropy) and (loss.is_weighted or loss.class_axis != -1)
    # A language model's logits are too many to fetch for it.
    is_special &= not isinstance(spec.data.sampler, Chat)
    if is_special and "val_accuracy" not in map(reported_name, listed):
        listed.append(ClassMetric(type="accuracy"))
    return listed


def _checked(means: Tensor, fed: Pass) -> Array:
    values: Array = means.asnumpy().astype(np.float64)
    return np.full_like(values, np.nan) if fed.spoiled or np.isnan(values[0]) else values
