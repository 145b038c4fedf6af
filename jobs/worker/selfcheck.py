"""Runs the trainer's numerical self-check on a device."""

import subprocess

from pydantic import BaseModel

from jobs.protocol import Device
from jobs.worker.environment import PYTHON_MODULE, trainer_environment

_TIMEOUT_SECONDS = 900


class Check(BaseModel, frozen=True):
    name: str
    ok: bool
    detail: str


def check_device(device: Device) -> list[Check]:
    """Never empty; a crash counts as a failed check."""
    try:
        process = subprocess.run(
            [*PYTHON_MODULE, "jobs.training.selfcheck", device.kind],
            env=trainer_environment(device),
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return [Check(name="self-check", ok=False, detail=f"hung for {_TIMEOUT_SECONDS} s")]
    # The vendors' libraries print to stdout too.
    lines = [line for line in process.stdout.splitlines() if line.startswith('{"name"')]
    checks = [Check.model_validate_json(line) for line in lines]
    if not checks or (process.returncode and all(check.ok for check in checks)):
        detail = f"exit code {process.returncode}: {process.stderr.strip()[-500:]}"
        checks.append(Check(name="self-check", ok=False, detail=detail))
    return checks
