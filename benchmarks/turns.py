"""Compares training loops on a machine whose speed wanders.

All stay alive, and each in turn runs for a second while the others' processes are stopped. So
the two sides of a ratio are never more than a few seconds apart.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil

from benchmarks.contenders.workload import WARM_UP_STEPS
from tests.support.cluster import ROOT


class Script:
    """One of `benchmarks.contenders`, once it has warmed up."""

    def __init__(self, name, network, python=sys.executable, env=None, cwd=ROOT):
        began = time.time()
        command = [python, "-m", f"benchmarks.contenders.{name}", network]
        self._process = subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE)
        self.processes = [psutil.Process(self._process.pid)]
        self.seconds_to_first_step = self._read() - began

    def poll(self):
        assert self._process.poll() is None, f"it ended with status {self._process.returncode}"

    def finish(self):
        """When each step was done."""
        self._process.terminate()
        times = self._read()
        self._process.communicate()
        return times

    def _read(self):
        return json.loads(self._process.stdout.readline())


class Job:
    """A job that has warmed up, with the service and the worker that it has to itself."""

    def __init__(self, cluster, spec):
        self._cluster = cluster
        self._id = cluster.submit(spec | {"stop": {"steps": 10**9}})
        self._query, self._times = {"limit": 10_000, "names": "loss"}, []
        cluster.wait(self._id, lambda job: job["step"] >= WARM_UP_STEPS)
        programs = [cluster.service, *cluster.workers]
        self.processes = [psutil.Process(program.process.pid) for program in programs]
        self.processes += [process for program in programs for process in program.offspring()]

    def poll(self):
        path = f"/v1/jobs/{self._id}/metrics"
        reply = self._cluster.call("GET", path, params=self._query).json()
        self._query["after"] = reply["next"]
        self._times += [point["time"] for point in reply["points"]]

    def finish(self):
        step = self._cluster.job(self._id)["step"]
        self._cluster.wait(self._id, lambda job: job["step"] > step + 1)
        self.poll()
        self._cluster.act(self._id, "cancel")
        self._cluster.wait(self._id)
        return [datetime.fromisoformat(moment).timestamp() for moment in self._times]


def idle_busy_waiters(loop):
    """Two of MindSpore's threads wait for word from the card. With a simulated one they spin,
    and would fill two cores, so they get only the time that is left over."""
    for process in loop.processes:
        for thread in process.threads():
            name = Path(f"/proc/{thread.id}/comm").read_text().strip()
            if thread.id != process.pid and name == process.name() and thread.user_time > 1:
                os.sched_setscheduler(thread.id, os.SCHED_IDLE, os.sched_param(0))
    return loop


def _signal(loop, number):
    for process in loop.processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _turn(loop, seconds):
    began = time.time()
    _signal(loop, signal.SIGCONT)
    for second in range(seconds):
        time.sleep(0.5)
        loop.poll()
        time.sleep(max(0, began + second + 1 - time.time()))
    _signal(loop, signal.SIGSTOP)
    return began, time.time()


def _rates(turns, step_times):
    """Steps a second in each turn. A step that spans turns counts for each by its share."""
    edges = np.ravel(turns)
    lengths = np.diff(edges)[::2]
    awake = np.append(0, lengths.cumsum())
    # A clock that runs only during turns.
    clock = np.interp(step_times, edges, np.repeat(awake, 2)[1:-1])
    return np.diff(np.interp(awake, clock, np.arange(len(clock)))) / lengths


def take_turns(rounds, *starts, seconds=1, afterwards=lambda loops: None):
    """Each of `starts` returns a Script or a Job. Returns each one's rate in every round."""
    loops = []
    with ExitStack() as on_failure:
        for start in starts:
            loops.append(start())
            on_failure.callback(_signal, loops[-1], signal.SIGKILL)
            _signal(loops[-1], signal.SIGSTOP)
        # The first and the last round hold steps from outside the turns, and do not count.
        turns = np.array([[_turn(loop, seconds) for loop in loops] for _ in range(rounds + 2)])
        afterwards(loops)
        rates = []
        for position, loop in enumerate(loops):
            _signal(loop, signal.SIGCONT)
            rates.append(_rates(turns[:, position], loop.finish())[1:-1])
        on_failure.pop_all()
    return rates
