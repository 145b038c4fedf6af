"""What every layer tells shape inference."""

from typing import Annotated, ClassVar

from pydantic import Field

from jobs.spec.base import SpecModel
from jobs.spec.errors import SpecError
from jobs.spec.feed import Shape
from jobs.spec.tensors import TensorPlan

LayerName = Annotated[
    str,
    Field(
        pattern=r"^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$", max_length=128, coerce_numbers_to_str=True
    ),
]


class BaseLayer(SpecModel):
    type: str
    name: LayerName | None = None
    """Starts the names of the layer's tensors. Its index by default."""

    # Such a layer only moves values, so token ids can pass it on their way to an embedding.
    rearranges: ClassVar[bool] = False

    def output_shape(self, shape: Shape) -> Shape:
        """Shapes leave out the batch axis. A SpecError's field is relative to the layer."""
        return shape

    def tensors(self, shape: Shape) -> list[TensorPlan]:
        """Named relative to the layer."""
        return []

    def require_axes(self, shape: Shape, *axes: str, hint: str = "add a reshape before it") -> None:
        if len(shape) != len(axes):
            raise SpecError(
                "type",
                f"{self.type} takes rows of [{', '.join(axes)}] but gets {list(shape)}; {hint}",
            )
