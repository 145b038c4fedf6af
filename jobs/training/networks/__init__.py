"""Builds a job's network. Its cell takes (inputs, dropout masks) and returns float32."""

import mindspore as ms

from jobs.spec.plan import Plan
from jobs.spec.timeline import passes
from jobs.training.group import Group
from jobs.training.layers.base import Workbench
from jobs.training.model import Model
from jobs.training.networks.sequential import SequentialCell


def build_model(plan: Plan, group: Group) -> Model:
    spec, architecture = plan.spec, plan.architecture
    assert architecture is not None
    bench = Workbench(
        seed=spec.seed,
        dtype=getattr(ms, spec.precision.dtype),
        group=group,
        most_rows=len(passes(spec.data.global_batch_size, group.size, spec.accumulate)[0][0]),
    )
    return Model(
        cell=SequentialCell(architecture, bench),
        tensors={tensor.name: tensor for tensor in architecture.tensors},
        parameters=bench.parameters,
        masks=tuple(bench.masks),
        output_shape=architecture.output_shape,
        group=group,
    )
