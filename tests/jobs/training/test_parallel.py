import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jobs import channel
from tests.jobs.training.golden.cases import arrays, case, dense, layers
from tests.jobs.training.numpy_oracle import DATA, WEIGHTS, assert_matches, regression
from tests.support.marks import exhaustive

# Batches of 16 do not divide by 3, and the last of each epoch has fewer rows than there are ranks.
TOKENS = {name: array[:49] for name, array in arrays("tokens").items()}
SHARDED_OPTIMIZER = {"shard_optimizer": True}
HYBRID = {"mode": "hybrid_parallel"}


def classifier(parallel, **spec):
    shard = parallel.get("mode") == "hybrid_parallel"
    network = layers(
        {"type": "embedding", "vocabulary": 11, "units": 4, "shard": shard},
        dense(7, shard=shard),
        {"type": "dropout", "p": 0.3},
        "tanh",
        "flatten",
        dense(3),
    )
    data = {"global_batch_size": 16, "validation": {"every_steps": 6}}
    return case(network=network, data=data, parallel=parallel, stop={"steps": 12}, **spec)[1]


def assert_same_run(result, reference, first_step=1):
    for metric in ("loss", "grad_norm", "clipped"):
        assert_allclose(
            result[metric], reference[metric][first_step - 1 :], rtol=1e-5, err_msg=metric
        )
    for metric in ("val_loss", "val_accuracy"):
        assert_allclose(result[metric][-1], reference[metric][-1], rtol=1e-5, err_msg=metric)
    for stored, expected in (
        (result.weights(), reference.weights()),
        (result.state(), reference.state()),
    ):
        assert stored.keys() == expected.keys()
        for name, tensor in expected.items():
            assert_allclose(stored[name], tensor, atol=1e-5, err_msg=name)


MODES = {
    "data": classifier(
        {}, optimizer={"type": "adam", "lr": 0.01}, clip={"type": "global_norm", "max_norm": 1}
    ),
    "hybrid": classifier(HYBRID, clip={"type": "tensor_norm", "max_norm": 0.1}),
    "sharded-optimizer": classifier(
        SHARDED_OPTIMIZER, optimizer={"type": "adamw", "lr": 0.01}, clip={"type": "percentile"}
    ),
    "all-at-once": classifier(
        HYBRID | SHARDED_OPTIMIZER,
        optimizer={"type": "lamb", "lr": 0.02},
        clip={"type": "adaptive", "ratio": 0.1},
        accumulate=2,
    ),
}


@pytest.fixture(scope="module")
def on_one_device(trainer):
    results = {}

    def run(mode):
        if mode not in results:
            held = {name: array[:17] for name, array in TOKENS.items()}
            spec = MODES[mode] | {"checkpoint": {"every_steps": 5}}
            results[mode] = trainer.train(spec, TOKENS, validation=held)
        return results[mode]

    return run


def run_mode(trainers, mode, **options):
    held = {name: array[:17] for name, array in TOKENS.items()}
    return trainers.train(MODES[mode], TOKENS, validation=held, **options)


@pytest.mark.parametrize("ranks", ["pair", *exhaustive("trio")])
@pytest.mark.parametrize("mode", ["data", "hybrid", "sharded-optimizer"])
def test_several_ranks_train_as_one_device_does(request, ranks, on_one_device, mode):
    assert_same_run(run_mode(request.getfixturevalue(ranks), mode), on_one_device(mode))


def test_a_checkpoint_of_one_device_continues_with_every_mode_at_once(pair, on_one_device):
    reference = on_one_device("all-at-once")
    assert_same_run(
        run_mode(pair, "all-at-once", resume=reference.folder(5)), reference, first_step=6
    )


