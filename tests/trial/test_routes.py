"""Traffic takes the path that the inventory names, and each role says which interface that was."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pytest

import socklab
from lab import Lab, wiring
from lab.taps import UNEVEN, codes, went_well
from socklab.doctor.examine import examine
from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.results.trial import Trial
from socklab.trial import Placement


@contextlib.contextmanager
def placed(
    lab: Lab, senders: tuple[str, ...] = ("a",), receiver: str = "b", backend: str = ""
) -> Iterator[Placement]:
    with open_hosts(dict.fromkeys(filter(None, [*senders, receiver, backend])), lab.inventory) as hosts:
        yield Placement([hosts[name] for name in senders], [hosts[receiver]], hosts.get(backend))


def interfaces(done: Trial) -> list[str | None]:
    assert went_well(done.row, "rate_missed", *UNEVEN), done.row["reason"]
    return [role["interface"] for role in done.roles]


def path_checks(lab: Lab) -> dict[str, Any]:
    return {check.name: check for check in examine("ab", lab.inventory, selftest=False, say=print)[-1].checks}


WORKLOADS = [
    {"workload": "pingpong", "transport": "tcp"},
    {"workload": "pingpong", "transport": "udp"},
    {"workload": "connect"},
    {"workload": "flood", "rate": 2000},
    {"workload": "stream", "size": 4096, "direction": "both"},
    # The work gives the background's thread time to wake.
    {"workload": "pingpong", "work": "4ms", "background": {"workload": "flood", "rate": 2000}},
]


def test_every_workload_leaves_from_its_address(lab, trial):
    wiring.second_link(lab)
    astray = [lab.count(lab.a, lab.b, protocol) for protocol in ("tcp", "udp")]
    with placed(lab, backend="a") as on:
        for settings in WORKLOADS:
            assert set(interfaces(trial(on=on, count=50, **settings))) == {"second0"}, settings
        assert interfaces(trial(on=on, workload="tiered", count=50)) == ["second0"] * 3
    assert [counter.packets for counter in astray] == [0, 0]
    assert path_checks(lab)["tcp path"].finding.endswith("from second0 to second0")


def test_a_route_past_the_named_interface_degrades_the_trial(lab, trial):
    wiring.second_link(lab, source_routing=False)
    with placed(lab) as on:
        for settings in WORKLOADS[:4]:
            done = trial(on=on, count=50, **settings)
            assert (done.row["status"], done.roles[0]["interface"]) == ("degraded", "data0")
            assert "10.77.0.11 is on second0, but it sent its traffic by data0" in done.row["reason"]
            assert "interface_unused" in codes(done.row)
    assert path_checks(lab)["tcp path"].status == "failed"


def test_a_receiver_notices_traffic_that_comes_in_by_another_interface(lab, trial):
    """Its own route is right, but it answers ARP for that address on the other link too."""
    wiring.second_link(lab)
    lab.configure("a", address=lab.a.address)
    with placed(lab) as on:
        done = trial(on=on, workload="flood", rate=2000, count=200)
    assert "is on second0, but it received its traffic by data0" in done.row["reason"]
    assert [role["interface"] for role in done.roles] == ["data0", "data0"]


def test_what_need_not_take_the_named_interface_is_not_blamed(lab, trial):
    wiring.ip(lab.a, "address add 10.79.0.1/32 dev lo")
    wiring.ip(lab.b, "route add 10.79.0.1 via 10.77.0.1")
    lab.configure("a", address="10.79.0.1")
    with placed(lab) as on:
        assert (on.senders[0].facts["nic"], on.senders[0].facts["address"]) == ("data0", "10.79.0.1")
        assert interfaces(trial(on=on, workload="stream", count=20)) == ["data0", "data0"]
        b = on.receivers[0]
        assert interfaces(trial(on=b, workload="stream", count=20)) == ["lo", "lo"]
        assert interfaces(trial(on=b, transport="udp", count=20)) == ["lo", "lo"]
        assert interfaces(trial(on=b, transport="unix", count=20)) == [None, None]
    lab.configure("a", address=lab.a.address)
    with placed(lab) as on:
        both = Placement(on.senders, [*on.receivers, *on.senders])
        done = trial(on=both, workload="flood", multicast=True, rate=2000, count=200)
        assert interfaces(done) == ["data0"] * 3


@pytest.mark.parametrize(
    ("host", "address", "reason"),
    [
        ("a", "10.77.0.99", "no interface of this host has it"),
        ("a", "127.0.0.1", "cannot reach host b from the loopback address"),
        ("b", "localhost", "known only by the loopback address"),
    ],
)
def test_an_address_that_cannot_serve_is_refused(lab, trial, host, address, reason):
    wiring.sysctl(lab.a, "net.ipv4.ip_nonlocal_bind", 1)
    lab.configure(host, address=address)
    with placed(lab) as on:
        for settings in WORKLOADS[:3]:
            row = trial(on=on, count=5, **settings).row
            assert row["status"] == "failed"
            assert reason in row["reason"]


def test_a_sender_without_an_address_goes_by_its_routes(lab):
    lab.configure("a", address=None)
    run = socklab.run(count=5, warmup=0, repetitions=1, **lab.placement)
    assert list(run.roles.interface) == ["data0", "data0"]
    assert run.manifest["hosts"]["a"]["nic"] == "data0"


def test_the_family_is_one_in_which_both_have_an_address(lab, trial):
    lab.configure("a", address=lab.a.address6)
    with placed(lab) as on:
        assert trial(on=on, count=5).roles[0]["evidence"]["route"]["source"] == lab.a.address6


def test_binding_takes_no_port_of_its_own(lab, trial):
    """A port that bind() chose could not serve a second peer, and these 30 flows have 20 ports."""
    wiring.sysctl(lab.a, "net.ipv4.ip_local_port_range", "40000 40019")
    with placed(lab) as on:
        load = {"workload": "stream", "flows": 15, "size": 1024}
        assert went_well(
            trial(on=on, workload="paced", rate=100, flows=15, count=30, background=load).row,
            "rate_missed",
            *UNEVEN,
        )


def test_hosts_behind_one_to_one_nat(lab, trial):
    wiring.nat(lab)
    with placed(lab, backend="a") as on:
        for settings in WORKLOADS[:4]:
            assert interfaces(trial(on=on, count=20, **settings)) == ["routed0", "routed0"]
        assert interfaces(trial(on=on, workload="tiered", count=20)) == ["routed0"] * 3
        beside = Placement(on.senders, on.receivers)
        assert interfaces(trial(on=beside, workload="tiered", count=20)) == ["routed0", "routed0", "lo"]
    assert {check.status for check in path_checks(lab).values()} == {"ok"}
    lab.configure("b", address="fd82::1")
    with pytest.raises(HostError, match="no data address of that family"), placed(lab):
        pass


def test_each_host_has_its_own_name_for_a_link(lab, trial):
    wiring.cable(lab, "left0", "right0")
    wiring.ip(lab.a, "address add fe80::1/64 dev left0 nodad")
    wiring.ip(lab.b, "address add fe80::2/64 dev right0 nodad")
    lab.configure("a", address="fe80::1")
    lab.configure("b", address="fe80::2%right0")
    with placed(lab) as on:
        for settings in WORKLOADS[:3]:
            assert interfaces(trial(on=on, count=5, **settings)) == ["left0", "right0"]


def test_this_machine_beside_a_remote_host(lab, trial):
    run = socklab.run(count=5, warmup=0, repetitions=1, **lab.placement | {"sender": "local"})
    facts = run.manifest["hosts"]["local"]
    assert (facts["nic"], facts["mtu"], facts["address"]) == ("data", 1500, lab.address)
    assert list(run.roles.interface) == ["data", "data0"]
    with placed(lab, senders=("local", "a"), receiver="local") as on:
        assert interfaces(trial(on=on, count=50)) == ["lo", "data0", "data"]
