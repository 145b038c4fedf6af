"""Which rank updates which parameter, and the optimizer's state as whole arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from jobs.spec.freezing import is_trained
from jobs.spec.job import JobSpec
from jobs.spec.optimizers import moments_of
from jobs.spec.tensors import TensorPlan
from jobs.training.models.model import Model, read_whole, write_whole
from jobs.training.runtime.group import Array, Broadcast
from jobs.training.runtime.parameters import overwrite
from jobs.training.step.tuples import Tensors, assign, flatten, unflatten
from jobs.training.step.updates import Trained, Update, build_update


def assign_owners(tensors: Sequence[TensorPlan], ranks: int) -> dict[str, int]:
    """Largest first, each to the rank that has the least so far."""
    loads, owners = [0] * ranks, {}
    for tensor in sorted(tensors, key=lambda tensor: -tensor.size):
        owners[tensor.name] = loads.index(min(loads))
        loads[owners[tensor.name]] += tensor.size
    return owners


class UpdateCell(nn.Cell):
    def __init__(self, updates: Mapping[int, Update]) -> None:
        super().__init__(auto_prefix=False)
        self.positions = tuple(updates)
        self.updates = nn.CellList(list(updates.values()), auto_prefix=False)

    def construct(self, gradients: Tensors, coefficients: Tensors) -> None:
        # A rule with a collective returns its result, so that all ranks run theirs in one order.
        earlier = None
        for i in range(len(self.positions)):
            gradient = gradients[self.positions[i]]
            if earlier is not None:
                gradient = ops.depend(gradient, earlier)
            earlier = self.updates[i](gradient, coefficients)


class OwnerBroadcast(nn.Cell):
    """Sends one owner's parameters to all. It fails if compiled into the gradient's graph."""

    def __init__(self, weights: Sequence[Parameter], owner: int) -> None:
        super().__init__(auto_prefix=False)
        self.weights = ParameterTuple(weights)
        self.broadcast = Broadcast(owner)

    def construct(self) -> Tensor:
        flat = self.broadcast(flatten(self.weights))
        assign(self.weights, unflatten(flat, self.weights))
        # On Ascend, a graph that returns None does not run.
        return flat


class Optimizer:
    def __init__(self, spec: JobSpec, model: Model) -> None:
        self._model, self._group = model, model.group
        self._moments = moments_of(spec.optimizer)
        self.trained = [
            _with_group_settings(spec, model, name)
            for name, tensor in model.tensors.items()
            if is_trained(spec, tensor)
        ]
        # A parameter without an owner is updated by every rank: all of it, or that rank's shard.
        self._owners: dict[str, int] = {}
        if spec.parallel.shard_optimizer and self._group.size > 1:
            whole = [model.tensors[each.name] for each in self.trained if not each.sharded]
            self._owners = assign_owners(whole, self._group.size)
        updates = {
            position: build_update(spec.optimizer, each)
            for position, each in enumerate(self.trained)
            if self._owners.get(each.name, self._group.rank) == self._group.rank
        }
        self.cell = UpdateCell(updates)
        self._held: dict[str, Parameter] = {
            f"{self.trained[position].name}/{moment}": getattr(update, moment)
            for position, update in updates.items()
            for moment in self._moments
        }
        self._broadcasts = [
            OwnerBroadcast([model.parameters[name] for name in self._owned_by(owner)], owner)
            for owner in sorted(set(self._owners.values()))
        ]

    @property
    def held_values(self) -> int:
        """The size of this rank's share of the state."""
        return sum(int(moment.size) for moment in self._held.values())

    @property
    def state_plan(self) -> dict[str, TensorPlan]:
        """Each moment's name, with the parameter that it belongs to."""
        return self._moments_for([each.name for each in self.trained])

    def start_afresh(self) -> None:
        for name, held in self._held.items():
            first_value = self._moments[name.rpartition("/")[2]]
            overwrite(held, np.full(held.shape, first_value, np.float32))

    def broadcast_updates(self) -> None:
        for broadcast in self._broadcasts:
            broadcast()

    def state_dict(self) -> dict[str, Array]:
        """A collective. Only rank 0's result is whole."""
        plan = self.state_plan
        state = {
            name: read_whole(held, plan[name], self._group) for name, held in self._held.items()
        }
        for owner in range(1, self._group.size):
            # A parameter at a time, so that no other rank ever holds much more than its share.
            for parameter in self._owned_by(owner):
                shapes = {name: t.shape for name, t in self._moments_for([parameter]).items()}
                received = self._group.broadcast(shapes, state, owner)
                if self._group.rank == 0:
                    state |= received
        return state

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        plan = self.state_plan
        for name, held in self._held.items():
            write_whole(held, plan[name], self._group, state[name])

    def _owned_by(self, rank: int) -> list[str]:
        return [name for name, owner in self._owners.items() if owner == rank]

    def _moments_for(self, parameters: list[str]) -> dict[str, TensorPlan]:
        tensors = self._model.tensors
        return {
            f"{name}/{moment}": tensors[name] for name in parameters for moment in self._moments
        }


def _with_group_settings(spec: JobSpec, model: Model, name: str) -> Trained:
    group = spec.optimizer.group_of(name)
    own_decay = group.weight_decay if group else None
    return Trained(
        name=name,
        weight=model.parameters[name],
        lr_scale=group.lr_scale if group else 1.0,
        weight_decay=spec.optimizer.weight_decay if own_decay is None else own_decay,
        sharded=model.tensors[name].sharded,
        group=model.group,
    )
