"""The clip rules.

A rule takes the gradients, each one's norm if it `needs_each_norm`, the global norm and its
host-side settings. It returns the clipped gradients, whether any changed, and the global threshold
if it has one of its own.
"""

import bisect
import math
from array import array
from collections.abc import Mapping, Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from jobs.spec import clipping as specs
from jobs.training.runtime.group import Array
from jobs.training.step.norms import Norms
from jobs.training.step.tuples import Tensors, scaled, times

Clipped = tuple[Tensors, Tensor, Tensor]

_LARGEST = float(np.finfo(np.float32).max)
_TINY = float(np.finfo(np.float32).tiny)


def _factor(norm: Tensor, limit: Tensor) -> Tensor:
    """Exactly 1 within the limit, also when both are 0."""
    return (limit + _TINY) / (ops.maximum(norm, limit) + _TINY)


def _largest(gradient: Tensor) -> Tensor:
    return ops.abs(gradient).amax()


def _clamped(limit: Tensor, gradient: Tensor) -> Tensor:
    return ops.minimum(ops.maximum(gradient, -limit), limit)


class Rule(nn.Cell):
    needs_each_norm = False
    settings_length = 0

    def __init__(self, limit: float = 0) -> None:
        super().__init__(auto_prefix=False)
        self.limit = Tensor(limit, ms.float32)


class Unclipped(Rule):
    def construct(
        self, gradients: Tensors, norms: Tensor, total: Tensor, settings: Tensors
    ) -> Clipped:
        return gradients, self.limit, self.limit


class ByGlobalNorm(Rule):
    def construct(
        self, gradients: Tensors, norms: Tensor, total: Tensor, settings: Tensors
    ) -> Clipped:
        return scaled(gradients, _factor(total, self.limit)), total > self.limit, self.limit


class ByTensorNorm(Rule):
    needs_each_norm = True

    def construct(
        self, gradients: Tensors, norms: Tensor, total: Tensor, settings: Tensors
    ) -> Clipped:
        factors = ops.unstack(_factor(norms, self.limit))
        clipped = map(times, factors, gradients)
        return tuple(clipped), (norms > self.limit).any(), self.limit


class ByValue(Rule):
    def __init__(self, limit: float, norms: Norms) -> None:
        super().__init__(limit)
        self.norms = norms

    def construct(
        self, gradients: Tensors, norms: Tensor, total: Tensor, settings: Tensors
    ) -> Clipped:
        largest = ops.stack(tuple(map(_largest, gradients))).amax()
        clipped = map(ops.partial(_clamped, self.limit), gradients)
        return tuple(clipped), self.norms.on_any_rank(largest > self.limit, norms), self.limit


class ByPercentile(Rule):
    """Finishes the percentile that NormHistory began, now that this step's norm is known."""

    settings_length = 4

    def construct(
        self, gradients: Tensors, norms: Tensor, total: Tensor, settings: Tensors
    ) -> Clipped:
        below, middle, above, fraction = settings
        lower = ops.minimum(ops.maximum(total, below), middle)
        upper = ops.minimum(ops.maximum(total, middle), above)
        limit = lower + (upper - lower) * fraction
        return scaled(gradients, _factor(total, limit)), total > limit, limit


class NormHistory:
    """The norms of all updates so far, sorted."""

    _KEY = "/norm_history"

    def __init__(self, percentile: float) -> None:
        self._share = percentile / 100
        self.norms = array("f")

    def state_dict(self) -> dict[str, Array]:
        return {self._KEY: np.array(self.norms, np.float32)}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """A checkpoint of a job with another clip rule has no history."""
        self.norms = array("f", state.get(self._KEY, ()))

    def add(self, norm: float) -> None:
        bisect.insort(self.norms, norm)

    def settings(self) -> list[float]:
        """Once x is inserted, the k-th smallest is x clamped between today's (k-1)-th and k-th.
        So three neighbours are all that the step cell needs of the history."""
        fraction, k = math.modf(self._share * len(self.norms))
        return [*(self._kth(int(k) + offset) for offset in (-1, 0, 1)), fraction]

    def _kth(self, k: int) -> float:
        if k < 0:
            return 0
        return self.norms[k] if k < len(self.norms) else _LARGEST


class ByUnitRatio(Rule):
    """Adaptive gradient clipping (Brock et al., 2021)."""

    needs_each_norm = True

    def __init__(
        self, spec: specs.AdaptiveClip, weights: Sequence[Parameter], norms: Norms
    ) -> None:
        super().__init__()
        self.ratio, self.eps = spec.ratio, spec.eps
        self.weights = ParameterTuple(weights)
        self.norms = norms

    def construct(
        self, gradients: Tensors, norms: Tensor, total: Tensor, settings: Tensors
    ) -> Clipped:
        # The dependency keeps the collectives of sharded norms in one order on all ranks.
        weight_norms = self.norms(self.weights, norms)
        clipped: Tensors = ()
        changed: Tensors = ()
        norms_each, weight_norms_each = ops.unstack(norms), ops.unstack(weight_norms)
        for i in range(len(gradients)):
            gradient, norm, weight_norm = gradients[i], norms_each[i], weight_norms_each[i]
            if gradient.ndim > 1:
                norm, weight_norm = self.per_unit(gradient), self.per_unit(self.weights[i])
            limit = ops.maximum(weight_norm, self.eps) * self.ratio
            clipped = clipped + (gradient * _factor(norm, limit),)
            changed = changed + ((norm > limit).astype(ms.float32).amax(),)
        anywhere = self.norms.on_any_rank(ops.stack(changed).amax(), weight_norms)
        return clipped, anywhere, self.limit

    def per_unit(self, tensor: Tensor) -> Tensor:
        norms = self.norms.of_rows(tensor.reshape(tensor.shape[0], -1))
        return norms.reshape((-1,) + (1,) * (tensor.ndim - 1))


def build_clip(spec: specs.Clip, weights: Sequence[Parameter], norms: Norms) -> Rule:
    match spec:
        case specs.NoClip():
            return Unclipped()
        case specs.GlobalNormClip():
            return ByGlobalNorm(spec.max_norm)
        case specs.TensorNormClip():
            return ByTensorNorm(spec.max_norm)
        case specs.ValueClip():
            return ByValue(spec.max_value, norms)
        case specs.PercentileClip():
            return ByPercentile()
        case specs.AdaptiveClip():
            return ByUnitRatio(spec, weights, norms)
