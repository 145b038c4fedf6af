"""Compiles a cell to MindIR, MindSpore's protobuf graph, and reads one as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn
from mindspore.train.mind_ir_pb2 import AttributeProto, ModelProto, TensorProto
from numpy.typing import NDArray

_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}


@dataclass(frozen=True)
class Value:
    """A tensor that a graph computes."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, kw_only=True)
class Operation:
    name: str
    operator: str
    arguments: tuple[str, ...]
    attributes: dict[str, Any]
    result: Any
    """A Value, or a tuple of them."""
    scope: str
    """The cells that it sits in, as `Default/attribute-Class/…/Operator-op0`."""


@dataclass(frozen=True, kw_only=True)
class Trace:
    """A graph for one batch size, with its operations in order."""

    inputs: tuple[Value, ...]
    weights: dict[str, tuple[str, NDArray[Any]]]
    """Each with its parameter's name."""
    constants: dict[str, Any]
    operations: tuple[Operation, ...]
    output: str


def compile_to_mindir(cell: nn.Cell, inputs: Sequence[Tensor], folder: Path) -> ModelProto:
    path = folder / "traced.mindir"
    ms.export(cell, *inputs, file_name=str(path), file_format="MINDIR")
    return ModelProto.FromString(path.read_bytes())


def read_trace(model: ModelProto) -> Trace:
    graph, primitives = model.graph, {each.name: each for each in model.primitives}
    constants, operations = {}, []
    for node in graph.node:
        own = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant":
            constants[node.output[0]] = _decode(own["value"]) if "value" in own else None
            continue
        # Anything but a primitive is a call into another graph: a branch or a loop.
        primitive = primitives.get(node.op_type.removeprefix("REF::"))
        operations.append(
            Operation(
                name=node.output[0],
                operator=primitive.op_type if primitive else "control flow",
                arguments=tuple(node.input),
                attributes={a.name: _decode(a) for a in (primitive.attribute if primitive else ())},
                result=_decode(own["shape"]) if "shape" in own else None,
                scope=node.domain,
            )
        )
    return Trace(
        inputs=tuple(_described(each.tensor[0], each.name) for each in graph.input),
        weights={each.name: (each.ref_key, _array(each)) for each in graph.parameter},
        constants=constants,
        operations=tuple(operations),
        output=graph.output[0].name,
    )


def _decode(attribute: AttributeProto) -> Any:
    kind = AttributeProto.AttributeType.Name(attribute.type)
    if kind in ("TUPLE", "LIST"):
        return tuple(_decode(each) for each in attribute.values)
    if kind == "TENSORS":
        tensor = attribute.tensors[0]
        return _array(tensor) if tensor.HasField("raw_data") else _described(tensor, "")
    # A number is in the singular field, or inside a tuple in the plural one.
    if kind == "BOOL" or "INT" in kind:
        whole = (*attribute.ints, attribute.i)[0]
        return bool(whole) if kind == "BOOL" else whole
    if kind in ("FLOAT", "DOUBLE"):
        return (*attribute.floats, *attribute.doubles, attribute.f or attribute.d)[0]
    if kind == "STRING":
        return (*attribute.strings, attribute.s)[0].decode(errors="replace")
    return None


def _dtype(tensor: TensorProto) -> np.dtype[Any]:
    name = TensorProto.DataType.Name(tensor.data_type)
    return np.dtype(_DTYPES.get(name, name.lower()) if name != "UNDEFINED" else "void")


def _described(tensor: TensorProto, name: str) -> Value:
    return Value(name, tuple(tensor.dims), _dtype(tensor))


def _array(tensor: TensorProto) -> NDArray[Any]:
    return np.frombuffer(tensor.raw_data, _dtype(tensor)).reshape(tuple(tensor.dims))
