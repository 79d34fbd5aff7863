"""A program runs as it would without socklab, and its CPU time is that of the measured span."""

import os
import subprocess
import sys

import pytest

import socklab
from known_runs import rounds, stored
from lab import servers
from lab.taps import Tap, codes, went_well
from socklab.errors import InputError
from socklab.report.text import render

WORKERS = """
import os, socket, sys, threading, time
port, workers, loading_s, background = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4]
def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until: pass
listener = socket.create_server(("127.0.0.1", port))
connections = [listener.accept()[0] for _ in range(workers)]
threading.Thread(target=time.sleep, args=(600,)).start() if workers == 1 else None
if background == "spins" and not os.fork():
    burn(600)
connection = next((each for each in connections[1:] if not os.fork()), connections[0])
message = connection.recv(64)
burn(loading_s)
while message:
    burn(0.001)
    connection.sendall(message)
    message = connection.recv(64)
"""
SURROUNDINGS = (
    "grep -E '^(Cpus_allowed_list|SigBlk|SigIgn|Umask|NoNewPrivs|THP_enabled)' /proc/self/status; "
    "cat /proc/self/limits /proc/self/timerslack_ns /proc/self/oom_score_adj; nice; nproc; ls /proc/self/fd"
)


@pytest.fixture
def burner(tmp_path):
    """An echo server with a process for each flow, which spends 1 ms of CPU time on each request."""
    (tmp_path / "server.py").write_text(WORKERS)

    def server(workers=1, loading_s=0, background="none"):
        arguments = f"{{port}} {workers} {loading_s} {background}"
        return {"protocol": "echo", "command": f"exec {sys.executable} -S {tmp_path}/server.py {arguments}"}

    return server


@pytest.mark.parametrize("role", ["server", "proxy"])
def test_it_starts_as_from_a_shell(trial, role):
    program = servers.socat_echo() if role == "server" else servers.socat_proxy()
    table = {"command": f"{SURROUNDINGS}; echo END; exec {program}"}
    done = trial(count=5, **{role: table | ({"protocol": "echo"} if role == "server" else {})})
    plain = subprocess.run(["sh", "-c", SURROUNDINGS], capture_output=True, text=True, check=True).stdout

    def lines(text):  # whoever started the tests may ignore signals, and a server must not inherit that
        return [line for line in text.splitlines() if not line.startswith("SigIgn")]

    said = done.roles[-1]["commands"][0]["output"].partition("END")[0]
    assert went_well(done.row) and done.roles[-1]["cpus"] is None and lines(said) == lines(plain)
    assert int(said.partition("SigIgn:")[2].split()[0], 16) & 0x7FFFFFFF == 0


def test_the_launcher_adds_nothing_to_its_environment(trial, local_with):
    prefix = ["env", "-i", "PATH=/usr/bin:/bin"]
    server = {"protocol": "echo", "command": f"env; exec {servers.socat_echo()}"}
    (record,) = trial(on=local_with(prefix=prefix), count=5, server=server).roles[1]["commands"]
    plain = subprocess.run([*prefix, "sh", "-c", "env"], capture_output=True, text=True, check=True).stdout
    assert sorted(record["output"].splitlines()) == sorted(plain.splitlines())


def test_a_number_of_threads_for_a_server_is_refused(burner):
    with pytest.raises(InputError, match=r"receiver\.cpus"):
        socklab.Scenario(workload="rpc", flows=2, server=burner(), receiver={"threads": 2}).cases()


@pytest.mark.idle
def test_two_workers_are_nearly_twice_as_fast_and_one_is_shown_as_saturated(run, burner):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    cases = [{"label": str(n), "flows": n, "server": burner(n)} for n in (1, 2)]
    rows, done = run(workload="rpc", duration=1, case=cases)
    one, two = sorted(rows, key=lambda row: row["case"])
    assert two["messages_per_s"] > 1.7 * one["messages_per_s"]
    assert one["receiver_saturation_percent"] > 85 and "saturated" in str(done)


@pytest.mark.parametrize("pinned", [False, True])
def test_saturation_is_of_the_busiest_thread_or_of_the_listed_cpus(trial, burner, local, pinned):
    workers, receiver = (2, {"cpus": local.cpus[:1]}) if pinned else (1, {})
    row = trial(workload="rpc", flows=workers, count=200, server=burner(workers), receiver=receiver).row
    of_one_cpu = row["receiver_cpu_percent"] * row["receiver_host_cpus"]
    assert row["receiver_saturation_percent"] == pytest.approx(of_one_cpu, rel=0.25)


@pytest.mark.parametrize("duration", [0.05, 0.2])
def test_what_it_does_before_the_span_is_not_counted(trial, burner, duration, idle):
    row = trial(warmup=None, duration=duration, server=burner(loading_s=0.3)).row
    most_ns = 1.5e6 * row["received"] if idle else row["elapsed_ns"]  # it has one busy thread
    assert went_well(row) and 0 < row["receiver_cpu_ns"] < most_ns + 20e6


def test_a_sender_that_wakes_late_takes_none_of_it_for_a_warm_up(trial, burner, local):
    def wake_late(tap, role, head):
        """It was told to start a second before its first request."""
        if (role, head["type"]) == ("sender", "result"):
            head["start_ns"] -= 10**9
        elif (role, head["type"]) == ("server", "result"):
            head["program"]["measured"]["begin_ns"] -= 10**9

    row = trial(on=Tap(local, wake_late), count=100, server=burner()).row
    assert row["receiver_cpu_per_message_ns"] > 0.8e6


def test_what_it_does_while_the_result_travels_is_not_counted(trial, burner, local):
    def hold_back(tap, role, head):
        if (role, head["type"]) == ("sender", "result"):
            subprocess.run(["sleep", "1"], check=True)

    done = trial(on=Tap(local, hold_back), count=20, server=burner(background="spins"))
    assert went_well(done.row) and done.roles[1]["cpus_watched_ns"] < done.row["elapsed_ns"] + 0.9e9


@pytest.mark.parametrize("role", ["server", "sender"])
def test_more_cpu_time_than_the_span_holds_degrades_the_trial(trial, burner, local, role):
    def inflate(tap, its_role, head):
        if (its_role, head["type"]) == (role, "result") and role == "server":
            for reading in ("measured", "whole"):
                head["program"][reading]["cpu_ns"] += 10**14
        elif (its_role, head["type"]) == (role, "result"):
            head["threads"][0]["usage"][1]["process_cpu_ns"] += 10**14

    row = trial(on=Tap(local, inflate), count=5, server=burner()).row
    assert row["status"] == "degraded" and "cpu_beyond_span" in codes(row)


@pytest.mark.parametrize("workload", ["pingpong", "paced", "rpc", "connect"])
def test_the_table_names_a_saturated_role(tmp_path, workload):
    def table(percent):
        shares = {"receiver_saturation_percent": percent, "sender_saturation_percent": 3}
        return render(stored(tmp_path, rounds("a", 1000, workload=workload, **shares)))

    assert "server 98%" in table(98) and "client 3%" not in table(98) and "saturated" not in table(50)
