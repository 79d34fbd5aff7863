"""Host settings on real interfaces and kernels, in the lab."""

import subprocess

import pytest

import socklab
from lab.state import state_of
from lab.taps import went_well
from socklab.drivers.agent import AgentDriver
from socklab.hosts.tuning import interface
from socklab.store import StoredRun

QUICK = {"count": 20, "warmup": 0, "repetitions": 1, "stall_timeout": "30s", "progress": False}
EVERYTHING = {
    "mtu": 1400,
    "qdisc": "tbf rate 1gbit burst 256k latency 10ms",
    "offload": {"tso": False, "gro": True, "sg": False},
    "sysctl": {"net.ipv4.tcp_rmem": "4096 8192 16384", "net.ipv4.conf.{interface}.arp_ignore": 1},
}


def run(lab, **settings):
    """Asserts that both hosts are as before afterwards."""
    before = state_of(lab.a), state_of(lab.b)
    done = socklab.run(allow=["settings", "commands"], **lab.placement | QUICK | settings)
    assert (state_of(lab.a), state_of(lab.b)) == before
    return StoredRun.open(done.folder).rows, done.roles.set_index(["case", "role"])


def test_settings_are_in_effect_during_the_trial_and_stored(lab):
    show = "ip link show {interface}; ethtool -k {interface}; cat /proc/sys/net/ipv4/tcp_rmem"
    receiver = {f"receiver.{key}": value for key, value in EVERYTHING.items()}
    (row,), roles = run(lab, teardown=show, **receiver)
    assert went_well(row), row["reason"]
    assert (row["receiver_mtu"], row["receiver_offload_tso"]) == (1400, False)
    sender, receiver = (roles.loc["pingpong", role] for role in ("sender", "receiver"))
    for words in (
        "mtu 1400 qdisc tbf",
        "tcp-segmentation-offload: off",
        "receive-offload: on",
        "4096\t8192\t16384",
    ):
        assert words in receiver.commands[0]["output"] and words not in sender.commands[0]["output"]
    assert sender.host_settings is None
    assert receiver.host_settings["mtu"] == {"requested": 1400, "effective": 1400}
    assert receiver.host_settings["qdisc"]["effective"].startswith("tbf rate 1Gbit burst 2")
    assert len(receiver.host_settings) == 7


def test_a_sweep_gives_each_case_its_own_settings_and_nothing_of_the_last(lab):
    cases = [{"label": "own"}, {"label": "small", "mtu": 1300}, {"label": "large", "mtu": 1450}]
    rows, roles = run(lab, case=cases, transport="udp", size=1350, repetitions=2, warmup="5ms")
    assert roles.xs("sender", level="role").groupby("case").path_mtu.agg(set).to_dict() == {
        "own": {1500},
        "small": {1300},
        "large": {1450},
    }
    assert {row["case"] for row in rows if "fragmented" in str(row["warnings"])} == {"small"}
    assert {row["slices"] for row in rows} == {1}


def test_cases_that_ask_the_same_of_the_hosts_take_turns(lab):
    rows, roles = run(
        lab,
        mtu=1400,
        qdisc="tbf rate 1gbit burst 256k latency 10ms peakrate 2gbit mtu 64k",
        sweep={"size": [64, 65]},
        count=300,
        work="50us",
        warmup="5ms",
        slice="2ms",
    )
    assert all(row["slices"] > 1 for row in rows) and set(roles.path_mtu) == {1400}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sysctl": {"net.ipv4.no_such_thing": 1}}, "no such sysctl"),
        ({"sysctl": {"net.ipv4.tcp_sack": "many"}}, "Invalid argument"),
        ({"sysctl": {"net.ipv4.ip_forward": 1}}, "could not be restored exactly"),
        ({"sysctl": {"net.ipv4.route.flush": 1}}, "could not be restored exactly"),
        ({"mtu": 65536}, "ip -d link"),
        ({"mtu": 1000}, "IPv6 addresses"),
        ({"qdisc": "nonesuch"}, "its kernel has this qdisc"),
        ({"qdisc": "tbf rate $(reboot)"}, "rate"),
        ({"offload": {"rx-gro-lst": False}}, "did you mean 'rx_gro_list'"),
        ({"offload": {"lro": True}}, "driver cannot change it"),
    ],
    ids=str,
)
def test_what_the_host_lacks_or_refuses_is_unsupported(settings, words, lab):
    (row,), _ = run(lab, **{"qdisc": "pfifo", "repetitions": 3} | settings)
    assert row["status"] == "unsupported" and words in row["reason"] and "Remedy" in row["reason"]


def test_a_value_that_reads_back_as_another_degrades_the_trial(lab):
    (row,), roles = run(lab, sysctl={"net.ipv4.tcp_rmem": 5000})
    assert row["status"] == "degraded" and "reads back as 5000 " in row["reason"]
    assert roles.host_settings.iloc[0]["sysctl.net.ipv4.tcp_rmem"]["effective"].startswith("5000 ")


@pytest.mark.parametrize(
    "qdisc",
    [
        "tbf rate 123456789bit burst 33333 latency 17ms",
        "handle 5: pfifo limit 77",
        "bfifo limit 99999",
        "pfifo_fast",
    ],
)
def test_a_single_hand_made_qdisc_comes_back_exactly(qdisc, lab):
    lab.a.run("tc", "qdisc", "add", "dev", "data0", "root", *qdisc.split())
    (row,), _ = run(lab, qdisc="tbf rate 1gbit burst 256k latency 10ms")
    assert went_well(row), row["reason"]


