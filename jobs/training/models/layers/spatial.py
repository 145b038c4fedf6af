"""Convolutions and pooling. The 1-D ones run as 2-D ones of height 1."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from jobs.spec.feed import Shape
from jobs.spec.layers.spatial import Conv, ConvTranspose, Pool, Windowed
from jobs.spec.shapes import LayerPlan
from jobs.training.models.layers.axes import Axis, direct_conv2d
from jobs.training.models.layers.base import BuildContext, LayerCell, Masks, widened
from jobs.training.models.layers.fourier import FourierConv2d, pays_off
from jobs.training.models.layers.unfolding import UnfoldedConv2d, can_unfold, is_thin


def _in_2d(values: Shape, height: int = 1) -> Shape:
    return (height, *values)[-2:]


class WindowedCell(LayerCell):
    def __init__(self, plan: LayerPlan, context: BuildContext) -> None:
        super().__init__(plan, context)
        layer = plan.layer
        assert isinstance(layer, Windowed)
        self.image_shape = (-1, plan.input_shape[0], *_in_2d(plan.input_shape[1:]))
        self.kernel = _in_2d(layer.per_axis(layer.kernel))
        vertical, horizontal = _in_2d(layer.per_axis(layer.padding), height=0)
        self.padding = (vertical, vertical, horizontal, horizontal)
        self.has_bias = len(plan.tensors) == 2

    def with_bias(self, y: Tensor) -> Tensor:
        return ops.bias_add(y, self.bias.astype(y.dtype)) if self.has_bias else y


class ConvCell(WindowedCell):
    def __init__(self, plan: LayerPlan, context: BuildContext) -> None:
        super().__init__(plan, context)
        layer = plan.layer
        assert isinstance(layer, Conv)
        self.weight_shape = (*self.weight.shape[:2], *self.kernel)
        stride, dilation = (_in_2d(layer.per_axis(n)) for n in (layer.stride, layer.dilation))
        by_axis = (self.image_shape[2:], self.kernel, self.padding[::2], stride, dilation)
        axes = tuple(Axis(*axis) for axis in zip(*by_axis, strict=True))
        rows, inputs = context.most_rows, plan.input_shape[0]
        has_choice = context.allows_fourier and layer.groups == 1
        by_fourier = has_choice and pays_off(axes, rows, inputs, layer.channels)
        if has_choice and (by_fourier or is_thin(axes, inputs)) and can_unfold(axes, rows, inputs):
            convolve = UnfoldedConv2d(axes)
        else:
            convolve = direct_conv2d(axes, layer.channels, layer.groups)
            context.convolves_directly = True
        self.convolve = FourierConv2d(axes, convolve) if by_fourier else convolve
        if by_fourier or isinstance(convolve, UnfoldedConv2d):
            way = "Fourier transform" if by_fourier else "matrix product"
            context.other_convolutions.setdefault(way, []).append(plan.name)

    def construct(self, x: Tensor, masks: Masks) -> Tensor:
        return self.with_bias(self.unbiased(x)).reshape(self.output_shape)

    def unbiased(self, x: Tensor) -> Tensor:
        weight = self.weight.astype(x.dtype).reshape(self.weight_shape)
        return self.convolve(x.reshape(self.image_shape), weight)


class PooledConvCell(nn.Cell):
    """A convolution and a max-pool. The bias is added last, where there are fewer values."""

    def __init__(self, conv: ConvCell, pool: "PoolCell") -> None:
        super().__init__(auto_prefix=False)
        self.conv, self.pool = conv, pool

    def construct(self, x: Tensor, masks: Masks) -> Tensor:
        pooled = self.pool.of_images(self.conv.unbiased(x))
        return self.conv.with_bias(pooled).reshape(self.pool.output_shape)


class ConvTransposeCell(WindowedCell):
    def __init__(self, plan: LayerPlan, context: BuildContext) -> None:
        super().__init__(plan, context)
        layer = plan.layer
        assert isinstance(layer, ConvTranspose)
        context.convolves_directly = True
        # The operator is a convolution's input gradient, so its "output channels" are our inputs.
        self.convolve = ops.Conv2DTranspose(
            plan.input_shape[0],
            self.kernel,
            pad_mode="pad",
            pad=self.padding,
            stride=layer.per_axis(layer.stride),
        )

    def construct(self, x: Tensor, masks: Masks) -> Tensor:
        size = x.shape[:1] + self.output_shape[1:]
        return self.with_bias(self.convolve(x, self.weight.astype(x.dtype), size))


class PoolCell(WindowedCell):
    def __init__(self, plan: LayerPlan, context: BuildContext) -> None:
        super().__init__(plan, context)
        layer = plan.layer
        assert isinstance(layer, Pool)
        self.takes_maximum = layer.type.startswith("max")
        self.pads = any(self.padding)
        # ops.pad could fill with -inf, but its CPU kernel hangs once two graphs have used it.
        margins = ((0, 0), (0, 0), self.padding[:2], self.padding[2:])
        self.pad = ops.Pad(margins)
        if self.pads and self.takes_maximum:
            inside = np.zeros((1, 1, *self.image_shape[2:]), np.float32)
            self.never_chosen = Tensor(np.pad(inside, margins, constant_values=-np.inf))
        pool = ops.MaxPool if self.takes_maximum else ops.AvgPool
        self.pool = pool(self.kernel, _in_2d(layer.strides), "valid")
        # Without AVX-512, MaxPool's gradient takes over three times as long as this on a CPU.
        self.keeps_places = self.takes_maximum and ms.get_context("device_target") == "CPU"
        if self.keeps_places:
            self.pool_with_places = ops.MaxPoolWithArgmax(self.kernel, _in_2d(layer.strides))

    def construct(self, x: Tensor, masks: Masks) -> Tensor:
        return self.of_images(x.reshape(self.image_shape)).reshape(self.output_shape)

    def of_images(self, x: Tensor) -> Tensor:
        if self.pads:
            x = self.pad(x)
            if self.takes_maximum:
                x = x + self.never_chosen.astype(x.dtype)
        if self.training and self.keeps_places:
            return self.pool_with_places(x)[0]
        return self.pool(widened(x)).astype(x.dtype)


class GlobalPoolCell(LayerCell):
    def __init__(self, plan: LayerPlan, context: BuildContext) -> None:
        super().__init__(plan, context)
        self.axes = tuple(range(2, len(plan.input_shape) + 1))
        self.pool = ops.ReduceMax() if plan.layer.type == "global_max_pool" else ops.ReduceMean()

    def construct(self, x: Tensor, masks: Masks) -> Tensor:
        return self.pool(x, self.axes)
