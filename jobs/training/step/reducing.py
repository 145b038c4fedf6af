"""Adds up gradients across the ranks in fused buckets: one collective costs far less than many."""

from collections.abc import Sequence

from mindspore import nn, ops

from jobs.training.runtime.group import Group
from jobs.training.step.tuples import Tensors, flatten, picked, unflatten

BUCKET_VALUES = 8 * 2**20


def fill_buckets(sizes: dict[int, int], capacity: int) -> tuple[tuple[int, ...], ...]:
    buckets: list[list[int]] = [[]]
    filled = 0
    for position, size in sizes.items():
        if filled and filled + size > capacity:
            buckets.append([])
            filled = 0
        buckets[-1].append(position)
        filled += size
    return tuple(map(tuple, buckets))


class Reducer(nn.Cell):
    """Sums the gradients of unsharded parameters. `numbers` ride in the first bucket."""

    def __init__(self, sizes: Sequence[int], sharded: Sequence[bool], group: Group) -> None:
        super().__init__()
        whole = {position: size for position, size in enumerate(sizes) if not sharded[position]}
        first, *others = fill_buckets(whole, BUCKET_VALUES)
        self.buckets = ((*first, len(sizes)), *others)
        self.reduce = group.sum_in_graph(one_of_several=bool(others))
        # Where each result lies among all the tensors, followed by the sums of each bucket.
        summed = [position for bucket in self.buckets for position in bucket]
        places = {position: len(sizes) + 1 + place for place, position in enumerate(summed)}
        self.results = tuple(places.get(position, position) for position in range(len(sizes)))
        self.numbers = places[len(sizes)]

    def construct(self, gradients: Tensors, numbers: Tensors) -> tuple[Tensors, Tensors]:
        tensors = tuple(gradients) + (ops.stack(numbers),)
        # Ranks must start their collectives in one order, so each waits for the one before it.
        earlier = gradients
        for bucket in self.buckets:
            members = picked(tensors, bucket)
            earlier = self.reduce(ops.depend(flatten(members), earlier))
            tensors = tensors + unflatten(earlier, members)
        numbers = ops.unstack(ops.depend(tensors[self.numbers], earlier))
        return picked(tensors, self.results), numbers
