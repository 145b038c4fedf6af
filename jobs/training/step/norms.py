"""Euclidean norms that stay exact on large tensors, and span the shards of split ones."""

from collections.abc import Sequence

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from jobs.training.runtime.group import Group
from jobs.training.step.tuples import Tensors, flatten, picked

_TINY = float(np.finfo(np.float32).tiny)
# Up to this size, copying a tensor costs less than launching operators for it.
_SMALL = 2**13
_SUM, _SQRT, _RESHAPE = ops.ReduceSum(), ops.Sqrt(), ops.Reshape()


def _row_squares(tensor: Tensor) -> Tensor:
    squares = tensor * tensor  # On a CPU, twice as fast as ops.Square.
    return _SUM(_RESHAPE(squares, (tensor.shape[0], -1)), 1) if tensor.ndim > 1 else squares


def _sum_of_squares(tensor: Tensor) -> Tensor:
    # Rows first: one running sum, as in ops.L2Loss, is 4% off at 20 million elements.
    return _SUM(_row_squares(tensor))


def _largest(matrix: Tensor) -> Tensor:
    """Of each row, as a column that can be divided by."""
    return ops.abs(matrix).amax(1).expand_dims(1) + _TINY


def _wide_norm(tensor: Tensor) -> Tensor:
    largest = _largest(tensor.reshape(1, -1)).reshape(())
    return _SQRT(_sum_of_squares(tensor / largest)) * largest


class GlobalNorm(nn.Cell):
    """The norm of all tensors together, in fewer operators than `Norms` needs for it."""

    def __init__(self, like: Sequence[Parameter]) -> None:
        super().__init__()
        self.small = tuple(i for i, each in enumerate(like) if each.size <= _SMALL or each.ndim < 2)
        self.large = tuple(i for i in range(len(like)) if i not in self.small)
        self.stretches = [(i, int(like[i].size)) for i in self.small]
        self.stretches += [(i, like[i].shape[0]) for i in self.large]
        """Each tensor's position, and how many of the squares are its own."""

    def construct(self, tensors: Tensors) -> tuple[Tensor, Tensor]:
        """The squares that it has summed, and the norm."""
        parts = picked(tensors, self.large)
        if self.small:
            parts = (flatten(picked(tensors, self.small)),) + parts
        squares = ops.concat(tuple(map(_row_squares, parts)))
        return squares, _SQRT(_SUM(squares))


class Norms(nn.Cell):
    """Takes one tensor per parameter; gives a vector of the whole tensors' norms.

    Every norm of the step is the root of `_row_squares`, summed. Squares overflow float32 from
    about 1e19, so `wide` first divides by the largest element. That costs two more passes, and is
    used only to repeat a step whose norm came out infinite.
    """

    def __init__(self, sharded: Sequence[bool], group: Group, *, wide: bool = False) -> None:
        super().__init__()
        self.wide = wide
        self.spans_ranks = group.size > 1 and any(sharded)
        if self.spans_ranks:
            self.sharded = Tensor(np.array(sharded))
            self.gather = ops.AllGather()

    def construct(self, tensors: Tensors, after: Tensor | None = None) -> Tensor:
        """`after` orders the collective. MindSpore can drop a dependency put on a parameter."""
        if self.wide:
            norms = ops.stack(tuple(map(_wide_norm, tensors)))
        else:
            # A small network's step is mostly the cost of launching operators, so one root for all.
            norms = _SQRT(ops.stack(tuple(map(_sum_of_squares, tensors))))
        if not self.spans_ranks:
            return norms
        own = norms.expand_dims(0)
        by_rank = self.gather(own if after is None else ops.depend(own, after))
        return ops.select(self.sharded, self.of_rows(by_rank.transpose(1, 0)), norms)

    def on_any_rank(self, flag: Tensor, after: Tensor) -> Tensor:
        """A flag that each rank has worked out from its own shards, as 0 or 1 for all of them."""
        flag = flag.astype(ms.float32)
        if not self.spans_ranks:
            return flag
        return self.gather(ops.depend(flag, after).reshape(1)).amax()

    def of_tensor(self, tensor: Tensor) -> Tensor:
        return _wide_norm(tensor) if self.wide else _SQRT(_sum_of_squares(tensor))

    def of_rows(self, matrix: Tensor) -> Tensor:
        if not self.wide:
            return _SQRT(_row_squares(matrix))
        largest = _largest(matrix)
        return _SQRT(_row_squares(matrix / largest)) * largest.reshape(-1)
