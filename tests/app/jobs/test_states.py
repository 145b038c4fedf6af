"""Random commands, reports and faults, against a model of what each must do."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.api import (
    act,
    expect,
    get_job,
    serving,
    submit,
)
from tests.support.protocol_worker import ProtocolWorker

MAX_RESTARTS = 2
LIVE = ("queued", "running", "paused")
running = precondition(lambda self: self.state == "running")


class JobLife(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        folder = self.stack.enter_context(TemporaryDirectory())
        self.client = self.stack.enter_context(serving(data_dir=Path(folder), lease_seconds=3600))
        self.worker = ProtocolWorker(self.client)
        self.stale = []

    def teardown(self):
        self.stack.close()

    @initialize()
    def begin(self):
        self.id = submit(self.client, max_restarts=MAX_RESTARTS)
        self.attempt = self.restarts = self.saved = 0
        self.scores = []
        self.enter("queued")

    def enter(self, state):
        if lease := getattr(self, "lease", None):
            self.stale.append(lease)
        self.state, self.lease, self.pausing = state, None, False
        if state == "queued":
            self.lease = self.worker.start()
            self.lease.report()
            self.state, self.attempt = "running", self.attempt + 1
            del self.scores[self.saved :]

    def fault(self):
        if self.pausing:
            self.enter("paused")
        elif self.restarts < MAX_RESTARTS:
            self.restarts += 1
            self.enter("queued")
        else:
            self.enter("failed")

    @precondition(lambda self: self.state not in LIVE)
    @rule()
    def next_job(self):
        self.begin()

    @running
    @rule(score=st.integers(0, 5), save=st.booleans())
    def step(self, score, save):
        self.scores.append(score)
        self.lease.steps(len(self.scores), len(self.scores), val_loss=score)
        if save:
            self.saved = len(self.scores)
            self.lease.checkpoint(self.saved, score)

    @rule()
    def pause(self):
        act(self.client, self.id, "pause", 200 if self.state in LIVE else 409)
        self.pausing = self.state == "running"

    @rule()
    def resume(self):
        act(self.client, self.id, "resume", 200 if self.pausing or self.state == "paused" else 409)
        self.pausing = False
        if self.state == "paused":
            self.enter("queued")

    @running
    @rule()
    def hand_back(self):
        self.lease.hand_back("worker_drained")
        self.enter("paused" if self.pausing else "queued")

    @running
    @rule()
    def crash(self):
        self.lease.fail("trainer_crashed")
        self.fault()

    @running
    @rule()
    def restart_worker(self):
        self.worker.restart()
        self.worker.claim()
        self.worker.holding.clear()  # As if the reply had been lost.
        self.fault()

    @rule(how=st.sampled_from(["cancelled", "succeeded", "failed"]))
    def end(self, how):
        if how == "cancelled":
            possible = self.state in (*LIVE, "cancelled")
            act(self.client, self.id, "cancel", 200 if possible else 409)
            self.enter("cancelled" if possible else self.state)
        elif self.state == "running":
            self.lease.end(how, "completed" if how == "succeeded" else "diverged")
            self.enter(how)

    @precondition(lambda self: self.stale)
    @rule()
    def write_with_a_stale_lease(self):
        expect(self.stale[-1].send(total_steps=1), 409)

    @invariant()
    def the_service_agrees(self):
        job = get_job(self.client, self.id)
        expected = (self.state, self.attempt, self.restarts, len(self.scores))
        assert (job["state"], job["attempt"], job["restarts"], job["step"]) == expected
        assert (job["ended_at"] is None) == (self.state in LIVE)
        assert job["latest"].get("val_loss") == (self.scores[-1] if self.scores else None)
        best = self.scores.index(min(self.scores)) + 1 if self.scores else None
        assert (job["best"] and job["best"]["step"]) == best
        points = expect(self.client.get(f"/v1/jobs/{self.id}/metrics"))["points"]
        assert [point["val_loss"] for point in points] == self.scores
        (worker,) = expect(self.client.get("/v1/workers"))["items"]
        assert worker["devices"][0]["job_id"] == (self.id if self.state == "running" else None)


TestJobLife = JobLife.TestCase
TestJobLife.settings = settings(max_examples=8, stateful_step_count=40)
