import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests.jobs.training.golden.cases import CASES, arrays, initial_weights

GOLDENS = json.loads((Path(__file__).parent / "golden" / "pytorch.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_each_step_agrees_with_pytorch(trainer, name):
    kind, spec = CASES[name]
    golden = GOLDENS[name]
    # Validation compiles two more graphs, and the optimizer and the clip have no part in it.
    validates = kind != "classes"

    result = trainer.train(
        spec,
        arrays(kind),
        weights=initial_weights(golden["shapes"]),
        validation=arrays(kind) if validates else None,
    )

    for metric, curve in golden["curves"].items():
        assert_allclose(result[metric], curve, rtol=1e-4, err_msg=metric)
    for metric, value in golden["final"].items() if validates else ():
        assert_allclose(result[metric][-1], value, rtol=1e-4, err_msg=metric)
    stored = {name: list(tensor.shape) for name, tensor in result.weights().items()}
    assert stored == {n: shape for n, shape in golden["shapes"].items() if "num_batches" not in n}


def test_the_golden_runs_clip_some_steps_and_not_others():
    for rule in ("global_norm", "tensor_norm", "value"):
        flags = {
            flag
            for name in CASES
            if name.endswith(rule)
            for flag in GOLDENS[name]["curves"]["clipped"]
        }
        assert flags == {0, 1}
