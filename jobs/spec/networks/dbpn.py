"""The Deep Back-Projection Network for super-resolution (Haris et al., 2018)."""

from typing import Literal

from jobs.spec.base import Count
from jobs.spec.errors import SpecError
from jobs.spec.feed import Feed, Shape
from jobs.spec.layers import Conv, ConvTranspose, Layer, Prelu
from jobs.spec.networks.base import BuiltInNetwork, Depth, describe
from jobs.spec.shapes import Architecture, LayerPlan

_PADDING = 2


class Dbpn(BuiltInNetwork):
    """Enlarges an image by projecting features up and down, and correcting by what that loses."""

    type: Literal["dbpn"]
    features: Count = 128
    """The channels of the first, 3×3 convolution."""
    channels: Count = 32
    """The channels of every projection."""
    stages: Depth = 4
    """How many up projections; a down projection lies between each two."""

    def architecture(self, feed: Feed) -> Architecture:
        image, target = self._images(feed)
        scale = target[-1] // image[-1]
        window = {"kernel": scale + 2 * _PADDING, "stride": scale, "padding": _PADDING}
        conv = {"name": "conv", "channels": self.channels} | window
        enlarge = ConvTranspose.model_validate(conv)
        shrink = Conv.model_validate(conv | {"type": "conv2d"})
        small, large = (self.channels, *image[1:]), (self.channels, *target[1:])

        stem: list[Layer] = [
            Conv(type="conv2d", name="conv1", channels=self.features, kernel=3, padding=1),
            Prelu(name="prelu1"),
            Conv(type="conv2d", name="conv2", channels=self.channels, kernel=1),
            Prelu(name="prelu2"),
        ]
        plans = self.plan(stem, image, "stem.")
        for stage in range(self.stages):
            if stage:
                plans += self._projection(f"down.{stage - 1}.", shrink, enlarge, large)
            plans += self._projection(f"up.{stage}.", enlarge, shrink, small)
        head = Conv(type="conv2d", name="head", channels=target[0], kernel=3, padding=1)
        plans += self.plan([head], (self.stages * self.channels, *target[1:]))
        return Architecture(layers=plans, output_shape=target, output_field="loss.type")

    def _projection(
        self, prefix: str, there: Layer, back: Layer, shape: Shape
    ) -> tuple[LayerPlan, ...]:
        plans: tuple[LayerPlan, ...] = ()
        for name, layer in (("project", there), ("back", back), ("correct", there)):
            plans += self.plan([layer, Prelu(name="prelu")], shape, f"{prefix}{name}.")
            shape = plans[-1].output_shape
        return plans

    def _images(self, feed: Feed) -> tuple[Shape, Shape]:
        """The input's and the target's [channels, height, width]."""
        tensors = [self.only_input(feed), feed.target]
        if all(len(tensor.shape) in (2, 3) for tensor in tensors):
            image, target = ((1, *tensor.shape)[-3:] for tensor in tensors)
            scale = target[-1] // image[-1]
            if scale > 1 and target[1:] == (scale * image[1], scale * image[2]):
                return image, target
        raise SpecError(
            "data.sampler",
            "dbpn takes an image, and a target that is a whole number of times as high and as "
            f"wide, but gets {describe(tensors)}; `{{type: low_resolution}}` makes such pairs",
        )
