"""Streams: what is counted, how fast it is said to go, and what the options do."""

import re
import time

import numpy as np
import pytest

from lab import tool
from lab.relays import relayed
from lab.taps import Tap, codes, counts, went_well
from socklab.trial import Placement

SHAPED_BPS = 100e6 * 1448 / 1514
"""The payload of full segments on a link of 100 Mbit/s."""


@pytest.mark.idle
def test_goodput_through_a_shaper_is_its_rate_less_the_headers(trial, lab, a_to_b):
    lab.a.shape("100mbit", burst="256kb")
    row = trial(on=a_to_b, workload="stream", warmup="200ms", duration="2s").row
    assert counts(row, "status", "goodput_bps") == ("ok", pytest.approx(SHAPED_BPS, rel=0.01))


def test_goodput_lies_between_what_the_controller_saw_and_what_a_shaper_allows(trial, lab, a_to_b):
    lab.a.shape("100mbit")
    sender, receiver = Tap(a_to_b.senders[0]), Tap(a_to_b.receivers[0])
    done = trial(on=Placement([sender], [receiver]), workload="stream", count=400, recv_buffer="128 KiB")
    assert counts(done.row, "status", "bytes_sent", "bytes_received") == ("ok", 400 << 16, 400 << 16)
    seen_ns = receiver.passed_ns["receiver", "result"] - sender.passed_ns["sender", "start"]
    # The shaper's burst and the receive buffer together hold about 1% of the bytes.
    assert 0.98 * (400 << 16) * 8e9 / seen_ns <= done.row["goodput_bps"] <= 1.02 * SHAPED_BPS
    assert np.nanmin(done.series["cwnd_bytes"]) >= 1448
    assert np.nanmin(done.series["srtt_ns"]) > 0


@pytest.mark.parametrize("wait", ["block", "epoll"])
def test_a_receiver_asks_for_the_rest_of_its_block(trial, local, local_with, tmp_path, wait):
    strace = [str(tool("strace")), "-ff", "-s", "0", "-e", "trace=recvfrom", "-o", str(tmp_path / "calls")]
    placement = Placement([local], [local_with(launcher="standalone", prefix=strace)])
    assert trial(on=placement, workload="stream", size=50_000, count=30, wait=wait).row["received"] == 30
    calls = max((path.read_text() for path in tmp_path.glob("calls.*")), key=len)
    position = 0
    for asked, got in re.findall(r"^recvfrom\(\d+, \S+ (\d+), .* = (\d+)$", calls, re.MULTILINE):
        assert int(asked) == 2**17 - position % 2**17
        position += int(got)
    assert position == 30 * 50_000


@pytest.mark.parametrize("flows", [1, 70])
def test_tcps_state_is_known_in_every_interval_although_the_sender_blocks(trial, flows):
    buffers = {"send_buffer": "64 KiB", "recv_buffer": "64 KiB"}
    done = trial(
        workload="stream", flows=flows, duration="300ms", work="20ms" if flows == 1 else 0, **buffers
    )
    assert (done.series["cwnd_bytes"] > 0).all() and (done.series["srtt_ns"] > 0).all()
    assert 0 <= done.series["retransmits"].sum() <= done.row["retransmits"]


def test_retransmits_cover_what_was_dropped(trial, lab, a_to_b):
    dropped = lab.drop(lab.a, lab.b, "meta l4proto tcp ip length > 500", numbers=[3, 9, 15])
    done = trial(on=a_to_b, workload="stream", count=100, verify=True)
    assert counts(done.row, "status", "received") == ("ok", 100)
    assert done.row["retransmits"] >= dropped.packets == 3
    assert np.nansum(done.series["retransmits"]) <= done.row["retransmits"]


@pytest.mark.parametrize(
    "options",
    [
        {"zerocopy": True},
        {"zerocopy": True, "engine": "uring", "depth": 4},
        {"zerocopy": True, "engine": "uring", "registered_buffers": True},
    ],
    ids=["socket", "uring", "registered"],
)
def test_zero_copy_on_loopback_says_that_the_sends_were_copied(trial, needs, options):
    needs(options.get("engine", "socket"))
    row = trial(workload="stream", count=40, verify=True, **options).row
    assert counts(row, "status", "bytes_received", "zerocopy_copied_share") == ("ok", 40 << 16, 1)
    assert "zerocopy_copied" in codes(row)


