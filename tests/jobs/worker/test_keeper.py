import os
import signal
import subprocess
import sys

import psutil
import pytest

from jobs.worker import cgroups, outcomes
from jobs.worker.environment import PYTHON_MODULE

# A daemon in a session of its own, whose parent has already exited.
LEAVES_A_DAEMON = """
import os, time
if not os.fork():
    os.setsid()
    if daemon := os.fork():
        print(os.getppid(), daemon, flush=True)
        os._exit(0)
time.sleep(600)
"""


@pytest.fixture
def kept():
    with (
        open(os.devnull) as channel,  # noqa: PTH123
        subprocess.Popen(
            [
                *(*PYTHON_MODULE, "jobs.worker.keeper", str(channel.fileno())),
                *(sys.executable, "-c", LEAVES_A_DAEMON),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[channel.fileno()],
        ) as keeper,
    ):
        yield keeper, *map(int, keeper.stdout.readline().split())


def test_the_workers_end_takes_a_frozen_command_and_its_daemon_along(kept):
    keeper, command, daemon = kept
    os.kill(command, signal.SIGSTOP)
    keeper.stdin.close()
    assert keeper.wait(60) == 128 + signal.SIGKILL
    assert not psutil.pid_exists(command)
    assert not psutil.pid_exists(daemon)


def test_the_commands_end_takes_its_daemon_along(kept):
    keeper, command, daemon = kept
    os.kill(command, signal.SIGTERM)
    assert keeper.wait(60) == 128 + signal.SIGTERM
    assert not psutil.pid_exists(daemon)


@pytest.mark.parametrize(
    ("exit_code", "new_oom_kills", "code", "words"),
    [
        (137, 1, "out_of_memory", "want of memory"),
        (137, 0, "trainer_crashed", "killed by SIGKILL; its last output: farewell"),
        (139, 1, "trainer_crashed", "SIGSEGV"),
        (3, 0, "trainer_crashed", "exited with 3"),
    ],
)
def test_a_death_is_blamed_on_memory_only_if_the_kernel_says_so(
    monkeypatch, tmp_path, exit_code, new_oom_kills, code, words
):
    monkeypatch.setattr(cgroups, "oom_kills", lambda: 4 + new_oom_kills)
    reason = outcomes.of_death(exit_code, "farewell", oom_kills_before=4, folder=tmp_path).reason
    assert reason.code == code
    assert words in reason.message
