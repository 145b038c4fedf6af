"""A network written out layer by layer."""

from typing import Literal

from jobs.spec.feed import Feed
from jobs.spec.layers import Layers
from jobs.spec.networks.base import BuiltInNetwork, entry_shape
from jobs.spec.shapes import Architecture, LayerPlan, plan_layers


class Sequential(BuiltInNetwork):
    """Layers applied in turn to one input."""

    type: Literal["sequential"]
    layers: Layers
    """Input sizes follow from the data."""

    def architecture(self, feed: Feed) -> Architecture:
        source = self.only_input(feed)
        ids = source if source.dtype == "int32" else None
        shape = entry_shape(source, self.layers)
        plans = plan_layers(self.layers, shape, field="network.layers", ids=ids)
        return Architecture(
            layers=plans, output_shape=plans[-1].output_shape, output_field=_last_size_field(plans)
        )


def _last_size_field(plans: tuple[LayerPlan, ...]) -> str:
    for plan in reversed(plans):
        for size in ("units", "channels"):
            if hasattr(plan.layer, size):
                return f"{plan.field}.{size}"
    return plans[-1].field
