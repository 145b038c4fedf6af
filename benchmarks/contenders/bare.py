"""stepcell's own step cell in a bare loop: no service, no worker, no bookkeeping."""

import itertools
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from mindspore import Tensor

from benchmarks.contenders import workload
from jobs.data.writing import write_arrays
from jobs.protocol import Device
from jobs.spec.job import parse_spec
from jobs.spec.plan import Resources, plan_job
from jobs.training.models.losses import build_loss
from jobs.training.models.networks import build_model
from jobs.training.models.objective import Objective
from jobs.training.runtime import backend, threads
from jobs.training.runtime.group import Group
from jobs.training.step.graphs import StepGraphs
from jobs.training.step.signals import Report, Settings
from jobs.training.step.updates import coefficients


def build(network, images, labels):
    with TemporaryDirectory() as folder:
        dataset = write_arrays(Path(folder) / "fashion", {"x": images, "y": labels})
    plan = plan_job(parse_spec(workload.job_spec(network, 1)), Resources(dataset=dataset))
    device = Device(kind="cpu", index=0, name="bare", threads=len(os.sched_getaffinity(0)))
    backend.bind(device)
    threads.keep_awake(device)
    model = build_model(plan, Group(), allows_fourier=True)
    objective = Objective(model.cell, build_loss(plan.spec), 1).set_train()
    return plan.spec, StepGraphs(plan.spec, model, objective).step


def train(network, images, labels):
    spec, cell = build(network, images, labels)
    for step, batch in zip(itertools.count(1), workload.shuffled_batches(images, labels)):
        settings = Settings(update=coefficients(spec.optimizer, spec.optimizer.lr, step))
        yield Report.read(cell(settings.as_tensor(), *map(Tensor.from_numpy, batch))).loss


if __name__ == "__main__":
    workload.run(train)
