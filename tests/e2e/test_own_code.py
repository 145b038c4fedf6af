"""The walk-throughs of docs/own-code.md and docs/export.md, as written."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load
from sklearn.datasets import load_digits

from tests.support.cluster import ROOT
from tests.support.exported import run_mindir, run_onnx

PAIRS, RECORDS = ROOT / "examples/own_code", ROOT / "examples/mindrecord"


def stepcell(cluster, *arguments):
    process = cluster.cli(*arguments, "--json")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def download(cluster, job, format, folder, *flags):
    return stepcell(cluster, "download", job, "--format", format, "-o", folder, *flags)["path"]


def pair_logits(weights, left, right):
    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    left, right = (dense("encoder.2", dense("encoder.0", x).clip(min=0)) for x in (left, right))
    return dense("head", (left - right) ** 2)[:, 0]


def pair_loss(weights, left, right):
    return np.logaddexp(0, pair_logits(weights, left, right) * np.resize([-1, 1], len(left))).mean()


def pairs(among, count):
    images, labels = (array[among] for array in load_digits(return_X_y=True))
    rows = []
    for index in range(count):
        random = np.random.default_rng(index)
        left = random.integers(len(labels))
        partners = np.flatnonzero((labels == labels[left]) == (index % 2 == 0))
        rows.append((left, random.choice(partners)))
    return (images / 16).astype(np.float32)[np.transpose(rows)]


def test_a_two_input_cell_trains_on_two_devices_from_its_own_source_and_ckpt(cluster, tmp_path):
    subprocess.run([sys.executable, PAIRS / "pairs.py", tmp_path / "pairs.ckpt"], check=True)
    stepcell(cluster, "upload", "pairs-start", tmp_path / "pairs.ckpt")
    unshuffled = ("--set", "data.shuffle=false")
    job = stepcell(cluster, "submit", PAIRS / "job.yaml", "--code", PAIRS / "pairs.py", *unshuffled)
    job = cluster.succeed(job["id"])
    assert {line["rank"] for line in cluster.items(job["id"], "logs")} >= {0, 1}

    left, right = pairs(slice(1400), 64)
    start = load(cluster.call("GET", "/v1/weights/pairs-start/tensors").content)
    first_loss = pair_loss(start, left, right)
    assert cluster.losses(job["id"])[0][1] == pytest.approx(first_loss, rel=1e-5)
    val_loss = pair_loss(cluster.model(job["id"]), *pairs(slice(1400, None), 512))
    assert job["latest"]["val_loss"] == pytest.approx(val_loss, rel=1e-5)
    assert val_loss < np.log(2), "no better than a coin"

    exported = download(cluster, job["id"], "onnx", tmp_path)
    logits = run_onnx(exported, {"input0": left, "input1": right})
    expected = pair_logits(cluster.model(job["id"]), left, right)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)


def test_a_model_trained_on_mindrecord_gives_the_same_outputs_in_every_format(cluster, tmp_path):
    records = tmp_path / "digits.mindrecord"
    subprocess.run([sys.executable, RECORDS / "records.py", records], check=True)
    moved = ("--set", f"data.source.args.files={records}")
    code = ("--code", RECORDS / "records.py")
    job = cluster.succeed(stepcell(cluster, "submit", RECORDS / "job.yaml", *code, *moved)["id"])
    assert job["latest"]["val_accuracy"] > 0.9

    weights = cluster.model(job["id"], checkpoint="best")
    x = (load_digits().data / 16).astype(np.float32)
    hidden = (x @ weights["fc1.weight"].T + weights["fc1.bias"]).clip(min=0)
    expected = hidden @ weights["head.weight"].T + weights["head.bias"]
    onnx, mindir, ckpt = (
        download(cluster, job["id"], format, tmp_path, "--checkpoint=best")
        for format in ("onnx", "mindir", "ckpt")
    )
    for output in run_onnx(onnx, {"input0": x}), run_mindir({mindir: {"x": x}})[mindir]:
        np.testing.assert_allclose(output, expected, rtol=0, atol=1e-4)

    metadata = onnxruntime.InferenceSession(onnx).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["stepcell"])["preprocessing"]["inputs"][0]["shape"] == [64]
    stepcell(cluster, "upload", "round-trip", ckpt)
    stored = cluster.call("GET", "/v1/weights/round-trip/tensors").content
    np.testing.assert_equal(load(stored), weights)
