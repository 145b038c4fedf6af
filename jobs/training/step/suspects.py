"""Names the tensor that made a step non-finite, at no cost to the steps that are finite."""

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from jobs.training.runtime.group import Group
from jobs.training.step.tuples import Tensors


def _as_float(tensor: Tensor) -> Tensor:
    return ops.cast(tensor, ms.float32)


class Suspects(nn.Cell):
    """A skipped step leaves vectors here, with a stretch for each suspect."""

    def __init__(self, stretches: dict[str, int], name: str) -> None:
        """`stretches` has the length of each, in order."""
        super().__init__(auto_prefix=False)
        self._names, self._starts = list(stretches), np.cumsum([0, *stretches.values()])
        self.values = Parameter(np.zeros(self._starts[-1], np.float32), name, requires_grad=False)

    def construct(self, vectors: Tensors) -> None:
        ops.assign(self.values, ops.concat(tuple(map(_as_float, vectors))))

    def non_finite(self, group: Group) -> set[str]:
        """On any rank. A collective."""
        counts = np.append(0, np.cumsum(~np.isfinite(self.values.asnumpy())))
        found = group.sum(np.diff(counts[self._starts]).astype(np.float64))
        return {name for name, count in zip(self._names, found, strict=True) if count}
