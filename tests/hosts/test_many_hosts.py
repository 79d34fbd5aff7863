"""Many hosts are connected and locked at once, and one that is lost costs the others nothing."""

import contextlib
import json
import os
import re
import resource
import subprocess
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from lab import SOCKLAB, wait_until
from lab.logins import prepend
from lab.sshd import agent_pids
from socklab.cli import cli
from socklab.errors import HostError
from socklab.hosts import attendance, lock_hosts, open_hosts, roll_call, side_by_side
from socklab.hosts.attendance import Latecomers
from socklab.trial.turns import exchange


class Busy(Exception):
    pass


def is_free(hosts):
    def give_up(*_):
        raise Busy

    with contextlib.suppress(Busy), lock_hosts(hosts, "asking", give_up):
        return True
    return False


def test_work_on_hosts_overlaps_and_failures_keep_their_order():
    together = threading.Barrier(20)

    def work(number):
        together.wait(60)
        if number % 7 == 0:
            raise HostError(str(number))

    assert list(side_by_side(range(20), work)) == [0, 7, 14]
    with pytest.raises(ZeroDivisionError):
        side_by_side([1, 0], lambda number: 1 / number)


def test_hosts_that_are_down_are_absent_only_while_enough_remain(rack):
    *_, h3 = rack.add_hosts(3)
    rack.kill(h3)
    for enough in (None, 3):
        with (
            pytest.raises(HostError, match=r"^host h3: cannot reach"),
            open_hosts(rack.hosts, rack.inventory, enough=enough),
        ):
            pass
    with open_hosts(rack.hosts, rack.inventory, enough=2) as hosts, lock_hosts(hosts, "run"):
        assert [host.alive() for host in hosts.values()] == [True, True, False]
        assert re.match("host h3: cannot reach .*Connection refused", hosts["h3"].absent)
        assert roll_call(hosts.values(), hosts.values()) == []


@pytest.mark.parametrize("separate", [False, True])
def test_the_others_stay_locked_when_the_first_host_dies(rack, separate):
    rack.add_hosts(3, separate=separate)
    with open_hosts(rack.hosts, rack.inventory) as hosts, lock_hosts(hosts, "run"):
        first, *others = sorted(hosts.values(), key=lambda host: (host.kernel_id, host.name))
        rack.kill(rack.hosts[first.name])
        assert wait_until(lambda: roll_call(hosts.values())) == [first]
        assert first.absent == f"host {first.name} stopped answering"
        with open_hosts([others[-1].name], rack.inventory) as rival:
            assert not is_free(rival)
            assert all(host.alive() for host in others)
            assert not is_free(rival)
        wait_until(lambda: [len(rack.hosts[host.name].agents("lock")) for host in others] == [1, 1], 20)


def test_a_host_whose_lock_agent_was_killed_is_locked_again(rack):
    h1, _ = rack.add_hosts(2, separate=True)
    with open_hosts(rack.hosts, rack.inventory) as hosts, lock_hosts(hosts, "run"):
        os.kill(*h1.agents("lock"), 9)
        wait_until(lambda: not hosts["h1"].alive())
        assert roll_call(hosts.values()) == []
        assert hosts["h1"].alive()


def test_a_host_comes_back_unless_another_run_has_taken_it(rack, monkeypatch):
    monkeypatch.setattr(attendance, "PAUSE_S", 0)
    h1, _ = rack.add_hosts(2, separate=True)
    prepared = []
    with (
        open_hosts(rack.hosts, rack.inventory) as hosts,
        lock_hosts(hosts, "run"),
        contextlib.closing(Latecomers(hosts.values())) as latecomers,
    ):
        host = hosts["h1"]
        h1.drop_connections()
        wait_until(lambda: roll_call(hosts.values()))
        with open_hosts(["h1"], rack.inventory) as rival, lock_hosts(rival, "rival"):
            wait_until(lambda: latecomers.admit(prepared.append) or "in use" in host.absent)
            assert host.absent.startswith("host h1 is in use by rival") and not prepared
        assert wait_until(lambda: latecomers.admit(prepared.append)) == prepared == [host]
        assert host.alive()


