"""Binds this process to its device, and tunes MindSpore for it."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import mindspore as ms

from jobs.protocol import Device, ReasonCode
from jobs.training.failures import JobFailure

log = logging.getLogger(__name__)

_TARGETS = {"cpu": "CPU", "gpu": "GPU", "ascend": "Ascend"}
_MISSING = {
    "gpu": "its GPU back end needs CUDA 11.1 or 11.6 with cuDNN 8 on the library path",
    "ascend": "its Ascend back end needs the driver and a CANN toolkit, with set_env.sh sourced",
}


def bind(device: Device) -> None:
    """Once per process, before anything else. The worker has made the device visible as id 0."""
    if device.kind == "cpu":
        ms.set_device("CPU")
        if device.threads:
            # Sums are split by thread, so only a fixed count gives the same bits every time.
            ms.device_context.cpu.op_tuning.threads_num(device.threads)
        if tunables := os.environ.get("GLIBC_TUNABLES"):
            log.info("Allocating memory with GLIBC_TUNABLES=%s", tunables)
    elif getattr(ms.device_context, device.kind).is_available():
        ms.set_device(_TARGETS[device.kind], 0)
    else:
        raise JobFailure(
            ReasonCode.DEVICE_UNAVAILABLE,
            f"MindSpore cannot use {device.kind}:{device.index} ({device.name}): "
            f"{_MISSING[device.kind]}",
        )
    ms.set_context(mode=ms.GRAPH_MODE)


def bind_as_scheduler(device: Device) -> None:
    """A group's scheduler must name its ranks' back end, but uses no device."""
    ms.set_device(_TARGETS[device.kind])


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


def tune_for_convolutions(cpuinfo: Path = Path("/proc/cpuinfo")) -> None:
    """Before the first CPU kernel runs.

    With AVX-512, MindSpore's oneDNN runs convolutions in its reference code, about 30 times slower
    than with AVX2. The cap slows matrix products a little, so other networks go without it.
    """
    if chosen := os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA"):
        log.info("Keeping the operator's oneDNN instruction set, %s", chosen)
    elif cpuinfo.exists() and "avx512f" in cpuinfo.read_text():
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        log.info("Set ONEDNN_MAX_CPU_ISA=AVX2, which speeds up convolutions on AVX-512 hosts")