@pytest.mark.parametrize(
    "options",
    [
        {"zerocopy": "sendfile", "verify": True},
        {"skip_copy": True, "flows": 3},
        {"cork": True, "direction": "both", "verify": True},
        {"engine": "uring", "depth": 8, "verify": True, "send_buffer": 4096 * 8},
        {"engine": "uring", "depth": 8, "verify": True, "registered_buffers": True, "multishot": False},
    ],
    ids=["sendfile", "skip_copy", "cork", "depth", "registered"],
)
def test_bytes_received_equal_bytes_sent(trial, needs, options):
    needs(options.get("engine", "socket"))
    done = trial(workload="stream", size=100_003, warmup="10ms", duration="500ms", **options)
    assert went_well(done.row, "too_short"), done.row["reason"]
    assert counts(done.row, "lost", "zerocopy_copied_share") == (0, None)
    assert done.row["bytes_received"] == done.row["bytes_sent"] == done.series["bytes"].sum() > 0


@pytest.mark.parametrize(
    "shape",
    [
        {"size": 100_003},
        {"size": 100_003, "flows": 3, "send_buffer": "16 KiB", "direction": "both"},
        {"size": 2_500_001, "flows": 2},
    ],
    ids=["one flow", "flows that take turns with the pipe", "messages larger than the pipe"],
)
def test_spliced_messages_arrive_whole_and_in_order(trial, shape):
    row = trial(workload="stream", zerocopy="splice", verify=True, count=24, **shape).row
    assert row["status"] != "failed", row["reason"]
    assert row["bytes_received"] == 24 * shape["size"] * (2 if "direction" in shape else 1)


@pytest.mark.parametrize("senders", [1, 2])
@pytest.mark.parametrize(("direction", "taken"), [("forward", (0, 1)), ("reverse", (1, 0)), ("both", (1, 1))])
def test_the_bytes_go_in_the_direction_asked_for(trial, direction, taken, senders):
    done = trial(senders=senders, workload="stream", size=1000, count=30, direction=direction)
    by_role = [sum(t["bytes"] for t in done.threads if t["role"] == role) for role in ("sender", "receiver")]
    assert by_role == [30_000 * senders * share for share in taken]
    assert counts(done.row, "bytes_sent", "bytes_received") == (sum(by_role), sum(by_role))


@pytest.mark.parametrize("engine", ["socket", "uring"])
def test_a_slow_receiver_starves_none_of_its_flows(trial, needs, engine):
    needs(engine)
    receiver = {"engine": engine, "work": "500us"} | ({"ring_buffers": 1} if engine == "uring" else {})
    row = trial(workload="stream", transport="unix", flows=4, duration="1s", receiver=receiver).row
    assert row["fairness"] > 0.8


def test_fairness_is_jains_index_of_the_flows(trial):
    assert trial(workload="stream", size=100, flows=4, count=8).row["fairness"] == 1
    assert trial(workload="stream", size=100, flows=4, count=1).row["fairness"] == 1 / 4
    assert trial(workload="stream", size=100, flows=2, count=3).row["fairness"] == pytest.approx(9 / 10)


@pytest.mark.parametrize(
    "cell", [{}, {"engine": "uring"}, {"transport": "unix"}, {"transport": "shm"}], ids=str
)
def test_both_ends_writing_large_messages_do_not_deadlock(trial, needs, cell):
    needs(cell.get("engine", "socket"))
    for shape, messages in (
        ({"workload": "rpc", "depth": 3}, 3),
        ({"workload": "stream", "direction": "both"}, 6),
    ):
        row = trial(size="16 MiB", count=3, **shape, **cell).row
        assert counts(row, "status", "bytes_received") == ("ok", messages << 24)


def test_a_sender_outlives_a_drain_that_is_longer_than_its_hard_deadline(trial, local):
    def trickle(number, data):
        for start in range(0, len(data), 100):
            yield data[start : start + 100]
            time.sleep(0.1)

    with relayed(local, "tcp", trickle) as host:  # the deadline is twice stall_timeout, and 3 s
        row = trial(on=host, workload="stream", size=100, count=85, stall_timeout="2500ms").row
    assert counts(row, "status", "received") == ("ok", 85)


def test_both_ends_outlive_one_reply_that_takes_longer_than_their_hard_deadline(trial, local):
    def trickle(number, data):
        for start in range(0, len(data), 100):
            yield data[start : start + 100]
            time.sleep(0.1)

    with relayed(local, "tcp", back=trickle) as host:
        row = trial(on=host, response_size=9000, count=1, stall_timeout="2500ms").row
    assert counts(row, "status", "received") == ("ok", 1)
