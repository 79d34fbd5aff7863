"""A command's life: its start, its CPUs, its output, its CPU time and its end."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import socklab
from lab import servers
from lab.taps import went_well
from lab.waiting import wait_until

BURNER = """
import os, socket, sys, time
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
def serve(connection):
    while message := connection.recv(64):
        until = time.process_time() + 0.002
        while time.process_time() < until: pass
        connection.sendall(message)
while True:
    connection, _ = listener.accept()
    if not os.fork():
        serve(connection)
        os._exit(0)
    connection.close()
    os.wait()
"""


def python(tmp_path, text):
    (tmp_path / "server.py").write_text(text)
    return f"{sys.executable} -S {tmp_path}/server.py {{port}}"


def gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def stubborn(tmp_path):
    """A server with a child that ignores SIGTERM and has left its session, its parent and its environment."""
    child = f"""env -i setsid sh -c 'trap "" TERM; echo $$ >{tmp_path}/child; exec sleep 600'"""
    wait = f"until [ -s {tmp_path}/child ]; do sleep 0.01; done"
    return f"({child} &); {wait}; echo $$ {{scratch}} >{tmp_path}/main; exec {servers.redis()}"


def left_behind(tmp_path):
    main, scratch = (tmp_path / "main").read_text().split()
    return not (gone(main) and gone((tmp_path / "child").read_text().strip())) or Path(scratch).exists()


def test_its_output_is_stored_and_it_is_pinned(run):
    cpu = max(os.sched_getaffinity(0))
    command = f"grep Cpus_allowed_list /proc/self/status; echo $Who >&2; {servers.redis()}"
    receiver = {"cpus": [cpu], "env": {"Who": "me"}, "setup": "echo before"}
    (row,), done = run(server={"protocol": "redis", "command": command}, receiver=receiver)
    setup, record = done.roles.commands[1]
    assert went_well(row) and setup["output"] == "before\n" and record["key"] == "server"
    assert record["output"].split()[:3] == ["Cpus_allowed_list:", str(cpu), "me"]
    assert "Ready to accept connections" in record["output"] and "{port}" not in record["command"]


def test_only_the_end_of_a_flood_of_output_is_kept(trial):
    command = f"head -c 50000000 /dev/zero; {servers.redis()}"
    done = trial(count=5, server={"protocol": "redis", "command": command})
    (record,) = done.roles[1]["commands"]
    assert went_well(done.row) and record["truncated"] and len(record["output"]) == 16384


def test_a_server_that_is_slow_to_start_or_becomes_a_daemon_is_awaited(trial):
    command = "sleep 0.5\n" + servers.nginx(top="worker_processes 2;")
    row = trial(count=50, server={"protocol": "http", "command": command}).row
    assert went_well(row) and row["receiver_cpu_ns"] > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"count": 5, "warmup": "100ms"},
        {"duration": 0.6, "warmup": "300ms"},
        {"duration": 0.6, "warmup": None, "slice": "40ms"},
        {"count": 60, "warmup": None, "slice": "40ms", "workload": "paced", "rate": 100},
    ],
    ids=["short", "timed", "slices", "paced slices"],
)
def test_the_cpu_time_of_a_child_is_counted_for_each_request(run, tmp_path, settings, idle):
    (row,), _ = run(server={"protocol": "echo", "command": python(tmp_path, BURNER)}, **settings)
    assert row["status"] != "failed", row["reason"]
    assert row["receiver_cpu_per_message_ns"] > 0  # the parent only waits
    if idle:
        assert row["receiver_cpu_per_message_ns"] == pytest.approx(2.05e6, rel=0.05)
        assert row["receiver_cpu_percent"] <= 101 / row["receiver_host_cpus"]


def test_children_that_have_ended_are_counted_unless_their_time_is_too_coarse(trial, tmp_path):
    server = {"protocol": "echo", "command": python(tmp_path, BURNER)}
    assert trial(workload="connect", count=150, server=server).row["receiver_cpu_per_message_ns"] > 1.8e6
    row = trial(workload="connect", count=4, server=server).row
    unknown = row["receiver_cpu_ns"] is None
    assert unknown == ("cpu_not_counted" in [each["code"] for each in row["warnings"]])
    assert unknown or row["elapsed_ns"] > 100e6  # it is charged for time that a hypervisor took


def test_slices_of_a_server_that_spins_are_degraded(in_turns):
    spinning = {"server": {"protocol": "redis", "command": f"while :; do :; done & {servers.redis()}"}}
    asked, other = in_turns(spinning, {}, duration=0.6, warmup="100ms", slice="200ms")
    blamed = asked.row["status"] == "degraded" and "busy between its turns" in asked.row["reason"]
    # A machine that stands still for the two other slices leaves a trial with one turn, and no pause.
    assert blamed or max(each.row["rtt_max_ns"] for each in (asked, other)) > 400e6


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (
            "echo bad option >&2; exit 3",
            "the server on local exited with status 3 before it listened: bad option",
        ),
        ("true", "the server on local ended before it listened"),
        ("no-such-program", "status 127 before it listened: sh: 1: no-such-program: "),
        ("echo thinking; sleep 600", "did not listen on TCP port"),
    ],
)
def test_a_server_that_never_listens_fails_the_trial(trial, command, said):
    limit = "1s" if "sleep" in command else "30s"
    row = trial(count=5, stall_timeout=limit, server={"protocol": "http", "command": command}).row
    assert row["status"] == "failed" and said in row["reason"]


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_a_server_that_dies_fails_the_trial(trial, tmp_path, transport):
    kind = "SOCK_STREAM" if transport == "tcp" else "SOCK_DGRAM"
    text = f"""
