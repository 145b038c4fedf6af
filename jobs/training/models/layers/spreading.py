"""Broadcasting and transposing for large tensors.

On a CPU, each operator that does either keeps 16 bytes of indices for every element of its result,
for as long as its graph lives. That made a language model's step take four times the memory.
Repeating the smaller operand first is also faster.
"""

import mindspore as ms
from mindspore import Tensor, nn, ops


class Spread(nn.Cell):
    """Repeats a tensor along its axes of size 1, where that is cheaper than leaving it to a sum or
    a product."""

    def __init__(self) -> None:
        super().__init__(auto_prefix=False)
        self.repeats = ms.get_context("device_target") == "CPU"

    def construct(self, x: Tensor, times: tuple[int, ...]) -> Tensor:
        return ops.tile(x, times) if self.repeats else x


class SwapMiddleAxes(nn.Cell):
    """Of four, one of which is short: `short`, 1 or 2, says which."""

    def __init__(self, short: int) -> None:
        super().__init__(auto_prefix=False)
        self.by_pieces = ms.get_context("device_target") == "CPU"
        self.apart, self.together = ops.Unstack(short), ops.Stack(3 - short)

    def construct(self, x: Tensor) -> Tensor:
        return self.together(self.apart(x)) if self.by_pieces else ops.transpose(x, (0, 2, 1, 3))


class Softmax(nn.Cell):
    """The gradient of MindSpore's own broadcasts, and `recompute` would keep the result of one with
    a `bprop`."""

    def __init__(self) -> None:
        super().__init__(auto_prefix=False)
        self.by_logarithm = ms.get_context("device_target") == "CPU"
        self.softmax = ops.LogSoftmax() if self.by_logarithm else ops.Softmax()

    def construct(self, x: Tensor) -> Tensor:
        return ops.exp(self.softmax(x)) if self.by_logarithm else self.softmax(x)