def test_a_tree_of_qdiscs_is_refused_before_anything_changes(lab):
    tree = """tc qdisc add dev data0 root handle 1: htb
        tc class add dev data0 parent 1: classid 1:1 htb rate 1gbit
        tc qdisc add dev data0 parent 1:1 pfifo"""
    lab.b.run("sh", "-ec", tree)
    with lab.a.popen("ip", "monitor", "link", stdout=subprocess.PIPE, text=True) as monitor:
        try:
            (row,), _ = run(lab, mtu=1400, qdisc="pfifo")
        finally:
            monitor.terminate()
        assert "mtu 1400" not in monitor.stdout.read()
    assert row["status"] == "unsupported" and "tree of qdiscs" in row["reason"]


def test_the_ipv6_mtu_and_single_offload_flags_come_back(lab):
    lab.a.run(
        "sh", "-ec", "echo 1300 >/proc/sys/net/ipv6/conf/data0/mtu; ethtool -K data0 tx-tcp6-segmentation off"
    )
    (row,), _ = run(lab, mtu=1450, offload={"tcp-segmentation-offload": False})
    assert went_well(row), row["reason"]


def test_a_host_without_python_can_still_set_a_sysctl(bare_lab):
    bare_lab.add_host("a", python=None)
    bare_lab.add_host("b", python=None)
    rows, _ = run(bare_lab, sysctl={"net.ipv4.tcp_sack": 0})
    assert went_well(rows[0]), rows[0]["reason"]


def test_a_host_without_permission_says_so_and_is_not_changed(bare_lab):
    bare_lab.add_host("a", prefix="setpriv --bounding-set -net_admin --inh-caps -net_admin")
    bare_lab.add_host("b")
    rows, _ = run(bare_lab, case=[{"mtu": 1400}, {"qdisc": "pfifo"}, {"offload.tso": False}])
    assert [(row["status"], "sudo -n" in row["reason"]) for row in rows] == [("unsupported", True)] * 3


def test_a_host_that_cannot_be_put_back_stops_the_run(lab):
    """The teardown renames the interface, so that its MTU cannot be restored."""
    rename = "ip link set data0 down; ip link set data0 name gone"
    settings = QUICK | {"repetitions": 3, "receiver.mtu": 1400, "receiver.teardown": rename}
    with pytest.raises(socklab.HostError, match="may still be changed"):
        socklab.run(allow=["settings", "commands"], **lab.placement | settings)
    (folder,) = lab.out.iterdir()
    assert [(went_well(row), row["received"]) for row in StoredRun.open(folder).rows] == [(True, 20)]


def test_a_run_repeats_a_trial_that_lost_its_host_with_the_settings_in_place(lab, monkeypatch):
    start, drops = AgentDriver.start, []

    def drop_once(driver):
        drops.append(None if drops else lab.b.drop_connections())
        start(driver)

    monkeypatch.setattr(AgentDriver, "start", drop_once)
    (row,), roles = run(lab, mtu=1400, transport="udp", timeout="20s")
    assert (row["received"], row["retries"], set(roles.path_mtu)) == (20, 1, {1400})


def test_two_names_of_one_host_cannot_get_different_settings(lab):
    lab.inventory.write_text(f'{lab.inventory.read_text()}\n[hosts.again]\nssh = "lab-a"\n')
    (row,), _ = run(lab, receiver="again", **{"sender.mtu": 1400, "receiver.mtu": 1500})
    assert row["status"] == "unsupported" and "ask different things of mtu" in row["reason"]


def test_roles_on_one_host_change_its_loopback(lab):
    (row,), roles = run(lab, receiver="a", mtu=2000)
    assert went_well(row) and set(roles.path_mtu) == {2000}


def test_changing_the_interface_of_ssh_is_announced(bare_lab, caplog):
    bare_lab.add_host("a", address="10.78.0.1")
    bare_lab.add_host("b", address="10.78.0.2")
    rows, _ = run(bare_lab, repetitions=2, **{"sender.qdisc": "pfifo"})
    assert all("ssh_interface_changed" in str(row["warnings"]) for row in rows)
    assert caplog.text.count("mgmt0 of host a is changed, and it also carries the SSH connection") == 1


def test_the_trial_waits_for_a_link_that_a_change_takes_down(lab, monkeypatch):
    """The link goes down with the change, as it does with many drivers, and comes back once it is missed."""
    port, looks = ["ip", "link", "set", f"data-{lab.a.number}"], []
    apply, run_script = interface.Mtu.apply, interface.run_script

    def change(self):
        apply(self)
        subprocess.run([*port, "down"], check=True)

    def look(host, script):
        looks.append(run_script(host, script))
        if len(looks) == 3:
            subprocess.run([*port, "up"], check=True)
        return looks[-1]

    monkeypatch.setattr(interface.Mtu, "apply", change)
    monkeypatch.setattr(interface, "run_script", look)
    (row,), _ = run(lab, transport="udp", timeout="20s", **{"sender.mtu": 1400})
    assert ["LOWER_UP" in each.output for each in looks[:3]] == [False] * 3
    assert (row["received"], row["lost"]) == (20, 0)
