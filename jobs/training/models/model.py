"""A built network, and its tensors by name as whole arrays."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import mindspore as ms
import numpy as np
from mindspore import Parameter, nn

from jobs.spec.feed import Shape
from jobs.spec.tensors import TensorPlan
from jobs.training.models.randomness import CallMasks, DropoutMask
from jobs.training.runtime.group import Array, Group
from jobs.training.runtime.parameters import overwrite


@dataclass(frozen=True, kw_only=True)
class Model:
    cell: nn.Cell
    tensors: Mapping[str, TensorPlan]
    parameters: Mapping[str, Parameter]
    """This rank's part of each tensor."""
    masks: tuple[DropoutMask | CallMasks, ...]
    output_shape: Shape
    group: Group
    as_in_base: set[str] = field(default_factory=set)
    """Of a pretrained model: what neither training nor `write` changes."""
    _unrounded: dict[str, Array] = field(default_factory=dict, init=False)
    """What was written to frozen weights that are held in 16 bits. Checkpoints get it whole."""

    @property
    def changed(self) -> list[str]:
        """What a checkpoint has to hold."""
        return [name for name in self.tensors if name not in self.as_in_base]

    @property
    def statistics(self) -> list[str]:
        return [
            name for name, tensor in self.tensors.items() if tensor.statistic and not tensor.fixed
        ]

    def read(self, names: Iterable[str]) -> dict[str, Array]:
        """A collective, if any of them is sharded."""
        return {
            name: self._unrounded[name]
            if name in self._unrounded
            else read_whole(self.parameters[name], self.tensors[name], self.group)
            for name in names
        }

    def write(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            write_whole(self.parameters[name], self.tensors[name], self.group, array)
            self.as_in_base.discard(name)
            if self.tensors[name].in_base and self.parameters[name].dtype != ms.float32:
                self._unrounded[name] = np.array(array, np.float32)

    def start_afresh(
        self, first_value: Callable[[TensorPlan], Array], as_in_base: set[str]
    ) -> None:
        for name in self.changed:
            self.write({name: first_value(self.tensors[name])})
        self.as_in_base.clear()
        self.as_in_base.update(as_in_base)
        self._unrounded.clear()

    def load(self, stored: Mapping[str, Array], sources: Mapping[str, str]) -> None:
        """A tensor at a time. `sources` gives each one's name among the stored."""
        for name, source in sources.items():
            self.write({name: stored[source]})

    def first_non_finite(self) -> str | None:
        found = (name for name in self.tensors if not np.isfinite(self.read([name])[name]).all())
        return next(found, None)

    def shapes(self, names: Iterable[str]) -> dict[str, Shape]:
        return {name: self.tensors[name].shape for name in names}

    def take_from_rank_0(self, names: list[str]) -> None:
        if self.group.size > 1:
            self.write(self.group.broadcast(self.shapes(names), self.read(names)))


def read_whole(parameter: Parameter, tensor: TensorPlan, group: Group) -> Array:
    # On a CPU, asnumpy() is a view of memory that the next step overwrites.
    own: Array = parameter.asnumpy().astype(np.float32, copy=True)
    return group.gather(own)[: tensor.shape[0]] if tensor.sharded else own


def write_whole(parameter: Parameter, tensor: TensorPlan, group: Group, whole: Array) -> None:
    overwrite(parameter, group.shard(whole) if tensor.sharded else whole)
