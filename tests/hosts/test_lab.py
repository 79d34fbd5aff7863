"""The lab itself: other tests take its word for what happened on the wire."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lab import Lab, missing, wait_until
from lab.loopback import LoopbackLab
from lab.tools import CHECKOUT

SINK = """
import socket, sys
s = socket.socket(type=socket.SOCK_DGRAM); s.bind((sys.argv[1], 7000)); print(flush=True)
while (data := s.recv(99)) != b"end": print(data.decode())
"""
SOURCE = """
import os, socket, sys
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # on another CPU, "end" could overtake the rest
s = socket.socket(type=socket.SOCK_DGRAM)
for word in [*map(str, range(10)), "end"]: s.sendto(word.encode(), (sys.argv[1], 7000))
"""


def ssh(lab, name, command):
    argv = ["ssh", "-F", lab.ssh_config, "-oBatchMode=yes", f"lab-{name}", command]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def test_rules_act_on_the_packets_that_they_name(lab):
    dropped = lab.drop(lab.a, lab.b, numbers=[0, 1]), lab.drop(lab.a, lab.b, every=5)
    doubled, seen, back = (
        lab.duplicate(lab.a, lab.b, numbers=[6]),
        lab.count(lab.a, lab.b),
        lab.count(lab.b, lab.a),
    )
    with lab.b.popen(sys.executable, "-Sc", SINK, lab.b.address, stdout=subprocess.PIPE, text=True) as sink:
        sink.stdout.readline()
        lab.a.popen(sys.executable, "-Sc", SOURCE, lab.b.address).wait()
        assert sorted(sink.stdout.read().split()) == ["2", "3", "5", "6", "6", "7", "8"]
    assert [counter.packets for counter in (*dropped, doubled, seen, back)] == [2, 2, 1, 11, 0]


def test_hosts_have_their_own_home_and_no_checkout(lab):
    answer = ssh(lab, "b", f"echo $HOME; uname -n; ls {CHECKOUT}")
    assert answer.split() == [str(lab.b.home), "b"]


def test_links_are_cut_one_at_a_time(lab):
    lab.b.shape("100mbit")
    lab.b.cut("data")
    assert ssh(lab, "b", "echo up") == "up\n"
    with pytest.raises(OSError, match=r"timed out|No route"):
        socket.create_connection((lab.b.address, 1), 0.2)
    lab.b.heal("data")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((lab.b.address, 1), 30)


def test_a_lab_leaves_nothing_behind(bare_lab):
    outside = Path("/proc/thread-self/ns/net").readlink()
    with Lab() as inner:
        host = inner.add_host("a")
        sleeper = subprocess.Popen(
            [*host.enter(), "sh", "-c", "echo; exec sleep 600"], stdout=subprocess.PIPE
        )
        sleeper.stdout.readline()
    wait_until(lambda: sleeper.poll() is not None)
    sleeper.stdout.close()
    assert not inner.folder.exists()
    assert Path("/proc/thread-self/ns/net").readlink() == outside


def test_without_root_sshd_runs_on_loopback():
    with LoopbackLab() as lab:
        host = lab.add_host("a")
        home, uid = ssh(lab, "a", "echo $HOME; id -u").split()
    assert home == str(host.home)
    assert uid != "0"


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_tool_skips_but_fails_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="needs sockperf"):
        missing("sockperf")
