"""What the kernel's control groups, version 1 or 2, say about this process."""

from collections.abc import Iterator
from pathlib import Path


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest limit on CPU time, in cores, or None without one."""
    quotas = []
    for folder in _folders("cpu", root):
        if (folder / "cpu.max").exists():
            quota, period = (folder / "cpu.max").read_text().split()
        elif (folder / "cpu.cfs_quota_us").exists():
            quota = (folder / "cpu.cfs_quota_us").read_text().strip()
            period = (folder / "cpu.cfs_period_us").read_text()
        else:
            continue
        if quota not in ("max", "-1"):
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def oom_kills(root: Path = Path("/")) -> int:
    """How many processes of this group the kernel has killed for want of memory."""
    for folder in _folders("memory", root):
        for file in (folder / "memory.events", folder / "memory.oom_control"):
            if file.exists():
                counters = dict(line.split() for line in file.read_text().splitlines())
                return int(counters.get("oom_kill", 0))
    return 0


def _folders(controller: str, root: Path) -> Iterator[Path]:
    """The process's own group, then its ancestors: a container mounts only a part of the path."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                yield root / "sys/fs/cgroup" / (controller if controllers else "") / ancestor
