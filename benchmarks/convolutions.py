"""Times Fourier against direct convolution, forward and backward, to check `fourier.pays_off`.

python -m benchmarks.convolutions [--shapes 100] [--seed 1]

The constants in `pays_off` were fitted to seed 0.
"""

import argparse
import os
import random
import time
from itertools import islice

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from benchmarks.metrics_store import medians
from jobs.protocol import Device
from jobs.training import backend
from jobs.training.calling import QuickCall
from jobs.training.layers.fourier import Axis, FourierConv2d, pays_off


class BothPasses(nn.Cell):
    def __init__(self, convolve):
        super().__init__()
        self.convolve = convolve
        self.differentiate = ms.grad(self.squared, (0, 1))

    def squared(self, x, weight):
        y = self.convolve(x, weight)
        return y * y

    def construct(self, x, weight):
        return self.differentiate(x, weight)


def timer(convolve, *arguments):
    call = QuickCall(BothPasses(convolve))
    call(*arguments)

    def seconds():
        began = time.perf_counter()
        call(*arguments)
        return time.perf_counter() - began

    return seconds


def shapes(seed):
    """Layers of 10 million to 2 billion multiplications."""
    choose = random.Random(seed).choice
    while True:
        rows, inputs = choose([4, 16, 64, 128]), choose([1, 3, 8, 16, 32, 64, 128, 256])
        outputs, kernel = choose([8, 16, 32, 64, 128, 256]), choose([1, 3, 3, 3, 5, 5, 7])
        size, stride = choose([4, 8, 14, 16, 28, 32, 64]), choose([1, 1, 1, 2])
        if 1e7 < rows * inputs * outputs * (kernel * size / stride) ** 2 < 2e9:
            axis = Axis(size=size, kernel=kernel, padding=kernel // 2, stride=stride, dilation=1)
            yield axis, rows, inputs, outputs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    backend.bind(Device(kind="cpu", index=0, name="bench", threads=len(os.sched_getaffinity(0))))
    backend.tune_for_convolutions()
    normal, gains = np.random.default_rng(0).standard_normal, {True: [], False: []}
    print("rows inputs outputs size kernel stride direct_ms fourier_ms chosen")
    for axis, rows, inputs, outputs in islice(shapes(options.seed), options.shapes):
        x = Tensor(normal((rows, inputs, axis.size, axis.size), np.float32))
        weight = Tensor(normal((outputs, inputs, axis.kernel, axis.kernel), np.float32))
        conv = ops.Conv2D(outputs, axis.kernel, 1, "pad", axis.padding, axis.stride)
        direct, fourier = medians(
            5, timer(conv, x, weight), timer(FourierConv2d((axis, axis)), x, weight)
        )
        chosen = pays_off((axis, axis), rows, inputs, outputs)
        gains[chosen].append(direct / fourier)
        shape = (rows, inputs, outputs, axis.size, axis.kernel, axis.stride)
        print(*shape, f"{direct * 1000:.2f} {fourier * 1000:.2f}", chosen, flush=True)
    for chosen, each in gains.items():
        least, median, most = np.percentile(each, [0, 50, 100])
        verdict = "Chosen" if chosen else "Not chosen"
        print(f"{verdict}: {len(each)}, gaining {least:.2f}× to {most:.2f}×, median {median:.2f}×")


if __name__ == "__main__":
    main()
