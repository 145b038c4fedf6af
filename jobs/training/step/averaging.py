"""An exponential moving average of the trained weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from jobs.training.models.model import Model
from jobs.training.runtime.calling import QuickCall
from jobs.training.runtime.group import Array
from jobs.training.runtime.parameters import overwrite
from jobs.training.step.cell import twins

_UNAVERAGED = "/unaveraged"


class _Blend(nn.Cell):
    def __init__(self, weights: Sequence[Parameter], decay: float) -> None:
        super().__init__(auto_prefix=False)
        self.weights, self.averages = ParameterTuple(weights), twins(weights, "average")
        self.share, self.done = 1 - decay, Tensor(0.0)

    def construct(self) -> Tensor:
        for i in range(len(self.weights)):
            average = self.averages[i]
            ops.assign(average, average + (self.weights[i] - average) * self.share)
        # On Ascend, a graph that returns None does not run.
        return self.done


class MovingAverage:
    """A checkpoint's model is the average, and its state has the weights that are trained."""

    def __init__(self, model: Model, names: Sequence[str], decay: float) -> None:
        self._model, self._names = model, names
        self._cell = _Blend([model.parameters[name] for name in names], decay)
        self.update = QuickCall(self._cell)
        self._has_begun = False

    def start_afresh(self) -> None:
        self._has_begun = False

    def begin(self) -> None:
        """From the model's weights, unless it has begun already."""
        if not self._has_begun:
            self._has_begun = True
            for weight, average in zip(self._cell.weights, self._cell.averages, strict=True):
                overwrite(average, weight.asnumpy())

    @contextmanager
    def in_the_model(self) -> Iterator[None]:
        self.begin()
        self._swap()
        yield
        self._swap()

    def state_dict(self) -> dict[str, Array]:
        return {name + _UNAVERAGED: array for name, array in self._model.read(self._names).items()}

    def _swap(self) -> None:
        for weight, average in zip(self._cell.weights, self._cell.averages, strict=True):
            held = weight.asnumpy().copy()
            overwrite(weight, average.asnumpy())
            overwrite(average, held)


def load_unaveraged(model: Model, state: Mapping[str, Array]) -> None:
    """Also for a fork that keeps no average: it continues its parent's training."""
    keys = {name: name + _UNAVERAGED for name in model.tensors}
    model.write({name: state[key] for name, key in keys.items() if key in state})
