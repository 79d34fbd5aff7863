"""A stream with a rate. A busy machine may miss one, so live tests hold counts and upper bounds."""

from types import SimpleNamespace

import pytest

import socklab
from lab.taps import counts
from socklab.results.findings import codes_of
from socklab.workloads.stream import pacing
from socklab.workloads.stream.directions import ways

SECOND = 10**9


def kept_or_said_so(row, asked_bps):
    missed = "rate_missed" in codes_of(row, "degraded")
    assert row["status"] in ("ok", "degraded") and missed == (row["limited_by"] != "rate")
    assert missed or row["goodput_bps"] >= 0.96 * asked_bps
    assert row["goodput_bps"] <= asked_bps * (1 + 1e-9)


@pytest.mark.parametrize(
    ("settings", "senders", "schedules"),
    [
        ({"size": 16}, 1, 1),
        ({"size": 1021, "flows": 3, "threads": 2}, 1, 1),
        ({"flows": 70}, 1, 1),
        ({"direction": "reverse"}, 2, 2),
        ({"direction": "both", "flows": 2}, 1, 2),
        ({"engine": "uring", "depth": 4}, 1, 1),
        ({"transport": "shm"}, 1, 1),
    ],
)
def test_exactly_the_rates_messages_fall_due(trial, needs, settings, senders, schedules):
    needs(settings.get("engine", "socket"))
    row = trial(senders, workload="stream", rate=60, duration="1s", verify=True, **settings).row
    assert row["scheduled"] == 60 * schedules == row["received"] + row["unsent"]
    kept_or_said_so(row, 60 * schedules * row["size"] * 8)


def test_a_count_takes_its_time_at_the_rate(trial):
    row = trial(workload="stream", rate="4 Mbit/s", size=10_000, count=25, flows=3, threads=2).row
    assert counts(row, "received", "unsent") == (25, 0)
    kept_or_said_so(row, 4e6)


def test_the_gap_between_two_messages_is_no_stall(trial):
    row = trial(workload="stream", rate=0.4, count=2, stall_timeout="2200ms").row
    assert row["received"] == 2
    kept_or_said_so(row, 0.4 * 65536 * 8)


def test_a_rate_that_only_the_buffers_took_is_missed(trial, lab, a_to_b):
    """A receiver that wakes late reads its buffer at once, so that is small."""
    lab.a.shape("4mbit", burst="4kb")
    settings = {"rate": "8 Mbit/s", "size": 1000, "count": 150, "send_buffer": "200 KiB"}
    row = trial(on=a_to_b, workload="stream", recv_buffer="8 KiB", **settings).row
    assert counts(row, "status", "received", "unsent") == ("degraded", 150, 0)
    assert "rate_missed" in codes_of(row, "degraded") and row["limited_by"] != "rate"
    assert row["goodput_bps"] < 5e6 and "of 8.00 Mbit/s" in row["reason"]


def test_a_stream_with_a_rate_is_never_cut_into_slices(in_turns):
    done = in_turns({}, {"size": 100}, workload="stream", rate=1000, count=30, slice="auto")
    assert [(each.row["received"], each.row["slices"]) for each in done] == [(30, 1)] * 2


class End:
    clock, result = "one", True

    def __init__(self, settings, peer=None):
        self.settings, self.peer = settings, peer

    def arrivals(self, source):
        return [self.peer]


@pytest.mark.parametrize(
    ("rate", "messages", "arriving_s", "expected"),
    [
        (1.9, 2, 0.53, 1.9),  # the second message's gap reaches past the end
        (0.1, 1, 0, 0.1),
        (1000, 1000, 0.999, 1000),
        (1000, 1000, 1.25, 800),  # the path was slower
        (1000, 900, 0.9, 900),  # the sender was
    ],
)
def test_the_rate_is_that_of_the_slowest_of_schedule_sender_and_path(
    monkeypatch, rate, messages, arriving_s, expected
):
    settings = socklab.Scenario(workload="stream", rate=rate, size=1000).cases()[0].settings("sender")
    peer = {"bytes": messages * 1000, "first_ns": SECOND, "last_ns": SECOND * (1 + arriving_s)}
    group = SimpleNamespace(settings=settings, senders=[End(settings)], receivers=[End(settings, peer)])
    monkeypatch.setattr(pacing.spans, "sending_ns", lambda source: SECOND)
    monkeypatch.setattr(pacing.goodput, "delivery", lambda group, way: None)
    monkeypatch.setattr(pacing, "output_of", lambda sources, key: 0)
    assert pacing.bytes_per_ns(group, ways(group)[0], group.senders) * 1e6 == pytest.approx(expected)
    assert [each.code for each in pacing.find_missed(group)] == ["rate_missed"] * (expected != rate)
