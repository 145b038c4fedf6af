"""What the cells of built-in networks are made with."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import mindspore as ms
from mindspore import Parameter, Tensor, nn

from jobs.spec.shapes import LayerPlan
from jobs.spec.tensors import TensorPlan
from jobs.training.models.randomness import DropoutMask, initial_value
from jobs.training.runtime.group import Array, Group

Masks = tuple[Tensor, ...]


def widened(x: Tensor) -> Tensor:
    """For the operators that have no bfloat16 kernel."""
    return x.astype(ms.float32) if x.dtype == ms.bfloat16 else x


def first_value(tensor: TensorPlan, seed: int, weights: Mapping[str, Array]) -> Array:
    stored = weights.get(tensor.name)
    if stored is None or stored.shape != tensor.shape:
        return initial_value(tensor, seed)
    return stored


@dataclass(kw_only=True)
class BuildContext:
    """Creates a network's parameters and dropout masks, and keeps the list of them."""

    seed: int
    dtype: ms.Type
    group: Group
    most_rows: int
    """In any one pass on any device."""
    weights: Mapping[str, Array] = field(default_factory=dict)
    """First values. The seed gives those that are not here in the right shape."""
    narrow: Collection[str] = ()
    """Frozen weights to hold in `dtype`, since nothing needs them in float32."""
    adapter_scale: float = 1
    allows_fourier: bool = False
    convolves_directly: bool = False
    """Some layer has the back end's own convolution."""
    other_convolutions: dict[str, list[str]] = field(default_factory=dict)
    """The layers that convolve in each other way."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    masks: list[DropoutMask] = field(default_factory=list)

    def parameter(self, tensor: TensorPlan) -> Parameter:
        value = first_value(tensor, self.seed, self.weights)
        dtype = self.dtype if tensor.name in self.narrow else ms.float32
        self.parameters[tensor.name] = Parameter(
            Tensor(self.group.shard(value) if tensor.sharded else value, dtype),
            name=tensor.name,
            requires_grad=not tensor.statistic,
        )
        return self.parameters[tensor.name]

    def adopt(self, parameter: Parameter, tensor: TensorPlan) -> None:
        """Take over a parameter that one of MindSpore's own cells made."""
        parameter.set_data(Tensor(first_value(tensor, self.seed, self.weights)))
        parameter.name = tensor.name
        self.parameters[tensor.name] = parameter


class LayerCell(nn.Cell):
    """A layer, with each planned tensor as an attribute. `construct` takes (x, masks)."""

    def __init__(self, plan: LayerPlan, context: BuildContext) -> None:
        super().__init__(auto_prefix=False)
        self.input_shape = (-1, *plan.input_shape)
        self.output_shape = (-1, *plan.output_shape)
        for tensor in plan.tensors:
            setattr(self, tensor.name.rpartition(".")[2], context.parameter(tensor))
