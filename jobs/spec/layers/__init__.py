"""The layers that a `sequential` network is made of. They take PyTorch's defaults and names."""

from typing import Annotated, Literal

from pydantic import Field

from jobs.spec.layers.activations import Activation, Gelu, LeakyRelu, Prelu
from jobs.spec.layers.base import BaseLayer
from jobs.spec.layers.linear import Dense, Embedding, Lstm
from jobs.spec.layers.regularizing import BatchNorm, Dropout, LayerNorm
from jobs.spec.layers.reshaping import Flatten, Permute, Reshape
from jobs.spec.layers.spatial import Conv, ConvTranspose, GlobalPool, Pool

MAX_LAYERS = 2000


class Residual(BaseLayer):
    """Adds the output of nested layers to their input."""

    type: Literal["residual"] = "residual"
    layers: Annotated[tuple["Layer", ...], Field(min_length=1, max_length=MAX_LAYERS)]
    """The main branch. Its tensors are named `<this layer>.<nested layer>.weight`."""
    shortcut: Annotated[tuple["Layer", ...], Field(max_length=MAX_LAYERS)] = ()
    """Applied to the input before the sum, where the main branch changes the shape."""


Layer = Annotated[
    Dense
    | Conv
    | ConvTranspose
    | Pool
    | GlobalPool
    | BatchNorm
    | LayerNorm
    | Dropout
    | Embedding
    | Lstm
    | Flatten
    | Reshape
    | Permute
    | Activation
    | Gelu
    | LeakyRelu
    | Prelu
    | Residual,
    Field(discriminator="type"),
]
Layers = Annotated[tuple[Layer, ...], Field(min_length=1, max_length=MAX_LAYERS)]

Residual.model_rebuild()

__all__ = [
    "MAX_LAYERS",
    "Activation",
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "Gelu",
    "GlobalPool",
    "Layer",
    "LayerNorm",
    "Layers",
    "LeakyRelu",
    "Lstm",
    "Permute",
    "Pool",
    "Prelu",
    "Reshape",
    "Residual",
]
