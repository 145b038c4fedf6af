"""Runs a command so that nothing of it outlives its worker: `keeper FD COMMAND...`.

The worker holds the other end of stdin. When that closes, on purpose or by the worker's death, or
when the command ends, all descendants are killed, also those that left the session. FD is passed
on. The exit code is the command's, or 128 plus the signal that ended it.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def keep(inherited_fd: int, command: list[str]) -> int:
    # Orphaned descendants become our children instead of init's, so none can slip away.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, pass_fds=[inherited_fd], preexec_fn=die_with_parent
    )
    os.close(inherited_fd)
    # Short of memory, the kernel should take the trainer rather than the worker or the service.
    with contextlib.suppress(OSError):
        Path(f"/proc/{child.pid}/oom_score_adj").write_text("1000")
    threading.Thread(target=_kill_when_stdin_closes, args=[child.pid], daemon=True).start()
    pid = status = 0
    while pid != child.pid:
        pid, status = os.wait()
    _kill_orphans()
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _kill_when_stdin_closes(pid: int) -> None:
    os.read(sys.stdin.fileno(), 1)
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def _kill_orphans() -> None:
    with contextlib.suppress(ChildProcessError):  # raised once no child is left
        os.waitpid(-1, os.WNOHANG)
        import psutil  # slow to load, and most trainers leave no orphan

        while True:
            for orphan in psutil.Process().children():
                os.kill(orphan.pid, signal.SIGKILL)
            os.wait()


if __name__ == "__main__":
    os._exit(keep(int(sys.argv[1]), sys.argv[2:]))
