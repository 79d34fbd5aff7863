"""Flows connect side by side. One by one, each of these would miss the deadline of the set-up."""

import pytest

from lab import Way, wiring
from lab.taps import counts


@pytest.mark.parametrize(
    ("way", "flows", "listener"),
    [
        (Way(delay_ms=100), 1000, {}),
        (Way(delay_ms=50, mbit_per_s=1), 400, {}),
        (Way(delay_ms=100), 400, {"net.core.somaxconn": 8}),
        (Way(delay_ms=100), 200, {"net.core.somaxconn": 32, "net.ipv4.tcp_syncookies": 0}),
    ],
    ids=["long", "slow", "short queue", "no SYN cookies"],
)
def test_hundreds_of_flows_get_ready(lab, a_to_b, trial, way, flows, listener, monkeypatch):
    monkeypatch.setattr("socklab.trial.dispatch.SET_UP_S", 15)  # with stall_timeout, the default of 35 s
    for name, value in listener.items():
        wiring.sysctl(lab.b, name, value)
    lab.a.delay(way)
    row = trial(on=a_to_b, workload="rpc", flows=flows, count=flows, stall_timeout="20s").row
    assert counts(row, "received", "strays") == (flows, 0), row["reason"]


def test_flows_whose_headers_are_late_are_not_taken_for_strays(lab, a_to_b, trial):
    """The first copy of each opening header is dropped, so over 512 connections wait at once."""
    lab.drop(lab.a, lab.b, "tcp flags & psh == psh", numbers=range(600))
    wiring.ip(lab.a, "route add 10.77.0.2 dev data0 rto_min 1s")
    row = trial(on=a_to_b, workload="rpc", flows=600, count=600).row
    assert counts(row, "received", "strays") == (600, 0), row["reason"]
