"""A CPU trainer's threads stay awake between steps, and no longer."""

import subprocess
import sys

SCRIPT = """
import logging, time
import mindspore as ms, numpy as np
from jobs.protocol import Device
from jobs.training.runtime import backend, threads

logging.basicConfig()
logging.getLogger("jobs").setLevel(logging.INFO)
device = Device(kind="cpu", index=0, name="test", threads=2)
backend.bind(device)
threads.keep_awake(device)
layer = ms.nn.Dense(256, 256, weight_init="ones", bias_init="zeros")
assert (layer(ms.Tensor(np.ones((256, 256), np.float32))).asnumpy() == 256).all()
for _ in range(30):
    began = time.process_time()
    time.sleep(0.5)
    if time.process_time() - began < 0.05:
        break
else:
    raise SystemExit("still spinning")
"""


def test_this_mindspore_has_the_setting_and_an_idle_trainer_still_sleeps(tmp_path):
    script = [sys.executable, "-c", SCRIPT]
    result = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "Keeping threads awake" in result.stderr
