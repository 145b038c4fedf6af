"""Makes a job's network again, on one CPU and in float32, with a checkpoint's weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mindspore import Parameter, Tensor, nn

from jobs.spec.feed import Feed, Shape
from jobs.spec.job import JobSpec, Precision
from jobs.spec.losses import NetworkLoss
from jobs.spec.networks import PythonNetwork
from jobs.spec.plan import Plan, plan_accepted
from jobs.training.models.model import Model
from jobs.training.models.networks import build_model
from jobs.training.models.target_units import TargetUnits
from jobs.training.own_code.cells import OwnNetwork, predictor_of
from jobs.training.own_code.modules import OwnCode
from jobs.training.own_code.network import parameters_by_name
from jobs.training.own_code.step import weights_and_state
from jobs.training.runtime.backend import tune_for_own_code
from jobs.training.runtime.group import Group
from jobs.training.state.trained import TrainedWeights


class Inference(nn.Cell):
    def __init__(self, network: nn.Cell, target_units: TargetUnits | None) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.target_units = network, target_units

    def construct(self, *inputs: Tensor) -> Any:
        output = self.network(inputs, ())
        return output if self.target_units is None else self.target_units(output)


@dataclass(frozen=True, kw_only=True)
class Rebuilt:
    network: nn.Cell | None
    """Gives the outputs. None for a Cell that returns its loss, and has nothing else that does."""
    own: nn.Cell | None = None
    """The user's Cell or step, as it is."""
    plan: Plan | None = None
    """Of a built-in network."""


def rebuild(
    spec: JobSpec,
    feed: Feed,
    weights: TrainedWeights,
    code: OwnCode,
    refusal: Callable[[str], Exception],
    *,
    for_loss: bool = False,
) -> Rebuilt:
    def check(shapes: Mapping[str, Shape]) -> None:
        if shapes != weights.shapes:
            raise refusal("the network's code no longer makes the checkpoint's tensors")

    tune_for_own_code(spec)
    if not isinstance(spec.network, PythonNetwork):
        plan = _plain_plan(spec, feed)
        check({tensor.name: tensor.shape for tensor in plan.tensors or ()})
        model = build_model(plan, Group(), for_loss=for_loss, weights=weights)
        return Rebuilt(network=model.cell, plan=plan)
    if is_split(spec):
        raise refusal("a Cell with layerwise_parallel parameters needs its devices")
    cell, parameters = own_cell(spec, code)
    network: nn.Cell | None = OwnNetwork(cell)
    if isinstance(spec.loss, NetworkLoss):
        network = predictor_of(cell, [each.name for each in feed.inputs], spec.network_field)
    check({name: tuple(parameter.shape) for name, parameter in parameters.items()})
    for name, parameter in parameters.items():
        parameter.set_data(Tensor(weights[name], parameter.dtype))
    return Rebuilt(network=network, own=cell)


def plain_model(spec: JobSpec, feed: Feed, weights: TrainedWeights) -> Model:
    """Of a built-in network without convolutions."""
    return build_model(_plain_plan(spec, feed), Group(), weights=weights)


def _plain_plan(spec: JobSpec, feed: Feed) -> Plan:
    """With no adapters, since TrainedWeights have them merged in."""
    plain = {"precision": Precision(), "lora": None, "freeze_statistics": False}
    return plan_accepted(spec.model_copy(update=plain), feed)


def is_split(spec: JobSpec) -> bool:
    return spec.parallel.mode == "hybrid_parallel" and spec.parallel.devices > 1


def own_cell(spec: JobSpec, code: OwnCode) -> tuple[nn.Cell, dict[str, Parameter]]:
    assert isinstance(spec.network, PythonNetwork)
    cell = code.cell(spec.network, spec.network_field)
    return cell, weights_and_state(cell)[0] if spec.step else parameters_by_name(cell)
