"""The gradient clipping rules."""

from typing import Annotated, Literal

from pydantic import Field

from jobs.spec.base import Number, Positive, SpecModel


class NoClip(SpecModel):
    """Leaves gradients as they are."""

    type: Literal["none"]


class ClipRule(SpecModel):
    type: str
    when: Literal["after_reduce", "before_reduce"] = "after_reduce"
    """Clip the reduced gradient, or each device's own mean gradient."""


class GlobalNormClip(ClipRule):
    """Scales all gradients by c / max(‖g‖, c), the norm taken over all tensors."""

    type: Literal["global_norm"]
    max_norm: Positive
    """The threshold c."""


class TensorNormClip(ClipRule):
    """Scales each tensor by c / max(‖g‖, c), with its own norm."""

    type: Literal["tensor_norm"]
    max_norm: Positive
    """The threshold c."""


class ValueClip(ClipRule):
    """Clamps each element to ±c."""

    type: Literal["value"]
    max_value: Positive
    """The bound c."""


class PercentileClip(ClipRule):
    """AutoClip: global-norm clipping at a percentile of the norms so far, this step's included."""

    type: Literal["percentile"]
    percentile: Annotated[float, Field(ge=0, le=100), Number] = 10.0
    """From 0 to 100, interpolated linearly."""


class AdaptiveClip(ClipRule):
    """AGC: holds each unit's gradient norm to a multiple of its weight norm."""

    type: Literal["adaptive"]
    ratio: Positive = 0.01
    """The multiple. A unit is a slice along the first axis, or the whole of a vector."""
    eps: Positive = 1e-3
    """The least weight norm assumed, so that weights at zero can move."""


Clip = Annotated[
    NoClip | GlobalNormClip | TensorNormClip | ValueClip | PercentileClip | AdaptiveClip,
    Field(discriminator="type"),
]


def clips_before_reduce(clip: Clip) -> bool:
    return isinstance(clip, ClipRule) and clip.when == "before_reduce"
