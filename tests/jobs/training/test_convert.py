import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

# One process for all cases, since each would spend its time importing MindSpore.
SCRIPT = """
import json, sys
from pathlib import Path
import mindspore as ms
from jobs.training import convert

net = ms.nn.Dense(2, 1, weight_init=0.5, bias_init=0.25, dtype=ms.float16)
brain = {"name": "brain", "data": ms.Tensor([1.5, -2], ms.bfloat16)}
state = ms.nn.Adam(net.trainable_params()).get_parameters()
entries = [brain, *({"name": each.name, "data": each} for each in state)]
ms.save_checkpoint(entries, "saved.ckpt", append_dict={"epoch": 3, "note": "text"}, crc_check=True)
saved = Path("saved.ckpt").read_bytes()
files = {
    "whole": saved,
    "empty": b"",
    "cut": saved[:30],
    "flipped": saved.replace(b"\\x00\\x38\\x00\\x38", b"\\x00\\x38\\x00\\x39"),
    "zip": b"PK\\x03\\x04" + bytes(99),
}
exits = {}
for name in [*files, "missing"]:
    if name in files:
        Path(name).write_bytes(files[name])
    sys.argv[1:] = name, name + ".safetensors"
    try:
        convert.main()
    except SystemExit as exit:
        exits[name] = exit.code
Path("exits.json").write_text(json.dumps(exits))
"""


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("convert")
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, check=True)
    return folder


def test_floats_become_float32_beside_any_optimizer_state(converted):
    tensors = load_file(converted / "whole.safetensors")
    assert tensors["weight"].dtype == tensors["brain"].dtype == np.float32
    assert tensors["weight"].tolist() == [[0.5, 0.5]]
    assert tensors["brain"].tolist() == [1.5, -2]
    assert tensors["epoch"] == 3
    assert "moment1.weight" in tensors
    assert "note" not in tensors


@pytest.mark.parametrize("name", ["empty", "cut", "flipped", "zip", "missing"])
def test_a_file_that_is_no_whole_checkpoint_is_refused_in_one_line(converted, name):
    message = json.loads((converted / "exits.json").read_text())[name]
    assert ("No such file" if name == "missing" else "not a MindSpore checkpoint") in message
    assert "\n" not in message
    assert not (converted / f"{name}.safetensors").exists()
