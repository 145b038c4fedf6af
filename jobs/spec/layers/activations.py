"""Activation functions."""

from typing import Annotated, Literal

from pydantic import Field

from jobs.spec.base import Number
from jobs.spec.feed import Shape
from jobs.spec.layers.base import BaseLayer
from jobs.spec.tensors import Initializer, TensorPlan

Slope = Annotated[float, Field(ge=-1000, le=1000), Number]


class Activation(BaseLayer):
    """An activation with no settings. `softmax` works over the last axis."""

    type: Literal["relu", "elu", "silu", "tanh", "sigmoid", "softplus", "softmax"]


class Gelu(BaseLayer):
    """The Gaussian error linear unit."""

    type: Literal["gelu"] = "gelu"
    approximate: Literal["none", "tanh"] = "none"
    """`tanh` is the form that MindSpore uses by default."""


class LeakyRelu(BaseLayer):
    """A ReLU that lets some of a negative input through."""

    type: Literal["leaky_relu"] = "leaky_relu"
    negative_slope: Slope = 0.01
    """The factor for negative inputs."""


class Prelu(BaseLayer):
    """A leaky ReLU with a learned slope."""

    type: Literal["prelu"] = "prelu"
    per_channel: bool = False
    """One slope for each channel instead of one in all."""
    init: Slope = 0.25
    """Where the slope starts."""

    def tensors(self, shape: Shape) -> list[TensorPlan]:
        initializer = Initializer(distribution="constant", scale=self.init)
        slopes = shape[:1] if self.per_channel else (1,)
        return [TensorPlan(name="weight", shape=slopes, initializer=initializer)]
