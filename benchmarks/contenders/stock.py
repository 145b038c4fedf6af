"""The script that people write: a graph-mode step cell, fed by mindspore.dataset, untuned."""

import mindspore as ms
from mindspore import dataset, nn, ops

from benchmarks.contenders import workload


def build(network):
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
    rows = dataset.NumpySlicesDataset((images.astype("float32") / 255, labels), ["x", "y"])
    batches = rows.batch(workload.BATCH, drop_remainder=True).repeat()
    for batch in batches.create_tuple_iterator():
        yield float(step(*batch).asnumpy())


if __name__ == "__main__":
    workload.run(train)
