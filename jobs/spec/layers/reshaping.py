"""Layers that rearrange each row."""

import math
from typing import Annotated, Literal

from pydantic import Field

from jobs.spec.base import MAX_SIZE, Index, Number
from jobs.spec.errors import SpecError
from jobs.spec.feed import Shape
from jobs.spec.layers.base import BaseLayer


class Flatten(BaseLayer):
    """Makes each row a vector."""

    type: Literal["flatten"] = "flatten"
    rearranges = True

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


class Reshape(BaseLayer):
    """Gives each row another shape of the same size."""

    type: Literal["reshape"] = "reshape"
    shape: Annotated[
        tuple[Annotated[int, Field(ge=-1, le=MAX_SIZE), Number], ...],
        Field(min_length=1, max_length=5),
    ]
    """Without the batch axis. One entry may be -1, for whatever is left."""
    rearranges = True

    def output_shape(self, shape: Shape) -> Shape:
        size, given = math.prod(shape), math.prod(n for n in self.shape if n != -1)
        result = tuple(size // max(given, 1) if n == -1 else n for n in self.shape)
        if self.shape.count(-1) > 1:
            raise SpecError("shape", "only one entry may be -1")
        if math.prod(result) != size:
            raise SpecError(
                "shape",
                f"rows of {list(shape)} hold {size} values, which do not fill {list(self.shape)}",
            )
        return result


class Permute(BaseLayer):
    """Reorders the axes of each row."""

    type: Literal["permute"] = "permute"
    axes: Annotated[tuple[Index, ...], Field(max_length=5)]
    """The new order, counted from 0 without the batch axis: [1, 0] swaps two."""
    rearranges = True

    def output_shape(self, shape: Shape) -> Shape:
        expected = list(range(len(shape)))
        if sorted(self.axes) != expected:
            raise SpecError("axes", f"rows are {list(shape)}, so give an order of {expected}")
        return tuple(shape[axis] for axis in self.axes)