import os, socket, sys
own = socket.socket(type=socket.{kind})
own.bind(("127.0.0.1", int(sys.argv[1])))
if own.type == socket.SOCK_STREAM:
    own.listen()
    own = own.accept()[0]
for _ in range(20):
    message, peer = own.recvfrom(64)
    own.sendto(message, peer) if peer else own.send(message)
own.recv(64)  # so the last reply has been read
print("last words", flush=True)
os.kill(os.getpid(), 9)
"""
    server = {"protocol": "echo", "command": "exec " + python(tmp_path, text)}
    done = trial(count=100, transport=transport, server=server)
    assert done.row["status"] == "failed" and done.row["received"] == 20
    assert "last words" in done.roles[1]["commands"][0]["output"]
    assert "killed by signal 9" in done.row["reason"] or transport == "tcp"


def test_a_port_that_is_taken_is_not_measured_or_touched(trial):
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.setblocking(False)
        row = trial(
            count=5, port=other.getsockname()[1], server={"protocol": "redis", "command": servers.redis()}
        ).row
        with pytest.raises(BlockingIOError):
            other.accept()
    assert row["status"] == "failed" and "Address already in use" in row["reason"]


def test_all_of_it_ends_with_the_trial(trial, tmp_path):
    row = trial(count=5, server={"protocol": "redis", "command": stubborn(tmp_path)}).row
    assert went_well(row) and not left_behind(tmp_path)


@pytest.mark.parametrize("victim", ["controller", "interrupt", "agent", "supervisor"])
def test_all_of_it_ends_whatever_is_killed(tmp_path, victim):
    server = {"protocol": "redis", "command": stubborn(tmp_path)}
    call = (
        f"socklab.run(server={server!r}, duration=300, repetitions=1, allow='commands', stall_timeout='60s')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", f"import socklab; {call}"], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as controller:
        try:
            wait_until(lambda: (tmp_path / "main").exists() and (tmp_path / "main").read_text())
            supervisor = parent((tmp_path / "main").read_text().split()[0])
            pid = {"supervisor": supervisor, "agent": parent(supervisor)}.get(victim, controller.pid)
            os.kill(pid, signal.SIGINT if victim == "interrupt" else signal.SIGKILL)
            wait_until(lambda: not left_behind(tmp_path))
        finally:
            controller.kill()


@contextlib.contextmanager
def long_run(tmp_path, **settings):
    """Gives the controller, the server's pid and its scratch folder, once the server has started."""
    command = f"echo $$ {{scratch}} >{tmp_path}/main; exec {servers.redis()}"
    settings |= {"server": {"protocol": "redis", "command": command}, "workload": "paced", "rate": 10}
    call = f"import socklab; socklab.run(**{settings!r}, duration=300, allow='commands', stall_timeout='60s')"
    with subprocess.Popen(
        [sys.executable, "-c", call], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as controller:
        try:
            wait_until(lambda: (tmp_path / "main").exists() and (tmp_path / "main").read_text())
            pid, scratch = (tmp_path / "main").read_text().split()
            yield controller, int(pid), Path(scratch)
        finally:
            controller.kill()


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def test_the_end_of_a_link_spares_the_supervisor(tmp_path, bare_lab):
    with long_run(tmp_path, link=True) as (controller, server, scratch):
        os.kill(parent(server), signal.SIGSTOP)  # so that the link comes first
        controller.kill()
        wait_until(lambda: gone(server) and not scratch.parent.exists())


def test_the_next_run_removes_a_scratch_folder_unless_it_is_in_use(tmp_path, trial):
    redis = {"protocol": "redis", "command": servers.redis()}
    with long_run(tmp_path) as (_, server, scratch):
        assert went_well(trial(count=5, server=redis).row) and scratch.exists()
        supervisor = parent(server)
        agent = parent(supervisor)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            os.kill(supervisor, number)
            os.kill(agent, number)
    wait_until(lambda: gone(supervisor) and gone(agent))
    socklab.run(count=1, warmup=0, repetitions=1, out=tmp_path, progress=False)
    assert not scratch.parent.exists()


def test_a_server_runs_on_another_host(run, ssh_lab, tmp_path):
    server = {"protocol": "redis", "command": servers.redis()}
    rows, _ = run(server=server, duration=0.3, sweep={"nodelay": [True, False]}, **ssh_lab.placement)
    assert all(went_well(row) and row["receiver_host"] == "b" and row["receiver_cpu_ns"] for row in rows)


def test_a_server_behind_a_long_link_has_that_round_trip(run, bare_lab):
    server = {"protocol": "http", "command": servers.nginx(http="access_log off; keepalive_requests 5;")}
    (row,), done = run(server=server, count=20, warmup=0, link={"rtt": "20ms"})
    times = done.samples(row["case"])["rtt_ns"]
    assert row["received"] == 20 and min(times) >= 20e6
    assert all(time >= 40e6 for time in times[5::5])  # each of these had to connect first
