"""Drives real trainer processes as a worker would, without a service.

STEPCELL_TEST_DEVICE=gpu or ascend runs them on that back end.
"""

import itertools
import os
import socket
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from jobs import channel
from jobs.data.stored import StoredDataset
from jobs.data.writing import write_arrays
from jobs.protocol import Device, Outcome, Rendezvous
from jobs.spec.job import JobSpec, parse_spec
from jobs.spec.plan import Resources, plan_job
from jobs.worker.environment import PYTHON_MODULE, trainer_environment
from tests.support.pretrained import pretrained

ROOT = Path(__file__).parents[2]
DEVICE_KIND = os.environ.get("STEPCELL_TEST_DEVICE", "cpu")


@dataclass
class Result:
    spec: JobSpec | None = None
    base: Path | None = None
    outcome: Outcome | None = None
    points: list = field(default_factory=list)
    checkpoints: dict = field(default_factory=dict)
    events: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    recoveries: list = field(default_factory=list)
    rollbacks: tuple = ()
    logs: list = field(default_factory=list)

    def __getitem__(self, metric):
        return np.array([point[metric] for point in self.points if metric in point])

    def weights(self, step=None):
        return load_file(self.folder(step) / channel.MODEL_FILE)

    def state(self, step=None):
        return load_file(self.folder(step) / channel.STATE_FILE)

    def folder(self, step=None):
        return self.checkpoints[step or max(self.checkpoints)].folder


class Process:
    def __init__(self, module, index, log):
        threads = 1 if DEVICE_KIND == "cpu" else None
        self.device = Device(kind=DEVICE_KIND, index=index, name="test", threads=threads)
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(400)
        self.lines = self.socket.makefile("rb")
        with theirs, log.open("w") as output:
            self.process = subprocess.Popen(
                [*PYTHON_MODULE, module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=trainer_environment(self.device) | {"PYTHONPATH": str(ROOT)},
                cwd=log.parent,
                stdout=output,
                stderr=output,
            )
        self.log = log.open(errors="replace")

    def send(self, message):
        self.socket.sendall(channel.encode(message))

    def receive(self):
        line = self.lines.readline()
        assert line, f"the trainer died:\n{self.log.read()}"
        return channel.TO_WORKER.validate_json(line)

    def close(self):
        self.process.kill()
        self.process.wait()
        for resource in (self.lines, self.socket, self.log):
            resource.close()


class Trainers:
    def __init__(self, folder, size=1, host="tests.support.trainer_host"):
        self.folder, self._numbers, self.size = folder, itertools.count(), size
        self._host = host
        self._start()

    def _start(self):
        self._ranks = [
            Process(self._host, rank, self.folder / f"rank-{rank}.log") for rank in range(self.size)
        ]
        self._scheduler = self._rendezvous = None
        if self.size > 1:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self._rendezvous = Rendezvous(host="127.0.0.1", port=probe.getsockname()[1])
            self._scheduler = Process("jobs.training", 0, self.folder / "scheduler.log")
            self._scheduler.send(
                channel.Coordinate(
                    device=self._scheduler.device, ranks=self.size, rendezvous=self._rendezvous
                )
            )
            self._scheduler.receive()

    @property
    def leader(self):
        return self._ranks[0]

    def close(self):
        for process in filter(None, [*self._ranks, self._scheduler]):
            process.close()

    def train(
        self, document, arrays=None, *, validation=None, weights=None, resume=None, job_id="job",
        base=None, exchanged=None, on_message=None, expect="succeeded", **task_fields,
    ):  # fmt: skip
        """Run a spec on `arrays` or a stored dataset, from `weights` or a checkpoint to `resume`.

        `on_message` sees each of rank 0's messages, and may return a reply.
        """
        folder = self.folder / f"run-{next(self._numbers)}"
        folder.mkdir()
        document, files, resources = dict(document), {}, {}
        document["parallel"] = document.get("parallel", {}) | {"devices": self.size}
        if arrays is not None:
            document["data"] = {"dataset": "train"} | document.get("data", {})
        if validation is not None:
            section = {"dataset": "held"} | document["data"].get("validation", {})
            document["data"] = document["data"] | {"validation": section}
        for role, content in ("dataset", arrays), ("validation_dataset", validation):
            if isinstance(content, Path):
                files[role], resources[role] = content, StoredDataset(content).description
            elif content is not None:
                files[role] = folder / role
                resources[role] = write_arrays(files[role], content)
        if weights is not None:
            document.setdefault("init", {"weights": "start"})
            files["init_weights"] = folder / "init"
            save_file(weights, files["init_weights"])
        if resume is not None:
            files["checkpoint_model"] = resume / channel.MODEL_FILE
            files["checkpoint_state"] = resume / channel.STATE_FILE
        if base is not None:
            files["base"] = base
            document["network"] = pretrained(base) | document.get("network", {})
        spec = plan_job(
            parse_spec(document), Resources(**resources, exchange_tensors=exchanged)
        ).spec
        task_fields.setdefault("shares_memory", DEVICE_KIND == "cpu")
        for rank, process in enumerate(self._ranks):
            process.send(
                channel.Train(
                    job_id=job_id, spec=spec, device=process.device, rank=rank,
                    rendezvous=self._rendezvous, folder=folder, **files, **task_fields,
                )
            )  # fmt: skip
        try:
            result = self._collect(on_message or (lambda message: None))
        except BaseException:
            self.close()
            self._start()
            raise
        result.spec, result.base = spec, base
        assert expect in (None, result.outcome.status), f"{result.outcome}\n{result.logs[0]}"
        return result

    def recover(self, *arguments, resume=None, rollbacks=(), expect="succeeded", **options):
        """Train, and follow each rollback with another attempt, as the service does."""
        whole = Result()
        while True:
            result = self.train(
                *arguments, resume=resume, rollbacks=rollbacks, expect=None, **options
            )
            whole.points += result.points
            whole.checkpoints |= result.checkpoints
            whole.warnings += result.warnings
            whole.recoveries += [each for each in result.recoveries if each not in whole.recoveries]
            whole.outcome, whole.rollbacks = result.outcome, rollbacks
            if not (rollback := result.outcome.rollback):
                assert expect in (None, whole.outcome.status), f"{whole.outcome}\n{result.logs[0]}"
                return whole
            rollbacks = (*rollbacks, rollback)
            whole.points = [point for point in whole.points if point["step"] <= rollback.to]
            whole.checkpoints = {k: v for k, v in whole.checkpoints.items() if k <= rollback.to}
            resume = whole.folder() if whole.checkpoints else resume

    def _collect(self, on_message):
        result, leader = Result(), self._ranks[0]
        while result.outcome is None:
            match message := leader.receive():
                case channel.StepsDone(steps=steps):
                    for position, step in enumerate(steps.step):
                        values = {name: column[position] for name, column in steps.values.items()}
                        result.points.append(
                            {"step": step} | {k: v for k, v in values.items() if v is not None}
                        )
                case channel.CheckpointSaved():
                    result.checkpoints[message.checkpoint.step] = message
                case channel.Noted():
                    result.events.append(message.event)
                case channel.Warned():
                    result.warnings.append(message.warning)
                case channel.Recovered():
                    result.recoveries.append(message.recovery)
                case channel.Finished():
                    result.outcome = message.outcome
            if reply := on_message(message):
                leader.send(reply)
        for process in self._ranks[1:]:
            while isinstance(last := process.receive(), channel.Compiling | channel.Accepted):
                pass
            assert last.outcome == result.outcome, process.log.read()
        result.logs = [process.log.read() for process in self._ranks]
        return result
