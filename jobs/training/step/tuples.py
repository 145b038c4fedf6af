"""Arithmetic on tuples of tensors, within a graph.

MindSpore takes ten times as long to compile a comprehension as a `map` or a `for` statement, so the
step's code has none. The function of a `map` cannot be a closure or a lambda.
"""

from mindspore import Tensor, ops

Tensors = tuple[Tensor, ...]

_ADD, _MULTIPLY = ops.Add(), ops.Mul()
_RESHAPE, _SLICE = ops.Reshape(), ops.Slice()


def times(factor: Tensor, tensor: Tensor) -> Tensor:
    return _MULTIPLY(tensor, factor)


def _plus(one: Tensor, other: Tensor) -> Tensor:
    return _ADD(one, other)


def scaled(tensors: Tensors, factor: Tensor) -> Tensors:
    return tuple(map(ops.partial(times, factor), tensors))


def added(these: Tensors, those: Tensors) -> Tensors:
    return tuple(map(_plus, these, those))


def assign(parameters: Tensors, values: Tensors) -> None:
    for i in range(len(parameters)):
        ops.assign(parameters[i], values[i])


def _flat(tensor: Tensor) -> Tensor:
    return _RESHAPE(tensor, (-1,))


def flatten(tensors: Tensors) -> Tensor:
    return ops.concat(tuple(map(_flat, tensors)))


def unflatten(flat: Tensor, like: Tensors) -> Tensors:
    pieces: Tensors = ()
    start = 0
    for tensor in like:
        pieces = pieces + (_RESHAPE(_SLICE(flat, (start,), (tensor.size,)), tensor.shape),)
        start += tensor.size
    return pieces


def picked(tensors: Tensors, positions: tuple[int, ...]) -> Tensors:
    chosen: Tensors = ()
    for position in positions:
        chosen = chosen + (tensors[position],)
    return chosen
