"""Host settings act on the device that carries the packets, and are read back after the last change.

This kernel may lack bonds, VLANs and fq_codel, so tests/rdma/test_host_settings.py has those.
"""

import subprocess

import pytest

import socklab
from lab.state import state_of
from lab.taps import went_well
from socklab.hosts import Host
from socklab.hosts.tuning.interface import _carries_traffic
from socklab.store import StoredRun

QUICK = {"count": 20, "warmup": 0, "repetitions": 1, "stall_timeout": "30s", "progress": False}


def run(lab, **settings):
    """Changes host `a`, and asserts that it is as before afterwards."""
    before = state_of(lab.a)
    done = socklab.run(allow=["settings", "commands"], **lab.placement | QUICK, case=[{"sender": settings}])
    assert state_of(lab.a) == before
    return StoredRun.open(done.folder).rows[0], done.roles.iloc[0]


@pytest.fixture
def bridged(lab):
    script = f"""ip address flush dev data0 scope global
        ip link add br0 up type bridge; ip link set data0 master br0
        ip address add {lab.a.address}/24 dev br0
        until ip -oneline link show br0 | grep -q 'state UP'; do sleep 0.05; done"""
    lab.a.run("sh", "-ec", script)
    return lab


def test_a_bridge_is_changed_on_its_port_and_follows_it_afterwards(bridged):
    show = "ip -oneline link show data0; ethtool -k data0; ip -oneline link show br0"
    row, sender = run(bridged, mtu=9000, qdisc="pfifo", offload={"gro": True}, teardown=show)
    assert went_well(row), row["reason"]
    for words in ("mtu 9000 qdisc pfifo master br0", "generic-receive-offload: on", "mtu 9000 qdisc noqueue"):
        assert words in sender.commands[0]["output"]
    assert sender.host_settings["offload.gro"] == {"requested": True, "effective": True, "devices": ["data0"]}
    assert "mtu 2000" in bridged.a.run("sh", "-c", "ip link set data0 mtu 2000; ip link show br0")


def test_a_bridge_whose_mtu_was_set_by_hand_is_set_too(bridged):
    bridged.a.run("ip", "link", "set", "br0", "mtu", "1400")
    _, sender = run(bridged, mtu=1450)
    assert (sender.path_mtu, sender.host_settings["mtu"]["effective"]) == (1450, 1450)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"offload": {"tso": True, "sg": False}}, "it needs sg"),
        ({"sysctl": {"net.core.default_qdisc": "fq"}}, 'qdisc = "fq"'),
        ({"sysctl": {"net.ipv4.conf.default.rp_filter": 1}}, "made later"),
        ({"qdisc": "tbf rate fast"}, "rate"),
        ({"mtu": 65536}, "takes an MTU from 68 to 65535"),
    ],
    ids=str,
)
def test_what_cannot_act_is_refused_before_anything_changes(settings, words, lab, monkeypatch):
    host_run, undos = Host.run, []

    def note(host, command, **keywords):
        undos.append(keywords.get("undo"))
        return host_run(host, command, **keywords)

    monkeypatch.setattr(Host, "run", note)
    row, _ = run(lab, **{"mtu": 1400, "offload": {"gso": False}} | settings)
    assert row["status"] == "unsupported" and words in row["reason"]
    assert undos and not any(undos)


def test_an_offload_that_a_later_one_takes_back_is_not_recorded_as_on(lab):
    row, sender = run(lab, offload={"tso": True, "tx-tcp-segmentation": False})
    assert row["status"] == "unsupported" and "once all changes are made" in row["reason"]
    assert sender.host_settings["offload.tso"]["effective"] is False


def test_a_group_of_offloads_that_is_partly_on_is_turned_on(lab):
    lab.a.run("ethtool", "-K", "data0", "tx-tcp-segmentation", "off")
    _, sender = run(lab, offload={"tso": True}, teardown="ethtool -k data0")
    assert "tx-tcp-segmentation: on" in sender.commands[0]["output"]


def test_a_setting_that_setup_changes_is_recorded_as_it_then_is(lab):
    row, sender = run(lab, mtu=1400, setup="ip link set data0 mtu 1300")
    assert row["status"] == "degraded"
    assert sender.host_settings["mtu"] == {"requested": 1400, "effective": 1300}


def test_the_macvlan_of_a_container_is_not_lowered(lab):
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; cat"], stdin=-1, stdout=-1) as container:
        container.stdout.readline()
        making = lab.a.popen(*f"ip link add mv link data0 netns {container.pid} type macvlan".split())
        if making.wait():
            pytest.skip("needs a kernel with macvlan")
        inside = ["nsenter", f"--net=/proc/{container.pid}/ns/net", "ip", "link"]
        subprocess.run([*inside, "set", "mv", "up"], check=True)
        row, _ = run(lab, mtu=1400)
        assert row["status"] == "unsupported" and "another network namespace" in row["reason"]
        assert b"mtu 1500" in subprocess.check_output([*inside, "show", "mv"])


@pytest.mark.parametrize(
    ("shown", "ready"),
    [
        ("<SLAVE,UP,LOWER_UP> bond_slave state BACKUP mii_status UP", True),
        ("<SLAVE,UP,LOWER_UP> bond_slave state BACKUP mii_status GOING_BACK", False),
        ("<UP,LOWER_UP> bridge_slave state learning", False),
        ("<UP,LOWER_UP> bridge_slave state blocking", True),
    ],
)
def test_a_port_is_waited_for_until_its_master_has_taken_it_back(shown, ready):
    assert _carries_traffic(shown) == ready
