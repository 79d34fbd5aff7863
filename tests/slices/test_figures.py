"""Slicing must not change what is measured."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from lab import Way, wait_until
from lab.relays import relayed
from lab.taps import Tap, codes, counts, went_well

PAUSE_S = 0.02


def pausing(host):
    """Every pause lasts ten times as long as a slice, so that one which is counted cannot hide."""
    return Tap(host, lambda tap, role, head: time.sleep(PAUSE_S) if head["type"] == "paused" else None)


@pytest.mark.parametrize(
    "shape",
    [{}, {"timestamps": True}, {"workload": "connect"}, {"workload": "rpc", "flows": 3}],
    ids=["pingpong", "timestamps", "connect", "rpc"],
)
def test_times_leave_the_pauses_out(shape, in_turns, local):
    tap = pausing(local)
    (done,) = in_turns(shape, on=tap, count=400, work="100us")
    row, samples = done.row, done.samples
    assert went_well(row, "slice_too_short"), row["reason"]
    assert row["slices"] > 5
    # Both bounds hold however busy the machine is: the slices hold all the work, and none of the pauses.
    observed_ns = done.series["interval_ns"].sum()
    passed_ns = tap.passed_ns["sender", "ended"] - tap.passed_ns["sender", "measure"]
    unpaused_ns = passed_ns - row["slices"] * PAUSE_S * 1e9
    for span_ns in (observed_ns, row["elapsed_ns"]):
        assert 0.9 * 400 * 100e3 <= span_ns <= unpaused_ns
    assert samples["time_ns"].max() <= unpaused_ns
    assert 0 <= samples["time_ns"].min() <= samples["time_ns"].max() <= observed_ns + row["rtt_max_ns"]
    assert done.series["messages"].sum() == row["received"] == len(samples["rtt_ns"])
    assert row["warmed_ns"] >= 10e6


def test_a_trial_has_its_duration_of_measured_time(in_turns, idle):
    for done in in_turns({}, {"transport": "udp"}, duration="200ms", slice="5ms"):
        row = done.row
        assert 1 < row["slices"] <= 45
        assert row["elapsed_ns"] >= 199e6 or not idle
        assert row["rtt_mean_ns"] * row["received"] <= row["elapsed_ns"] * 1.001
        if idle:
            assert row["slices"] >= 38
            assert row["elapsed_ns"] == pytest.approx(200e6, rel=0.01)


def stolen_ns():
    """What a hypervisor has taken from this guest, which the kernel deducts from its threads' CPU time."""
    return int(Path("/proc/stat").read_text().split()[8]) * 1e9 / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("wait", ["block", "spin"])
def test_cpu_time_is_that_of_the_measured_messages(wait, in_turns, local, idle):
    stolen_before_ns = stolen_ns()
    (done,) = in_turns(on=pausing(local), wait=wait, work="200us", count=1000)
    row = done.row
    assert row["slices"] > 5
    assert row["receiver_cpu_per_message_ns"] >= 0.9 * 200e3 - (stolen_ns() - stolen_before_ns) / 1000
    assert row["receiver_cpu_ns"] < row["elapsed_ns"] + row["slices"] * PAUSE_S * 1e9 / 2
    if idle:  # the warm-up of each slice is over a third of its length
        assert row["receiver_cpu_ns"] < 1.1 * row["elapsed_ns"]


@pytest.mark.idle
def test_the_load_of_the_host_is_that_of_the_trials_own_turns(in_turns, local):
    light, heavy = in_turns(
        {"workload": "paced", "rate": 2000}, {"wait": "spin"}, duration="2s", slice="10ms"
    )
    cpus = len(local.cpus)
    assert light.row["sender_host_busy_percent"] - light.row["sender_host_steal_percent"] < 60 / cpus
    assert heavy.row["sender_host_busy_percent"] > 170 / cpus
    assert "other_load" not in codes(light.row)


def cpu_ns(pid):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def asleep(pid):
    return all(
        path.read_text().rpartition(")")[2].split()[0] == "S"
        for path in Path(f"/proc/{pid}/task").glob("*/stat")
    )


