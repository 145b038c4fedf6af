"""stepcell against the scripts that a user could run instead."""

import os
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

import stepcell
from benchmarks.contenders import workload
from benchmarks.pretrained import MODEL
from benchmarks.speed.measuring import CORES, compare, in_turns, serving, show, tuned, with_spread
from benchmarks.turns import Job, Script, idle_busy_waiters
from benchmarks.using import high_water_mark
from tests.dry_run.stand_ins import build_ascend

# MindSpore's elementwise kernels have no such setting.
AVX2_ONLY = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def throughput(network, options):
    with serving(threads=CORES) as cluster:
        bare, ours, pytorch, stock = in_turns(
            options.rounds,
            partial(Script, "bare", network, env=tuned()),
            partial(Job, cluster, workload.job_spec(network, 1)),
            partial(Script, "pytorch", network, options.python, tuned()),
            # With AVX-512 and no cap, a step of its CNN would take longer than a turn.
            partial(
                Script, "stock", network, env=tuned() | AVX2_ONLY if network == "cnn" else None
            ),
        )
    measure = f"Steps/s, {network.upper()}"
    compare(measure, ours, "PyTorch", pytorch)
    compare(measure, ours, "stock script", stock)
    cost = f"the service costs {with_spread(100 * (1 - ours / bare), '%', 0)}"
    show(measure, "", f"bare loop: {median(bare):.4g}", cost)


def against_pytorch(network, options, caps=None):
    with serving(threads=CORES, env=caps) as cluster:
        ours, pytorch = in_turns(
            options.rounds,
            partial(Job, cluster, workload.job_spec(network, 1)),
            partial(Script, "pytorch", network, options.python, tuned() | (caps or {})),
        )
    compare(f"Steps/s, {network.upper()}{', AVX2 only' * bool(caps)}", ours, "PyTorch", pytorch)


def avx2(options):
    against_pytorch("cnn", options, AVX2_ONLY)


def untuned(options):
    for network in ("resnet8", "lstm"):
        against_pytorch(network, options)


def lora(options):
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    peaks = []

    def note_peaks(loops):
        peaks.extend(max(map(high_water_mark, loop.processes)) / 1e9 for loop in loops)

    with serving(threads=CORES) as cluster:
        stepcell.Client(cluster.url, cluster.token).weight_set("base").upload(folder)
        cluster.call("PUT", "/v1/datasets/texts?format=jsonl", content=workload.texts())
        # One round, since compiling takes longer than all its turns.
        ours, peft = (workload.TEXTS_IN_A_BATCH * workload.TOKENS) * in_turns(
            1,
            partial(Job, cluster, workload.lora_spec()),
            partial(Script, "adapting", folder, options.python, tuned()),
            seconds=8,
            afterwards=note_peaks,
        )
    compare("Tokens/s, LoRA on SmolLM2", ours, "PEFT", peft)
    show(
        "GB at the peak", f"{peaks[0]:.2f}", f"PEFT: {peaks[1]:.2f}", f"{peaks[0] / peaks[1]:.2f}×"
    )


def ascend(options):
    """A simulated card takes no time, so all of a step is the host's."""
    with TemporaryDirectory() as folder:
        card = build_ascend(Path(folder))
        with serving("--devices=ascend", "--cpu-slots=0", threads=CORES, env=card) as cluster:
            ours, stock = 1000 / in_turns(
                options.rounds,
                lambda: idle_busy_waiters(Job(cluster, workload.job_spec("resnet18", 1))),
                lambda: idle_busy_waiters(
                    Script("stock", "resnet18", env=os.environ | card, cwd=folder)
                ),
            )
    compare("Host ms a step, resnet18, Ascend dry run", ours, "stock step", stock)


def pipeline(options):
    """The script gets a trainer's tunings, so that only the loops differ."""
    capped = tuned() | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    source = {"type": "pipeline", "target": "benchmarks.contenders.piped:create_dataset"}
    with serving("--allow-function=benchmarks", threads=CORES) as cluster:
        for network in workload.LAYERS:
            made = {"target": "benchmarks.contenders.stock:build", "args": {"network": network}}
            own = {"network": {"type": "python", **made}, "data": {"source": source}}
            spec = workload.job_spec(network, 1) | own | {"clip": {"type": "none"}}
            ours, script = in_turns(
                options.rounds,
                partial(Job, cluster, spec),
                partial(Script, "piped", network, env=capped),
            )
            compare(f"Steps/s, {network.upper()} on a pipeline", ours, "its own script", script)
