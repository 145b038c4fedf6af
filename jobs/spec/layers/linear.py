"""Dense, embedding and recurrent layers."""

from typing import Annotated, Literal

from pydantic import Field

from jobs.spec.base import Count, Number
from jobs.spec.feed import Shape
from jobs.spec.layers.base import BaseLayer
from jobs.spec.tensors import Initializer, TensorPlan, uniform_by_fan_in


class Dense(BaseLayer):
    """A linear map of the last axis. Its weight is [units, inputs]."""

    type: Literal["dense"] = "dense"
    units: Count
    """The size of the output's last axis."""
    bias: bool = True
    """Add a learned offset."""
    shard: bool = False
    """Split the units across the devices, in `hybrid_parallel` mode."""

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.units)

    def tensors(self, shape: Shape) -> list[TensorPlan]:
        shapes: dict[str, Shape] = {"weight": (self.units, shape[-1])}
        if self.bias:
            shapes["bias"] = (self.units,)
        initializer = uniform_by_fan_in(shape[-1])
        return [
            TensorPlan(name=name, shape=size, initializer=initializer, sharded=self.shard)
            for name, size in shapes.items()
        ]


class Embedding(BaseLayer):
    """Looks up a vector for each integer, as a new last axis."""

    type: Literal["embedding"] = "embedding"
    vocabulary: Count
    """How many ids there are, counted from 0."""
    units: Count
    """The length of each vector."""
    shard: bool = False
    """Split the vocabulary across the devices, in `hybrid_parallel` mode."""

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape, self.units)

    def tensors(self, shape: Shape) -> list[TensorPlan]:
        return [
            TensorPlan(
                name="weight",
                shape=(self.vocabulary, self.units),
                initializer=Initializer(distribution="normal", scale=1),
                sharded=self.shard,
            )
        ]


class Lstm(BaseLayer):
    """An LSTM over rows of [time, features], starting from a zero state."""

    type: Literal["lstm"] = "lstm"
    units: Count
    """The size of the state, per direction."""
    num_layers: Annotated[int, Field(ge=1, le=32), Number] = 1
    """How many are stacked."""
    bidirectional: bool = False
    """Also read backwards, which doubles the output."""
    output: Literal["sequence", "last"] = "sequence"
    """The output at every time, or each direction's final state."""

    @property
    def width(self) -> int:
        return self.units * (2 if self.bidirectional else 1)

    def output_shape(self, shape: Shape) -> Shape:
        self.require_axes(shape, "time", "features", hint="add an embedding or a reshape before it")
        return (self.width,) if self.output == "last" else (shape[0], self.width)

    def tensors(self, shape: Shape) -> list[TensorPlan]:
        gates, initializer = 4 * self.units, uniform_by_fan_in(self.units)
        return [
            TensorPlan(name=f"{name}_l{depth}{direction}", shape=size, initializer=initializer)
            for depth in range(self.num_layers)
            for direction in (("", "_reverse") if self.bidirectional else ("",))
            for name, size in (
                ("weight_ih", (gates, self.width if depth else shape[-1])),
                ("weight_hh", (gates, self.units)),
                ("bias_ih", (gates,)),
                ("bias_hh", (gates,)),
            )
        ]
