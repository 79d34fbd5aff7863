"""A host undoes its changes by itself, last first, however the controller leaves."""

import contextlib
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import tool, wait_until
from socklab.errors import HostError
from socklab.hosts import open_hosts, undo
from socklab.hosts.access.ssh import paramiko_ssh
from socklab.hosts.agent.channel import next_frame

SLEEP = shutil.which("sleep")
SYSCTL = "/proc/sys/net/ipv4/tcp_fin_timeout"
CONTROLLER = """
import sys
from socklab.hosts import open_hosts, undo
inventory, undo.RECORDS_IN, log, last = sys.argv[1:]
with open_hosts(["a"], inventory) as hosts:
    for word, change in (("1", ":"), ("2", ":"), ("3", last)):
        hosts["a"].run(change, undo=f"echo {word} >>{log}", timeout_s=3600)
"""


class Site:
    """A lab with one host that has only the basic commands, a private folder for records, and a log."""

    def __init__(self, lab):
        self.lab = lab
        self.records = lab.folder / "records"
        self.records.mkdir()
        self.log = lab.folder / "log"
        self.log.touch()
        # The log would show this change if it outlived the first undo command.
        self.endless_change = f"while :; do echo change >>{self.log}; {SLEEP} 0.001; done"

    def add(self, way="paramiko", **options):
        if way == "local":
            return self.lab.configure("a", ssh="local", **options)
        return self.lab.add_host("a", python=None, client=way, **options)

    @contextlib.contextmanager
    def connect(self, name="a"):
        with open_hosts([name], self.lab.inventory) as hosts:
            yield hosts[name]

    def record(self, host, *words):
        for word in words:
            assert host.run(":", undo=f"echo {word} >>{self.log}", timeout_s=60).status == 0

    def undone(self):
        return self.log.read_text().split()

    def lists(self):
        return list(self.records.iterdir())

    def abandon(self, *words):
        """Leaves a list whose controller and whose script on the host are both gone."""
        with self.connect() as host:
            self.record(host, *words)
            (agent,) = self.lab.a.agents("undo")
            os.kill(parent_of(agent), signal.SIGKILL)
            wait_until(lambda: not self.lab.a.agents("undo"))
            self.lab.a.drop_connections()


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.fixture
def site(bare_lab, monkeypatch):
    made = Site(bare_lab)
    monkeypatch.setattr(undo, "RECORDS_IN", str(made.records))
    return made


@pytest.mark.parametrize("way", ["local", "paramiko", "system"])
def test_closing_a_host_undoes_its_changes_last_first(site, way):
    site.add(way)
    with site.connect() as host:
        assert not site.lists()
        before = host.run(["cat", SYSCTL], timeout_s=60).output
        for old, new in ((before.strip(), "7"), ("7", "8")):
            env = {"OLD": old, "NEW": new}
            host.run(f'echo "$NEW" >{SYSCTL}', undo=f'echo "$OLD" >{SYSCTL}', env=env, timeout_s=60)
        site.record(host, *range(10))
        assert host.run(["cat", SYSCTL], timeout_s=60).output == "8\n"
        assert site.undone() == []
    assert site.undone() == list("9876543210")
    assert not site.lists()
    with site.connect() as host:
        assert host.run(["cat", SYSCTL], timeout_s=60).output == before


@pytest.mark.parametrize("sh", ["dash", "bash", "busybox"])
def test_failed_undo_commands_are_reported_and_the_rest_still_run(site, sh, caplog):
    a, text = site.add(), 'it\'s $(echo run);\n"µ" \\ %s\n'
    (a.bin / "sh").unlink()
    (a.bin / "sh").symlink_to(tool(sh))
    with site.connect() as host:
        host.run(":", undo=["sh", "-c", 'printf %s "$0" >text', text], timeout_s=60)
        host.run(":", undo="echo refused >&2; exit 4", timeout_s=60)
        host.run(":", undo=[SLEEP, "3600"], timeout_s=0.05)
        with pytest.raises(HostError) as caught:
            host.undoing.finish()
        assert "`echo refused >&2; exit 4` failed with status 4 (refused)" in str(caught.value)
        assert f"`{SLEEP} 3600` was killed at its deadline" in str(caught.value)
        assert (a.home / "text").read_text() == text
        assert not site.lists()
        host.run(":", undo="exit 5", timeout_s=60)
    assert "host a: the undo command `exit 5` failed with status 5" in caplog.text


