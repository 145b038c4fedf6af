"""Checkpoints, forks and early stops, as the trainer sees them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jobs.protocol import ReasonCode
from tests.jobs.training.golden.cases import dense, layers
from tests.jobs.training.numpy_oracle import DATA, regression

WHOLE_BATCHES = {name: array[:64] for name, array in DATA.items()}
STATEFUL = regression(
    network=layers(dense(9), "batch_norm", "relu", "dropout", dense(1)),
    data={"global_batch_size": 16},
    optimizer={"type": "adam", "lr": 0.02, "schedule": {"type": "cosine", "warmup_steps": 3}},
    clip={"type": "percentile", "percentile": 40},
    precision={"dtype": "float16", "loss_scale": "dynamic"},
    checkpoint={"every_steps": 10},
)


@pytest.fixture(scope="module")
def undisturbed(trainer):
    return trainer.train(STATEFUL, WHOLE_BATCHES)


def test_a_run_resumed_in_mid_epoch_is_bit_identical(trainer, undisturbed):
    resumed = trainer.train(STATEFUL, WHOLE_BATCHES, resume=undisturbed.folder(10))
    assert undisturbed["loss_scale"][10] < 65536
    for metric in ("step", "loss", "grad_norm", "lr", "loss_scale", "epoch"):
        assert_array_equal(resumed[metric], undisturbed[metric][10:], err_msg=metric)
    for name, tensor in undisturbed.weights().items():
        assert_array_equal(resumed.weights()[name], tensor, err_msg=name)


def test_a_fork_with_another_optimizer_keeps_the_weights_and_says_that_it_starts_afresh(
    trainer, undisturbed
):
    changed = STATEFUL | {"optimizer": {"type": "sgd", "lr": 0.01, "momentum": 0.9}}
    fork = trainer.train(changed, WHOLE_BATCHES, resume=undisturbed.folder(10), job_id="fork")
    assert [(event.type, event.step) for event in fork.events] == [("optimizer_reset", 10)]
    assert fork["loss"][0] == undisturbed["loss"][10]
    assert fork["loss"][-1] != undisturbed["loss"][-1]


def test_early_stop_ends_a_job_whose_validation_worsens_and_keeps_the_best(trainer):
    opposite = WHOLE_BATCHES | {"y": -WHOLE_BATCHES["y"]}
    spec = regression(
        optimizer={"type": "sgd", "lr": 0.01}, stop={"epochs": 50, "early": {"patience": 2}}
    )
    result = trainer.train(spec, WHOLE_BATCHES, validation=opposite)
    assert result.outcome.reason.code == ReasonCode.EARLY_STOPPED
    assert np.all(np.diff(result["val_loss"]) > 0)
    saved = {step: saved.checkpoint for step, saved in result.checkpoints.items()}
    assert {step: checkpoint.best for step, checkpoint in saved.items()} == {4: True, 12: False}
    assert_allclose([saved[4].score, saved[12].score], result["val_loss"][[0, 2]])


def test_initial_weights_follow_the_seed_and_pytorchs_bounds(trainer):
    spec = regression(
        network=layers(dense(400), dense(1)), optimizer={"type": "sgd", "lr": 0}, stop={"steps": 1}
    )
    first, other = (
        trainer.train(spec | {"seed": seed}, WHOLE_BATCHES).weights() for seed in (0, 1)
    )
    assert not np.allclose(first["0.weight"], other["0.weight"])
    for name, fan_in in ("0.weight", 6), ("0.bias", 6), ("1.weight", 400):
        assert_allclose(
            [first[name].min(), first[name].max()], np.array([-1, 1]) / fan_in**0.5, rtol=0.03
        )


class Ids:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index, 0.0


def test_an_id_from_a_source_that_the_embedding_lacks_is_named(trainer):
    spec = regression(
        network=layers({"type": "embedding", "vocabulary": 7, "units": 1}),
        data={"source": {"type": "python", "target": f"{__name__}:Ids"}},
    )
    result = trainer.train(spec, expect="failed", allowed_modules=(__name__,))
    assert result.outcome.reason.code == ReasonCode.INVALID_SPEC
    assert "has the id 7, but the embedding's ids are 0 to 6" in result.outcome.reason.message
