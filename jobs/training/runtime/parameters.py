"""Changes a network from outside, so that graphs which are already compiled see it."""

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from numpy.typing import ArrayLike


def overwrite(parameter: Parameter, values: ArrayLike) -> None:
    """In place. `set_data` would give it new memory, while `@jit` functions, and graphs that use it
    only under an `if`, kept to the old."""
    ops.assign(parameter, Tensor(np.array(values), parameter.dtype))


def set_training(cell: nn.Cell, training: bool) -> None:
    cell.set_train(training)
    if ms.get_context("mode") != ms.GRAPH_MODE:
        # A `@jit` method picks its graph by its own cell's phase, which is not passed down.
        for _, part in cell.cells_and_names():
            if not type(part).__module__.startswith("mindspore."):
                part.set_train(training)
