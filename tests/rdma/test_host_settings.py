"""Host settings on fq_codel, fq, mq, bonds, bridges, macvlans and VLANs, in a guest: `make test-rdma`."""

import contextlib

import pytest

import socklab
from rdma.guest import GUEST_MARKS
from rdma.guest.devices import BOND, BRIDGE, MACVLAN
from socklab.hosts import open_hosts
from socklab.hosts.tuning import Refused
from socklab.runner.host_changes import HostChanges, RoleHost
from socklab.store import StoredRun

pytestmark = [pytest.mark.rdma, *GUEST_MARKS]


@pytest.fixture(scope="module")
def hosts(guest):
    guest.wire()
    with open_hosts(["a", "b"], guest.inventory) as opened:
        yield opened


@pytest.fixture
def changed(guest, hosts):
    """Within it, host `a` has these settings. Afterwards, it must be as before. A whole run takes longer."""

    @contextlib.contextmanager
    def change(interface, machine=None, **settings):
        (case,) = socklab.Scenario(sender=settings).cases()
        roles = [RoleHost("sender", hosts["b" if machine else "a"], interface, "")]
        roles.append(RoleHost("receiver", hosts["b"], "nic", ""))
        before, changes = guest.state(), HostChanges(case, roles, machine, {})
        try:
            changes.apply(print)
            yield changes.record(roles[0])
        finally:
            changes.undo()
            assert guest.state() == before

    return change


@pytest.fixture
def refusal(hosts):
    def ask(interface, **settings):
        (case,) = socklab.Scenario(sender=settings).cases()
        with pytest.raises(Refused) as refused:
            HostChanges(case, [RoleHost("sender", hosts["a"], interface, "")], None, {}).apply(print)
        assert not hosts["a"].undoing.keeps_changes(), "something was changed before the refusal"
        return refused.value

    return ask


def qdiscs(guest, device):
    return sorted(line.split()[1] for line in guest.sh(f"tc qdisc show dev {device}").splitlines())


def mtus(guest, *names):
    return [int(each) for each in guest.sh("cd /sys/class/net; for d; do cat $d/mtu; done", *names).split()]


def test_the_manuals_example_runs_on_the_default_qdisc_and_leaves_the_hosts_as_they_were(guest, tmp_path):
    guest.wire(queues=4)
    before = guest.state()
    assert qdiscs(guest, "nic") == ["fq_codel"] * 4 + ["mq"]
    sender = {"qdisc": "tbf rate 1gbit burst 256k latency 10ms", "offload": {"tso": False}}
    settings = {
        "transport": "udp",
        "size": 8000,
        "count": 20,
        "timeout": "60s",
        "warmup": 0,
        "repetitions": 1,
    }
    run = socklab.run(
        mtu=9000,
        case=[{"sender": sender | {"teardown": "tc -s qdisc show dev {interface}"}}],
        allow=["settings", "commands"],
        stall_timeout="60s",
        out=tmp_path,
        **settings | guest.placement,
    )
    (row,) = StoredRun.open(run.folder).rows
    assert row["received"] == 20 and "fragmented" not in str(row["warnings"]), row["reason"]
    shown = run.roles.commands[0][0]["output"].split()
    assert shown[1] == "tbf" and int(shown[shown.index("Sent") + 1]) > 20 * 8000
    assert guest.state() == before


@pytest.mark.parametrize(("queues", "during"), [(1, ["fq"]), (12, ["fq"] * 12 + ["mq"])])
def test_each_queue_gets_the_qdisc_with_the_quantum_of_the_new_mtu(queues, during, guest, changed):
    guest.wire(queues=queues)
    with changed("nic", mtu=9000, qdisc="fq") as record:
        assert qdiscs(guest, "nic") == during
        assert record["qdisc"]["effective"].startswith("fq ") and "quantum 18028b" in str(record)


@pytest.mark.parametrize("default", ["fq_codel", "fq"])
def test_a_default_qdisc_that_is_older_than_the_mtu_comes_back(default, guest, changed):
    vlan = "ip link set nic up; ip link set nic mtu 4000; ip link add top link nic up type vlan id 5"
    guest.wire(f"sysctl -q net.core.default_qdisc={default}; {vlan}", queues=2, top="top", vlan=True)
    try:
        with changed("top", qdisc="pfifo"):
            assert qdiscs(guest, "nic") == ["mq", "pfifo", "pfifo"]
    finally:
        guest.sh("sysctl -q net.core.default_qdisc=fq_codel")


