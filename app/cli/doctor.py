"""`stepcell doctor`."""

import typer

from app.cli import options
from app.cli.terminal import ExitCode, say, say_json
from jobs.worker.settings import SetupError, WorkerSettings


def doctor(
    devices: options.Devices = WorkerSettings.devices,
    cpu_slots: options.CpuSlots = WorkerSettings.cpu_slots,
    as_json: options.Json = False,
) -> None:
    """List this host's devices, and check the numbers that each computes."""
    from jobs.worker import devices as discovery
    from jobs.worker.selfcheck import check_device

    found = [*discovery.find_accelerators(devices), *discovery.cpu_slots(cpu_slots)]
    if not found:
        raise SetupError("no device to check: no accelerator was found, and --cpu-slots is 0")
    results, healthy = [], True
    for device in found:
        if not as_json:
            memory = f", {device.memory_bytes / 2**30:.0f} GiB" if device.memory_bytes else ""
            threads = f", {device.threads} thread(s)" if device.threads else ""
            say(f"{device.kind}:{device.index}  {device.name}{memory}{threads}")
        checks = check_device(device)
        healthy &= all(check.ok for check in checks)
        results.append(device.model_dump() | {"checks": [check.model_dump() for check in checks]})
        for check in () if as_json else checks:
            say(f"  {'ok  ' if check.ok else 'FAIL'}  {check.name}: {check.detail}")
    if as_json:
        say_json(results)
    raise typer.Exit(0 if healthy else ExitCode.ERROR)
