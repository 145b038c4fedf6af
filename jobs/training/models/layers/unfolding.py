"""Convolution as a matrix product with the input's windows.

It is no faster than oneDNN's. But a network without any of oneDNN's convolutions keeps AVX-512 for
its other operators: see `tune_for_convolutions`.
"""

import math
from collections.abc import Sequence

from mindspore import Tensor, nn, ops

from jobs.training.models.layers.axes import Axis

# As in a first layer, on an image's colours.
_LARGEST_THIN_WINDOW = 75
_MOST_UNFOLDED_VALUES = 2**25


def can_unfold(axes: Sequence[Axis], rows: int, inputs: int) -> bool:
    values = math.prod(axis.kernel * len(axis.starts) for axis in axes)
    return rows * inputs * values <= _MOST_UNFOLDED_VALUES


def is_thin(axes: Sequence[Axis], inputs: int) -> bool:
    return inputs * math.prod(axis.kernel for axis in axes) <= _LARGEST_THIN_WINDOW


class UnfoldedConv2d(nn.Cell):
    """Takes the arguments of `ops.Conv2D`, without groups."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        super().__init__()
        self.kernel, self.dilation, self.padding, self.stride = zip(
            *((axis.kernel, axis.dilation, axis.padding, axis.stride) for axis in axes), strict=True
        )
        self.size = tuple(len(axis.starts) for axis in axes)
        self.multiply = ops.BatchMatMul()

    def construct(self, x: Tensor, weight: Tensor) -> Tensor:
        rows, channels = x.shape[0], weight.shape[0]
        windows = ops.unfold(x, self.kernel, self.dilation, self.padding, self.stride)
        for_each_row = ops.tile(ops.reshape(weight, (1, channels, -1)), (rows, 1, 1))
        return ops.reshape(self.multiply(for_each_row, windows), (rows, channels) + self.size)
