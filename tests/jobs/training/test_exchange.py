"""The trainer's side of an exchange, with the test as its worker."""

import numpy as np
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

from jobs import channel
from tests.jobs.training.golden.cases import dense, layers
from tests.jobs.training.numpy_oracle import DATA, regression


def test_a_push_brings_the_next_pull_and_a_skipped_step_keeps_what_was_pulled(trainer, tmp_path):
    rows = {name: array[:64].copy() for name, array in DATA.items()}
    rows["x"][17, 0] = np.nan  # In step 2.
    spec = regression(
        network=layers(dense(5), "batch_norm", dense(1)),
        exchange={"weights": "set", "pull": ["*.running_mean"], "push": ["*.running_mean"]},
        stop={"steps": 4},
    )
    spec["data"] = spec["data"] | {"validation": {"every_steps": 3}}
    asked, pushed = [], {}

    def pulled(window):
        save_file({"1.running_mean": np.full(5, window, "f")}, path := tmp_path / str(window))
        return channel.Pulled(tensors=path, version=window)

    def answer(message):
        if isinstance(message, channel.Pull):
            asked.append(message.window)
            return pulled(message.window)
        if isinstance(message, channel.Push):
            pushed[message.window] = load_file(message.tensors)["1.running_mean"].copy()
            return channel.Pushed(pulled=message.then_pull and pulled(message.then_pull))
        return None

    stored = {"1.running_mean": (5,)}
    result = trainer.train(spec, rows, validation=DATA, on_message=answer, exchanged=stored)

    # After a validation, weights that came with the push would be old.
    assert asked == [1, 4]
    assert result["skipped"].tolist() == [0, 1, 0, 0]
    assert_array_equal(pushed[2], 2)
