"""Training speed of this checkout against another, such as a release's `git worktree`.

python -m benchmarks.against FOLDER [--rounds 3]

The other one runs in this environment, which must also have what it imports.
"""

import argparse
import contextlib
import os
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.contenders import workload
from benchmarks.speed.measuring import CORES, compare, in_turns, serving
from benchmarks.turns import Job


@contextlib.contextmanager
def serving_from(folder):
    with contextlib.ExitStack() as running:
        with (
            contextlib.chdir(folder),
            patch.dict(os.environ, PYTHONPATH=str(folder)),
            patch("tests.support.cluster.ROOT", folder),
        ):
            cluster = running.enter_context(serving(threads=CORES))
        yield cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with serving_from(options.folder.resolve()) as other, serving(threads=CORES) as own:
        for network in workload.LAYERS:
            spec = workload.job_spec(network, 1)
            theirs, ours = in_turns(
                options.rounds, partial(Job, other, spec), partial(Job, own, spec)
            )
            compare(f"Steps/s, {network.upper()}", ours, options.folder.name, theirs)


if __name__ == "__main__":
    main()
