"""When a stream counts as steady, on scripted reports."""

from types import SimpleNamespace

import numpy as np
import pytest

from socklab.measurement.warmup import Reports
from socklab.workloads.stream.goodput import Delivery
from socklab.workloads.stream.steadiness import _sign_of_slow_start, is_steady, levelled_off

RTT_NS = 200e6


def reports(windows):
    """Each round trip brings one window, in a burst."""
    times = np.arange(25e6, len(windows) * RTT_NS, 25e6)
    totals = np.cumsum(windows)
    return [{"elapsed_ns": time, "progress": totals[int(time // RTT_NS)]} for time in times]


@pytest.mark.parametrize(
    ("windows", "steady"),
    [
        ([0, *(2**n for n in range(12))], False),
        ([0, *(1.05**n for n in range(20))], False),
        ([0, 1, 2, 4, 8, 8, 8], False),
        ([0, 1, 2, 4, *[8] * 8], True),
        ([0, *[8] * 8, 0, 0, 0], False),
        ([0] * 12, False),
    ],
    ids=["doubling", "creeping", "just level", "level", "stalled", "silent"],
)
def test_a_stream_is_steady_once_six_round_trips_are_level(windows, steady):
    assert levelled_off(reports(windows), RTT_NS) is steady


@pytest.mark.parametrize(
    ("elapsed_ms", "srtt_ms", "retransmits", "steady"),
    [(200, 50, 0, True), (200, 0.1, 9, True), (1000, 50, 9, False), (1100, 50, 9, True)],
    ids=["no loss", "no queue", "early losses", "settled losses"],
)
def test_a_short_path_with_a_queue_waits_for_its_losses(elapsed_ms, srtt_ms, retransmits, steady):
    reports = Reports()
    reports["sender"].append(
        {
            "elapsed_ns": elapsed_ms * 1e6,
            "min_rtt_ns": 50_000,
            "srtt_ns": srtt_ms * 1e6,
            "retransmits": retransmits,
        }
    )
    assert is_steady(SimpleNamespace(agents=["sender"]), reports) is steady


@pytest.mark.parametrize(
    ("round_trips", "before", "during", "slow_start"),
    [(30, 5, 2, False), (30, 0, 2, True), (10, 5, 2, True)],
    ids=["a sawtooth", "no loss in the warm-up", "a short warm-up"],
)
def test_a_rate_that_rises_after_a_loss_is_no_slow_start(
    round_trips, before, during, slow_start, monkeypatch
):
    monkeypatch.setattr("socklab.measurement.spans.warmed_ns", lambda source: round_trips * RTT_NS)
    head = {"evidence": {"retransmits": before + during}}
    source = SimpleNamespace(
        settings=SimpleNamespace(flows=1, auto_warmup=False),
        result=SimpleNamespace(head=head, threads=[{"retransmits": during}]),
    )
    times_ns = np.linspace(0, 4e9, 81)
    rising = Delivery(
        times_ns, 1e6 * (times_ns / 1e9) ** 1.2, {0: None}, 0, 80, 0, lossy=True, fastest=np.inf
    )
    assert bool(_sign_of_slow_start(source, rising, RTT_NS)) is slow_start
