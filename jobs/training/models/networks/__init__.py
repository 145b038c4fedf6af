"""Builds a job's network. Its cell takes (inputs, dropout masks) and returns float32."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial

import mindspore as ms
from mindspore import nn

from jobs.spec.fine_tuning import language_model_of
from jobs.spec.freezing import is_narrow, stays_as_in_base
from jobs.spec.job import JobSpec
from jobs.spec.losses import SiSnr
from jobs.spec.networks.dbpn import Dbpn
from jobs.spec.networks.pretrained import Pretrained
from jobs.spec.networks.svoice import SVoice
from jobs.spec.networks.transformer import Transformer
from jobs.spec.networks.trn import Trn
from jobs.spec.plan import Plan
from jobs.spec.shapes import Architecture
from jobs.spec.tensors import TensorPlan
from jobs.spec.timeline import passes
from jobs.training.models.layers.base import BuildContext, first_value
from jobs.training.models.layers.spatial import PoolCell
from jobs.training.models.model import Model
from jobs.training.models.networks.dbpn import DbpnCell
from jobs.training.models.networks.decoder import DecoderCell
from jobs.training.models.networks.last_activation import up_to_logits
from jobs.training.models.networks.parts import Parts
from jobs.training.models.networks.sequential import SequentialCell
from jobs.training.models.networks.svoice import SVoiceCell
from jobs.training.models.networks.transformer import TransformerCell
from jobs.training.models.networks.trn import TrnCell
from jobs.training.models.substitutes import fit_to_back_end
from jobs.training.runtime.backend import has_avx512, tune_for_convolutions
from jobs.training.runtime.group import Array, Group

log = logging.getLogger(__name__)


def build_model(
    plan: Plan,
    group: Group,
    *,
    weights: Mapping[str, Array] | None = None,
    allows_fourier: bool = False,
    for_loss: bool = False,
) -> Model:
    """`for_loss` leaves out a last activation that the loss applies itself."""
    spec, architecture = plan.spec, plan.architecture
    assert architecture is not None
    context = BuildContext(
        seed=spec.seed,
        dtype=getattr(ms, spec.precision.dtype),
        group=group,
        most_rows=len(passes(spec.data.global_batch_size, group.size, spec.accumulate)[0][0]),
        weights=weights or {},
        narrow={tensor.name for tensor in architecture.tensors if is_narrow(spec, tensor)},
        adapter_scale=spec.lora.scale if spec.lora else 1,
        allows_fourier=allows_fourier and spec.precision.dtype == "float32",
    )
    cell = _build_cell(
        spec, up_to_logits(architecture, spec) if for_loss else architecture, context
    )
    fit_to_back_end(cell, deterministic=spec.deterministic)
    if context.convolves_directly and ms.get_context("device_target") == "CPU":
        tune_for_convolutions()
    elif has_avx512():
        for _, part in cell.cells_and_names():
            if isinstance(part, PoolCell):
                part.keeps_places = False
    for way, layers in context.other_convolutions.items():
        names = ", ".join(layers)
        log.info("Convolving by %s, unless a worker has --direct-convolutions, in: %s", way, names)
    return Model(
        cell=cell,
        tensors={tensor.name: tensor for tensor in architecture.tensors},
        parameters=context.parameters,
        masks=tuple(context.masks),
        output_shape=architecture.output_shape,
        group=group,
        as_in_base=_as_in_base(spec, architecture.tensors),
    )


def reset_model(spec: JobSpec, weights: Mapping[str, Array] | None, model: Model) -> None:
    """Makes a model that has been trained what `build_model` would give."""
    log.info("Reusing the network that an earlier trial has compiled")
    first = partial(first_value, seed=spec.seed, weights=weights or {})
    model.start_afresh(first, _as_in_base(spec, model.tensors.values()))


def _as_in_base(spec: JobSpec, tensors: Iterable[TensorPlan]) -> set[str]:
    return {each.name for each in tensors if stays_as_in_base(spec, each)}


def _build_cell(spec: JobSpec, architecture: Architecture, context: BuildContext) -> nn.Cell:
    parts = Parts(architecture, context)
    match spec.network:
        case Transformer():
            return TransformerCell(spec.network, parts)
        case Pretrained(recompute=recompute) if config := language_model_of(spec):
            return DecoderCell(config, parts, recompute=recompute)
        case Trn():
            return TrnCell(parts)
        case SVoice():
            return SVoiceCell(spec.network, parts, every_layer=isinstance(spec.loss, SiSnr))
        case Dbpn():
            return DbpnCell(spec.network, parts)
    return SequentialCell(architecture, context)