def test_hand_made_qdiscs_under_mq_come_back(guest, changed):
    script = """ip link set nic up; tc qdisc add dev nic root handle 7: mq; tc qdisc add dev nic clsact
        tc qdisc add dev nic parent 7:1 fq maxrate 1234567bit flow_limit 77 ce_threshold 1234us nopacing
        tc qdisc add dev nic parent 7:2 fq_codel target 3ms noecn"""
    guest.wire(script, queues=3)
    with changed("nic", mtu=9000, qdisc="pfifo"):
        assert qdiscs(guest, "nic") == ["clsact", "mq", "pfifo", "pfifo", "pfifo"]


def test_a_vlan_on_a_bond_is_changed_down_to_the_ports(guest, changed):
    script = f"{BOND}; ip link set spare mtu 1600; ip link add top link bond0 mtu 1400 up type vlan id 5"
    guest.wire(script, top="top", vlan=True)
    with changed("top", mtu=9000, qdisc="fq", offload={"gro": False}) as record:
        assert mtus(guest, "top", "bond0", "nic", "spare") == [9000] * 4
        assert (qdiscs(guest, "nic"), qdiscs(guest, "top")) == (["fq"], ["noqueue"])
        assert "generic-receive-offload: off" in guest.sh("ethtool -k nic")
        assert record["offload.gro"] == {"requested": False, "effective": False, "devices": ["nic", "spare"]}


def test_lro_comes_back_on_the_ports_of_a_bond(guest, changed):
    """Of the devices here, only a bond has LRO, so one is the port."""
    script = """ip link set nic up; ip link add bond0 up type bond; ip link add inner type bond
        ip link set inner master bond0; ethtool -K bond0 lro on; ethtool -K inner lro on"""
    guest.wire(script)
    assert "large-receive-offload: on" in guest.sh("ethtool -k inner")
    with changed("bond0", offload={"lro": False}):
        assert "large-receive-offload: off" in guest.sh("ethtool -k inner")


def test_a_bridge_carries_the_mtu_and_still_follows_its_port_afterwards(guest, changed):
    guest.wire(BRIDGE, top="top")
    with changed("top", mtu=9000, qdisc="tbf rate 1gbit burst 256k latency 10ms"):
        assert mtus(guest, "top", "nic") == [9000, 9000]
        assert (qdiscs(guest, "top"), qdiscs(guest, "nic")) == (["tbf"], ["fq_codel"])
    guest.sh("ip link set nic mtu 2000")
    assert mtus(guest, "top") == [2000]


def test_a_macvlan_comes_back_and_that_of_a_container_is_not_lowered(guest, changed, refusal):
    guest.wire(MACVLAN, top="top")
    with changed("nic", mtu=1300):
        assert mtus(guest, "top", "nic") == [1300, 1300]
    guest.sh("ip link set top netns container")
    assert "lower that of top for good" in refusal("nic", mtu=1300).reason
    # Now the namespace has neither a name nor a process of its own.
    guest.sh("""ip -n container link set top up; touch /run/hidden
        mount -n --bind /run/netns/container /run/hidden; ip netns delete container""")
    try:
        assert "another network namespace" in refusal("nic", mtu=1300).reason
    finally:
        guest.sh("touch /run/netns/container; mount -n --bind /run/hidden /run/netns/container")


def test_what_could_not_act_or_be_undone_is_refused_with_a_remedy_that_works(guest, refusal):
    guest.wire("ip link set nic up; tc qdisc add dev nic root hfsc")
    assert "hand-made hfsc" in refusal("nic", mtu=9000, qdisc="fq").reason
    assert 'qdisc = "fq"' in refusal("nic", sysctl={"net.core.default_qdisc": "fq"}).remedy
    guest.sh("tc qdisc delete dev nic root; sysctl -q net.core.default_qdisc=fq")
    try:
        refused = refusal("nic", qdisc="pfifo")
        guest.sh(refused.remedy.split("`")[1])
        assert "would bring back fq" in refused.reason and qdiscs(guest, "nic") == ["fq"]
    finally:
        guest.sh("sysctl -q net.core.default_qdisc=fq_codel")


def test_a_sysctl_of_the_whole_machine_is_set_there_from_a_namespace(guest, hosts, changed):
    """Host `b` stands for a private link, and `a` for the machine around it."""
    sysctls = {"net.core.netdev_max_backlog": 1234, "net.ipv4.tcp_child_ehash_entries": 128}
    with changed("nic", machine=hosts["a"], sysctl=sysctls):
        assert guest.sh('sysctl -n "$@"', *sysctls).split() == ["1234", "0"]
        assert guest.sh("ip netns exec b sysctl -n net.ipv4.tcp_child_ehash_entries") == "128\n"
    lasting = changed("nic", machine=hosts["a"], sysctl={"net.netfilter.nf_hooks_lwtunnel": 1})
    with pytest.raises(Refused, match="does not let it be set back"), lasting:
        pass
