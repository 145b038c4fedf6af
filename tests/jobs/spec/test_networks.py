import numpy as np
import pytest

from jobs.spec.errors import SpecError
from jobs.spec.job import parse_spec
from tests.support.networks import NETWORKS, ROWS, normal, plan_for, separation, small_job

VECTORS = {"x": normal(ROWS, 6), "y": np.arange(ROWS)}
CLIPS = NETWORKS["trn"][2]


def refusal(document, arrays):
    with pytest.raises(SpecError) as caught:
        plan_for(document, arrays)
    return caught.value.errors[0]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_stored_spec_has_every_size_filled_in_and_plans_the_same_again(name):
    document, arrays = small_job(name)
    plan = plan_for(document, arrays)
    stored = plan.spec.model_dump(mode="json")
    assert None not in stored["network"].values()
    assert plan_for(stored, arrays).tensors == plan.tensors
    assert parse_spec(stored) == plan.spec


def test_resnet_18_has_its_published_size():
    options = {"channels": [64, 128, 256, 512], "blocks": 2, "stem": "large", "classes": 1000}
    document, _ = small_job("resnet", options)
    arrays = {"x": np.zeros((2, 3, 224, 224), np.uint8), "y": np.arange(2)}
    assert plan_for(document, arrays).parameter_count == 11_689_512


@pytest.mark.parametrize(
    ("name", "options", "arrays", "field", "advice"),
    [
        ("lenet", {}, VECTORS, "network.type", "an mlp takes rows of any shape"),
        ("resnet", {}, VECTORS, "network.type", "takes images"),
        ("lenet", {}, VECTORS | {"x": normal(ROWS, 8, 8)}, "network.type", "does not fit"),
        ("resnet", {}, VECTORS | {"x": normal(ROWS, 8, 8, 3)}, "data.inputs", "channels first"),
        ("resnet", {"classes": 2}, None, "network.classes", "at least 3"),
        ("mlp", {"outputs": 5}, None, "network.outputs", "must be [3, 2]"),
        ("transformer", {}, VECTORS, "network.type", "text dataset"),
        ("transformer", {"heads": 3}, None, "network.heads", "divide the width, 8"),
        ("transformer", {"vocabulary": 2}, None, "network.vocabulary", "at least 6"),
        ("trn", {}, VECTORS, "data.sampler", "{type: frames}"),
        ("trn", {}, CLIPS | {"combinations": CLIPS["combinations"] + 1}, "data.inputs", "0 to 2"),
        (
            "trn",
            {"backbone": [{"type": "conv2d", "channels": 2, "kernel": 9}]},
            None,
            "network.backbone[0].kernel",
            "does not fit",
        ),
        ("svoice", {}, VECTORS, "data.target", "audio dataset"),
        ("svoice", {}, separation([24, 3]), "data.inputs", "from 1 to 23"),
        ("svoice", {}, separation([0, 3]), "data.inputs", "from 1 to 23"),
        ("svoice", {}, separation([5, 3], speakers=9), "data.target", "up to 8 speakers"),
        ("svoice", {}, {"x": normal(2, 9), "y": normal(2, 2, 9)}, "network.type", "its length"),
        ("svoice", {"features": 6}, None, "network.features", "multiple of the kernel, 4"),
        ("svoice", {"chunk": 5}, None, "network.chunk", "multiple of 2"),
        ("dbpn", {}, VECTORS, "data.sampler", "{type: low_resolution}"),
        ("dbpn", {}, {"x": normal(2, 3, 4), "y": normal(2, 9, 8)}, "data.sampler", "whole number"),
    ],
)
def test_what_does_not_suit_is_refused_with_what_would(name, options, arrays, field, advice):
    document, own_arrays = small_job(name, options)
    error = refusal(document, arrays or own_arrays)
    assert (error.field, advice in error.message) == (field, True), error


def test_batch_norm_in_a_backbone_counts_the_frames_of_a_single_clip():
    layers = [{"type": "flatten"}, {"type": "residual", "layers": [{"type": "batch_norm"}]}]
    document, arrays = small_job("trn", {"backbone": layers}, accumulate=ROWS)
    assert plan_for(document, arrays).total_steps == 1
    one_row_each = document | {"network": {"type": "sequential", "layers": layers}}
    assert refusal(one_row_each, VECTORS).field == "data.global_batch_size"