@pytest.mark.parametrize(
    ("ranks", "changes"),
    [
        ("trio", {"clip": {"type": "global_norm", "max_norm": 2, "when": "before_reduce"}}),
        (
            "pair",
            {
                "clip": {"type": "percentile", "percentile": 50, "when": "before_reduce"},
                "parallel": {"gradients_mean": False},
            },
        ),
        ("trio", {"shard": True, "parallel": HYBRID | {"gradients_mean": False}}),
    ],
    ids=["before-reduce", "summed-after-clipping", "summed-shards"],
)
def test_what_depends_on_the_devices_matches_numpy(request, ranks, changes):
    ranks = request.getfixturevalue(ranks)
    data = {name: array[:49] for name, array in DATA.items()}
    spec = regression(**changes)
    assert_matches(ranks.train(spec, data, weights=WEIGHTS), spec, ranks.size, data)


@pytest.mark.parametrize(
    "clip", [{"type": "value", "max_value": 1}, {"type": "adaptive", "ratio": 1}]
)
def test_a_clip_in_the_last_ranks_shard_alone_is_reported(pair, clip):
    data = {"x": np.ones((2, 1), np.float32), "y": np.array([[1, 9], [1, 9]], np.float32)}
    network = layers(dense(2, bias=False, shard=True))
    spec = regression(network=network, clip=clip, parallel=HYBRID, stop={"steps": 1})
    result = pair.train(spec, data, weights={"0.weight": np.ones((2, 1), np.float32)})
    assert result["clipped"].tolist() == [1]
    assert_allclose(result.weights()["0.weight"], [[1], [1.05]])


def test_each_rank_holds_its_share_of_a_sharded_optimizer(pair):
    network = layers(*[dense(6)] * 12, dense(1))
    spec = regression(
        network=network,
        optimizer={"type": "rmsprop"},
        parallel=SHARDED_OPTIMIZER,
        stop={"steps": 1},
    )
    result = pair.train(spec, DATA)
    held = [int(re.search(r"Holds (\d+) values", log)[1]) for log in result.logs]
    whole = sum(tensor.size for tensor in result.state().values())
    assert sum(held) == whole == 12 * 42 + 7
    assert_allclose(held, whole / pair.size, rtol=0.05)


def test_a_non_finite_row_on_the_last_rank_skips_the_step_on_all(pair):
    poisoned = {name: array[:64].copy() for name, array in DATA.items()}
    poisoned["x"][31, 0] = np.inf
    spec = regression(
        network=layers(dense(5), "batch_norm", dense(1)),
        clip={"type": "value", "max_value": 1, "when": "before_reduce"},
        stop={"steps": 4},
    )
    result = pair.train(spec, poisoned)
    without = pair.train(spec | {"data": spec["data"] | {"skip_steps": [[2, 2]]}}, poisoned)
    assert result["skipped"].tolist() == [0, 1, 0, 0]
    assert_array_equal(result["loss"][2:], without["loss"][1:])
    for name, tensor in without.weights().items():
        assert_array_equal(result.weights()[name], tensor)


def test_a_stop_sent_to_rank_0_ends_all_ranks_at_a_checkpoint(pair):
    def stop_at_first_steps(message):
        return channel.Stop() if isinstance(message, channel.StepsDone) else None

    spec = regression(stop={"steps": 10**6}, data={"global_batch_size": 6, "drop_last": True})
    result = pair.train(spec, DATA, on_message=stop_at_first_steps, expect="stopped")
    assert max(result.checkpoints) == result["step"][-1]


@pytest.mark.parametrize("ranks", ["pair", "trio"])
def test_ranks_on_one_host_have_the_bits_of_ranks_on_several(request, ranks):
    spec = regression(stop={"steps": 8}) | {"optimizer": {"type": "adam", "lr": 0.1}}
    one_host, several = (
        request.getfixturevalue(ranks).train(spec, DATA, shares_memory=shares)
        for shares in (True, False)
    )
    assert_array_equal(one_host["loss"], several["loss"])
    for name, tensor in several.state().items():
        assert_array_equal(one_host.state()[name], tensor, err_msg=name)
