"""LeNet-5 (LeCun et al., 1998), with ReLU and max-pooling."""

from typing import Literal

from jobs.spec.feed import Feed
from jobs.spec.layers import Layer
from jobs.spec.layers.activations import Activation
from jobs.spec.layers.linear import Dense
from jobs.spec.layers.reshaping import Flatten
from jobs.spec.layers.spatial import Conv, Pool
from jobs.spec.networks.base import ImageClassifier


class LeNet(ImageClassifier):
    """Two 5×5 convolutions and three dense layers: conv1, conv2, fc1, fc2 and fc3."""

    type: Literal["lenet"]

    def expand(self, feed: Feed) -> list[Layer]:
        assert self.classes is not None
        relu, pool = Activation(type="relu"), Pool(type="max_pool2d", kernel=2)
        return [
            *(Conv(type="conv2d", name="conv1", channels=6, kernel=5), relu, pool),
            *(Conv(type="conv2d", name="conv2", channels=16, kernel=5), relu, pool),
            Flatten(),
            *(Dense(name="fc1", units=120), relu),
            *(Dense(name="fc2", units=84), relu),
            Dense(name="fc3", units=self.classes),
        ]
