"""PyTorch in eager mode with its fused Adam, fed from arrays in memory."""

import torch
from torch import nn

from benchmarks.contenders import workload


def normalized(inputs, outputs, kernel, stride=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        first, second = normalized(inputs, outputs, 3, stride), normalized(outputs, outputs, 3)
        self.branch = nn.Sequential(first, nn.ReLU(), second)
        self.shortcut = normalized(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.branch(x) + self.shortcut(x)).relu()


class RowByRow(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(28, 128, batch_first=True)

    def forward(self, x):
        return self.lstm(x[:, 0])[0][:, -1]


def build(network):
    if network == "resnet8":
        blocks = Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2)
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
        return nn.Sequential(normalized(1, 16, 3), nn.ReLU(), *blocks, *head)
    if network == "lstm":
        return nn.Sequential(RowByRow(), nn.Linear(128, 10))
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
    # PyTorch's tuning guide advises this layout for convolutions on a CPU.
    model = build(network).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), workload.LEARNING_RATE, fused=True)
    for x, y in workload.shuffled_batches(images, labels.astype("int64")):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), workload.MAX_NORM)
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    workload.run(train)
