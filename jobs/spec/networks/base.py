"""What every built-in network tells shape inference."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

from pydantic import Field

from jobs.spec.base import Count, Number, SpecModel
from jobs.spec.errors import SpecError
from jobs.spec.feed import Feed, Shape, TensorSpec
from jobs.spec.layers import Layer
from jobs.spec.layers.spatial import Windowed
from jobs.spec.networks.channels import refuse_channels_last
from jobs.spec.shapes import Architecture, LayerPlan, plan_layers

Depth = Annotated[int, Field(ge=1, le=64), Number]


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

    def plan(
        self, layers: Sequence[Layer], shape: Shape, prefix: str = "", ids: TensorSpec | None = None
    ) -> tuple[LayerPlan, ...]:
        """Plan layers of the network's own. The user wrote none, so errors cannot point at them."""
        try:
            return plan_layers(layers, shape, field="network.layers", prefix=prefix, ids=ids)
        except SpecError as error:
            raise SpecError(
                "network.type",
                f"{self.type} does not fit rows of {list(shape)}: {error.errors[0].message}",
            ) from None


def describe(tensors: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{each.name!r} ({each.dtype} {list(each.shape)})" for each in tensors)


def entry_shape(source: TensorSpec, layers: Sequence[Layer]) -> Shape:
    """Rows of [height, width] count as one channel where the first layer wants an image."""
    wants_image = isinstance(layers[0], Windowed) and len(layers[0].axes) == 2
    if wants_image:
        refuse_channels_last(source, "data.inputs")
    return (1, *source.shape) if wants_image and len(source.shape) == 2 else source.shape


class NamedLayerList(BuiltInNetwork):
    """A network that stands for a list of layers."""

    output_field: ClassVar[str] = "network.classes"

    @abstractmethod
    def expand(self, feed: Feed) -> Sequence[Layer]: ...

    def architecture(self, feed: Feed) -> Architecture:
        source, layers = self.only_input(feed), self.expand(feed)
        plans = self.plan(layers, entry_shape(source, layers))
        return Architecture(
            layers=plans, output_shape=plans[-1].output_shape, output_field=self.output_field
        )


class ImageClassifier(NamedLayerList):
    classes: Count | None = None
    """The number of outputs; by default, the target's classes."""

    def resolved(self, feed: Feed) -> Self:
        source = self.only_input(feed)
        if len(source.shape) not in (2, 3):
            raise SpecError(
                "network.type",
                f"{self.type} takes images of [channels, height, width] or [height, width], but "
                f"gets {describe([source])}; an mlp takes rows of any shape",
            )
        classes = self.classes or count_classes(feed, "network.classes")
        return self.model_copy(update={"classes": classes})


def count_classes(feed: Feed, field: str) -> int:
    """The number of classes that the target shows."""
    if feed.class_names:
        return len(feed.class_names)
    if feed.target.dtype != "int32" or feed.target.maximum is None:
        raise SpecError(
            field, f"is needed, since it does not follow from the target {feed.target.name!r}"
        )
    return max(int(feed.target.maximum) + 1, 1)
