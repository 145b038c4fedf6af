"""Speed through the API, side by side with its rivals. `make bench` runs it.

python -m benchmarks.speed --rivals VENV [--rounds 3] [PART ...]
"""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.contenders import workload
from benchmarks.speed.rivals import ascend, avx2, lora, pipeline, throughput, untuned
from benchmarks.speed.sharing import exchange, ranks
from benchmarks.speed.starting import latency, trials
from benchmarks.speed.storage import memory, scale, store

TRAINING = {name: partial(throughput, name) for name in workload.LAYERS} | {
    part.__name__: part
    for part in (avx2, lora, ascend, trials, ranks, exchange, untuned, latency, pipeline)
}
PARTS = TRAINING | {part.__name__: part for part in (store, scale, memory)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(PARTS)}; by default, all but the last three"
    )
    parser.add_argument("--rivals", type=lambda path: Path(path).absolute(), required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    options.python = options.rivals / "bin" / "python"
    print("| Measure | stepcell | Against | Ratio (quartiles) |\n|---|---|---|---|")
    for name in options.parts or TRAINING:
        PARTS[name](options)


if __name__ == "__main__":
    main()
