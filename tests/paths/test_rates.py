"""A rate is counted and timed over one span, whatever is queued when the warm-up ends."""

import pytest

from lab import Way
from lab.taps import UNEVEN, counts, went_well
from paths.cells import PATHS, TOLERANCE, Cell

SAMPLE = [
    ("200ms", "pingpong", "udp", 1),
    ("200ms", "rpc", "tcp", 100),
    ("200ms", "connect", "tcp", 100),
    ("200ms", "paced", "udp", 100),
    ("10M", "flood", "udp", 100),
    ("1M-100ms", "stream", "tcp", 1),
    ("1M-100ms", "paced", "tcp", 1),
    ("50M-5M", "stream", "tcp", 1, "reverse"),
]


def assert_littles_law(row, in_flight):
    """The rate lies between those that the trial's longest and shortest round trips would give.

    On an idle machine the two are close. A rate that ignores queued warm-up requests is 25% to 43% lower.
    """
    assert 0.9 * row["rtt_min_ns"] <= in_flight * 1e9 / row["messages_per_s"] <= 1.1 * row["rtt_max_ns"]


@pytest.mark.parametrize("cell", [Cell(PATHS[path], *rest) for path, *rest in SAMPLE], ids=str)
def test_no_cell_of_a_sample_is_faster_than_its_path(lab, across, cell, idle):
    """A busy machine can only slow a trial down. paths/matrix.py also checks that no cell is too slow."""
    cell.path.lay(lab)
    row = across(**cell.settings()).row
    # An agent or the relay that stands still makes datagrams late, or has no room for them.
    losses = ("messages_lost", "delivery_stopped") if cell.transport == "udp" and not idle else ()
    assert went_well(row, "rate_missed", *UNEVEN, *losses), row["reason"]
    errors = cell.errors(row)
    # A one-way receiver that is late for its first read finds the path's queue in its buffer.
    most = 0.25 if cell.workload in ("flood", "stream") else TOLERANCE
    assert -1 < errors.pop("messages_per_s") < most
    assert all(error > -TOLERANCE for error in errors.values()), errors


@pytest.mark.parametrize(
    "load",
    [
        {"workload": "rpc", "flows": 100},
        {"workload": "tiered", "flows": 100},
        {"workload": "rpc", "depth": 64},
        {"workload": "rpc", "flows": 100, "engine": "uring", "warmup": "200ms"},
        {"workload": "rpc", "flows": 100, "sender": {"threads": 4}, "warmup": 0},
        {"workload": "stream", "flows": 8, "send_buffer": "128 KiB", "recv_buffer": "128 KiB"},
    ],
    ids=str,
)
def test_a_saturated_receiver_gives_the_rate_of_its_work(across, load, idle):
    row = across(work="5ms", **load).row
    if row["status"] == "unsupported":
        pytest.skip(row["reason"])
    assert went_well(row, *UNEVEN), row["reason"]
    assert row["receiver_cpu_per_message_ns"] > 0.85 * 5e6  # stolen time may count as the receiver's
    assert row["messages_per_s"] == pytest.approx(row["received"] * 1e9 / row["elapsed_ns"], rel=1e-3)
    if load["workload"] != "stream":
        assert_littles_law(row, load.get("flows", 1) * load.get("depth", 1))
    if idle:
        assert counts(row, "status", "messages_per_s") == ("ok", pytest.approx(200, rel=0.1))
        assert row["messages_per_s"] < 210  # a sender that was held up finds replies waiting
        assert row["receiver_cpu_per_message_ns"] < 1.15 * 5e6
        assert row.get("limited_by") in ("receiver_cpu", None)


@pytest.mark.parametrize("flows", [4, 32])
def test_flows_through_a_shaper_add_up_to_its_rate(lab, across, flows, idle):
    lab.a.shape("100mbit", burst="128kb")
    done = across(workload="stream", flows=flows)
    row = done.row
    assert went_well(row, *UNEVEN), row["reason"]
    assert counts(row, "bytes_received", "reverse_goodput_bps") == (row["bytes_sent"], None)
    assert row["goodput_bps"] == pytest.approx(row["forward_goodput_bps"])
    assert done.series["bytes"].sum() == row["bytes_received"]
    assert done.series["warmup_bytes"].sum() > 0
    if idle:
        assert counts(row, "status", "goodput_bps") == ("ok", pytest.approx(95.6e6, rel=0.05))


@pytest.mark.idle
def test_a_short_stream_after_loss_is_never_above_the_link(lab, across):
    lab.a.shape("10mbit")
    rows = [across(workload="stream", duration="100ms").row for _ in range(4)]
    assert max(row["goodput_bps"] for row in rows if row["status"] == "ok") < 10e6


def test_each_direction_has_its_own_rate(lab, across, idle):
    lab.a.delay(Way(mbit_per_s=20), Way(mbit_per_s=5))
    row = across(workload="stream", direction="both", send_buffer="32 KiB", duration="2s").row
    assert went_well(row, *UNEVEN), row["reason"]
    assert row["goodput_bps"] == pytest.approx(row["forward_goodput_bps"] + row["reverse_goodput_bps"])
    assert 0 < row["forward_goodput_bps"] != row["reverse_goodput_bps"] > 0
    if idle:
        assert row["status"] == "ok", row["reason"]
        assert 2e6 < row["reverse_goodput_bps"] < 5e6
        assert row["reverse_goodput_bps"] / 2 < row["forward_goodput_bps"] < 20e6


def test_replies_that_come_in_bursts_are_timed_over_whole_cycles(lab, across, idle):
    lab.a.delay(Way(delay_ms=150))
    for ending in ({}, {"count": 130}):
        row = across(workload="rpc", flows=50, warmup="400ms", **ending).row
        assert row["status"] == "ok", row["reason"]
        assert row["messages_per_s"] < (1 + TOLERANCE) * 50 / 0.3
        if idle:
            assert row["messages_per_s"] > (1 - TOLERANCE) * 50 / 0.3
