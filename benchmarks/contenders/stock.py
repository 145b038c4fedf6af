"""The script that people write: a graph-mode step cell, fed by mindspore.dataset, untuned."""

from itertools import pairwise

import mindspore as ms
from mindspore import dataset, nn, ops

from benchmarks.contenders import workload


def normalized(inputs, outputs, kernel, stride=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, "pad", kernel // 2)
    return nn.SequentialCell(conv, nn.BatchNorm2d(outputs))


class Block(nn.Cell):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        first, second = normalized(inputs, outputs, 3, stride), normalized(outputs, outputs, 3)
        self.branch = nn.SequentialCell(first, nn.ReLU(), second)
        self.shortcut = normalized(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def construct(self, x):
        return ops.relu(self.branch(x) + self.shortcut(x))


def resnet18():
    stem = normalized(1, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, "same")
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dense(512, 10)
    return nn.SequentialCell(*stem, *(Block(*pair) for pair in pairwise(widths)), *head)


def build(network):
    if network == "resnet18":
        return resnet18()
    if network == "mlp":
        layers = [nn.Flatten(), nn.Dense(784, 256), nn.ReLU(), nn.Dense(256, 128), nn.ReLU()]
    else:
        layers = [
            *(nn.Conv2d(1, 32, 5, has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2)),
            *(nn.Conv2d(32, 64, 5, has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2)),
            *(nn.Flatten(), nn.Dense(64 * 7 * 7, 128), nn.ReLU()),
        ]
    return nn.SequentialCell(*layers, nn.Dense(128, 10))


class ClippedStep(nn.Cell):
    def __init__(self, network):
        super().__init__(auto_prefix=False)
        self.objective = nn.WithLossCell(network, nn.CrossEntropyLoss())
        self.optimizer = nn.Adam(network.trainable_params(), workload.LEARNING_RATE)
        self.differentiate = ms.value_and_grad(self.objective, None, self.optimizer.parameters)

    def construct(self, images, labels):
        loss, gradients = self.differentiate(images, labels)
        self.optimizer(ops.clip_by_global_norm(gradients, workload.MAX_NORM))
        return loss


def train(network, images, labels):
    ms.set_context(mode=ms.GRAPH_MODE)
    step = ClippedStep(build(network)).set_train()
    if ms.get_context("device_target") == "CPU":
        rows = dataset.NumpySlicesDataset((images.astype("float32") / 255, labels), ["x", "y"])
        batches = rows.batch(workload.BATCH, drop_remainder=True).repeat().create_tuple_iterator()
    else:  # There the step alone is compared.
        batches = (map(ms.from_numpy, each) for each in workload.shuffled_batches(images, labels))
    for batch in batches:
        yield float(step(*batch).asnumpy())


if __name__ == "__main__":
    workload.run(train)
