"""The compiled training step."""

from collections.abc import Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from jobs.spec.clipping import clips_before_reduce
from jobs.spec.job import JobSpec
from jobs.training.models.model import Model
from jobs.training.models.objective import Objective
from jobs.training.step.clipping import build_clip
from jobs.training.step.norms import GlobalNorm, Norms
from jobs.training.step.optimizer import Optimizer
from jobs.training.step.reducing import Reducer
from jobs.training.step.signals import OF_THE_CLIP, SUMMED, in_order, read_settings, write_report
from jobs.training.step.statistics import RunningStatistics
from jobs.training.step.suspects import Suspects
from jobs.training.step.tuples import Tensors, added, assign, scaled

_AND, _AT_MOST = ops.LogicalAnd(), ops.LessEqual()
_LOSS = SUMMED.index("loss")


def twins(parameters: Sequence[Parameter], suffix: str) -> ParameterTuple:
    return ParameterTuple(
        Parameter(Tensor(np.zeros(p.shape), p.dtype), f"{p.name}/{suffix}", requires_grad=False)
        for p in parameters
    )


class Backward(nn.Cell):
    """One forward and backward pass, plus what the step's earlier passes left. Gives the loss with
    its terms, and the gradients."""

    def __init__(
        self, objective: Objective, weights: list[Parameter], *, accumulates: bool
    ) -> None:
        super().__init__(auto_prefix=False)
        self.objective = objective
        self.weights = ParameterTuple(weights)
        self.accumulates = accumulates
        if accumulates:
            self.sums = twins(weights, "sum")
            self.loss_sums = ParameterTuple(
                Parameter(Tensor(0, ms.float32), f"/{name}/sum", requires_grad=False)
                for name in ("loss", *objective.terms)
            )
        self.differentiate = ms.value_and_grad(self.seeded, None, self.weights, has_aux=True)

    def seeded(self, seed: Tensor, batch: Tensors) -> tuple[Tensor, Tensors]:
        loss, _, terms = self.objective(batch)
        return loss * seed, (loss,) + terms

    def construct(
        self, seed: Tensor, loss_weight: Tensor, batch: Tensors
    ) -> tuple[Tensors, Tensors]:
        (_, losses), gradients = self.differentiate(seed, batch)
        losses = scaled(losses, loss_weight)
        if self.accumulates:
            losses, gradients = added(losses, self.loss_sums), added(gradients, self.sums)
        return losses, gradients

    def clear(self, after: Tensor) -> None:
        if self.accumulates:
            for total in tuple(self.sums) + tuple(self.loss_sums):
                ops.assign(total, ops.depend(ops.zeros_like(total), after))


class EarlierPass(nn.Cell):
    """Any pass but the step's last. As a graph of its own, it frees its activations."""

    def __init__(self, backward: Backward) -> None:
        super().__init__(auto_prefix=False)
        self.backward = backward

    def construct(self, seed: Tensor, loss_weight: Tensor, *batch: Tensor) -> Tensor:
        losses, gradients = self.backward(seed, loss_weight, batch)
        assign(self.backward.sums, gradients)
        assign(self.backward.loss_sums, losses)
        return losses[0]


class StepCell(nn.Cell):
    def __init__(
        self,
        spec: JobSpec,
        model: Model,
        backward: Backward,
        statistics: RunningStatistics,
        optimizer: Optimizer,
        *,
        wide_norms: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        weights = [each.weight for each in optimizer.trained]
        sharded = [each.sharded for each in optimizer.trained]
        self.backward, self.statistics, self.update = backward, statistics, optimizer.cell
        self.norms = Norms(sharded, model.group, wide=wide_norms)
        self.clip = build_clip(spec.clip, weights, self.norms)
        self.global_norm = GlobalNorm(weights)
        self.measures_each = self.clip.needs_each_norm or self.norms.spans_ranks or wide_norms
        each_norm = [(position, 1) for position in range(len(weights))]
        stretches = {name: int(model.parameters[name].size) for name in statistics.names}
        for position, length in each_norm if self.measures_each else self.global_norm.stretches:
            stretches[optimizer.trained[position].name] = length
        self.suspects = Suspects(stretches, f"/suspects/{wide_norms}")
        self.scales_loss = spec.precision.loss_scale != 1
        self.has_ceiling = spec.recover is not None
        self.reduces = model.group.size > 1
        self.clips_first = self.reduces and clips_before_reduce(spec.clip)
        if self.reduces:
            self.reducer = Reducer([int(weight.size) for weight in weights], sharded, model.group)
            self.gather = ops.AllGather()

    def construct(self, vector: Tensor, *batch: Tensor) -> Tensor:
        """The numbers are those of "One step" in docs/spec.md."""
        settings = read_settings(vector, self.clip.settings_length)

        # 2. One forward and backward pass.
        losses, gradients = self.backward(settings["seed"], settings["loss_weight"], batch)
        settings["loss"], terms = losses[0], losses[1:]
        statistics, checks = self.statistics(losses[0])
        summed = in_order(SUMMED, settings) + checks + terms

        # 3. Divide by the loss scale.
        if self.scales_loss:
            gradients = scaled(gradients, settings["unscale"])

        if self.clips_first:
            # 4. Clip this device's gradient, and 5. reduce.
            gradients, of_the_clip, sizes = self.measure_and_clip(gradients, settings["clip"])
            gradients, summed = self.reducer(scaled(gradients, settings["reduce_weight"]), summed)
            of_the_clip = self.largest_of_all_ranks(of_the_clip, summed[_LOSS])
        else:
            # 5. Reduce, and 6. clip.
            if self.reduces:
                gradients, summed = self.reducer(gradients, summed)
            gradients, of_the_clip, sizes = self.measure_and_clip(gradients, settings["clip"])

        # 7. Update. The norm is taken before the clip, so it shows any non-finite gradient.
        report = write_report(of_the_clip, summed)
        self.backward.clear(report)
        # The loss's other terms must not skip a step.
        tested = write_report(of_the_clip, summed[: -len(terms)]) if terms else report
        is_sound = ops.isfinite(tested).all()
        if self.has_ceiling:
            is_sound = _AND(is_sound, _AT_MOST(summed[_LOSS], settings["ceiling"]))
        if is_sound:
            self.update(gradients, settings["update"])
            self.statistics.keep(statistics)
        else:
            self.suspects(statistics + (sizes,))
            self.statistics.restore()
        return report

    def measure_and_clip(
        self, gradients: Tensors, settings: Tensors
    ) -> tuple[Tensors, Tensors, Tensor]:
        """The last result is what the global norm was made of."""
        if self.measures_each:
            sizes = self.norms(gradients)
            total = self.norms.of_tensor(sizes)
        else:
            sizes, total = self.global_norm(gradients)
        gradients, clipped, limit = self.clip(gradients, sizes, total, settings)
        numbers = {
            "grad_norm": total,
            "clip_threshold": limit,
            "clipped": clipped.astype(ms.float32),
        }
        return gradients, in_order(OF_THE_CLIP, numbers), sizes

    def largest_of_all_ranks(self, numbers: Tensors, after: Tensor) -> Tensors:
        by_rank = self.gather(ops.depend(ops.stack(numbers), after).expand_dims(0))
        # A maximum can drop a NaN.
        nans = ops.select(ops.isnan(by_rank), by_rank, ops.zeros_like(by_rank))
        return tuple(ops.unstack(by_rank.amax(0) + nans.sum(0)))
