"""Convolution as a product of spectra, which on a CPU can take a quarter of the direct one's time.

Along one axis, each frequency needs one complex product, which is three real ones (Gauss's trick).
So a correlation is `inverse @ ((signal @ x) * (taps @ w))` with real matrices, and in two
dimensions each is applied along both axes. All of it is matrix products, and so is its gradient.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mindspore import Tensor, nn, ops
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

# Fitted to `benchmarks.convolutions`. Timing each job instead would change its bits between runs.
_MULTIPLICATIONS_PER_STORED_VALUE = 30
_REQUIRED_GAIN = 1.15
# Larger spectra gain little, and would add much to the memory that a job needs.
_MOST_SPECTRUM_VALUES = 2**25


@dataclass(frozen=True)
class Axis:
    """A convolution along one axis."""

    size: int
    kernel: int
    padding: int
    stride: int
    dilation: int

    @property
    def starts(self) -> range:
        """Where each output's window begins."""
        reach = self.dilation * (self.kernel - 1)
        return range(-self.padding, self.size + self.padding - reach, self.stride)

    @property
    def period(self) -> int:
        """Wrapped around, one margin of zeros pads both ends."""
        return self.size + self.padding

    @property
    def products(self) -> int:
        return self.period + (self.period - 1) // 2

    def transforms(self) -> tuple[Matrix, Matrix, Matrix]:
        """For the signal, the taps and the output, each with a row per real product."""
        frequencies = np.arange(self.period // 2 + 1)
        paired = 2 * frequencies % self.period != 0

        def waves(places: range) -> tuple[Matrix, Matrix]:
            angles = 2 * np.pi / self.period * np.outer(frequencies, places)
            return np.cos(angles), np.sin(angles)

        def rows(first: Matrix, second: Matrix, third: Matrix) -> Matrix:
            return np.vstack([first, second[paired], third[paired]])

        cos, sin = waves(range(self.size))
        signal = rows(cos, sin, cos + sin)
        cos, sin = waves(range(0, self.kernel * self.dilation, self.dilation))
        taps = rows(cos, sin, cos - sin)
        cos, sin = (wave * (1 + paired[:, None]) / self.period for wave in waves(self.starts))
        return signal, taps, rows(cos - sin, cos + sin, sin)


def pays_off(axes: Sequence[Axis], rows: int, inputs: int, outputs: int) -> bool:
    """Estimates a forward and a backward pass, in multiplications, against im2col's."""
    height, width = axes
    products, storing = height.products * width.products, _MULTIPLICATIONS_PER_STORED_VALUE
    if products * (rows * inputs + rows * outputs + inputs * outputs) > _MOST_SPECTRUM_VALUES:
        return False

    def transform(high: int, wide: int) -> int:
        halfway = high * width.products
        return halfway * wide + products * high + (high * wide + halfway + products) * storing

    fourier = 3 * products * rows * inputs * outputs + 2 * (
        rows * inputs * transform(height.size, width.size)
        + rows * outputs * transform(len(height.starts), len(width.starts))
        + inputs * outputs * transform(height.kernel, width.kernel)
    )
    unfolded = rows * inputs * height.kernel * width.kernel * len(height.starts) * len(width.starts)
    return fourier * _REQUIRED_GAIN < 3 * unfolded * (outputs + storing)


class FourierConv2d(nn.Cell):
    """Takes the arguments of `ops.Conv2D`, in float32 and without groups."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        super().__init__()
        self.signal, self.taps, self.inverse = (
            tuple(Tensor(matrix.astype(np.float32)) for matrix in pair)
            for pair in zip(*(axis.transforms() for axis in axes), strict=True)
        )
        self.last_axis_first = ops.MatMul(transpose_b=True)
        self.first_axis_last = ops.MatMul(transpose_a=True)
        self.mix_channels = ops.BatchMatMul(transpose_b=True)

    def construct(self, x: Tensor, weight: Tensor) -> Tensor:
        y = self.mix_channels(self.spectra(x, self.signal), self.spectra(weight, self.taps))
        for matrix in self.inverse:
            y = self.first_axis_last(y.reshape(matrix.shape[0], -1), matrix)
        return y.reshape(x.shape[0], weight.shape[0], -1, self.inverse[1].shape[1])

    def spectra(self, planes: Tensor, matrices: tuple[Tensor, Tensor]) -> Tensor:
        """[a, b, height, width] becomes [products, a, b]."""
        x = planes
        for matrix in matrices[::-1]:
            x = self.last_axis_first(matrix, x.reshape(-1, matrix.shape[1]))
        return x.reshape(-1, planes.shape[0], planes.shape[1])
