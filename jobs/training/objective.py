"""The network with its loss."""

from mindspore import Tensor, nn


class Objective(nn.Cell):
    """Takes a batch as one flat tuple: the inputs, the target, then any dropout masks."""

    def __init__(
        self,
        network: nn.Cell,
        loss: nn.Cell,
        input_count: int,
        *,
        network_takes_target: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network = network
        self.loss = loss
        self.input_count = input_count
        self.network_arguments = input_count + network_takes_target

    def construct(self, batch: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        inputs, target = batch[: self.input_count], batch[self.input_count]
        output = self.network(batch[: self.network_arguments], batch[self.input_count + 1 :])
        return self.loss(output, target, inputs), output
