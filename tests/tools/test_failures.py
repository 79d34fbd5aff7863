"""A tool that fails, lies or hangs gives a failed trial, and leaves no process."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from lab import SOCKLAB, tool, wait_until
from socklab.drivers import tool as tool_driver

STREAM = {"tool": "iperf3", "workload": "stream", "warmup": 0}
PINGPONG = {"tool": "sockperf", "duration": "100ms"}


def processes(mark):
    """The names of the processes whose PATH has the mark."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(mark) in (folder / "environ").read_bytes():
                found.append((folder / "comm").read_text().strip())
    return found


@pytest.fixture
def client_does(tmp_path):
    """A folder with a program that is the real tool, except that its client runs this script first."""

    def make(name, script):
        program = tmp_path / name
        program.write_text(f'#!/bin/sh\ncase $1 in -c|ping-pong) {script};; esac\nexec {tool(name)} "$@"\n')
        program.chmod(0o755)
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("settings", "script", "reason"),
    [
        (STREAM, """echo '{"start": {}, "error": "out of luck"}'; exit 0""", "failed: out of luck"),
        (STREAM, "echo broken >&2; exit 3", "status 3: broken"),
        (STREAM, "exec yes", "far more than a result"),
        (PINGPONG, "echo 'sockperf: ERROR: Cannot connect socket'; exit 0", "Cannot connect socket"),
        (PINGPONG, "echo 'sockperf: No messages were received from the server.'; exit 0", "No messages"),
        (PINGPONG, "echo 'sockperf: No valid observations found.'; exit 0", "first lost datagram"),
        (PINGPONG, "echo garbage; exit 0", "not a result"),
    ],
    ids=["json-error", "status", "endless", "error-line", "no-replies", "none-timed", "garbage"],
)
def test_a_client_without_a_result_fails_the_trial(measure, client_does, settings, script, reason):
    folder = client_does(settings["tool"], script)
    row = measure(first=folder, **settings).row
    assert row["status"] == "failed" and reason in row["reason"] and row.get("goodput_bps") is None
    wait_until(lambda: not processes(folder))


def test_a_real_error_of_iperf3_is_the_reason(measure):
    row = measure(**STREAM, congestion="nosuch").row
    assert row["status"] == "failed" and "TCP_CONGESTION" in row["reason"]


def test_a_hang_is_ended(measure, client_does, monkeypatch):
    monkeypatch.setattr(tool_driver, "SPARE_S", 1)
    folder = client_does("iperf3", "sleep 600 & sleep 600")
    row = measure(first=folder, **STREAM, stall_timeout="1s").row
    assert row["status"] == "failed" and "did not finish in time" in row["reason"]
    wait_until(lambda: not processes(folder))


def test_a_port_that_another_program_has_gets_no_traffic(measure):
    with socket.create_server(("127.0.0.1", 0)) as other:
        row = measure(**STREAM, port=other.getsockname()[1]).row
        assert row["status"] == "failed" and "is in use" in row["reason"]
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_ctrl_c_ends_both_tools_while_the_controller_lives_on(measure, tmp_path):
    def interrupt():
        wait_until(lambda: processes(tmp_path).count("iperf3") == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        measure(first=tmp_path, tool="iperf3", workload="flood", rate=100, duration="100s")
    wait_until(lambda: not processes(tmp_path))


def test_a_killed_controller_leaves_no_tool(tmp_path, path):
    mark = f"/{secrets.token_hex(8)}"
    (tmp_path / "long.toml").write_text('tool = "sockperf"\nduration = "50s"\n')
    argv = [*SOCKLAB, "run", tmp_path / "long.toml", "--out", tmp_path]
    with subprocess.Popen(argv, env=os.environ | {"PATH": f"{path}:{mark}"}) as controller:
        try:
            wait_until(lambda: processes(mark).count("sockperf") == 2)
        finally:
            controller.kill()
    wait_until(lambda: not processes(mark))
