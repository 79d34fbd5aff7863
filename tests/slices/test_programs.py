"""Servers that take turns, and those whose batch must be measured again without them."""

import os
import sys

import pytest

import socklab
from lab import servers
from socklab.slices.control import Control

pytestmark = pytest.mark.usefixtures("passing_control")


@pytest.fixture
def passing_control(monkeypatch):
    """A busy machine could fail the control, which has tests of its own."""
    monkeypatch.setattr(Control, "fits", True)
    monkeypatch.setattr(Control, "run", lambda control, traffic: 1.0)


def run_servers(out, **commands):
    cases = [{"label": label, "server": {"protocol": "http", "command": c}} for label, c in commands.items()]
    shape = {"workload": "rpc", "flows": 1, "duration": "500ms", "repetitions": 1, "stall_timeout": "30s"}
    run = socklab.run(case=cases, allow=["commands"], out=out, progress=False, **shape)
    return run.trials.set_index("case")


def test_a_server_that_works_between_its_turns_runs_unbroken(tmp_path):
    spinner = f"{sys.executable} -c 'while True: pass' & {servers.nginx()}"
    trials = run_servers(tmp_path, idle=servers.nginx(), busy=spinner)
    assert trials["status"].tolist() == ["ok", "ok"]
    assert trials.loc["busy", "slices"] == 1


def test_servers_that_cannot_run_at_once_run_one_after_the_other(tmp_path):
    alone = f"flock -n {tmp_path}/lock sh -c 'exec sleep 600' & sleep 0.2; kill -0 $! && {servers.nginx()}"
    trials = run_servers(tmp_path / "out", a=alone, b=alone)
    assert trials["status"].tolist() == ["ok", "ok"]


def test_the_one_busy_thread_of_a_server_is_kept_off_the_cpu_of_its_client(tmp_path):
    if len(allowed := os.sched_getaffinity(0)) < 2:
        pytest.skip("this machine has one CPU")
    server = f"""exec {sys.executable} -I -S - {{address}} {{port}} <<'END'
import os, socket, sys, time
connection = socket.create_server((sys.argv[1], int(sys.argv[2]))).accept()[0]
while data := connection.recv(65536):
    print(*os.sched_getaffinity(0), file=open("{tmp_path}/cpus", "w"))
    connection.sendall(data)
time.sleep(600)
END"""
    shape = {"count": 2000, "repetitions": 1, "stall_timeout": "30s", "progress": False}
    run = socklab.run(
        server={"protocol": "echo", "command": server}, allow=["commands"], out=tmp_path / "out", **shape
    )
    assert run.trials["status"].tolist() == ["ok"]
    assert len((tmp_path / "cpus").read_text().split()) == len(allowed) - 1
