"""Builds the cell for each planned layer."""

import itertools
from collections.abc import Sequence

from mindspore import Tensor, nn

from jobs.spec import layers as specs
from jobs.spec.layers.regularizing import RmsNorm
from jobs.spec.shapes import LayerPlan
from jobs.training.models.layers import (
    activations,
    linear,
    regularizing,
    reshaping,
    sharded,
    spatial,
)
from jobs.training.models.layers.base import BuildContext, Masks


class Stack(nn.Cell):
    """Layers applied in turn."""

    def __init__(self, plans: Sequence[LayerPlan], context: BuildContext) -> None:
        super().__init__(auto_prefix=False)
        cells = [build_layer(plan, context) for plan in plans]
        for at, (first, second) in enumerate(itertools.pairwise(plans)):
            # Either order gives the same values and gradients, and pooling leaves fewer to rectify.
            if first.layer.type == "relu" and second.layer.type.startswith("max_pool"):
                cells[at : at + 2] = cells[at + 1], cells[at]
        for at in reversed(range(len(cells) - 1)):
            conv, pool = cells[at : at + 2]
            if (
                context.allows_fourier
                and isinstance(conv, spatial.ConvCell)
                and isinstance(pool, spatial.PoolCell)
                and pool.takes_maximum
            ):
                cells[at : at + 2] = [spatial.PooledConvCell(conv, pool)]
        self.layers = nn.CellList(cells, auto_prefix=False)

    def construct(self, x: Tensor, masks: Masks) -> Tensor:
        for layer in self.layers:
            x = layer(x, masks)
        return x


class ResidualCell(nn.Cell):
    def __init__(self, plan: LayerPlan, context: BuildContext) -> None:
        super().__init__(auto_prefix=False)
        self.branch = Stack(plan.branch, context)
        self.shortcut = Stack(plan.shortcut, context)

    def construct(self, x: Tensor, masks: Masks) -> Tensor:
        return self.branch(x, masks) + self.shortcut(x, masks)


class AdaptedCell(nn.Cell):
    def __init__(self, layer: nn.Cell, plan: LayerPlan, context: BuildContext) -> None:
        super().__init__(auto_prefix=False)
        self.layer, self.adapter = layer, Stack(plan.adapter, context)
        self.scale = context.adapter_scale

    def construct(self, x: Tensor, masks: Masks) -> Tensor:
        return self.layer(x, masks) + self.adapter(x, masks) * self.scale


_CELLS: dict[type, type[nn.Cell]] = {
    specs.Dense: linear.DenseCell,
    specs.Embedding: linear.EmbeddingCell,
    specs.Lstm: linear.LstmCell,
    specs.Conv: spatial.ConvCell,
    specs.ConvTranspose: spatial.ConvTransposeCell,
    specs.Pool: spatial.PoolCell,
    specs.GlobalPool: spatial.GlobalPoolCell,
    specs.BatchNorm: regularizing.BatchNormCell,
    specs.LayerNorm: regularizing.LayerNormCell,
    RmsNorm: regularizing.RmsNormCell,
    specs.Dropout: regularizing.DropoutCell,
    specs.Flatten: reshaping.ReshapeCell,
    specs.Reshape: reshaping.ReshapeCell,
    specs.Permute: reshaping.PermuteCell,
    specs.Activation: activations.ActivationCell,
    specs.Gelu: activations.GeluCell,
    specs.LeakyRelu: activations.LeakyReluCell,
    specs.Prelu: activations.PreluCell,
    specs.Residual: ResidualCell,
}
_SHARDED_CELLS: dict[type, type[nn.Cell]] = {
    specs.Dense: sharded.ShardedDenseCell,
    specs.Embedding: sharded.ShardedEmbeddingCell,
}


def build_layer(plan: LayerPlan, context: BuildContext) -> nn.Cell:
    split = context.group.size > 1 and any(tensor.sharded for tensor in plan.tensors)
    cell = (_SHARDED_CELLS if split else _CELLS)[type(plan.layer)](plan, context)
    return AdaptedCell(cell, plan, context) if plan.adapter else cell
