"""The processes that train one job, and collectives on host arrays."""

import contextlib
import ctypes
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, communication, nn, ops
from numpy.typing import NDArray

from jobs.protocol import Device, ReasonCode, Rendezvous
from jobs.spec.feed import Shape
from jobs.training.runtime.collectives import group_environment
from jobs.training.runtime.failures import JobFailure, summary
from jobs.training.runtime.shared_memory import SharedMemory, SharedSum

Array = NDArray[np.float32]

_BACKENDS = {"cpu": "mccl", "gpu": "nccl", "ascend": "hccl"}


class _Collective(nn.Cell):
    def __init__(self, operation: ops.Primitive) -> None:
        super().__init__()
        self.operation = operation

    def construct(self, x: Tensor) -> Tensor:
        return self.operation(x)


class Broadcast(nn.Cell):
    def __init__(self, root: int) -> None:
        super().__init__()
        self.operation = ops.Broadcast(root)

    def construct(self, x: Tensor) -> Tensor:
        return self.operation((x,))[0]


class _ScatterThenGather(nn.Cell):
    def __init__(self, ranks: int) -> None:
        super().__init__()
        self.ranks, self.scatter, self.gather = ranks, ops.ReduceScatter(), ops.AllGather()

    def construct(self, x: Tensor) -> Tensor:
        flat = x.reshape(-1)
        if x.size % self.ranks:
            flat = ops.concat((flat, ops.zeros(self.ranks - x.size % self.ranks, x.dtype)))
        return ops.slice(self.gather(self.scatter(flat)), (0,), (x.size,)).reshape(x.shape)


def one_of_several_sums(ranks: int) -> nn.Cell | ops.Primitive:
    """An AllReduce, for a graph that has more than one. MindSpore's GPU plugin would move those to
    a second stream, and then fail to compile where two of them are close together."""
    return (
        _ScatterThenGather(ranks) if ms.get_context("device_target") == "GPU" else ops.AllReduce()
    )


@dataclass(frozen=True)
class Group:
    """Every rank must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    shares_memory: bool = False
    """All ranks are CPU slots of one worker."""

    def sum_in_graph(self, *, one_of_several: bool) -> nn.Cell | ops.Primitive:
        """Of a float32 vector. A collective."""
        if self.shares_memory:
            return SharedSum(self._memory)
        return one_of_several_sums(self.size) if one_of_several else ops.AllReduce()

    @cached_property
    def _memory(self) -> SharedMemory:
        return SharedMemory(self.rank, self.gather_counts)

    @cached_property
    def _gather(self) -> nn.Cell:
        return _Collective(ops.AllGather())

    @cached_property
    def _broadcasts(self) -> list[nn.Cell]:
        return [Broadcast(root) for root in range(self.size)]

    def gather(self, array: Array) -> Array:
        """All ranks' arrays, joined along the first axis."""
        if self.size == 1:
            return array
        return np.array(self._gather(Tensor(array)).asnumpy())

    def broadcast(
        self, shapes: Mapping[str, Shape], arrays: Mapping[str, Array], root: int = 0
    ) -> dict[str, Array]:
        """Root's `arrays`, in one transfer. The other ranks need only know the shapes."""
        if self.size == 1 or not shapes:
            return {name: arrays[name] for name in shapes}
        sizes = [math.prod(shape) for shape in shapes.values()]
        if self.rank == root:
            flat = np.concatenate([arrays[name].ravel() for name in shapes], dtype=np.float32)
        else:
            flat = np.zeros(sum(sizes), np.float32)
        pieces = np.split(
            np.array(self._broadcasts[root](Tensor(flat)).asnumpy()), np.cumsum(sizes)[:-1]
        )
        return {
            name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)
        }

    def gather_counts(self, count: int) -> list[int]:
        if self.size == 1:
            return [count]
        # float32 holds whole numbers only up to 2²⁴.
        halves = self.gather(np.array([divmod(count, 2**16)], np.float32)).astype(int)
        return [int(high) * 2**16 + int(low) for high, low in halves]

    def sum(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Of all ranks' vectors, with nearly the precision of float64."""
        if self.size == 1:
            return values
        with np.errstate(invalid="ignore", over="ignore"):
            high = values.astype(np.float32)
            low = np.where(np.isfinite(high), values - high, 0).astype(np.float32)
        return np.asarray(self.gather(np.stack([high, low])).sum(0, np.float64))

    def gather_bytes(self, content: bytes) -> list[bytes]:
        if self.size == 1:
            return [content]
        sizes = self.gather_counts(len(content))
        # A power of two, since each size is compiled. float32 is all that every back end carries.
        padded = np.frombuffer(
            content.ljust(max(1024, 1 << max(sizes).bit_length()), b"\0"), np.float32
        )
        by_rank = self.gather(padded[None].copy())
        return [row.tobytes()[:size] for row, size in zip(by_rank, sizes, strict=True)]

    def agree(self, decision: bool) -> bool:
        """Rank 0's decision."""
        return bool(self.gather(np.array([decision], np.float32))[0])

    def shard_rows(self, whole_rows: int) -> int:
        return -(-whole_rows // self.size)

    def shard(self, whole: Array) -> Array:
        """This rank's rows. Collectives need equal shapes, so the last shards end in zeros."""
        rows = self.shard_rows(len(whole))
        own = whole[self.rank * rows : (self.rank + 1) * rows]
        return np.concatenate([own, np.zeros((rows - len(own), *whole.shape[1:]), whole.dtype)])


def join(device: Device, rendezvous: Rendezvous, *, size: int, rank: int | None) -> None:
    """Connect to the job's other processes. With no rank, act as their scheduler."""
    os.environ |= group_environment(
        device.kind, rendezvous, size=size, rank=rank, inherited=os.environ
    )
    if device.kind == "gpu" and rank is not None:
        _load_nccl()
    try:
        with _on_one_core():
            communication.init(_BACKENDS[device.kind])
    except RuntimeError as error:
        # The scheduler stays in init() for as long as the group lives.
        what = "Lost" if rank is None else "Could not join"
        message = f"{what} the process group at {rendezvous.host}:{rendezvous.port}"
        raise JobFailure(ReasonCode.TRAINER_CRASHED, f"{message}: {summary(error)}") from error
    if rank is not None and communication.get_rank() != rank:
        message = f"MindSpore made rank {rank} its rank {communication.get_rank()}"
        raise JobFailure(ReasonCode.TRAINER_CRASHED, message)


def _load_nccl() -> None:
    """MindSpore adds this library's folder to LD_LIBRARY_PATH as it is imported, which is too late
    for the importing process. Its own launcher gets away with that."""
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        if (library := Path(folder, "libnvidia_collective.so")).is_file():
            ctypes.CDLL(str(library), mode=os.RTLD_LAZY)
            return


@contextlib.contextmanager
def _on_one_core() -> Iterator[None]:
    """MindSpore's connect races with its own event thread, and sleeps for seconds each time that it
    loses. On one core without wake-up preemption, it wins."""
    cores, policy, priority = (
        os.sched_getaffinity(0),
        os.sched_getscheduler(0),
        os.sched_getparam(0),
    )
    # A sandbox may refuse either, which only makes the start slower.
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, {sorted(cores)[os.getpid() % len(cores)]})
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        for thread in map(int, os.listdir("/proc/self/task")):  # noqa: PTH208
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, cores)
                os.sched_setscheduler(thread, policy, priority)
