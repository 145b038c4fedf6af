"""The multi-scale Temporal Relation Network (Zhou et al., 2018)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

from jobs.spec.base import Count
from jobs.spec.errors import SpecError
from jobs.spec.feed import Feed, TensorSpec
from jobs.spec.layers import Activation, Conv, Dense, Flatten, Layer, Layers
from jobs.spec.networks.base import BuiltInNetwork, count_classes, describe, entry_shape
from jobs.spec.shapes import Architecture, LayerPlan, plan_layers

MAX_FRAMES = 32

_RELU = Activation(type="relu")
_BACKBONE: tuple[Layer, ...] = (
    *(Conv(type="conv2d", channels=16, kernel=3, stride=2, padding=1), _RELU),
    *(Conv(type="conv2d", channels=32, kernel=3, stride=2, padding=1), _RELU),
    *(Conv(type="conv2d", channels=64, kernel=3, stride=2, padding=1), _RELU),
)


class Trn(BuiltInNetwork):
    """Classifies a clip by summing what one head per scale k reads from k frames in time order."""

    type: Literal["trn"]
    backbone: Layers = _BACKBONE
    """Applied to each frame. By default, three 3×3 convolutions of stride 2, each with ReLU."""
    features: Count = 256
    """Per frame: a dense layer maps the backbone's flattened output to this many."""
    hidden: Count = 256
    """The units inside each head."""
    classes: Count | None = None
    """The number of outputs; by default, the target's classes."""

    def resolved(self, feed: Feed) -> Self:
        _clip_inputs(feed)
        classes = self.classes or count_classes(feed, "network.classes")
        return self.model_copy(update={"classes": classes})

    def architecture(self, feed: Feed) -> Architecture:
        assert self.classes is not None
        clip, combinations = _clip_inputs(feed)
        frames, frame = clip.shape[0], clip.model_copy(update={"shape": clip.shape[1:]})
        shape = entry_shape(frame, self.backbone)
        per_frame = plan_layers(self.backbone, shape, field="network.backbone", prefix="backbone.")
        per_frame += self.plan(
            [Flatten(name="flatten"), Dense(name="features", units=self.features)],
            per_frame[-1].output_shape,
        )
        plans = _repeated(per_frame, frames)
        head: list[Layer] = [
            *(_RELU, Dense(name="fc1", units=self.hidden)),
            *(_RELU, Dense(name="fc2", units=self.classes)),
        ]
        for scale in range(frames, 1, -1):
            subsets = min(combinations.shape[1], math.comb(frames, scale))
            plans += self.plan(head, (subsets, scale * self.features), f"scales.{scale}.")
        return Architecture(
            layers=plans, output_shape=(self.classes,), output_field="network.classes"
        )


def _clip_inputs(feed: Feed) -> tuple[TensorSpec, TensorSpec]:
    clip, combinations = feed.inputs[0], feed.inputs[-1]
    frames = clip.shape[0] if len(clip.shape) > 1 else 0
    if (
        [tensor.dtype for tensor in feed.inputs] != ["float32", "int32"]
        or not 2 <= frames <= MAX_FRAMES
        or len(combinations.shape) != 3
        or combinations.shape[::2] != (frames - 1, frames)
    ):
        raise SpecError(
            "data.sampler",
            f"trn takes 2 to {MAX_FRAMES} frames of [F, …] and integer combinations of "
            f"[F − 1, subsets, F], but gets {describe(feed.inputs)}; `{{type: frames}}` makes both "
            "from clips",
        )
    if (combinations.maximum or 0) >= frames or (combinations.minimum or 0) < -1:
        raise SpecError(
            "data.inputs",
            f"{combinations.name!r} may hold only the frames 0 to {frames - 1}, and -1 for none",
        )
    return clip, combinations


def _repeated(plans: Sequence[LayerPlan], repeats: int) -> tuple[LayerPlan, ...]:
    return tuple(
        replace(
            plan,
            repeats=repeats,
            branch=_repeated(plan.branch, repeats),
            shortcut=_repeated(plan.shortcut, repeats),
        )
        for plan in plans
    )
