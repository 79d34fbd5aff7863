"""A night's worth of faults, and of trials. `make test-soak` runs these."""

import contextlib
import gc
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest

import socklab
from lab import wait_until
from lab.replacing import real_trial, replace_trials

pytestmark = [pytest.mark.soak, pytest.mark.timeout(1800)]

DURATION_S = 1
TRIALS = 25
SCENARIO = f"""
duration = {DURATION_S}
warmup = "50ms"
repetitions = 5
stall_timeout = "1500ms"
reconnect_timeout = "120s"
case = [
  {{ label = "tcp" }},
  {{ label = "udp", transport = "udp" }},
  {{ label = "paced", workload = "paced", transport = "udp", rate = 2000 }},
  {{ label = "flood", workload = "flood", rate = 2000 }},
  {{ label = "stream", workload = "stream" }},
]
"""
# A fault during a trial's set-up would otherwise be waited out for half a minute.
CONTROLLER = "import socklab.cli, socklab.trial.dispatch as c; c.SET_UP_S = 2; socklab.cli.main()"
FAULTS = {"kill": 6, "stop": 4, "data": 4, "mgmt": 2, "sshd": 2, "controller": 1, "none": 2}


class Night:
    """Runs the controller to the end, with one random fault at a random moment of each trial."""

    def __init__(self, lab, seed):
        self.lab, self.random = lab, random.Random(seed)
        self.faults, self.seen_stored, self.restarts = [], set(), 0
        (lab.folder / "night.toml").write_text(f"seed = {seed}\n{SCENARIO}")
        self.start("night.toml", *lab.options)

    def start(self, *arguments):
        with (self.lab.folder / "controller.log").open("a") as log:
            argv = [sys.executable, "-c", CONTROLLER, "run", *arguments, "--json"]
            self.controller = subprocess.Popen(
                argv, cwd=self.lab.folder, stdout=subprocess.DEVNULL, stderr=log
            )

    def run(self):
        done = set()
        while True:
            host, role = self.random.choice([(self.lab.a, "sender"), (self.lab.b, "receiver")])
            (fault,) = self.random.choices(list(FAULTS), list(FAULTS.values()))
            delay_s = self.random.choice([0, self.random.uniform(0, 0.1), self.random.uniform(0, 0.9)])
            fresh = wait_until(lambda: {*host.agents(role)} - done or self.controller.poll() is not None)  # noqa: B023
            if fresh is True:
                return
            time.sleep(delay_s)
            with contextlib.suppress(ProcessLookupError):
                self.inject(fault, host, min(fresh))
            wait_until(lambda: not fresh & {*host.agents(role)})  # noqa: B023
            done |= fresh

    def inject(self, fault, host, pid):
        if fault in ("kill", "stop"):
            os.kill(pid, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        elif fault in ("data", "mgmt"):
            host.cut(fault)
        elif fault == "sshd":
            host.drop_connections()
        elif fault == "controller":
            self.restarts += 1
            (folder,) = self.lab.out.iterdir()
            self.seen_stored |= {*socklab.load(folder).trials.get("started", ())}
            self.controller.send_signal(self.random.choice([signal.SIGKILL, signal.SIGINT]))
            self.controller.wait(60)
            if json.loads((folder / "manifest.json").read_text())["state"] != "finished":
                self.start("--resume", folder)
            return
        self.faults.append((time.time(), fault))
        if fault in ("data", "mgmt"):
            witness, role = (self.lab.b, "receiver") if host is self.lab.a else (self.lab.a, "sender")
            peers = {*witness.agents(role)}
            if fault == "data":
                wait_until(lambda: pid not in host.agents())
            else:  # until the controller has given the trial up, and sometimes the connection too
                wait_until(lambda: not peers & {*witness.agents(role)})
                time.sleep(self.random.choice([2, 7]))
            host.heal(fault)


@pytest.mark.parametrize("seed", range(8))
def test_random_kills_stops_and_cuts(lab, seed):
    lab.a.shape("200mbit")
    night = Night(lab, seed)
    try:
        night.run()
    finally:
        night.controller.kill()
        night.controller.wait()
        log = (lab.folder / "controller.log").read_text()
    assert "Traceback" not in log, log
    wait_until(lambda: not lab.a.agents() and not lab.b.agents())
    (folder,) = lab.out.iterdir()
    trials = socklab.load(folder).trials
    assert len(trials) == len(trials.groupby(["case", "repetition"])) == TRIALS, log
    assert night.seen_stored <= {*trials.started}
    for row in trials[trials.status == "ok"].itertuples():
        began = datetime.fromisoformat(str(row.started)).timestamp()
        # 50 ms are left for the time that injecting a fault takes.
        hits = [(at - began, kind) for at, kind in night.faults if began + 0.05 < at < began + DURATION_S]
        assert not [hit for hit in hits if hit[1] != "none"], row
    assert len(night.faults) > TRIALS / 2
    print(f"seed {seed}: faults {dict(Counter(kind for _, kind in night.faults))}, restarts {night.restarts}")
    print(f"trials {dict(Counter(trials.status))}, reconnections {log.count('Reconnected')}")


def test_a_sweep_of_two_thousand_trials_leaks_nothing(ssh_lab, monkeypatch):
    marks, cpu_s = {}, []

    def watched(*arguments):
        cpu_s.append(time.process_time())
        if len(cpu_s) in (200, 2000):
            time.sleep(1)  # the last trial's threads end on their own
            gc.collect()
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            marks[len(cpu_s)] = len(list(Path("/proc/self/fd").iterdir())), threading.active_count(), resident
        return real_trial(*arguments)

    replace_trials(monkeypatch, watched)
    # One role on this machine and one over SSH, so that both kinds of process are counted.
    placement = ssh_lab.placement | {"sender": "local"}
    sizes = {"size": list(range(64, 164))}
    run = socklab.run(count=20, warmup=0, repetitions=20, sweep=sizes, progress=False, **placement)
    assert list(run.trials.status) == ["ok"] * 2000
    costs = [after - before for before, after in pairwise(cpu_s)]
    first, last = statistics.median(costs[:200]), statistics.median(costs[-200:])
    walls = run.trials.wall_ns / 1e6
    print(f"descriptors, threads, bytes: {marks}; CPU a trial: {first * 1e3:.1f} then {last * 1e3:.1f} ms")
    print(f"wall time a trial: {walls[:200].median():.0f} then {walls[-200:].median():.0f} ms")
    assert marks[2000][:2] == marks[200][:2]
    assert marks[2000][2] - marks[200][2] < 8 << 20
    assert last < 1.5 * first
    assert not ssh_lab.b.agents()
