"""Servers that take turns, and those whose batch must be measured again without them."""

import os
import signal
import sys
from pathlib import Path

import pytest

import socklab
from lab import servers
from lab.waiting import wait_until
from socklab.slices.control import Control
from socklab.slices.policy import Slicing
from socklab.trial import dispatch
from socklab.trial.state_machine import StateMachine

pytestmark = pytest.mark.usefixtures("passing_control")


@pytest.fixture
def passing_control(monkeypatch):
    """Cases take turns however slow the machine is. The control has tests of its own."""
    worthwhile = Slicing.is_worthwhile
    monkeypatch.setattr(Slicing, "is_worthwhile", lambda it, seen: worthwhile(it, seen) or not it.ruled_out)
    monkeypatch.setattr(Control, "fits", True)
    monkeypatch.setattr(Control, "run", lambda control, traffic: 1.0)


def run_servers(out, **commands):
    cases = [{"label": label, "server": {"protocol": "http", "command": c}} for label, c in commands.items()]
    shape = {"workload": "rpc", "flows": 1, "duration": "500ms", "repetitions": 1, "stall_timeout": "30s"}
    run = socklab.run(case=cases, allow=["commands"], out=out, progress=False, **shape)
    return run.trials.set_index("case")


def assert_both_measured(trials):
    """A starved sender can degrade either trial, whether or not it is sliced."""
    assert trials["status"].isin(["ok", "degraded"]).tolist() == [True, True], trials["reason"].tolist()
    assert (trials["received"] == trials["sent"]).all() and (trials["received"] > 0).all()


def test_a_server_that_works_between_its_turns_runs_unbroken(tmp_path):
    spinner = f"{sys.executable} -c 'while True: pass' & {servers.nginx()}"
    trials = run_servers(tmp_path, idle=servers.nginx(), busy=spinner)
    assert_both_measured(trials)
    assert trials.loc["busy", "slices"] == 1


def test_servers_that_cannot_run_at_once_run_one_after_the_other(tmp_path):
    alone = f"exec 9>{tmp_path}/lock; flock -n 9 || exit; {servers.nginx()}"
    trials = run_servers(tmp_path / "out", a=alone, b=alone)
    assert_both_measured(trials)


ECHO = f"""exec {sys.executable} -I -S - {{address}} {{port}} <<'END'
import os, signal, socket, sys, time
open("FOLDER/starts", "a").write(str(os.getpid()) + " ")
connection = socket.create_server((sys.argv[1], int(sys.argv[2]))).accept()[0]
signal.signal(signal.SIGUSR1, lambda *_: (connection.shutdown(socket.SHUT_RDWR), time.sleep(600)))
while data := connection.recv(65536):
    connection.sendall(data)
time.sleep(600)
END"""


@pytest.fixture
def echo_in_turns(tmp_path, monkeypatch):
    """Runs two echo servers, and returns the trials."""
    monkeypatch.setattr(dispatch, "GRACE_S", 30)

    def run():
        server = {"protocol": "echo", "command": ECHO.replace("FOLDER", str(tmp_path))}
        shape = {"duration": "100ms", "repetitions": 1, "stall_timeout": "30s", "progress": False}
        cases = [{"label": "a"}, {"label": "b"}]
        return socklab.run(
            server=server, case=cases, allow=["commands"], out=tmp_path / "out", **shape
        ).trials

    return run


def signal_a_paused_server(monkeypatch, starts, number):
    """Once, when the server that was started last has had its first pause and the turns begin."""
    take_turn, due = StateMachine.take_turn, [number]

    def disturbed(machine, slice_ns):
        if due:
            os.kill(process := int(starts.read_text().split()[-1]), due.pop())
            wait_until(lambda: number != signal.SIGKILL or not Path(f"/proc/{process}").exists())
        take_turn(machine, slice_ns)

    monkeypatch.setattr(StateMachine, "take_turn", disturbed)


def test_a_server_that_drops_a_paused_connection_is_measured_unbroken(echo_in_turns, tmp_path, monkeypatch):
    signal_a_paused_server(monkeypatch, tmp_path / "starts", signal.SIGUSR1)
    trials = echo_in_turns()
    assert "failed" not in trials["status"].tolist()
    warned = [any(each["code"] == "failed_in_turns" for each in found) for found in trials["findings"]]
    assert trials[warned]["slices"].tolist() == [1]


def test_a_server_that_crashes_in_a_pause_fails_its_trial(echo_in_turns, tmp_path, monkeypatch):
    signal_a_paused_server(monkeypatch, tmp_path / "starts", signal.SIGKILL)
    assert echo_in_turns()["status"].tolist().count("failed") == 1


def test_the_server_that_had_the_control_is_not_the_one_that_is_measured(
    echo_in_turns, tmp_path, monkeypatch
):
    def failing(control, traffic):
        controlled.append((tmp_path / "starts").read_text().split()[-1])
        return 2.0

    controlled = []
    monkeypatch.setattr(Control, "run", failing)
    assert echo_in_turns()["slices"].tolist() == [1, 1]
    starts = (tmp_path / "starts").read_text().split()
    assert len(starts) == 4 and starts[::2] == controlled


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
