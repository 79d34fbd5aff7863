"""However a run ends, its hosts are put back, its trials are stored, and nothing is left behind."""

import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from lab import SOCKLAB, wait_until
from lab.state import state_of
from tuning.witness import Witness

SCENARIO = """
duration = "100ms"
warmup = "20ms"
repetitions = 1000
reconnect_timeout = "0s"
setup = "ip route add blackhole 10.99.0.0/24"
teardown = "ip route flush 10.99.0.0/24"
qdisc = "tbf rate 1gbit burst 256k latency 10ms"
offload.tso = false
sysctl."net.ipv4.tcp_rmem" = "4096 8192 16384"
sweep.mtu = [1300, 1400]
"""
SIGNALS = {"ctrl-c": signal.SIGINT, "term": signal.SIGTERM, "hup": signal.SIGHUP}
KINDS = (*SIGNALS, "kill", "agent", "dropped", "cut", "all, then run", "all, then doctor", "link")


def processes(test):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [int(folder.name)] if test(folder) else []
    return found


def left_on(host):
    """Everything but the host's own init and sshd, which existed before."""
    space = Path(f"/proc/{host.pid}/ns/net").readlink()
    return set(processes(lambda folder: (folder / "ns/net").readlink() == space))


def kill_all(pids):
    """They are stopped first, so that none can act on the death of another."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def interrupt(lab, kind, seed, tmp_path):
    hosts, draw = (lab.a, lab.b), random.Random(seed)

    def snapshot():
        return [(state_of(host), host.run("ip", "route")) for host in hosts]

    before, residents = snapshot(), left_on(lab.a) | left_on(lab.b)
    mark = f"RUN_OF_THE_TEST={tmp_path}/{seed}"
    (tmp_path / "s.toml").write_text(SCENARIO + 'link.rtt = "2ms"' * (kind == "link"))
    witness = Witness(tmp_path / str(seed))
    words = ["run", tmp_path / "s.toml", "--allow", "settings,commands"]
    words += [*(() if kind == "link" else lab.options), "--out", witness.out]
    with subprocess.Popen(["env", mark, *witness.command, *words]) as controller:
        try:
            witness.await_a_moment(draw, controller, 0.5)
            assert controller.poll() is None
            _strike(lab, kind, controller, residents, draw)
            controller.wait(120)
        finally:
            controller.kill()
    if kind.startswith("all"):
        mend = ["doctor", "a", "b", "--hosts", lab.inventory]
        again = ["run", "tcp-vs-udp", *lab.options, "--set", "count=5", "--set", "repetitions=1", "--json"]
        subprocess.run([*SOCKLAB, *(mend if kind.endswith("doctor") else again)], check=kind.endswith("run"))
    elif kind not in (*SIGNALS, "agent"):
        wait_until(lambda: snapshot() == before, 60)
    assert snapshot() == before
    witness.check_stored(gently=kind in SIGNALS)
    if kind == "cut":
        lab.a.heal("mgmt")
        lab.a.drop_connections()
    wait_until(lambda: left_on(lab.a) | left_on(lab.b) <= residents, 60)
    wait_until(lambda: not processes(lambda folder: mark.encode() in (folder / "environ").read_bytes()), 60)
    assert snapshot() == before


def _strike(lab, kind, controller, residents, draw):
    if kind == "agent":
        kill_all(wait_until(lambda: lab.b.agents("receiver"), 60))
        time.sleep(draw.uniform(0, 0.5))
    if kind == "dropped":
        lab.a.drop_connections()
        time.sleep(draw.uniform(0, 1.5))
    if kind == "cut":
        lab.a.cut("mgmt")
    if kind.startswith("all"):
        os.kill(controller.pid, signal.SIGSTOP)
        while others := (left_on(lab.a) | left_on(lab.b)) - residents:
            kill_all(others)
    gentle = SIGNALS | {"agent": signal.SIGINT, "dropped": signal.SIGINT}
    controller.send_signal(gentle.get(kind, signal.SIGKILL))


@pytest.mark.parametrize("kind", KINDS)
def test_an_interruption_leaves_nothing_behind(kind, lab, tmp_path):
    interrupt(lab, kind, KINDS.index(kind), tmp_path)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(100, 200))
def test_a_hundred_interruptions_leave_nothing_behind(seed, lab, tmp_path):
    interrupt(lab, KINDS[seed % len(KINDS)], seed, tmp_path)
