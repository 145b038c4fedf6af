"""Binds this process to its device, and tunes MindSpore for it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import mindspore as ms
import pynvml
from mindspore._c_expression import MSContext

from jobs.channel import BackEnd
from jobs.protocol import Device, ReasonCode
from jobs.spec.job import DeviceKind, JobSpec
from jobs.training.runtime.failures import JobFailure

log = logging.getLogger(__name__)

_CPUINFO = Path("/proc/cpuinfo")
_TARGETS = {"cpu": "CPU", "gpu": "GPU", "ascend": "Ascend"}
_TO_INSTALL = {
    "gpu": "It needs the libraries of CUDA 11.6 and cuDNN 8 on LD_LIBRARY_PATH, and an "
    "$CUDA_HOME/bin/nvcc that reports 11.6. Both go beside a newer driver: "
    "`micromamba create -c conda-forge -p DIR cudatoolkit=11.6 cudnn=8`, and see "
    "docs/accelerators.md",
    "ascend": "It needs the driver, a CANN toolkit with its set_env.sh sourced, and "
    "`pip install 'stepcell[ascend]'`; see docs/accelerators.md",
}
# As MindSpore names them: the 910, 910A, 910B and 910ProB are all `ascend910`.
_FIRST_GENERATION = ("ascend910", "ascend310", "ascend310p", "ascend310b")


def bind(device: Device, *, deterministic: bool = True) -> None:
    """Once per process, before anything else. The worker has made the device visible as id 0."""
    if device.kind == "cpu":
        ms.set_device("CPU")
        if device.threads:
            # Sums are split by thread, so only a fixed count gives the same bits every time.
            ms.device_context.cpu.op_tuning.threads_num(device.threads)
        if tunables := os.environ.get("GLIBC_TUNABLES"):
            log.info("Allocating memory with GLIBC_TUNABLES=%s", tunables)
    elif problem := why_unusable(device.kind):
        message = f"MindSpore cannot use {device.kind}:{device.index} ({device.name}). {problem}"
        raise JobFailure(ReasonCode.DEVICE_UNAVAILABLE, message)
    else:
        ms.set_device(_TARGETS[device.kind], 0)
        _tune_accelerator(device.kind, deterministic=deterministic)
    ms.set_context(mode=ms.GRAPH_MODE)


@contextmanager
def running_in(mode: str) -> Iterator[None]:
    """`graph` or `pynative`."""
    before = ms.get_context("mode")
    ms.set_context(mode=ms.GRAPH_MODE if mode == "graph" else ms.PYNATIVE_MODE)
    try:
        yield
    finally:
        ms.set_context(mode=before)


def _tune_accelerator(kind: DeviceKind, *, deterministic: bool) -> None:
    ms.set_deterministic(deterministic)
    precision = getattr(ms.device_context, kind).op_precision
    if kind == "gpu":
        precision.matmul_allow_tf32(not deterministic)
        precision.conv_allow_tf32(not deterministic)
    else:
        precision.matmul_allow_hf32(not deterministic)
        precision.conv_allow_hf32(not deterministic)
        # MindSpore's own choice, but never one: an `if` on a tensor does not compile with one.
        ms.runtime.dispatch_threads_num(max(2, min(5, int(0.18 * (os.cpu_count() or 1)))))
    if deterministic:
        log.info("Asking for repeatable kernels and full float32")
    else:
        log.info("Allowing unordered sums and %s", "TF32" if kind == "gpu" else "HF32")


def why_unusable(kind: DeviceKind) -> str | None:
    if kind == "cpu" or getattr(ms.device_context, kind).is_available():
        return None
    errors = MSContext.get_instance().load_plugin_error().splitlines()
    if words := " ".join(line for line in errors if f"_{kind}" in line):
        return f"Its plugin did not load: {words}. {_TO_INSTALL[kind]}"
    return f"It found no toolkit that it has a plugin for. {_TO_INSTALL[kind]}"


def is_first_generation() -> bool:
    """Of Ascend chips. Those have no bfloat16, and multiply matrices in float16 only."""
    return MSContext.get_instance().get_ascend_soc_version() in _FIRST_GENERATION


def describe(device: Device) -> BackEnd:
    if problem := why_unusable(device.kind):
        return BackEnd(problem=problem)
    bind(device)
    return BackEnd(bfloat16=device.kind == "ascend" and not is_first_generation())


def memory_in_use(device: Device) -> int:
    """In bytes, of a GPU. Ascend's plugin tells by itself when another process is in its way."""
    if device.kind != "gpu":
        return 0
    try:
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(device.index)
        return int(pynvml.nvmlDeviceGetMemoryInfo(card).used)
    except pynvml.NVMLError:
        return 0


def log_peak_memory(device: Device) -> None:
    if device.kind != "cpu":
        log.info("Peak memory on the device: %.2f GB", ms.runtime.max_memory_allocated() / 1e9)


def bind_as_scheduler() -> None:
    """A group's scheduler only introduces the ranks to each other, and must not occupy a card."""
    ms.set_device("CPU")


def pin(core: int) -> None:
    """Threads that start later inherit it."""
    try:
        os.sched_setaffinity(0, {core})
    except OSError as error:
        log.info("Could not keep to core %d: %s", core, error.strerror)
        return
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), {core})
    log.info("Keeping to core %d, unless a worker has --unpinned-ranks", core)


def _chosen_instructions() -> str | None:
    return os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA")


def has_avx512(cpuinfo: Path = _CPUINFO) -> bool:
    """Whether oneDNN is free to use it."""
    return not _chosen_instructions() and cpuinfo.exists() and "avx512f" in cpuinfo.read_text()


def tune_for_convolutions(cpuinfo: Path = _CPUINFO) -> None:
    """Before the first CPU kernel runs.

    With AVX-512, MindSpore's oneDNN runs convolutions in its reference code, about 30 times slower
    than with AVX2. The cap slows matrix products and pooling, so other networks go without it.
    """
    if chosen := _chosen_instructions():
        log.info("Keeping the operator's oneDNN instruction set, %s", chosen)
    elif has_avx512(cpuinfo):
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        log.info("Set ONEDNN_MAX_CPU_ISA=AVX2, which speeds up convolutions on AVX-512 hosts")


def tune_for_own_code(spec: JobSpec, cpuinfo: Path = _CPUINFO) -> None:
    """A user's network, step, loss or metric may convolve. A source of data is taken not to."""
    if any(not path.startswith("data.") for path in spec.python_targets):
        tune_for_convolutions(cpuinfo)