@pytest.mark.parametrize("route", ["jump", "own proxy commands"])
def test_a_shared_bastion_drops_no_login(rack, route):
    """It drops every connection beyond the eighth that has not logged in yet."""
    gate = rack.add_host("gate", sshd={"MaxStartups": "8:100:8"})
    ports = range(2201, 2207)
    twelve_machines = {"Port": "\nPort ".join(map(str, [22, *ports])), "MaxStartups": 100}
    rack.add_host("inner", sshd=twelve_machines)
    places = {f"n{port}-{len(ip)}": (ip, port) for port in ports for ip in ("10.78.0.2", "fd78::2")}
    for name, (ip, port) in places.items():
        own = f"ProxyCommand env ssh -F {rack.ssh_config} -W '[{ip}]:{port}' lab-gate"
        way = "ProxyJump lab-gate" if route == "jump" else own
        prepend(rack, f"Host {name}\n HostName {ip}\n HostKeyAlias 10.78.0.2\n Port {port}\n {way}")
        rack.configure(name, launcher="standalone")
    with open_hosts(places, rack.inventory):
        assert gate.log.read_text().count("Accepted publickey") == (1 if route == "jump" else len(places))
    assert "MaxStartups" not in gate.log.read_text()


def test_a_low_soft_limit_on_open_files_is_raised(rack):
    rack.add_hosts(4, client="system", launcher="standalone")
    script = (
        "import resource, sys; from socklab.hosts import *\n"
        f"resource.setrlimit(resource.RLIMIT_NOFILE, (20, {resource.getrlimit(resource.RLIMIT_NOFILE)[1]}))\n"
        "with open_hosts(sys.argv[2:], sys.argv[1]) as hosts, lock_hosts(hosts, 'run'): pass"
    )
    subprocess.run([SOCKLAB[0], "-c", script, rack.inventory, *rack.hosts], check=True)


def test_the_doctor_says_each_thing_once_and_names_what_is_broken(rack, monkeypatch):
    def patient_where_packets_pass(sender, receiver, **settings):
        dropped = (receiver.name, settings["transport"]) == ("h4", "udp")
        return exchange(sender, receiver, **settings | {"stall_timeout": "1s" if dropped else "60s"})

    monkeypatch.setattr("socklab.doctor.paths.exchange", patient_where_packets_pass)
    h1, h2, _, h4, h5 = rack.add_hosts(5, launcher="standalone")
    rack.kill(h1)
    rack.drop(h2, h4, "udp")
    h5.run("ip", "link", "set", "data0", "mtu", "1400")
    result = CliRunner().invoke(cli, ["doctor", "--hosts", str(rack.inventory)], catch_exceptions=False)
    text = " ".join(result.stdout.split())
    assert result.exit_code == 1
    assert text.startswith("5 hosts, of which 1 failed a check failed reachable h1: cannot reach")
    assert "3 paths, of which 1 failed a check failed udp path h2 to h4: the data address 10.77.0.4" in text
    assert "h2 to h3: packets of up to 1,500 B" in text and "h2 to h5: packets of up to 1,400 B" in text
    assert text.count("system all others: ") == text.count("unavailable features all others: ") == 1
    assert not [file for host in rack.hosts.values() for file in host.home.iterdir()]


@pytest.fixture
def two_containers(rack, private_host_lock):
    """They share this machine's kernel, and each has a lock file of its own."""
    for host in rack.add_hosts(2, setup=f"mount -n -t tmpfs none {private_host_lock.parent}"):
        rack.configure(host.name, ssh=None, exec=host.enter(), agent_dir=host.home, launcher="standalone")
    return rack


def test_the_doctor_checks_containers_unless_a_run_has_their_machine(two_containers, monkeypatch):
    monkeypatch.setattr("socklab.doctor.paths.PATH_TIMEOUT", "60s")

    def paths():
        result = CliRunner().invoke(cli, ["doctor", "--hosts", str(two_containers.inventory), "--json"])
        assert result.exit_code == 0, result.output
        (path,) = json.loads(result.stdout)["paths"]
        return {check["name"]: check["finding"] for check in path["checks"]}

    packets = two_containers.count(*two_containers.hosts.values(), "tcp")
    with open_hosts(["local"]) as hosts, lock_hosts(hosts, "scenario night"):
        assert "host local is in use by scenario night" in paths()["data path"]
    assert packets.packets == 0
    assert list(paths()) == ["tcp path", "udp path", "packet size"]


def test_containers_are_locked_only_while_their_machine_is(two_containers):
    with open_hosts(two_containers.hosts, two_containers.inventory) as hosts, lock_hosts(hosts, "run"):
        here = Path("/proc/thread-self/ns/net").readlink()
        os.kill(*agent_pids(lambda pid: Path(f"/proc/{pid}/ns/net").readlink() == here, "lock"), 9)
        wait_until(lambda: not hosts["h1"].alive())
        assert roll_call(hosts.values()) == []
        assert all(host.alive() for host in hosts.values())
        with open_hosts(["local"]) as rival:
            assert not is_free(rival)
