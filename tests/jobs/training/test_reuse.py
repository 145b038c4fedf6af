"""A trainer that stays after a trial gives the next one the bits of a new trainer."""

import contextlib

import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

from jobs import channel
from jobs.data.convert import convert
from jobs.data.model_file import ModelFile
from jobs.data.options import ReaderOptions
from jobs.data.writing import write_arrays
from tests.jobs.training.golden.cases import arrays, case, dense, initial_weights, layers
from tests.support.pretrained import CHATS, bundle, chat_spec, model_folder
from tests.support.trainers import Trainers

ROWS = {name: array[:32] for name, array in arrays("classes").items()}
REUSED = "Reusing the network"


@pytest.fixture(scope="module")
def staying(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staying")
    with contextlib.closing(Trainers(folder, host="jobs.training")) as trainers:
        yield trainers


def trial(lr, units=6, **changes):
    """With every kind of state that one trial could leave to the next."""
    spec = case(
        network=layers(dense(units), "batch_norm", {"type": "dropout", "p": 0.2}, dense(3)),
        optimizer={"type": "adagrad", "lr": lr, "initial_accumulator_value": 0.1},
        data={"global_batch_size": 16, "validation": {"every_steps": 4}},
        clip={"type": "percentile"},
        stop={"steps": 12},
    )[1]
    return spec | {"ema": {"decay": 0.5}, "accumulate": 2} | changes


def assert_same_bits(result, expected):
    for metric in ("loss", "val_loss", "clip_threshold"):
        assert_array_equal(result[metric], expected[metric][-len(result[metric]) :], metric)
    for ours, theirs in (result.weights(), expected.weights()), (result.state(), expected.state()):
        assert ours.keys() == theirs.keys()
        for name, tensor in theirs.items():
            assert_array_equal(ours[name], tensor, name)


def test_nothing_of_a_trial_reaches_the_next(staying, trainer, tmp_path):
    write_arrays(rows := tmp_path / "rows", ROWS)

    def run(spec, **options):
        return staying.train(spec, rows, validation=rows, may_stay=True, **options)

    diverged = run(trial(1e38), expect="failed")
    assert diverged.outcome.reason.code == "diverged"
    expected = trainer.train(trial(0.05, seed=3), rows, validation=rows)
    assert REUSED not in expected.logs[0]
    paused = run(trial(0.05, seed=3), pause_at=5, expect="stopped")
    assert_same_bits(whole := run(trial(0.05, seed=3)), expected)
    wider = run(trial(0.05, units=7, stop={"steps": 1}))
    assert_same_bits(promoted := run(trial(0.05, seed=3), resume=paused.folder()), expected)
    logs = [REUSED in each.logs[0] for each in (diverged, paused, whole, wider, promoted)]
    assert logs == [False, True, True, False, True]


def test_with_lora_another_init_trains_other_parameters(staying, tmp_path):
    write_arrays(rows := tmp_path / "rows", ROWS)
    spec = case(network=layers(dense(4), dense(3)), stop={"steps": 1})[1]
    spec |= {"lora": {"rank": 2, "match": ["0"]}, "optimizer": {"type": "adam"}}
    shapes = {"0.weight": (4, 6), "0.bias": (4,), "1.weight": (3, 4), "1.bias": (3,)}
    weights = initial_weights(shapes)
    for left_out in {}, {"except": ["1.*"]}:
        chosen = spec | {"init": {"weights": "w"} | left_out}
        result = staying.train(chosen, rows, weights=weights, may_stay=True)
        # What `init` leaves out is new, and so is trained.
        assert ("1.weight/exp_avg" in result.state()) == bool(left_out)


def test_a_pretrained_model_returns_to_its_base(staying, tmp_path):
    base = bundle(model_folder("llama", tmp_path))
    convert(CHATS, rows := tmp_path / "rows", ReaderOptions(format="jsonl"), 2**30)

    def run(**options):
        spec = chat_spec(network={}, optimizer={"type": "adam"}, stop={"steps": 2})
        spec["data"] = {"global_batch_size": 4}
        return staying.train(spec, rows, base=base, may_stay=True, **options)

    first, other = run(), run()
    # A checkpoint may hold a frozen weight, as after an exchange. That must not stay either.
    path, norm = other.folder() / channel.MODEL_FILE, "model.norm.weight"
    changed = load_file(path) | {norm: ModelFile(base)[norm] * 2}
    save_file(changed, path, ModelFile(path).metadata)
    run(resume=other.folder())
    again = run()
    assert REUSED in again.logs[0]
    assert_same_bits(again, first)
