"""Streams and floods in slices: the counts are exact, and no pause is in any figure."""

import time

import pytest

from lab.taps import counts, went_well
from socklab.drivers.agent import AgentDriver

SHAPES = [
    {},
    {"wait": "spin"},
    {"engine": "uring"},
    {"flows": 3, "verify": True},
    {"flows": 4, "receiver": {"threads": 2}},
]
STREAMS = [{"transport": "unix"}, {"transport": "shm"}, {"flows": 3, "threads": 3}, {"size": 17}]
FLOODS = [{"batch": 8}, {"gso": True, "gro": True}, {"receiver": {"workers": 2, "threads": 1}}]


def slowed(shape, work):
    return shape | {"sender": {"work": work}}


@pytest.mark.parametrize("shape", SHAPES + STREAMS, ids=str)
def test_each_byte_of_a_stream_is_counted_once(shape, in_turns):
    (done,) = in_turns(slowed({"size": 1021} | shape, "50us"), workload="stream", count=600)
    assert went_well(done.row, "slice_too_short"), done.row["reason"]
    assert counts(done.row, "sent", "received") == (600, 600)
    assert done.row["bytes_received"] == done.series["bytes"].sum() == 600 * done.row["size"]
    assert done.row["slices"] > 1


@pytest.mark.parametrize("shape", SHAPES + FLOODS, ids=str)
def test_each_datagram_of_a_flood_is_accounted_for(shape, in_turns, roomy):
    (done,) = in_turns(
        slowed(shape, "50us"), workload="flood", size=64, count=640, recv_buffer=roomy, drain="20s"
    )
    row = done.row
    assert went_well(row, "slice_too_short"), row["reason"]
    assert row["sent"] == row["received"] + row["lost"] == 640
    assert done.histograms["one_way"].count == done.series["messages"].sum() == row["received"]
    assert row["slices"] > 1


@pytest.mark.parametrize("workload", ["stream", "flood"])
@pytest.mark.parametrize("wait", ["block", "spin"])
def test_a_pause_is_in_neither_the_span_nor_the_cpu_time_and_is_no_stall(
    workload, wait, in_turns, monkeypatch, roomy
):
    pauses_s, announce = [0, 3], AgentDriver.announce_turn

    def late(driver):
        time.sleep(pauses_s.pop(0) if pauses_s else 0)
        return announce(driver)

    monkeypatch.setattr(AgentDriver, "announce_turn", late)
    shape = {"workload": workload, "wait": wait, "count": 1000, "stall_timeout": "2500ms"}
    shape |= {"recv_buffer": roomy, "drain": "20s"} if workload == "flood" else {}
    (done,) = in_turns(slowed(shape, "50us"), slice="10ms")
    assert went_well(done.row, "slice_too_short"), done.row["reason"]
    assert not pauses_s
    assert done.row["elapsed_ns"] < 3e9 and done.row["receiver_cpu_ns"] < 1.5e9


def test_a_turn_ends_only_when_a_slow_receiver_has_had_all_of_it(in_turns):
    shape = {"workload": "stream", "size": 16384, "receiver": {"work": "1ms"}, "count": 300}
    shape |= {"send_buffer": "64 KiB", "recv_buffer": "64 KiB"}  # each turn fills and empties them
    (done,) = in_turns(slowed(shape, "100us"), slice="5ms")
    assert done.row["slices"] > 1 and done.row["received"] == 300
    assert done.row["messages_per_s"] <= 1000
