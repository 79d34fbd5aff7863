"""Paths whose MTU is smaller than that of their ends."""

import pytest

from lab import Way, wiring
from lab.taps import Tap, at, codes, counts, went_well
from socklab.doctor.paths import check_path
from socklab.hosts import open_hosts
from socklab.trial import Placement


@pytest.fixture
def narrow(lab):
    wiring.router(lab, mtu=1280)
    with open_hosts("ab", lab.inventory) as hosts:
        yield Placement([hosts["a"]], [hosts["b"]])


def forget_mtu(lab):
    for host in (lab.a, lab.b):
        for route in ("net.ipv4.route.flush", "net.ipv6.route.flush"):
            wiring.sysctl(host, route, 0)
        # An IPv6 route keeps what it has learnt until it is removed.
        wiring.ip(host, *(f"route {verb} default via fd8{host.number}::254" for verb in ("del", "add")))


@pytest.mark.parametrize(("family", "fitting"), [("ipv4", 1252), ("ipv6", 1232)])
def test_the_first_trial_through_a_router_is_like_the_next(lab, narrow, trial, family, fitting):
    udp = {"on": narrow, "transport": "udp", "family": family, "count": 20}
    for workload in ({}, {}, {"workload": "paced", "rate": 1000}):
        done = trial(size=1400, timeout="10s", **udp | workload)
        assert went_well(done.row, "rate_missed"), done.row["reason"]
        assert [role["path_mtu"] for role in done.roles] == [1280, 1280]
        remedies = [w["remedy"] for w in done.row["warnings"] if w["code"] == "fragmented"]
        assert [f"to {fitting} or less" in remedy for remedy in remedies] == [True, True]
    assert "fragmented" not in codes(trial(size=fitting, **udp).row)
    forget_mtu(lab)
    row = trial(size=1400, workload="flood", rate=1000, drain="10s", **udp).row
    assert (row["lost"], "fragmented" in codes(row)) == (0, True)


@pytest.mark.parametrize("engine", ["socket", "uring"])
def test_a_trial_outlives_the_kernel_forgetting_the_mtu(lab, narrow, trial, needs, engine):
    needs(engine)
    sender = Tap(narrow.senders[0], at("sender", "start", lambda _: forget_mtu(lab)))
    settings = {"transport": "udp", "size": 1400, "response_size": 64, "engine": engine, "count": 20}
    row = trial(on=Placement([sender], narrow.receivers), timeout="2s", **settings).row
    assert counts(row, "status", "received", "lost") == ("degraded", 19, 1)


def test_a_path_that_drops_large_packets_without_a_report(lab, trial):
    for host in (lab.a, lab.b):
        wiring.ip(host, "link set data0 mtu 9000")
        wiring.ip(None, f"link set data-{host.number} mtu 9000")
    lab.a.delay(Way(largest_packet=1500))
    with open_hosts("ab", lab.inventory) as hosts:
        on = Placement([hosts["a"]], [hosts["b"]])
        for settings, packet in (
            ({"workload": "stream"}, "a sent packets of 9,000 B"),
            ({"transport": "udp", "response_size": 4000, "timeout": "200ms"}, "b sent packets of 4,028 B"),
        ):
            row = trial(on=on, duration="1s", stall_timeout="2s", **settings).row
            assert row["status"] == "failed"
            assert f"the packet size may be the cause: {packet}" in row["reason"]
        *small, size = check_path(hosts["a"], hosts["b"])
    assert [check.status for check in (*small, size)] == ["ok", "ok", "failed"]
    assert "the largest that passes is 1,500 B" in size.finding
