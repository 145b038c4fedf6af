"""The training loop."""

import copy
import logging
import math
import time
from collections.abc import Callable

import numpy as np

from jobs import channel
from jobs.data.batches import Batches
from jobs.data.stream import BatchStream, StepBatch
from jobs.protocol import Checkpoint, Outcome, Reason, ReasonCode
from jobs.recovery import Rollback
from jobs.spec.plan import Plan
from jobs.training.exchange import WeightExchange
from jobs.training.models.model import Model
from jobs.training.recovery.guard import Guard
from jobs.training.runtime import threads
from jobs.training.runtime.failures import JobFailure
from jobs.training.runtime.link import WorkerLink
from jobs.training.state.checkpoints import (
    CheckpointWriter,
    ModelCard,
    RunState,
    Snapshot,
)
from jobs.training.state.progress import Progress
from jobs.training.state.restoring import initialize, optimizer_name, restore, stored_run
from jobs.training.step.base import Step, StepResult
from jobs.training.step.built_in import BuiltInStep
from jobs.training.step.signals import Requests
from jobs.training.validation.validator import Validator

log = logging.getLogger(__name__)

NON_FINITE_STEPS_TO_DIVERGE = 10


class Run:
    """One attempt at a job, on one rank. All ranks take the same path; rank 0 reports."""

    def __init__(
        self,
        task: channel.Train,
        plan: Plan,
        batches: BatchStream,
        model: Model,
        make_step: Callable[[Progress], Step],
        validator: Validator | None,
        link: WorkerLink,
    ) -> None:
        assert plan.timeline is not None
        spec = plan.spec
        self._task, self._spec, self._timeline = task, spec, plan.timeline
        self._batches, self._model, self._link = batches, model, link
        self._leads = model.group.rank == 0
        stored = stored_run(task)
        self._progress = stored.progress if stored else Progress()
        self._step, self._validator = make_step(self._progress), validator
        self._exchange = spec.exchange and WeightExchange(
            spec.exchange, plan.timeline, model, link, task.folder
        )
        self._writer = CheckpointWriter(task.folder, link)
        if stored:
            restore(task, stored, model, self._step, self._note)
        else:
            initialize(task, model)
        self._step.keep_statistics()
        self._saved_step, self._saved_at = self._progress.step, time.monotonic()
        self._guard = self._build_guard() if spec.recover else None
        self._rollback: Rollback | None = None
        # After a rollback, the service still has the steps that lead up to it.
        self._reported_step = task.rollbacks[-1].to if task.rollbacks else 0
        self._deadline: float | None = None
        self._time_is_up = False

    @property
    def steps_done(self) -> int:
        return self._progress.step

    def train(self) -> Outcome:
        threads.keep_awake(self._task.device)
        if self._leads:
            self._link.send(channel.Started(total_steps=self._timeline.total_steps))
        try:
            batches = self._batches.steps(self._timeline, after=self._progress.position)
            while not (self._ending() or self._is_at_rung()) and self._advance(next(batches)):
                pass
            if self._rollback:
                return _going_back(self._rollback)
            self._save(Checkpoint(step=self._progress.step))
            return self._ending() or self._stopping()
        finally:
            self._writer.wait()

    def _advance(self, batch: StepBatch) -> bool:
        """False once the job has been told to stop, or has to go back."""
        while self._guard and self._guard.has_arrived():
            self._save(Checkpoint(step=self._progress.step))
            self._guard.cure()
        result = self._one_step(batch)
        if result is None:
            return False
        step, metrics, requests = batch.step, result.metrics, result.requests
        self._time_is_up = requests.finish

        score, best = None, False
        if self._validator and self._validation_is_due(batch):
            metrics |= self._validate(self._validator)
            score = metrics[self._spec.checkpoint.best_by]
            if not self._guard or self._guard.has_trained_since_validation():
                best = self._progress.scores.record(self._spec, score)
            self._log_validation(step, metrics)
        self._publish(step, metrics)

        self._rollback = self._check_for_divergence()
        if self._rollback:
            return False
        every_steps = self._spec.checkpoint.every_steps
        due = requests.checkpoint or (
            every_steps and self._timeline.closes_period(step, every_steps)
        )
        if best or due or requests.stop or self._ending():
            self._save(Checkpoint(step=step, score=score, best=best))
        return not requests.stop

    def _one_step(self, batch: StepBatch) -> StepResult | None:
        """The numbers are those of "One step" in docs/spec.md. None if told to stop instead."""
        progress, started = self._progress, time.perf_counter()
        # 1. Pull server weights, if due.
        if self._exchange and progress.window is None:
            if not self._exchange.pull(batch.step, progress):
                return None
            self._step.keep_statistics()
        # 2 to 7 run on the device, in StepCell.construct or in the user's own step.
        # 8. Wait for them, and broadcast a sharded optimizer's updates.
        if self._guard:
            result = self._guard.take_step(batch, self._requests(batch))
        else:
            self._step.launch(batch, self._requests(batch))
            result = self._step.collect()
        progress.move_to(batch.position)
        # 9. Push server weights, if due.
        if self._exchange:
            self._exchange.push_if_due(batch, progress, steps_on=not self._validation_is_due(batch))
        seconds = result.metrics["step_seconds"] = time.perf_counter() - started
        if batch.tokens is not None:
            result.metrics.update(tokens=batch.tokens, tokens_per_second=batch.tokens / seconds)
        return result

    def _build_guard(self) -> Guard:
        step, batches, link = self._step, self._batches, self._link if self._leads else None
        assert isinstance(step, BuiltInStep), "`recover` is refused beside an own step"
        assert isinstance(batches, Batches), "and beside a pipeline"
        rollbacks = self._task.rollbacks
        return Guard(self._spec, self._timeline, batches, step, self._progress, rollbacks, link)

    def _publish(self, step: int, metrics: dict[str, float]) -> None:
        if not self._leads:
            return
        if step <= self._reported_step:
            self._link.show_life()
            return
        self._link.publish(step, metrics)
        # Counting from the end of the first step leaves compiling out.
        if self._deadline is None and (seconds := self._spec.stop.seconds):
            self._deadline = time.monotonic() + seconds - self._task.seconds_used

    def _validate(self, validator: Validator) -> dict[str, float]:
        with self._link.compiling_once("validation"), self._step.weights_to_use():
            metrics = validator.run(self._show_life)
        self._step.keep_statistics()
        return metrics

    def _is_at_rung(self) -> bool:
        rung = self._task.pause_at
        return rung is not None and self._timeline.step_after(self._progress.step) > rung

    def _stopping(self) -> Outcome:
        """A rung's validation is in no metric or checkpoint, so that a trial stays a plain job."""
        step = self._progress.step
        if not self._is_at_rung():
            reason = Reason(code=ReasonCode.PAUSED, message=f"Stopped after step {step}")
            return Outcome(status="stopped", reason=reason)
        assert self._validator is not None, "a sweep refuses a spec without validation"
        metric = self._spec.checkpoint.best_by
        score = self._validate(self._validator)[metric]
        message = (
            f"Waits at step {step} for the sweep's other trials, with a {metric} of {score:.5g}"
        )
        reason = Reason(code=ReasonCode.AT_RUNG, message=message)
        return Outcome(
            status="stopped", reason=reason, score=score if math.isfinite(score) else None
        )

    def _requests(self, batch: StepBatch) -> Requests:
        if not self._leads:
            return Requests()
        seconds, now = self._spec.checkpoint.every_seconds, time.monotonic()
        return Requests(
            stop=self._link.stop_requested,
            checkpoint=seconds is not None and now - self._saved_at >= seconds,
            finish=self._deadline is not None and now >= self._deadline and self._may_end(batch),
        )

    def _may_end(self, batch: StepBatch) -> bool:
        """Not within a window, whose training would never be pushed."""
        exchange = self._spec.exchange
        return not exchange or self._timeline.closes_period(batch.step, exchange.every_steps)

    def _validation_is_due(self, batch: StepBatch) -> bool:
        validation = self._spec.data.validation
        if self._time_is_up:
            return True
        if validation and validation.every_steps:
            return self._timeline.closes_period(batch.step, validation.every_steps)
        return validation is not None and batch.closes_epoch

    def _ending(self) -> Outcome | None:
        step, early = self._progress.step, self._spec.stop.early
        if self._timeline.step_after(step) > self._timeline.total_steps:
            reason = Reason(code=ReasonCode.COMPLETED, message=f"Trained to step {step}")
        elif self._time_is_up:
            message = f"Trained for {self._spec.stop.seconds:g} s, to step {step}"
            reason = Reason(code=ReasonCode.TIME_LIMIT, message=message)
        elif early and self._progress.scores.stale_validations >= early.patience:
            if self._progress.scores.best is None:
                message = (
                    f"{self._spec.checkpoint.best_by} was not finite in any validation up to step "
                    f"{step}, so `stop.early` has nothing to go by; "
                    "look for NaN or infinite values in the validation rows"
                )
                reason = Reason(code=ReasonCode.DIVERGED, message=message)
                return Outcome(status="failed", reason=reason)
            message = (
                f"{self._spec.checkpoint.best_by} did not improve "
                f"in {early.patience} validations up to step {step}"
            )
            reason = Reason(code=ReasonCode.EARLY_STOPPED, message=message)
        else:
            return None
        return Outcome(status="succeeded", reason=reason)

    def _check_for_divergence(self) -> Rollback | None:
        """Fails the job, unless `recover` has a way back."""
        progress, streak = self._progress, self._progress.streak
        if streak and (
            streak.steps >= NON_FINITE_STEPS_TO_DIVERGE
            # A job too short to reach that limit must not pass for a success either.
            or (self._ending() and streak.steps > progress.updates)
        ):
            message = (
                f"Steps {streak.first_step} to {progress.step} were all non-finite. "
                f"At step {streak.first_step} the first non-finite tensor was {streak.first_tensor}"
            )
            if self._guard:
                return self._guard.rollback(message)
            raise JobFailure(ReasonCode.DIVERGED, message)
        if not progress.updates and self._ending():
            message = (
                f"Gradients overflowed at every step up to {progress.step}; "
                "set a lower, fixed loss_scale"
            )
            raise JobFailure(ReasonCode.DIVERGED, message)
        return self._guard.trouble() if self._guard else None

    def _save(self, checkpoint: Checkpoint) -> None:
        if checkpoint.step == self._saved_step:
            return
        state = self._step.state_dict()
        with self._step.weights_to_use():
            model = self._model.read(self._model.changed)
        spoiled = self._leads and next(
            (name for name, array in model.items() if not np.isfinite(array).all()), None
        )
        # With `recover`, the next steps decide, and not the moment when a checkpoint falls due.
        if spoiled and (self._ending() or not self._guard):
            message = f"After step {checkpoint.step}, {spoiled} is not finite"
            raise JobFailure(ReasonCode.DIVERGED, message)
        if self._leads and not spoiled:
            card = ModelCard(
                step=checkpoint.step,
                feed=self._batches.feed,
                preprocessing=self._batches.preprocessing,
            )
            run = RunState(
                job_id=self._task.job_id,
                devices=self._model.group.size,
                optimizer=optimizer_name(self._spec),
                progress=copy.deepcopy(self._progress),
            )
            self._writer.start(
                Snapshot(
                    checkpoint=checkpoint,
                    model=model,
                    card=card,
                    state=state,
                    run=run,
                    is_whole=not (self._spec.lora or self._model.as_in_base),
                )
            )
        self._saved_step, self._saved_at = checkpoint.step, time.monotonic()

    def _show_life(self) -> None:
        if self._leads:
            self._link.show_life()

    def _note(self, type: str, message: str, step: int) -> None:
        if self._leads:
            self._link.note(type, message, step)

    def _log_validation(self, step: int, metrics: dict[str, float]) -> None:
        if self._leads:
            values = ", ".join(
                f"{name} {value:.5g}" for name, value in metrics.items() if name.startswith("val_")
            )
            log.info("Step %d of %d: %s", step, self._timeline.total_steps, values)


def _going_back(rollback: Rollback) -> Outcome:
    message = f"{rollback.symptom}. Going back to step {rollback.to}."
    reason = Reason(code=ReasonCode.GOING_BACK, message=message)
    return Outcome(status="stopped", reason=reason, rollback=rollback)
