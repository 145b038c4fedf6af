"""Times Fourier against direct convolution, forward and backward, to check `fourier.pays_off`.

python -m benchmarks.convolutions [--shapes 100] [--seed 2]

The constants of `pays_off` were fitted to other shapes: those of seeds 0 and 1.
"""

import argparse
import math
import os
import random
import time
from dataclasses import astuple
from itertools import islice

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from benchmarks.metrics_store import medians
from jobs.protocol import Device
from jobs.training.models.layers.axes import Axis, direct_conv2d
from jobs.training.models.layers.fourier import FourierConv2d, pays_off
from jobs.training.runtime import backend
from jobs.training.runtime.calling import QuickCall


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
        size, stride = choose([4, 8, 14, 16, 28, 32, 64, 128]), choose([1, 1, 1, 2])
        height = width = Axis(size, kernel, kernel // 2, stride, 1)
        if choose([False, False, True]):  # A conv1d, whose kernels tend to be longer.
            height, width = Axis(1, 1, 0, 1, 1), Axis(size, 3 * kernel, 3 * kernel // 2, stride, 1)
        per_channel = math.prod(axis.kernel * len(axis.starts) for axis in (height, width))
        if 1e7 < rows * inputs * outputs * per_channel < 2e9:
            yield (height, width), rows, inputs, outputs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    backend.bind(Device(kind="cpu", index=0, name="bench", threads=len(os.sched_getaffinity(0))))
    backend.tune_for_convolutions()
    normal, gains = np.random.default_rng(0).standard_normal, {True: [], False: []}
    print("rows inputs outputs size kernel stride direct_ms fourier_ms chosen")
    for axes, rows, inputs, outputs in islice(shapes(options.seed), options.shapes):
        size, kernel, _, stride, _ = zip(*map(astuple, axes), strict=True)
        x = Tensor(normal((rows, inputs, *size), np.float32))
        weight = Tensor(normal((outputs, inputs, *kernel), np.float32))
        direct = direct_conv2d(axes, outputs)
        ways = direct, FourierConv2d(axes, direct)
        direct, fourier = medians(5, *(timer(way, x, weight) for way in ways))
        chosen = pays_off(axes, rows, inputs, outputs)
        gains[chosen].append(direct / fourier)
        shape = (rows, inputs, outputs, size, kernel, stride)
        print(*shape, f"{direct * 1000:.2f} {fourier * 1000:.2f}", chosen, flush=True)
    for chosen, each in gains.items():
        least, median, most = np.percentile(each, [0, 50, 100])
        verdict = "Chosen" if chosen else "Not chosen"
        print(f"{verdict}: {len(each)}, gaining {least:.2f}× to {most:.2f}×, median {median:.2f}×")


if __name__ == "__main__":
    main()
