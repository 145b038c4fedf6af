"""`stepcell export`, read back with TensorBoard's and MLflow's own readers."""

import math
import sys
import threading
from concurrent.futures import Future

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer import BadParameter

from app.cli.export import export
from app.cli.terminal import CommandError
from tests.support.cluster import Cluster, eventually
from tests.support.staging import falling_curve, feed, restart, stage


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("trackers"), lease_seconds=3600) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        yield MlflowClient(f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/runs.db")


@pytest.fixture
def run_export(cluster, mlflow, tmp_path):
    options = {"tensorboard": tmp_path, "mlflow": mlflow.tracking_uri}
    options |= {"server": cluster.url, "token": cluster.token}
    return lambda job_id, **changes: export(job_id, **options | changes)


def in_tensorboard(folder, name):
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    known = name in events.Tags()["scalars"]
    return [(event.step, event.value) for event in events.Scalars(name)] if known else []


def run_of(mlflow, job_id):
    experiment = mlflow.get_experiment_by_name("stepcell").experiment_id
    (run,) = mlflow.search_runs([experiment], f"tags.`stepcell.job` = '{job_id}'")
    return run


def in_mlflow(mlflow, job_id, name):
    history = mlflow.get_metric_history(run_of(mlflow, job_id).info.run_id, name)
    return sorted((metric.step, metric.value) for metric in history)


def test_both_readers_return_the_jobs_values(cluster, mlflow, tmp_path):
    lease = stage(cluster, name="<b>run</b>", labels={"../a b": "c"}, stop={"steps": 2101})
    loss = falling_curve(2100)
    loss[1234] = math.nan
    feed(lease, loss=loss)
    lease.steps(2101, 2101, loss=[0.25], val_accuracy=0.75)
    lease.succeed()

    done = cluster.cli(
        "export", lease.job_id, "--tensorboard", tmp_path, "--mlflow", mlflow.tracking_uri
    )

    assert done.returncode == 0, done.stderr
    expected = np.float32([*enumerate([*loss, 0.25], 1)])
    np.testing.assert_array_equal(np.float32(in_tensorboard(tmp_path, "loss")), expected)
    np.testing.assert_array_equal(np.float32(in_mlflow(mlflow, lease.job_id, "loss")), expected)
    assert in_tensorboard(tmp_path, "val_accuracy") == [(2101, 0.75)]
    assert in_mlflow(mlflow, lease.job_id, "val_accuracy") == [(2101, 0.75)]
    run = run_of(mlflow, lease.job_id)
    assert (run.info.run_name, run.info.status) == ("<b>run</b>", "FINISHED")
    assert run.data.params["optimizer.lr"] == "0.1"


def test_following_through_a_restart_ends_with_the_true_curve(
    cluster, mlflow, run_export, tmp_path
):
    lease = stage(cluster)
    lease.steps(1, 5, loss=[9, 8, 7, 6, 5])
    lease.checkpoint(2)
    followed = Future()

    def follow():
        try:
            followed.set_result(run_export(lease.job_id, follow=True))
        except Exception as error:
            followed.set_exception(error)

    threading.Thread(target=follow, daemon=True).start()
    eventually(lambda: followed.done() or in_tensorboard(tmp_path, "loss"))
    eventually(lambda: in_mlflow(mlflow, lease.job_id, "loss"))
    second = restart(lease)
    second.steps(3, 4, loss=[2, 1])
    second.fail("diverged")
    followed.result(120)

    true_curve = [(1, 9), (2, 8), (3, 2), (4, 1)]
    assert in_tensorboard(tmp_path, "loss") == true_curve
    assert in_mlflow(mlflow, lease.job_id, "loss") == true_curve
    assert run_of(mlflow, lease.job_id).info.status == "FAILED"


def test_exporting_again_doubles_nothing(cluster, mlflow, run_export, tmp_path):
    lease = stage(cluster)
    lease.steps(1, 2, loss=[4, 3])
    run_export(lease.job_id)
    first = run_of(mlflow, lease.job_id).info
    lease.steps(3, 3, loss=[2])

    run_export(lease.job_id)

    assert in_tensorboard(tmp_path, "loss") == [(1, 4), (2, 3), (3, 2)]
    assert in_mlflow(mlflow, lease.job_id, "loss") == [(1, 4), (2, 3), (3, 2)]
    assert (first.run_id, first.status) == (run_of(mlflow, lease.job_id).info.run_id, "RUNNING")


def test_a_folder_with_another_run_is_refused_and_left_alone(cluster, run_export, tmp_path):
    lease = stage(cluster)
    lease.steps(1, 1)
    run_export(lease.job_id, mlflow=None)

    with pytest.raises(CommandError, match="holds another run"):
        run_export(stage(cluster).job_id, mlflow=None)

    assert in_tensorboard(tmp_path, "loss") == [(1, 1)]


def test_what_is_missing_or_wrong_is_named(cluster, run_export, monkeypatch, tmp_path):
    job_id = stage(cluster).job_id
    with pytest.raises(BadParameter, match="--tensorboard DIR"):
        run_export(job_id, tensorboard=None, mlflow=None)
    with pytest.raises(CommandError, match=r"MLflow: .*nonsense://"):
        run_export(job_id, tensorboard=None, mlflow="nonsense://")
    monkeypatch.setitem(sys.modules, "pymysql", None)
    with pytest.raises(CommandError, match="needs the module pymysql"):
        run_export(job_id, tensorboard=None, mlflow=f"mysql+pymysql:///?unix_socket={tmp_path}/s")

    monkeypatch.delitem(sys.modules, "app.cli.trackers.mlflow")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(CommandError, match=r"pip install 'stepcell\[mlflow\]'"):
        run_export(job_id, tensorboard=None)
