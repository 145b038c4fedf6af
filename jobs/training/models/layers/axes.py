"""A convolution's geometry, which all ways to compute it share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mindspore import ops
from numpy.typing import NDArray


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
    def windows(self) -> NDArray[np.float32]:
        """[size, outputs], with a 1 where an output's window has that input."""
        taps = np.array(self.starts)[:, None] + self.dilation * np.arange(self.kernel)
        return np.array([(taps == place).sum(1) for place in range(self.size)], np.float32)

    @property
    def period(self) -> int:
        """Of its spectrum. Wrapped around, one margin of zeros pads both ends."""
        return self.size + self.padding

    @property
    def products(self) -> int:
        return self.period + (self.period - 1) // 2


def direct_conv2d(axes: Sequence[Axis], channels: int, groups: int = 1) -> ops.Conv2D:
    height, width = axes
    return ops.Conv2D(
        channels,
        (height.kernel, width.kernel),
        pad_mode="pad",
        pad=(height.padding, height.padding, width.padding, width.padding),
        stride=(height.stride, width.stride),
        dilation=(height.dilation, width.dilation),
        group=groups,
    )
