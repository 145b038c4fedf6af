"""Pulls and pushes server weights around each window of steps. Rank 0 speaks for all."""

from pathlib import Path

from safetensors.numpy import save

from jobs import channel
from jobs.data.model_file import ModelFile
from jobs.data.stream import StepBatch
from jobs.protocol import ReasonCode
from jobs.spec.checks import check_stored
from jobs.spec.errors import SpecError
from jobs.spec.job import Exchange
from jobs.spec.patterns import matches
from jobs.spec.timeline import Timeline
from jobs.training.models.model import Model
from jobs.training.runtime.failures import JobFailure
from jobs.training.runtime.link import WorkerLink
from jobs.training.state.progress import Progress, Window


class WeightExchange:
    def __init__(
        self, spec: Exchange, timeline: Timeline, model: Model, link: WorkerLink, folder: Path
    ) -> None:
        self._spec, self._timeline, self._model, self._link = spec, timeline, model, link
        self._outgoing = folder / "push.safetensors"
        self._pulled = [name for name in model.tensors if matches(name, spec.pull)]
        self._pushed = [name for name in model.tensors if matches(name, spec.push)]
        self._pulled_ahead: channel.Pulled | None = None

    def pull(self, step: int, progress: Progress) -> bool:
        """Open the window of `step`. False if told to stop instead."""
        model, number = self._model, self._window_of(step)
        reply, arrays = self._ask_for(number) if model.group.rank == 0 else None, {}
        if not model.group.agree(isinstance(reply, channel.Pulled)):
            return False
        version = 0
        if isinstance(reply, channel.Pulled):
            version = reply.version
            self._check(reply, first=number == 1)
            stored = ModelFile(reply.tensors)
            arrays = {name: stored[name] for name in self._pulled}
        model.write(model.group.broadcast(model.shapes(self._pulled), arrays))
        progress.window = Window(number=number, version=version)
        return True

    def _window_of(self, step: int) -> int:
        return (step - 1) // self._spec.every_steps + 1

    def _ask_for(self, window: int) -> channel.ToTrainer | None:
        ahead, self._pulled_ahead = self._pulled_ahead, None
        if self._link.stop_requested:
            return None
        if ahead:
            return ahead
        self._link.ask(channel.Pull(window=window))
        return self._link.receive()

    def _check(self, pulled: channel.Pulled, *, first: bool) -> None:
        tensors = list(self._model.tensors.values())
        stored = ModelFile(pulled.tensors).shapes
        try:
            check_stored(tensors, self._pulled, stored, "exchange.pull")
            if pulled.with_pushed:
                check_stored(tensors, self._pushed, stored, "exchange.push")
        except SpecError as error:
            if first:
                raise
            message = f"The weight set no longer fits the network: {error}"
            raise JobFailure(ReasonCode.EXCHANGE_REFUSED, message) from None

    def push_if_due(self, batch: StepBatch, progress: Progress, *, steps_on: bool) -> None:
        """With `steps_on` the next step follows at once, so the same request pulls for it."""
        window = progress.window
        assert window is not None
        window.samples += batch.rows
        if not self._timeline.closes_period(batch.step, self._spec.every_steps):
            return
        progress.window = None
        arrays = self._model.read(self._pushed)
        if arrays and self._model.group.rank == 0:
            following = self._timeline.step_after(batch.step)
            pulls_next = steps_on and following <= self._timeline.total_steps
            self._outgoing.write_bytes(save(arrays))
            self._link.ask(
                channel.Push(
                    window=window.number,
                    tensors=self._outgoing,
                    samples=window.samples,
                    version=window.version,
                    then_pull=self._window_of(following) if pulls_next else None,
                )
            )
            # Not even a stop cuts this short: the checkpoint after it takes the push as done.
            while not isinstance(reply := self._link.receive(), channel.Pushed):
                pass
            self._pulled_ahead = reply.pulled
