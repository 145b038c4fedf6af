"""An ONNX graph under construction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, helper, numpy_helper

from jobs.training.export.mindir import Value

OPSET = 18


class Unsupported(Exception):
    """Something that has no translation. The message names it."""


class Graph:
    """Tensors are known by their names."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[NodeProto] = []
        self.place = ""
        """The layer that new nodes belong to."""

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.add_many(operator, inputs, 1, **attributes)[0]

    def add_many(
        self, operator: str, inputs: Sequence[str], outputs: int, **attributes: Any
    ) -> list[str]:
        name = f"{self._prefix}/{operator}_{len(self.nodes)}"
        names = [f"{name}:{position}" for position in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, names, name, self.place, **attributes))
        return names

    def tensor(self, value: Value | ArrayLike, dtype: DTypeLike = None) -> str:
        if not isinstance(value, Value):
            return self.add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))
        if dtype is None or dtype == value.dtype:
            return value.name
        return self.add("Cast", value.name, to=element_type(dtype))

    def integers(self, *values: int) -> str:
        """Sizes are always inputs, never attributes, so that they can follow the batch size."""
        return self.tensor(values, np.int64)

    def reshape(self, name: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", name, self.integers(*shape))


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
