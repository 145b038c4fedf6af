"""Sums across CPU ranks on one host. MindSpore's own sum takes 10 ms a megabyte, through TCP."""

import mmap
import os
from collections.abc import Callable

import numpy as np
from mindspore import Tensor, nn, ops
from numpy.typing import NDArray


class SharedMemory:
    """Nothing of it has a name, so nothing is left when the ranks are killed."""

    def __init__(self, rank: int, gather: Callable[[int], list[int]]) -> None:
        """A collective. `gather` gives each rank's number."""
        self._rank = rank
        own_memory, (self._inbox, own_pipe) = os.memfd_create("gradients"), os.pipe()
        pids = gather(os.getpid())
        memories, pipes = (
            [f"/proc/{pid}/fd/{fd}" for pid, fd in zip(pids, gather(own), strict=True)]
            for own in (own_memory, own_pipe)
        )
        self._memory = os.open(memories[0], os.O_RDWR)
        self._others = [os.open(pipe, os.O_WRONLY) for pipe in pipes[:rank] + pipes[rank + 1 :]]
        # One for each rank's values, and one for their sum.
        self._rows = np.empty((len(pids) + 1, 0), np.float32)

    def sum(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Of vectors. The result is valid until the next call."""
        if len(values) > self._rows.shape[1]:
            self._grow(len(values))
        *given, total = self._rows[:, : len(values)]
        given[self._rank][:] = values
        self._wait_for_all()
        # In the order of MindSpore's ring, so that a job has the same bits on one host as on many.
        in_turn = given[self._rank :] + given[: self._rank]
        own, first, *others = (
            np.array_split(row, len(given))[self._rank] for row in (total, *in_turn)
        )
        with np.errstate(over="ignore", invalid="ignore"):
            for other in others:
                first = np.add(first, other, out=own)
        self._wait_for_all()
        return np.asarray(total)

    def _grow(self, length: int) -> None:
        self._wait_for_all()  # One may still be reading the last sum.
        size = len(self._rows) * length * self._rows.itemsize
        os.ftruncate(self._memory, size)
        self._rows = np.frombuffer(mmap.mmap(self._memory, size), np.float32).reshape(-1, length)

    def _wait_for_all(self) -> None:
        """If a rank is dead, this waits until the worker ends the group."""
        for pipe in self._others:
            os.write(pipe, b".")
        for _ in self._others:
            os.read(self._inbox, 1)


class SharedSum(nn.Cell):
    """An AllReduce of a float32 vector."""

    def __init__(self, memory: SharedMemory) -> None:
        super().__init__()
        self.operator = ops.Custom(memory.sum, _same, _same, func_type="pyfunc")

    def construct(self, vector: Tensor) -> Tensor:
        return self.operator(vector)


def _same(shape_or_type: object) -> object:
    return shape_or_type
