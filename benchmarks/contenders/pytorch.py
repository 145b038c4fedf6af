"""PyTorch in eager mode, fed from arrays in memory."""

import torch
from torch import nn

from benchmarks.contenders import workload


def build(network):
    if network == "mlp":
        layers = [nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
    else:
        layers = [
            *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU()),
        ]
    return nn.Sequential(*layers, nn.Linear(128, 10))


def train(network, images, labels):
    model = build(network)
    optimizer = torch.optim.Adam(model.parameters(), workload.LEARNING_RATE)
    for x, y in workload.shuffled_batches(images, labels.astype("int64")):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), workload.MAX_NORM)
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    workload.run(train)
