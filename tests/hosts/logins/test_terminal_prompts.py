"""A password prompt at a terminal takes its turn, and can be broken off without a trace."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from lab import wait_until
from lab.logins import (
    BEHIND,
    ONE_LOGIN,
    PASSWORD_ONLY,
    add,
    behind_a_gate,
)
from lab.openssh import PASSWORD, take_attempts


@contextlib.contextmanager
def at_a_prompt(site, names):
    """A controller at a terminal, which has just been asked for a password. It outlives a Ctrl-C."""
    script = (
        "import fcntl, sys, termios, time; from socklab.hosts import open_hosts\n"
        "fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try:\n"
        "    with open_hosts(sys.argv[2:], sys.argv[1]) as hosts:\n"
        "        try:\n"
        "            print('connected')\n"
        "            while True: time.sleep(0.05)\n"
        "        except KeyboardInterrupt: print('alive:', [host.alive() for host in hosts.values()])\n"
        "except KeyboardInterrupt: print('interrupted')\n"
        "except Exception as error: print(error)\n"
        "input('over')"
    )
    ours, theirs = pty.openpty()

    def until(text):
        shown = b""
        while text.encode() not in shown:
            shown += os.read(ours, 1)
        return shown.decode()

    argv = [sys.executable, "-c", script, site.inventory, *names]
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True) as child:
        try:
            until("password: ")
            yield child, ours, until
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def echoes(terminal):
    return bool(termios.tcgetattr(terminal)[3] & termios.ECHO)


@pytest.mark.parametrize(
    ("key", "outcome"),
    [(b"\x03", "interrupted"), (b"\x04", "nobody"), (b"\n", "nobody"), (b"open\x1a", "nobody")],
)
def test_breaking_off_a_prompt_sends_nothing_and_restores_the_terminal(site, key, outcome):
    gate, _ = behind_a_gate(site, PASSWORD_ONLY)
    with at_a_prompt(site, BEHIND) as (_, terminal, until):
        assert not echoes(terminal)
        os.write(terminal, key)
        shown = until("over")
        assert outcome in shown and "password: " not in shown
        wait_until(lambda: echoes(terminal))
        counts = take_attempts(gate)
    assert counts["connection"] == 1 and "failed password" not in counts


def test_prompts_take_turns_and_ctrl_c_leaves_the_connections_up(site):
    hosts = [add(site, name, PASSWORD_ONLY) for name in "ab"]
    with at_a_prompt(site, "ab") as (_, terminal, until):
        os.write(terminal, f"{PASSWORD}\n".encode())
        shown = until("password: ")
        os.write(terminal, f"{PASSWORD}\n".encode())
        shown += until("connected")
        os.write(terminal, b"\x03")
        assert "alive: [True, True]" in until("over")
    assert PASSWORD not in shown
    assert [take_attempts(host) for host in hosts] == 2 * [ONE_LOGIN | {"connection": 2}]


def test_no_ssh_or_folder_outlives_a_killed_controller(site, monkeypatch):
    gate, _ = behind_a_gate(site, PASSWORD_ONLY)
    site.configure("a", client="system")
    monkeypatch.setenv("TMPDIR", str(scratch := Path(site.folder, "tmp")))
    scratch.mkdir()
    with at_a_prompt(site, ["a"]) as (child, terminal, until):
        os.write(terminal, f"{PASSWORD}\n".encode())
        until("connected")
        assert len(list(scratch.iterdir())) == 2
        child.send_signal(signal.SIGKILL)
    assert take_attempts(gate) == ONE_LOGIN
    wait_until(lambda: not list(scratch.iterdir()))