@pytest.mark.parametrize(
    ("way", "number"),
    [
        ("local", signal.SIGINT),
        ("local", signal.SIGKILL),
        ("paramiko", signal.SIGKILL),
        ("system", signal.SIGINT),
        ("system", signal.SIGKILL),
    ],
)
def test_a_controller_that_is_interrupted_or_killed_during_a_change(site, way, number):
    site.add(way)
    argv = [sys.executable, "-c", CONTROLLER, site.lab.inventory, site.records, site.log, site.endless_change]
    with subprocess.Popen(argv, start_new_session=True, stderr=subprocess.DEVNULL) as controller:
        try:
            wait_until(site.undone)
        finally:
            os.killpg(controller.pid, number)
    wait_until(lambda: not site.lists())
    assert site.undone()[site.undone().index("3") :] == ["3", "2", "1"]


def test_a_link_that_stays_silent_during_a_change(site, monkeypatch):
    a = site.add()
    monkeypatch.setattr(undo, "_RENEWALS_PER_LEASE", 400)
    leases, lease = [], undo.lease
    monkeypatch.setattr(undo, "lease", lambda seconds: leases.append(seconds) or lease(seconds))
    with site.connect() as host, ThreadPoolExecutor() as pool:
        site.record(host, 1)
        change = pool.submit(host.run, site.endless_change, undo=f"echo 2 >>{site.log}", timeout_s=100)
        wait_until(lambda: site.undone() and len(leases) > 5)
        assert set(site.undone()) == {"change"}
        monkeypatch.setattr(undo, "LEASE_S", 1.0)  # to keep the test short
        wait_until(lambda: leases.count(1.0) > 5 or not site.lists())
        a.cut("mgmt")
        wait_until(lambda: not site.lists())
        assert site.undone()[site.undone().index("2") :] == ["2", "1"]
        a.heal("mgmt")
        with pytest.raises(HostError, match="may have undone the run's changes"):
            change.result()


def test_nothing_is_measured_or_changed_after_the_host_has_undone_by_itself(site):
    a = site.add()
    with site.connect() as host:
        site.record(host, 1)
        a.drop_connections()
        wait_until(lambda: not site.lists())
        host.reconnect()
        inbox = queue.SimpleQueue()
        with pytest.raises(HostError, match="may have undone the run's changes"):
            next_frame(inbox, host.start_agent("sender", inbox), "hello")
        with pytest.raises(HostError, match="may have undone the run's changes"):
            site.record(host, 2)
        host.undoing.finish()
        with contextlib.closing(host.start_agent("sender", inbox)) as agent:
            next_frame(inbox, agent, "hello")
        site.record(host, 3)
    assert site.undone() == ["1", "3"]


def test_a_new_connection_ends_the_list_of_one_whose_loss_the_host_has_not_noticed(site):
    a = site.add()
    with site.connect() as host:
        site.record(host, 1)
        (agent,) = a.agents("undo")
        os.kill(agent, signal.SIGSTOP)
        host.redial()
        wait_until(lambda: not host.undoing._list.is_open())
        host.undoing.finish()
        assert site.undone() == ["1"]
        assert not a.agents("undo")


def test_a_later_connection_finishes_abandoned_lists_and_leaves_a_live_one(site):
    site.add()
    site.abandon(1, 2)
    site.abandon(3)
    with site.connect() as live, site.connect() as one, site.connect() as other, ThreadPoolExecutor() as pool:
        site.record(live, "live")
        assert site.undone() == []
        assert sum(pool.map(lambda host: host.undo_abandoned(), [one, other])) == 2
        assert site.undone() == ["3", "2", "1"]
        assert len(site.lists()) == 1
        site.record(live, "more")
    assert site.undone()[3:] == ["more", "live"]


