"""A data source that does what users' code does to a trainer."""

import os
import subprocess

import numpy as np


class Rows:
    def __init__(self, daemon=False, say=None, failing_rank=None):
        self._fails = failing_rank is not None and os.environ["MS_NODE_ID"] == str(failing_rank)
        self._reads = 0
        if daemon:
            subprocess.Popen(["sleep", "600"], start_new_session=True)
        if say:
            print(say)

    def __len__(self):
        return 64

    def __getitem__(self, index):
        self._reads += 1
        if self._fails and self._reads > 2000:
            raise ValueError("this row is rotten")
        return np.full(4, index / 64, np.float32), index % 10


def data(**args):
    source = {"type": "python", "target": f"{__name__}:Rows", "args": args}
    return {"source": source, "global_batch_size": 8}
