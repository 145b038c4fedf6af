"""Running statistics. The forward pass updates them in place, so a skipped step puts them back."""

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from jobs.training.models.model import Model
from jobs.training.runtime.parameters import overwrite
from jobs.training.step.tuples import Tensors, assign, flatten, unflatten

_SUM = ops.ReduceSum()


class _Pool(nn.Cell):
    """Statistics of one type as one vector, so that a step spends four operators on them all."""

    def __init__(self, current: list[Parameter]) -> None:
        super().__init__(auto_prefix=False)
        self.current = ParameterTuple(current)
        zeros = Tensor(np.zeros(sum(int(each.size) for each in current)), current[0].dtype)
        self.kept = Parameter(zeros, f"{current[0].name}/kept", requires_grad=False)

    def construct(self, after: Tensor) -> Tensor:
        return flatten(tuple(map(ops.partial(_once_there_is, after), self.current)))


def _once_there_is(after: Tensor, tensor: Tensor) -> Tensor:
    return ops.depend(tensor, after)


def _check(values: Tensor) -> Tensor:
    return _SUM(ops.cast(values, ms.float32) * 0)


class RunningStatistics(nn.Cell):
    def __init__(self, model: Model) -> None:
        super().__init__(auto_prefix=False)
        by_type: dict[ms.Type, list[str]] = {}
        for name in model.statistics:
            by_type.setdefault(model.parameters[name].dtype, []).append(name)
        pools = [_Pool([model.parameters[name] for name in names]) for names in by_type.values()]
        self.pools = nn.CellList(pools, auto_prefix=False)
        self.names = [name for names in by_type.values() for name in names]
        """In the order of the values that `construct` gives."""

    def construct(self, after: Tensor) -> tuple[Tensors, Tensors]:
        """The values, and numbers to sum: 0 where those are finite, and NaN elsewhere."""
        values: Tensors = ()
        checks: Tensors = ()
        for pool in self.pools:
            values = values + (pool(after),)
            checks = checks + (_check(values[-1]),)
        return values, checks

    def keep(self, values: Tensors) -> None:
        for i in range(len(self.pools)):
            ops.assign(self.pools[i].kept, values[i])

    def restore(self) -> None:
        for pool in self.pools:
            assign(pool.current, unflatten(pool.kept, pool.current))

    def keep_current(self) -> None:
        """On the host."""
        for pool in self.pools:
            overwrite(pool.kept, np.concatenate([each.asnumpy().ravel() for each in pool.current]))