def test_a_later_connection_waits_for_the_undoing_and_reports_its_failures(site):
    a, gate = site.add(), site.lab.folder / "gate"
    os.mkfifo(gate)
    with site.connect() as host:
        host.run(":", undo=f"echo waiting >>{site.log}; cat {gate}; exit 6", timeout_s=100)
        a.drop_connections()
    wait_until(site.undone)
    with site.connect() as host:
        with pytest.raises(HostError, match="undo commands are still running"):
            host.undo_abandoned(timeout_s=0)
        gate.write_text("too late")
        with pytest.raises(HostError, match=r"failed with status 6 \(too late\)"):
            host.undo_abandoned()
    assert site.undone() == ["waiting"]
    assert not site.lists()


def test_a_list_that_others_could_have_written_is_not_run(site):
    site.add()
    site.abandon(1)
    (folder,), elsewhere = site.lists(), site.lab.folder / "elsewhere"
    assert folder.stat().st_mode & 0o777 == 0o700
    with site.connect() as host:
        for owner, mode in ((65534, 0o700), (0, 0o720), (0, 0o702)):
            os.chown(folder, owner, -1)
            folder.chmod(mode)
            assert host.undo_abandoned() == 0
        folder.chmod(0o700)
        folder.rename(elsewhere)
        folder.symlink_to(elsewhere)
        assert host.undo_abandoned() == 0
        assert site.undone() == []
        folder.unlink()
        elsewhere.rename(folder)
        assert host.undo_abandoned() == 1
    assert site.undone() == ["1"]


def test_a_list_belongs_to_its_network_namespace(site):
    a, ip = site.add(), tool("ip", "iproute2")
    site.abandon(1)
    a.run(ip, "netns", "add", "inner")
    site.lab.configure("inner", ssh="lab-a", prefix=f"{ip} netns exec inner")
    with site.connect("inner") as inner, site.connect() as outer:
        assert (inner.undo_abandoned(), outer.undo_abandoned()) == (0, 1)


def test_nothing_is_changed_if_its_undo_cannot_be_recorded(site, monkeypatch):
    a = site.add(setup="mount -n -t tmpfs -o size=64k none /run/lock")
    monkeypatch.setattr(undo, "RECORDS_IN", "/run/lock")
    with site.connect() as host:
        site.record(host, 1)
        assert host.run("cat /dev/zero >/run/lock/filler", timeout_s=60).status == 1
        with pytest.raises(HostError, match="could not be recorded in /run/lock, so nothing was changed"):
            host.run(f"echo changed >>{site.log}", undo="true", timeout_s=60)
    assert site.undone() == ["1"]
    assert a.run("ls", "/run/lock") == "filler\n"


def transport_of(host):
    (login,) = host.access.connection._logins
    return login.transport


def test_ctrl_c_while_paramiko_holds_its_lock_for_sending_does_not_hold_up_the_undoing(site):
    site.add()
    with site.connect() as host:
        site.record(host, 1)
        transport = transport_of(host)

        def interrupt():  # paramiko calls this after it takes the lock, and before the `try` that frees it
            del transport.clear_to_send.is_set
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return True

        with pytest.raises(KeyboardInterrupt):
            transport.clear_to_send.is_set = interrupt
            host.run(":", timeout_s=60)
        free = transport.clear_to_send_lock.acquire(timeout=30)
        transport.clear_to_send_lock.release()
        assert free
        host.undoing.finish()
        assert site.undone() == ["1"]


def test_a_connection_on_which_paramiko_is_stuck_is_dropped_and_the_host_undoes_by_itself(site, monkeypatch):
    site.add()
    with site.connect() as host:
        site.record(host, 1)
        monkeypatch.setattr(paramiko_ssh, "ANSWER_TIMEOUT_S", 0.05)
        with transport_of(host).clear_to_send_lock:
            with pytest.raises(HostError, match="the SSH connection is lost"):
                host.run(":", timeout_s=60)
            with pytest.raises(HostError, match="the SSH connection is lost"):
                host.undoing.finish()
            wait_until(lambda: not site.lists())
    assert site.undone() == ["1"]
