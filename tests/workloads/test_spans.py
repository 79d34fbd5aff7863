"""The time that a rate is taken over, with several senders, a late start or a low rate."""

import threading
import time
from pathlib import Path

import numpy as np
import pytest

from lab import tool, wait_until
from lab.relays import relayed
from lab.taps import Tap, at, codes, counts, tcp_bytes_queued
from socklab.hosts import open_hosts
from socklab.trial import Placement


def one_after_the_other(first, second, pause_s):
    """Two hosts for senders. The second sender starts a pause after the first has finished."""
    finished = threading.Event()

    def hold(tap):
        assert finished.wait(60)
        time.sleep(pause_s)

    return [
        Tap(first, at("sender", "result", lambda tap: finished.set())),
        Tap(second, at("sender", "start", hold)),
    ]


@pytest.mark.parametrize("workload", ["pingpong", "rpc", "connect"])
def test_senders_that_do_not_overlap_do_not_add_their_rates(trial, local, workload):
    senders = one_after_the_other(local, local, 0.2)
    done = trial(on=Placement(senders, [local]), workload=workload, count=20, work="1ms")
    row, series = done.row, done.series
    assert counts(row, "status", "received") == ("ok", 40)
    assert row["elapsed_ns"] > 200e6
    assert row["messages_per_s"] == pytest.approx(40e9 / row["elapsed_ns"])
    assert series["messages"].sum() == 40
    assert series["time_ns"][np.flatnonzero(series["messages"])[-1]] > 200e6
    assert "start_skew" not in codes(row)


@pytest.mark.parametrize(
    "settings",
    [
        {"workload": "rpc", "count": 50},
        {"workload": "paced", "rate": 100, "arrivals": "poisson", "duration": "500ms"},
        {"workload": "flood", "count": 50},
        {"workload": "stream", "warmup": "20ms", "duration": "200ms"},
        {"workload": "stream", "direction": "both", "count": 50},
    ],
    ids=["rpc", "paced", "flood", "stream", "both"],
)
def test_the_rates_of_several_senders_add_up_over_one_span(trial, settings):
    done = trial(senders=3, **settings)
    row, senders = done.row, [role for role in done.roles if role["role"] == "sender"]
    assert {role["elapsed_ns"] for role in senders} == {row["elapsed_ns"]}
    for rate in ("messages_per_s", "goodput_bps", "offered_per_s", "reverse_goodput_bps"):
        assert sum(role.get(rate) or 0 for role in senders) == pytest.approx(row.get(rate) or 0)
    assert 1 / 3 <= row["fairness"] <= 1 + 1e-9


def test_a_slow_senders_rate_leaves_out_what_waited_in_its_buffer(trial, lab, idle):
    lab.a.shape("2mbit", burst="4kb")
    lab.add_host("c").shape("40mbit")
    with open_hosts(["a", "b", "c"], lab.inventory) as hosts:
        placement = Placement([hosts["a"], hosts["c"]], [hosts["b"]])
        slow, fast, _ = trial(on=placement, workload="stream", warmup="500ms", duration="1s").roles
    assert slow["goodput_bps"] < 2.4e6
    if idle:
        assert [slow["goodput_bps"], fast["goodput_bps"]] == pytest.approx([1.91e6, 38.3e6], rel=0.03)


@pytest.mark.parametrize("workload", ["paced", "flood"])
@pytest.mark.parametrize(
    ("bps", "settings"),
    [(1000, {}), (10_000, {}), (1000, {"count": 1, "sender": {"threads": 2}})],
    ids=["one", "two", "threads"],
)
def test_a_rate_of_a_message_or_two_a_trial_is_not_rounded_up(trial, workload, bps, settings, idle):
    done = trial(workload=workload, size=1024, rate=f"{bps} bit/s", **settings)
    row = done.row
    # A sender that stands still at the end leaves its second message unsent.
    assert row["offered_per_s"] * 8192 == pytest.approx(bps * row["sent"] / row["scheduled"])
    assert row["scheduled"] == (2 if bps == 10_000 else 1)
    # A last message that is late lengthens the span.
    assert (0.5 * bps if idle else 0) < row["goodput_bps"] <= bps * 1.000001


def test_a_late_start_is_not_taken_for_replies_that_fall_behind(trial, local):
    senders = one_after_the_other(local, local, 1.5)
    row = trial(on=Placement(senders, [local]), workload="paced", rate=1, duration="1s").row
    assert counts(row, "status", "received") == ("ok", 2), row["reason"]


def test_senders_on_different_clocks_say_that_they_may_not_have_overlapped(trial, local, local_with):
    if not Path("/proc/self/ns/time").exists():
        pytest.skip("needs a kernel with time namespaces")
    other = local_with(prefix=[str(tool("unshare", "util-linux")), "-UrfT", "--monotonic", "86400"])
    row = trial(on=Placement(one_after_the_other(local, other, 0.2), [local]), workload="rpc", count=20).row
    assert counts(row, "status", "received") == ("ok", 40)
    assert row["elapsed_ns"] < 86400e9 / 2
    assert "start_skew" in codes(row)


def test_a_stream_that_comes_out_of_a_buffer_at_once_is_no_faster_than_its_sender(trial, local):
    held = bytearray()

    def hold(number, data):
        if number == 0:  # the header that opens the connection
            yield data
            return
        held.extend(data)
        if len(held) == 100 * 1000:
            # Everything in one read would have no rate, so each piece waits until the last has been read.
            for piece in (held[:1000], held[1000:2000], held[2000:]):
                yield piece
                wait_until(lambda: not tcp_bytes_queued(host.port))

    with relayed(local, "tcp", hold) as host:
        row = trial(on=host, workload="stream", size=1000, count=100, sender={"work": "3ms"}).row
    assert counts(row, "status", "received") == ("ok", 100)
    assert row["messages_per_s"] < 1 / 0.003
