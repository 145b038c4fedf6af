"""ONNX for the operators behind dense, convolution, pooling, normalising and LSTM layers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jobs.training.export.graph import Graph, Unsupported
from jobs.training.export.mindir import Operation, Value
from jobs.training.export.operators import Rule

# MindSpore's gates are input, forget, cell, output; ONNX's are input, output, forget, cell.
_GATE_ORDER = (0, 3, 1, 2)


def matmul(g: Graph, op: Operation, a: Value, b: Value, *transposed: bool) -> str:
    names = [g.tensor(a), g.tensor(b)]
    for side in np.flatnonzero(transposed):
        *outer, rows, columns = range(len((a, b)[side].shape))
        names[side] = g.add("Transpose", names[side], perm=[*outer, columns, rows])
    return g.add("MatMul", *names)


def dense(g: Graph, op: Operation, x: Value, weight: Value, bias: Value | None) -> str:
    product = matmul(g, op, x, weight, False, True)
    return product if bias is None else g.add("Add", product, g.tensor(bias))


def by_channel(operator: str, g: Graph, op: Operation, x: Value, each: Value, *_: object) -> str:
    return g.add(
        operator, g.tensor(x), g.reshape(g.tensor(each), (-1,) + (1,) * (len(x.shape) - 2))
    )


def _window(op: Operation) -> dict[str, Any]:
    top, bottom, left, right = op.attributes["pad_list"]
    return {
        "pads": [top, left, bottom, right],
        "strides": op.attributes["stride"][-2:],
        "dilations": op.attributes["dilation"][-2:],
        "group": op.attributes["group"],
    }


def convolve(g: Graph, op: Operation, x: Value, weight: Value) -> str:
    return g.add("Conv", g.tensor(x), g.tensor(weight), **_window(op))


def convolve_transposed(g: Graph, op: Operation, x: Value, weight: Value, _: object) -> str:
    window = _window(op)
    spans = (np.array(weight.shape[2:]) - 1) * window["dilations"] + 1
    uncut = (np.array(x.shape[2:]) - 1) * window["strides"] + spans
    # MindSpore is given the output's size, which tells how much to cut from, or add to, the end.
    surplus = uncut - window["pads"][:2] - op.result.shape[2:]
    window["pads"][2:] = surplus.clip(min=0).tolist()
    window["output_padding"] = (-surplus).clip(min=0).tolist()
    return g.add("ConvTranspose", g.tensor(x), g.tensor(weight), **window)


def pool(
    operator: str,
    g: Graph,
    op: Operation,
    x: Value,
    kernel: Sequence[int],
    strides: Sequence[int],
    *_: object,
) -> str:
    kernel, strides = kernel[-2:], strides[-2:]
    # Only `same` mode pads, with the larger half at the end.
    margins = ((np.array(op.result.shape[2:]) - 1) * strides + kernel - x.shape[2:]).clip(min=0)
    pads = [*(margins // 2).tolist(), *(margins - margins // 2).tolist()]
    return g.add(operator, g.tensor(x), kernel_shape=kernel, strides=strides, pads=pads)


def max_pool(g: Graph, op: Operation, x: Value) -> str:
    return pool("MaxPool", g, op, x, op.attributes["kernel_size"], op.attributes["strides"])


def adaptive_avg_pool(g: Graph, op: Operation, x: Value) -> str:
    kernel, rest = np.divmod(x.shape[2:], op.result.shape[2:])
    if rest.any():
        raise Unsupported("adaptive pooling into windows of unequal sizes")
    return pool("AveragePool", g, op, x, kernel.tolist(), kernel.tolist())


def batch_norm(g: Graph, op: Operation, *arguments: Any) -> list[str]:
    *tensors, by_batch, eps, _momentum, _layout = arguments
    if by_batch:
        raise Unsupported("BatchNorm by the batch's own statistics")
    return [g.add("BatchNormalization", *map(g.tensor, tensors), epsilon=eps)]


def layer_norm(g: Graph, op: Operation, *arguments: Any) -> list[str]:
    *tensors, axis, _parameter_axis, eps = arguments
    return [g.add("LayerNormalization", *map(g.tensor, tensors), axis=axis, epsilon=eps)]


def group_norm(
    g: Graph, op: Operation, x: Value, groups: int, scale: Value, shift: Value, eps: float
) -> list[str]:
    grouped = g.reshape(g.tensor(x), (x.shape[0], groups, -1))
    ones, zeros = g.tensor(np.ones(groups), x.dtype), g.tensor(np.zeros(groups), x.dtype)
    name = g.reshape(g.add("InstanceNormalization", grouped, ones, zeros, epsilon=eps), x.shape)
    for operator, each in ("Mul", scale), ("Add", shift):
        name = by_channel(operator, g, op, Value(name, x.shape, x.dtype), each)
    return [name]


def lstm(g: Graph, op: Operation, x: Value, h: Value, c: Value, packed: Value) -> list[str]:
    """One layer in one direction, which is how nn.LSTM calls it."""
    if op.attributes["num_layers"] != 1 or op.attributes["bidirectional"]:
        raise Unsupported("ops.LSTM with several layers or directions")
    units, has_bias = op.attributes["hidden_size"], op.attributes["has_bias"]
    widths = [op.attributes["input_size"], units, 1][: 2 + has_bias]
    sizes = g.integers(*(4 * units * width for width in widths))
    pieces = g.add_many("Split", [g.reshape(g.tensor(packed), [-1]), sizes], len(widths))
    gates = [g.add("Gather", g.reshape(p, (4, -1)), g.integers(*_GATE_ORDER)) for p in pieces]
    weights = [g.reshape(matrix, (1, 4 * units, -1)) for matrix in gates[:2]]
    bias = ""
    if has_bias:
        # The CPU's operator has one bias, and ONNX's has two.
        bias = g.add("Pad", g.reshape(gates[2], (1, -1)), g.integers(0, 0, 0, 4 * units))
    inputs = [g.tensor(x), *weights, bias, "", g.tensor(h), g.tensor(c)]
    sequence, *states = g.add_many("LSTM", inputs, 3, hidden_size=units)
    return [g.add("Squeeze", sequence, g.integers(1)), *states]


RULES: dict[str, Rule] = {
    **dict.fromkeys(("MatMul", "BatchMatMul", "MatMulExt", "BatchMatMulExt"), matmul),
    "Dense": dense,
    "BiasAdd": partial(by_channel, "Add"),
    "PReLU": partial(by_channel, "PRelu"),
    "Conv2D": convolve,
    "Conv2DTranspose": convolve_transposed,
    "MaxPool": max_pool,
    "AvgPool": partial(pool, "AveragePool"),
    "AdaptiveAvgPool2D": adaptive_avg_pool,
    "BatchNorm": batch_norm,
    "LayerNorm": layer_norm,
    "GroupNorm": group_norm,
    "LSTM": lstm,
}
