"""Convolution as a product of spectra, which on a CPU can take a quarter of the direct one's time.

Along one axis, each frequency needs one complex product, which is three real ones (Gauss's trick).
So a correlation is `inverse @ ((signal @ x) * (taps @ w))` with real matrices, and in two
dimensions each is applied along both axes. All of it is matrix products, and so is its gradient.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from mindspore import Tensor, nn, ops
from numpy.typing import NDArray

from jobs.training.models.layers.axes import Axis

Matrix = NDArray[np.float64]

# Fitted to `benchmarks.convolutions`. Timing each job instead would change its bits between runs.
_MULTIPLICATIONS_PER_STORED_VALUE = 30
# The estimate can be off by this much.
_REQUIRED_GAIN = 1.5
# Larger spectra gain little, and would add much to the memory that a job needs.
_MOST_SPECTRUM_VALUES = 2**25
# An axis's matrices grow with the square of its length.
_LONGEST_PERIOD = 144
# A value this many times smaller than the largest keeps only half of its bits in a spectrum.
_DROWNING_RATIO = 2**12
_OUTSTANDING_RATIO = 2**4
# A spectrum sums the whole image, so it overflows long before a window does.
_LARGEST_VALUE = 2.0**64


def transforms(axis: Axis) -> tuple[Matrix, Matrix, Matrix]:
    """For the signal, the taps and the output, each with a row per real product."""
    frequencies = np.arange(axis.period // 2 + 1)
    paired = 2 * frequencies % axis.period != 0

    def waves(places: range) -> tuple[Matrix, Matrix]:
        angles = 2 * np.pi / axis.period * np.outer(frequencies, places)
        return np.cos(angles), np.sin(angles)

    def rows(first: Matrix, second: Matrix, third: Matrix) -> Matrix:
        return np.vstack([first, second[paired], third[paired]])

    cos, sin = waves(range(axis.size))
    signal = rows(cos, sin, cos + sin)
    cos, sin = waves(range(0, axis.kernel * axis.dilation, axis.dilation))
    taps = rows(cos, sin, cos - sin)
    cos, sin = (wave * (1 + paired[:, None]) / axis.period for wave in waves(axis.starts))
    return signal, taps, rows(cos - sin, cos + sin, sin)


def pays_off(axes: Sequence[Axis], rows: int, inputs: int, outputs: int) -> bool:
    """Estimates a forward and a backward pass, in multiplications, against im2col's."""
    height, width = axes
    products, storing = height.products * width.products, _MULTIPLICATIONS_PER_STORED_VALUE
    if products * (rows * inputs + rows * outputs + inputs * outputs) > _MOST_SPECTRUM_VALUES:
        return False
    if max(height.period, width.period) > _LONGEST_PERIOD:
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


def would_drown(values: NDArray[np.float32]) -> bool:
    """A spectrum spreads the rounding error of the largest value over the whole image. That is
    harmless where tiny values are only the tail of the others, and not beside a fill value."""
    sizes = np.abs(values)
    largest = sizes.max()
    if not largest < _LARGEST_VALUE:
        return True
    exact = np.count_nonzero(sizes >= largest / _DROWNING_RATIO)
    drowned = np.count_nonzero(sizes > 0) - exact
    return drowned > exact - np.count_nonzero(sizes >= largest / _OUTSTANDING_RATIO)


class _ExactZeros(nn.Cell):
    """Rounding leaves noise where a window holds only zeros, and a ReLU would pass gradient there.
    Removing it corrects the value, not the function, so the gradient goes through untouched."""

    def construct(self, y: Tensor, occupied: Tensor) -> Tensor:
        return y * occupied

    def bprop(self, y: Tensor, occupied: Tensor, out: Tensor, dout: Tensor) -> tuple[Tensor, ...]:
        return dout, ops.zeros_like(occupied)


class FourierConv2d(nn.Cell):
    """Takes the arguments of `ops.Conv2D`, in float32 and without groups."""

    def __init__(self, axes: Sequence[Axis], directly: nn.Cell | ops.Primitive) -> None:
        super().__init__()
        self.signal, self.taps, self.inverse = (
            tuple(Tensor(matrix.astype(np.float32)) for matrix in pair)
            for pair in zip(*(transforms(axis) for axis in axes), strict=True)
        )
        self.last_axis_first = ops.MatMul(transpose_b=True)
        self.first_axis_last = ops.MatMul(transpose_a=True)
        self.mix_channels = ops.BatchMatMul(transpose_b=True)
        self.windows = tuple(Tensor(axis.windows) for axis in axes)
        self.exact_zeros = _ExactZeros()
        self.direct, self.directly = False, directly

    def construct(self, x: Tensor, weight: Tensor) -> Tensor:
        if self.direct:
            return self.directly(x, weight)
        y = self.mix_channels(self.spectra(x, self.signal), self.spectra(weight, self.taps))
        for matrix in self.inverse:
            y = self.first_axis_last(y.reshape(matrix.shape[0], -1), matrix)
        y = y.reshape(x.shape[0], weight.shape[0], -1, self.inverse[1].shape[1])
        return self.exact_zeros(y, ops.stop_gradient(self.occupied(x)))

    def occupied(self, x: Tensor) -> Tensor:
        """1 for each window that holds anything but zeros, else 0."""
        rows, channels, height, width = x.shape
        # Faster than a sum over the channels' axis.
        total = ops.bmm(ops.ones((rows, 1, channels), x.dtype), x.abs().reshape(rows, channels, -1))
        down, across = self.windows
        sums = ops.matmul(total.reshape(-1, width), across).reshape(rows, height, -1)
        sums = ops.bmm(ops.tile(down.T.expand_dims(0), (rows, 1, 1)), sums)
        return (sums != 0).astype(x.dtype).expand_dims(1)

    def spectra(self, planes: Tensor, matrices: tuple[Tensor, Tensor]) -> Tensor:
        """[a, b, height, width] becomes [products, a, b]."""
        x = planes
        for matrix in matrices[::-1]:
            x = self.last_axis_first(matrix, x.reshape(-1, matrix.shape[1]))
        return x.reshape(-1, planes.shape[0], planes.shape[1])


@contextmanager
def convolving_directly(layers: Sequence[FourierConv2d]) -> Iterator[None]:
    """A graph that is compiled meanwhile uses no spectra."""
    for layer in layers:
        layer.direct = True
    try:
        yield
    finally:
        for layer in layers:
            layer.direct = False
