"""A multilayer perceptron."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field

from jobs.spec.base import Count, Share
from jobs.spec.feed import Feed
from jobs.spec.layers import Activation, Dense, Dropout, Flatten, Gelu, Layer, Reshape
from jobs.spec.networks.base import NamedLayerList, count_classes


class Mlp(NamedLayerList):
    """Dense layers over the flattened row: fc1, fc2 and so on, then head."""

    type: Literal["mlp"]
    hidden: Annotated[tuple[Count, ...], Field(max_length=64)] = (256, 128)
    """The units of each hidden layer. None at all gives a linear model."""
    activation: Literal["relu", "gelu", "silu", "elu", "tanh", "sigmoid"] = "relu"
    """After each hidden layer."""
    dropout: Share = 0.0
    """The share dropped after each activation."""
    outputs: Count | None = None
    """By default, the target's classes if it is one label, or else its size."""
    output_field = "network.outputs"

    def resolved(self, feed: Feed) -> Self:
        outputs = self.outputs or math.prod(feed.target.shape)
        if self.outputs is None and outputs == 1 and feed.target.dtype == "int32":
            outputs = count_classes(feed, self.output_field)
        return self.model_copy(update={"outputs": outputs})

    def expand(self, feed: Feed) -> list[Layer]:
        assert self.outputs is not None
        activation = Gelu() if self.activation == "gelu" else Activation(type=self.activation)
        layers: list[Layer] = [Flatten()]
        for number, units in enumerate(self.hidden, start=1):
            layers += [Dense(name=f"fc{number}", units=units), activation]
            if self.dropout:
                layers.append(Dropout(p=self.dropout))
        layers.append(Dense(name="head", units=self.outputs))
        if len(feed.target.shape) > 1 and math.prod(feed.target.shape) == self.outputs:
            layers.append(Reshape(shape=feed.target.shape))
        return layers
