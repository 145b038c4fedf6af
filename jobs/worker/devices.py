"""Finds the host's devices: NVIDIA cards, Ascend chips and CPU slots."""

import logging
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence

import pynvml

from jobs.protocol import Device
from jobs.worker import cgroups
from jobs.worker.settings import SetupError

log = logging.getLogger(__name__)


def find_accelerators(selection: str) -> list[Device]:
    """Resolve `auto`, `none`, or a kind with optional ids, such as `gpu:0,1`."""
    finders: dict[str, Callable[[], list[Device]]] = {"gpu": find_gpus, "ascend": find_ascends}
    selection = selection.replace(" ", "").lower()
    if selection == "none":
        return []
    if selection == "auto":
        return [device for find in finders.values() for device in find()]
    match = re.fullmatch(r"(gpu|ascend)(?::(\d+(?:,\d+)*))?", selection)
    if not match:
        raise SetupError(f"--devices takes auto, none, gpu:0,1 or ascend:0,1, not {selection!r}")
    kind, ids = match.groups()
    found = {device.index: device for device in finders[kind]()}
    if not found:
        raise SetupError(f"--devices {selection}: no {kind} device is visible on this host")
    wanted = sorted({int(index) for index in ids.split(",")} if ids else found)
    if missing := [index for index in wanted if index not in found]:
        raise SetupError(f"there is no {kind}:{missing[0]}; the visible ids are {sorted(found)}")
    return [found[index] for index in wanted]


def cpu_slots(count: int) -> list[Device]:
    """Equal, fixed shares: another number of threads would give other bits."""
    name = f"{platform.machine()} CPU"
    return [
        Device(kind="cpu", index=index, name=name, threads=max(1, usable_cores() // count))
        for index in range(count)
    ]


def usable_cores() -> int:
    cores, quota = len(os.sched_getaffinity(0)), cgroups.cpu_quota()
    return cores if quota is None else max(1, min(cores, int(quota)))


def cores_of_their_own(ranks: Sequence[Device]) -> dict[Device, int]:
    """MindSpore runs two threads at least, so ranks that fill every core get in each other's way
    unless each keeps to one. Any other job gains more from being free to move."""
    cores = sorted(os.sched_getaffinity(0))
    if 1 < len(ranks) == len(cores) and ranks[0].kind == "cpu":
        return dict(zip(ranks, cores, strict=True))
    return {}


def find_gpus() -> list[Device]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            log.warning("NVIDIA's driver did not answer: %s", error)
        return []
    cards = {}
    try:
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                cards[pynvml.nvmlDeviceGetUUID(handle)] = Device(
                    kind="gpu",
                    index=index,
                    name=pynvml.nvmlDeviceGetName(handle),
                    memory_bytes=pynvml.nvmlDeviceGetMemoryInfo(handle).total,
                )
            except pynvml.NVMLError as error:
                log.warning("gpu:%d is left out: %s", index, error)
    finally:
        pynvml.nvmlShutdown()
    return _visible(cards, os.environ.get("CUDA_VISIBLE_DEVICES"))


def find_ascends() -> list[Device]:
    if not (program := shutil.which("npu-smi")):
        return []
    try:
        table = subprocess.check_output([program, "info", "-m"], text=True, timeout=60)
    except (subprocess.SubprocessError, OSError) as error:
        log.warning("npu-smi did not list the devices: %s", error)
        return []
    # NPU ID, Chip ID, Chip Logic ID, on some boards Chip Phy-ID, Chip Name. The runtime counts by
    # logic id, which a board's management chip lacks.
    rows = re.findall(r"^\s*\d+ +\d+ +(\d+) +(?:\d+ +)?(\S.*?) *$", table.expandtabs(), re.M)
    chips = {index: Device(kind="ascend", index=int(index), name=name) for index, name in rows}
    return _visible(chips, os.environ.get("ASCEND_RT_VISIBLE_DEVICES"))


def _visible(by_identifier: dict[str, Device], inherited: str | None) -> list[Device]:
    """Apply a list of ids or UUID prefixes. As in CUDA, an entry that names nothing ends it."""
    if inherited is None:
        return list(by_identifier.values())
    visible = []
    for entry in map(str.strip, inherited.split(",")):
        named = [
            device
            for identifier, device in by_identifier.items()
            if entry == str(device.index)
            or (entry.startswith("GPU-") and identifier.startswith(entry))
        ]
        if len(named) != 1 or named[0] in visible:
            break
        visible += named
    return visible
