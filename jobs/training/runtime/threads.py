"""Keeps MindSpore's CPU threads from falling asleep between two steps."""

import ctypes
import logging
from pathlib import Path

import mindspore as ms

from jobs.protocol import Device

log = logging.getLogger(__name__)

# Each round yields the core. So many outlast the host's part of a step, and an idle trainer sleeps.
_ROUNDS_BEFORE_SLEEP = 3000
_LIBRARIES = Path(ms.__file__).parent / "lib"


def keep_awake(device: Device) -> None:
    """Waking them takes a seventh of a small network's step. MindSpore has this setting only in
    C++, so a build that lacks it goes without."""
    if device.kind != "cpu" or (device.threads or 1) < 2:
        return
    try:
        kernels = ctypes.CDLL(f"{_LIBRARIES}/plugin/libmindspore_ops_cpu.so")
        core = ctypes.CDLL(f"{_LIBRARIES}/libmindspore_core.so")
        get_pool = kernels["_ZN9mindspore6kernel26GetActorMgrInnerThreadPoolEv"]
        set_least_rounds = core["_ZN9mindspore10ThreadPool15SetMinSpinCountEi"]
    except (OSError, AttributeError):
        return
    get_pool.restype = ctypes.c_void_p
    set_least_rounds(ctypes.c_void_p(get_pool()), _ROUNDS_BEFORE_SLEEP)
    log.info("Keeping threads awake between steps")
