import os

import pytest

from jobs.spec.job import parse_spec
from jobs.training.runtime.backend import tune_for_convolutions, tune_for_own_code
from jobs.training.step.reducing import fill_buckets
from tests.support.api import small_spec

OWN = {"type": "python", "target": "mine:build"}


@pytest.mark.parametrize(
    ("flags", "operators_choice", "expected"),
    [("avx2 avx512f", None, "AVX2"), ("avx2", None, None), ("avx2 avx512f", "ALL", "ALL")],
)
def test_the_instruction_set_is_capped_only_where_it_helps_and_is_not_already_chosen(
    monkeypatch, tmp_path, flags, operators_choice, expected
):
    monkeypatch.setattr(
        os, "environ", {"ONEDNN_MAX_CPU_ISA": operators_choice} if operators_choice else {}
    )
    (tmp_path / "cpuinfo").write_text(f"flags : fpu {flags}\n")
    tune_for_convolutions(tmp_path / "cpuinfo")
    assert os.environ.get("ONEDNN_MAX_CPU_ISA") == expected


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, None),
        ({"data": {"source": OWN, "global_batch_size": 4}}, None),
        ({"network": OWN}, "AVX2"),
        ({"loss": OWN}, "AVX2"),
    ],
)
def test_own_code_that_may_convolve_gets_the_cap(monkeypatch, tmp_path, own, expected):
    monkeypatch.setattr(os, "environ", {})
    (tmp_path / "cpuinfo").write_text("flags : avx2 avx512f\n")
    tune_for_own_code(parse_spec(small_spec(**own)), tmp_path / "cpuinfo")
    assert os.environ.get("ONEDNN_MAX_CPU_ISA") == expected


def test_gradients_fill_buckets_in_order_and_a_large_one_gets_its_own():
    assert fill_buckets({0: 4, 1: 6, 3: 25, 4: 1, 5: 1}, capacity=10) == ((0, 1), (3,), (4, 5))
