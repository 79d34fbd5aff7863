"""A host runs a command with a deadline and bounded output, with only `sh` and the basic commands."""

import contextlib
import os
import secrets
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import tool, wait_until
from socklab.errors import HostError, InputError
from socklab.hosts import commands, open_hosts

SLEEP, SETSID = shutil.which("sleep"), shutil.which("setsid")
AWKWARD = [
    'it\'s "a" $(echo run) `echo run` $HOME \\ \\\\ !1 ~ * {a,b} # ; %s',
    "two\nlines\n\n",
    "",
    "-n",
    "a=b",
    "".join(map(chr, range(1, 256))),
]


class Sleepers:
    """Processes that sleep for an hour, and that a test can tell from all others."""

    def __init__(self):
        self._seconds = f"3600.{secrets.randbelow(10**12)}"
        self.command = f"{SLEEP} {self._seconds}"

    def pids(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cmdline").read_bytes() == f"{SLEEP}\0{self._seconds}\0".encode():
                    found.append(int(process.name))
        return found


@pytest.fixture
def sleepers():
    made = Sleepers()
    yield made
    for pid in made.pids():
        os.kill(pid, signal.SIGKILL)


@pytest.fixture
def connect(bare_lab):
    with contextlib.ExitStack() as stack:

        def connect(way="paramiko", **options):
            if way == "local":
                bare_lab.configure("a", ssh="local", **options)
            else:
                bare_lab.add_host("a", python=None, client=way, **options)
            return stack.enter_context(open_hosts(["a"], bare_lab.inventory))["a"]

        yield connect


every_way = pytest.mark.parametrize("way", ["local", "paramiko", "system"])


@every_way
def test_status_output_and_text_arrive_unchanged(connect, way):
    # env -i clears the environment, as sudo does.
    host = connect(way, prefix=["env", "-i", "PATH=/usr/bin:/bin", "WRAPPED=yes"])
    result = host.run('printf "$WRAPPED"; echo oh no >&2; cat; exit 3', timeout_s=60)
    assert result == (3, "yes", "oh no", False)
    words = host.run(["printf", r"%s\0", *AWKWARD], timeout_s=60).output
    assert words.split("\0")[:-1] == AWKWARD
    env = {f"V{number}": text for number, text in enumerate(AWKWARD)}
    values = host.run("printf '%s\\0' " + " ".join(f'"${name}"' for name in env), timeout_s=60, env=env)
    assert values.output == words
    missing = host.run(["no-such-program"], timeout_s=60)
    assert missing.status == 127 and "no-such-program: not found" in missing.errors


@every_way
def test_only_the_end_of_long_output_is_kept(connect, way):
    host, flood = connect(way), f"{shutil.which('head')} /dev/zero -c"
    result = host.run(f"{flood} 3000000; printf end; {flood} 3000000 >&2; echo last >&2", timeout_s=60)
    assert result == (0, "\0" * (commands.MAX_OUTPUT_BYTES - 3) + "end", "last", True)
    assert not host.run(f"{flood} {commands.MAX_OUTPUT_BYTES}", timeout_s=60).truncated


@every_way
def test_a_command_is_killed_at_its_deadline(connect, sleepers, way):
    assert connect(way).run(sleepers.command, timeout_s=0.05).status is None
    wait_until(lambda: not sleepers.pids())


@pytest.mark.parametrize("sh", ["dash", "bash", "busybox"])
def test_the_deadline_kills_the_whole_tree_and_nothing_else(bare_lab, connect, sleepers, sh):
    host, sleep = connect(), sleepers.command
    for name in ("sh", "grep") if sh == "busybox" else ("sh",):
        (bare_lab.a.bin / name).unlink()
        (bare_lab.a.bin / name).symlink_to(tool(sh))
    assert host.run(f"{sleep} &", timeout_s=60).status == 0
    bystander = wait_until(sleepers.pids)
    tree = f"""
        trap '' HUP INT TERM; echo before
        ({SETSID} env -i {sleep} &)   # no parent and no environment
        ({SETSID} {sleep} 9<&- &)     # no parent and no inherited descriptor
        env -i {sleep} 9<&- &         # only a parent
        {sleep}
    """
    with ThreadPoolExecutor() as pool:
        result = pool.submit(host.run, tree, timeout_s=100)
        wait_until(lambda: len(sleepers.pids()) == 5)
        (timer,) = wait_until(lambda: bare_lab.a.agents("timer"))
        os.kill(timer, signal.SIGALRM)  # as its expiry does
        assert result.result()[:2] == (None, "before\n")
    wait_until(lambda: sleepers.pids() == bystander)


def test_the_host_enforces_the_deadline_behind_a_silent_link(bare_lab, connect, sleepers):
    host = connect()
    with ThreadPoolExecutor() as pool:
        result = pool.submit(host.run, sleepers.command, timeout_s=100)
        wait_until(sleepers.pids)
        (timer,) = wait_until(lambda: bare_lab.a.agents("timer"))
        bare_lab.a.cut("mgmt")
        os.kill(timer, signal.SIGALRM)
        wait_until(lambda: not sleepers.pids())
        bare_lab.a.heal("mgmt")
        assert result.result().status is None


@pytest.mark.parametrize("way", ["local", "paramiko"])
def test_ctrl_c_kills_the_command(bare_lab, connect, sleepers, way):
    host = connect(way)
    bare_lab.when(sleepers.pids, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        host.run(sleepers.command, timeout_s=3600)
    wait_until(lambda: not sleepers.pids())


def test_a_lost_connection_is_an_error_and_kills_the_command(bare_lab, connect, sleepers):
    host = connect()
    bare_lab.when(sleepers.pids, bare_lab.a.drop_connections)
    with pytest.raises(HostError, match="host a: the command did not finish"):
        host.run(sleepers.command, timeout_s=3600)
    wait_until(lambda: not sleepers.pids())


def test_a_command_is_killed_even_if_its_timer_cannot_start(bare_lab, connect, sleepers, monkeypatch):
    host = connect()
    shutil.rmtree(bare_lab.a.home / ".cache")
    assert host.run("echo works", timeout_s=60) == (0, "works\n", "", False)
    monkeypatch.setattr(commands, "GRACE_S", 0.2)
    with pytest.raises(HostError, match="host a: no answer"):
        host.run(sleepers.command, timeout_s=0.05)
    wait_until(lambda: not sleepers.pids())


def test_what_a_login_shell_prints_is_not_output(bare_lab, connect):
    host = connect(shell=tool("bash"))
    (bare_lab.a.home / ".bashrc").write_text("printf Welcome; printf Beware >&2; : >~/printed")
    assert host.run("printf out; printf err >&2", timeout_s=60) == (0, "out", "err", False)
    assert (bare_lab.a.home / "printed").exists()


@pytest.mark.parametrize(
    ("command", "keywords", "message"),
    [
        ([], {}, "empty"),
        ("echo \0", {}, "NUL"),
        ("true", {"env": {"-u": "x"}}, "not a valid variable name"),
        ("true", {"timeout_s": 0}, "outside the limits"),
    ],
)
def test_a_command_that_cannot_be_passed_on_is_refused(command, keywords, message):
    with open_hosts(["local"]) as hosts, pytest.raises(InputError, match=message):
        hosts["local"].run(command, **{"timeout_s": 60} | keywords)


def test_a_windows_host_refuses():
    with open_hosts(["local"]) as hosts:
        host = hosts["local"]
        host.platform = "windows"
        for undo in (None, "true"):
            with pytest.raises(HostError, match=r"host local: socklab cannot run commands .* on Windows"):
                host.run("true", timeout_s=60, undo=undo)
        assert host.undo_abandoned() == 0