@pytest.mark.parametrize(
    "cell",
    [{}, {"transport": "udp"}, {"transport": "shm"}, {"engine": "uring"}, {"workload": "tiered"}],
    ids=str,
)
def test_a_spinning_agent_uses_no_cpu_between_its_turns(cell, in_turns, local, needs):
    needs(cell.get("engine", "socket"))
    spent = []

    def watch(tap, role, head):
        if head["type"] == "paused" and len(spent) < 2:
            wait_until(lambda: all(map(asleep, tap.pids.values())), 10)
            before = sum(map(cpu_ns, tap.pids.values()))
            time.sleep(0.1)
            spent.append(sum(map(cpu_ns, tap.pids.values())) - before)

    (done,) = in_turns(cell, on=Tap(local, watch), wait="spin", work="100us", count=100)
    assert done.row["received"] == 100
    assert len(spent) == 2 and max(spent) < 10e6


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_a_stall_longer_than_a_slice_is_seen_whole(transport, in_turns, local):
    stalls = []

    def stall_once(number, data):
        if data[7] == 1 and not stalls:  # the flags of a measured request
            stalls.append(time.sleep(0.05))
        return [data]

    with relayed(local, transport, forward=stall_once) as host:
        (done,) = in_turns(on=host, transport=transport, count=500)
    assert counts(done.row, "sent", "received") == (500, 500)
    assert done.row["rtt_max_ns"] >= 50e6
    assert done.row["elapsed_ns"] >= 50e6
    assert done.row["slices"] > 1


def test_a_paced_case_keeps_its_schedule_through_the_pauses(in_turns, local):
    (done,) = in_turns(on=pausing(local), workload="paced", rate=1000, duration="300ms", slice="20ms")
    assert went_well(done.row, "rate_missed", "slice_too_short"), done.row["reason"]
    assert done.row["scheduled"] == 300
    assert np.array_equal(np.diff(done.samples["time_ns"]), np.full(done.row["received"] - 1, 1_000_000))


def test_an_overloaded_paced_case_never_pauses_and_misses_its_rate(in_turns):
    (done,) = in_turns(workload="paced", rate=2000, work="1ms", count=800, slice="20ms", warmup="100ms")
    assert counts(done.row, "status", "slices") == ("degraded", 1)
    assert "rate_missed" in codes(done.row)
    assert done.row["rtt_max_ns"] > 350e6  # 800 requests take 800 ms, and the last is due after 400 ms


def test_a_lost_end_of_a_turn_costs_no_measured_message(in_turns, local):
    dropped = []

    def drop_the_first_ends(number, data):
        if data[7] & 4 and len(dropped) < 2:
            dropped.append(number)
            return []
        return [data]

    with relayed(local, "udp", forward=drop_the_first_ends) as host:
        (done,) = in_turns(on=host, transport="udp", receiver={"wait": "hybrid"}, count=500)
    assert len(dropped) == 2
    assert counts(done.row, "sent", "received", "lost") == (500, 500, 0)


def test_on_a_long_path_auto_does_not_slice_and_a_short_slice_is_degraded(in_turns, lab, a_to_b):
    lab.a.delay(Way(delay_ms=10))
    auto, short = in_turns({"slice": "auto"}, {"slice": "5ms"}, on=a_to_b, duration="200ms", warmup="100ms")
    assert counts(auto.row, "status", "slices") == ("ok", 1)
    assert (short.row["status"], "slice_too_short" in codes(short.row)) == ("degraded", True)
    assert min(auto.row["rtt_min_ns"], short.row["rtt_min_ns"]) >= 20e6


@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_with_several_threads_auto_does_not_slice_and_a_short_slice_is_degraded(role, in_turns):
    shape = {"workload": "rpc", "flows": 4, "duration": "500ms", role: {"threads": 3}}
    auto, short, long = in_turns({"slice": "auto"}, {"slice": "20ms"}, {"slice": "200ms"}, **shape)
    assert counts(auto.row, "status", "slices") == ("ok", 1)
    assert short.row["status"] == "degraded"
    assert f"the {role} has several threads" in short.row["reason"]
    assert long.row["slices"] > 1
    assert "several threads" not in (long.row["reason"] or "")


@pytest.mark.parametrize("place", ["host", "network"])
def test_a_shaper_that_saves_up_for_a_burst_is_found(place, in_turns, lab, a_to_b, idle):
    if place == "host":
        lab.a.shape("10mbit", burst="64kb")
    else:
        shaper = f"tc qdisc add dev data-{lab.b.number} root tbf rate 10mbit burst 64kb latency 50ms"
        subprocess.run(shaper.split(), check=True)
    cases = ({"slice": "auto"}, {"slice": "40ms"})
    auto, short = in_turns(*cases, on=a_to_b, probe=True, size=1000, response_size=16, warmup="200ms")
    # A busy machine may stay below the shaper's rate, and then rightly take turns.
    most_per_s = 1.1 * 10e6 / 8 / 1066
    assert auto.row["status"] == "ok" and auto.row["messages_per_s"] < most_per_s
    assert "slice_too_short" in codes(short.row) or short.row["messages_per_s"] < most_per_s
    if idle or place == "host":
        assert auto.row["slices"] == 1
        assert short.row["status"] == "degraded" and "shaper" in short.row["reason"]
