"""What every built-in network tells shape inference."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

from jobs.spec.base import SpecModel
from jobs.spec.errors import SpecError
from jobs.spec.feed import Feed, Shape, TensorSpec
from jobs.spec.layers import Layer
from jobs.spec.layers.spatial import Windowed
from jobs.spec.shapes import Architecture, plan_layers


class BuiltInNetwork(SpecModel):
    type: str

    def resolved(self, feed: Feed) -> Self:
        """With the sizes that follow from the data filled in."""
        return self

    @abstractmethod
    def architecture(self, feed: Feed) -> Architecture:
        """Called on the resolved network. Raises SpecError if the data does not suit it."""

    def only_input(self, feed: Feed) -> TensorSpec:
        if len(feed.inputs) != 1:
            names = ", ".join(tensor.name for tensor in feed.inputs)
            raise SpecError(
                "data.inputs", f"a {self.type} network takes one input, but gets: {names}"
            )
        return feed.inputs[0]


def entry_shape(source: TensorSpec, layers: Sequence[Layer]) -> Shape:
    """Rows of [height, width] count as one channel where the first layer wants an image."""
    wants_image = isinstance(layers[0], Windowed) and len(layers[0].axes) == 2
    return (1, *source.shape) if wants_image and len(source.shape) == 2 else source.shape


class NamedLayerList(BuiltInNetwork):
    """A network that stands for a list of layers."""

    @abstractmethod
    def expand(self, feed: Feed) -> Sequence[Layer]: ...

    def architecture(self, feed: Feed) -> Architecture:
        source, layers = self.only_input(feed), self.expand(feed)
        try:
            plans = plan_layers(layers, entry_shape(source, layers), field="layers")
        except SpecError as error:
            # The user wrote no layers, so a path into them would point at nothing.
            raise SpecError(
                "network.type",
                f"{self.type} does not fit rows of {list(source.shape)}: {error.errors[0].message}",
            ) from None
        return Architecture(
            layers=plans, output_shape=plans[-1].output_shape, output_field="network.classes"
        )


def count_classes(feed: Feed, field: str) -> int:
    """The number of classes that the target shows."""
    if feed.class_names:
        return len(feed.class_names)
    if feed.target.dtype != "int32" or feed.target.maximum is None:
        raise SpecError(
            field, f"is needed, since it does not follow from the target {feed.target.name!r}"
        )
    return max(int(feed.target.maximum) + 1, 1)
