import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jobs.protocol import ReasonCode
from tests.jobs.training.golden.cases import CASES, arrays, case, dense, initial_weights, layers
from tests.jobs.training.numpy_oracle import DATA, WEIGHTS, assert_matches, regression
from tests.jobs.training.test_against_pytorch import GOLDENS

LAMB = {"type": "lamb", "lr": 0.03, "weight_decay": 0.1}


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": LAMB},
        {
            "optimizer": {
                "type": "adamw",
                "lr": 0.003,
                "weight_decay": 0.1,
                "bias_correction": False,
            }
        },
        {"clip": {"type": "percentile", "percentile": 35}},
        {"clip": {"type": "adaptive", "ratio": 0.6}},
        {"accumulate": 8},
    ],
    ids=["lamb", "no-bias-correction", "percentile", "adaptive", "more-passes-than-rows"],
)
def test_rules_that_pytorch_lacks_follow_their_papers(trainer, changes):
    spec = regression(**changes)
    assert_matches(trainer.train(spec, DATA, weights=WEIGHTS), spec)


def test_a_loss_scale_leaves_the_curve_as_it_is(trainer):
    spec = regression(clip={"type": "global_norm", "max_norm": 2})
    plain = trainer.train(spec, DATA, weights=WEIGHTS)
    scaled = trainer.train(spec | {"precision": {"loss_scale": 1024}}, DATA, weights=WEIGHTS)
    assert_matches(scaled, spec)
    assert_array_equal(scaled["loss"], plain["loss"])
    assert_array_equal(scaled["grad_norm"], plain["grad_norm"])


def test_gradients_too_large_to_square_are_clipped_not_skipped(trainer):
    spec = regression(sens=1e30, clip={"type": "global_norm", "max_norm": 1}, stop={"steps": 4})
    result = trainer.train(spec, DATA, weights=WEIGHTS)
    assert_matches(result, spec)
    assert not result["skipped"].any()


def test_the_norm_of_twenty_million_gradients_is_exact(trainer):
    x, y = np.random.default_rng(0).normal(size=(2, 1, 4500)).astype(np.float32)
    spec = regression(network=layers(dense(4500, bias=False)), stop={"steps": 1})
    result = trainer.train(
        spec, {"x": x, "y": y}, weights={"0.weight": np.zeros((4500, 4500), np.float16)}
    )
    expected = np.linalg.norm(x.astype(float)) * np.linalg.norm(2 * y.astype(float) / 4500)
    assert_allclose(result["grad_norm"], [expected], rtol=1e-5)


def test_a_dynamic_scale_falls_until_float16_stops_overflowing(trainer):
    precision = {"dtype": "float16", "loss_scale": "dynamic"}
    whole_batches = {"x": np.tile(DATA["x"][:16], (2, 1)), "y": np.tile(DATA["y"][:16], 2)}
    half = trainer.train(regression(precision=precision), whole_batches, weights=WEIGHTS)
    full = trainer.train(regression(), whole_batches, weights=WEIGHTS)

    skipped = int(half["skipped"].sum())
    assert 0 < skipped < 8
    assert half["skipped"][:skipped].all()
    assert_array_equal(
        half["loss_scale"][: skipped + 2],
        [65536 / 2 ** min(i, skipped) for i in range(skipped + 2)],
    )
    assert_allclose(half["loss"][skipped:], full["loss"][:-skipped], rtol=2e-2)
    assert not np.allclose(half["loss"][skipped:], full["loss"][:-skipped], rtol=1e-6)


@pytest.mark.parametrize("name", ["conv2d", "conv2d_transpose", "conv1d", "lstm-sequence"])
def test_every_kind_of_layer_runs_in_float16(trainer, name):
    kind, spec = CASES[name]
    spec = spec | {"precision": {"dtype": "float16", "loss_scale": 128}, "stop": {"steps": 4}}
    result = trainer.train(spec, arrays(kind), weights=initial_weights(GOLDENS[name]["shapes"]))
    for metric in ("loss", "grad_norm"):
        assert_allclose(result[metric], GOLDENS[name]["curves"][metric][:4], rtol=3e-2)


@pytest.mark.parametrize(
    "changes",
    [
        {"clip": {"type": "value", "max_value": 0.1}},
        {"clip": {"type": "percentile"}, "accumulate": 2},
    ],
)
def test_a_non_finite_step_changes_nothing(trainer, changes):
    poisoned = {name: array[:64].copy() for name, array in DATA.items()}
    poisoned["x"][17, 0] = np.nan
    spec = regression(
        network=layers(dense(5), "batch_norm", "relu", dense(1)),
        optimizer={"type": "adam", "lr": 0.01},
        stop={"steps": 4},
        checkpoint={"every_steps": 1},
        **changes,
    )
    result = trainer.train(spec, poisoned)
    without = trainer.train(spec | {"data": spec["data"] | {"skip_steps": [[2, 2]]}}, poisoned)

    assert result["skipped"].tolist() == [0, 1, 0, 0]
    assert without["step"].tolist() == [1, 3, 4]
    for read in (result.weights, result.state):
        for name, tensor in read(1).items():
            assert_array_equal(read(2)[name], tensor, err_msg=name)
    for name, tensor in without.weights().items():
        assert_array_equal(result.weights()[name], tensor, err_msg=name)


def test_steps_that_stay_non_finite_fail_the_job_with_the_step_and_tensor(trainer):
    result = trainer.train(regression(optimizer={"type": "sgd", "lr": 1e25}), DATA, expect="failed")
    assert result.outcome.reason.code == ReasonCode.DIVERGED
    assert "At step 2 the first non-finite tensor was the loss" in result.outcome.reason.message
    assert result["skipped"].tolist() == [0] + [1] * 10


@pytest.mark.parametrize("units", [4, 9000])
def test_the_gradient_that_overflows_is_named_whatever_its_size(trainer, units):
    spec = regression(
        network=layers(dense(units), dense(1)), precision={"dtype": "float16"}, stop={"steps": 2}
    )
    weights = {
        name: np.zeros(shape, "f")
        for name, shape in [("0.weight", (units, 6)), ("1.weight", (1, units)), ("1.bias", 1)]
    }
    weights["0.bias"] = np.full(units, 300, "f")
    # The last weight's gradient is 2 × 300 × 3,000, and the others stay within float16.
    rows = {"x": DATA["x"][:32], "y": np.full(32, 3000, "f")}
    message = trainer.train(spec, rows, weights=weights, expect="failed").outcome.reason.message
    assert message.endswith("the first non-finite tensor was the gradient of 1.weight")


def test_a_short_job_on_bad_data_diverges_and_names_the_array(trainer):
    data = DATA | {"x": np.full_like(DATA["x"], np.inf)}
    result = trainer.train(regression(stop={"steps": 3}), data, expect="failed")
    assert result.outcome.reason.code == ReasonCode.DIVERGED
    assert (
        "At step 1 the first non-finite tensor was the data's 'x'" in result.outcome.reason.message
    )


def test_dropout_drops_its_share_in_training_only(trainer):
    ones = {"x": np.ones((64, 500), np.float32), "y": np.zeros((64, 500), np.float32)}
    _, spec = case(
        network=layers("prelu", {"type": "dropout", "p": 0.2}),
        data={"global_batch_size": 64},
        loss={"type": "mse"},
        stop={"steps": 3},
    )
    result = trainer.train(spec, ones, validation=ones)
    # Kept values become 1 / 0.8, so their mean square is 0.8 / 0.8².
    assert_allclose(result["loss"], 1.25, rtol=0.015)
    assert len(set(result["loss"])) == 3
    assert_allclose(result["val_loss"], 1)
