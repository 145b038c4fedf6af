"""Calls a compiled cell with less overhead than MindSpore's own `Cell.__call__`."""

import ctypes
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
from mindspore import Tensor, nn
from mindspore.graph.api import _cell_graph_executor

from jobs.training.runtime.backend import running_in

log = logging.getLogger(__name__)

# Enough for the usual batch and a short last one.
FIXED_SHAPES = 2
_LONG_COMPILE_SECONDS = 15

Sizes = tuple[int | None, ...]


class QuickCall:
    """Each call of a Cell walks all its subcells to find the graph for the arguments' shapes, which
    takes a sixth of a small network's step. This remembers the graph, through a private interface.
    """

    def __init__(self, cell: nn.Cell) -> None:
        self.cell = cell
        self._graphs: dict[tuple[Any, ...], str] = {}
        self._open_shapes: list[Sizes] = []
        self._runs_eagerly = False

    def __call__(self, *arguments: Tensor) -> Any:
        signature = _signature(arguments)
        if graph := self._graphs.get(signature):
            return _cell_graph_executor._graph_executor(arguments, graph)
        if ms.get_context("mode") == ms.GRAPH_MODE and os.environ.get("MS_JIT") != "0":
            self._compile(arguments)
        result = self.cell(*arguments)
        # There is none in PyNative, or where the operator has switched compiling off with MS_JIT=0.
        self._graphs[signature] = getattr(self.cell, "current_phase", "")
        return result

    def with_any_shape(self, arguments: Sequence[Tensor], on_refusal: Callable[[], None]) -> Any:
        """After the first few shapes, compiles one graph that leaves the varying sizes open. A cell
        that does not compile so runs in PyNative."""
        known = _signature(arguments) in self._graphs
        if known or len(self._graphs) < FIXED_SHAPES or ms.get_context("mode") != ms.GRAPH_MODE:
            return self(*arguments)
        if not self._runs_eagerly:
            try:
                self._leave_sizes_open(arguments)
            except (RuntimeError, TypeError, ValueError, IndexError):
                log.info("The network does not compile for open sizes", exc_info=True)
                self._runs_eagerly = True
                on_refusal()
        if not self._runs_eagerly:
            return self.cell(*arguments)
        with running_in("pynative"):
            return self.cell(*arguments)

    def _compile(self, arguments: Sequence[Tensor]) -> None:
        began = time.process_time()
        self.cell.compile(*arguments)
        # A long compile frees hundreds of megabytes, which would add to the step's peak.
        if time.process_time() - began > _LONG_COMPILE_SECONDS:
            ctypes.CDLL(None).malloc_trim(0)

    def _leave_sizes_open(self, arguments: Sequence[Tensor]) -> None:
        seen = [[shape for shape, _ in signature] for signature in self._graphs]
        seen += [[each.shape for each in arguments], *filter(None, [self._open_shapes])]
        shapes = [_what_they_share(shapes) for shapes in zip(*seen, strict=True)]
        if shapes == self._open_shapes:
            return
        log.info(
            "Compiling for %s, where None is any size", [list(each) for each in shapes if each]
        )
        self._open_shapes = shapes
        self.cell.set_inputs(
            *(
                Tensor(shape=shape, dtype=argument.dtype) if None in shape else argument
                for shape, argument in zip(shapes, arguments, strict=True)
            )
        )
        self.cell.compile(*arguments)


def _signature(arguments: Sequence[Tensor]) -> tuple[Any, ...]:
    return tuple([(argument.shape, argument.dtype) for argument in arguments])


def _what_they_share(shapes: Sequence[Sizes]) -> Sizes:
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
