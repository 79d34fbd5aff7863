"""No limit or wait of ours may read as the network's, however long or slow the path is."""

import subprocess
import sys

import pytest

import socklab
from lab import Way, tool, wait_until
from lab.taps import UNEVEN, codes, counts, went_well

LONG = Way(delay_ms=100)


def assert_limited_by(row, limit, idle):
    """On a busy machine, a timeout, a reader that stands still or stolen CPU time may be the true limit."""
    assert went_well(row, *UNEVEN), row["reason"]
    if idle:
        assert counts(row, "status", "limited_by") == ("ok", limit)


@pytest.mark.idle
def test_paced_requests_over_tcp_take_the_delay_of_the_path(lab, across):
    lab.a.delay(LONG)
    row = across(workload="paced", rate=2000).row
    assert went_well(row, "rate_missed"), row["reason"]
    assert row["rtt_p90_ns"] < 220e6
    assert row["messages_per_s"] == pytest.approx(2000, rel=0.05)


def test_nothing_holds_paced_requests_back_before_the_first_reply(lab, across, idle):
    lab.a.delay(Way(delay_ms=600))
    row = across(workload="paced", rate=1000, duration="1s", warmup=0).row
    assert row["sent"] > 64  # which is all that a short path may have under way before its first reply
    assert (row["status"], "warmup_too_short" in codes(row)) == ("degraded", True)
    if idle:
        assert row["sent"] > 900
        assert row["send_lag_p90_ns"] < 100e6


def test_a_stream_warms_up_until_it_is_steady_and_names_the_buffer(lab, across, idle):
    lab.a.delay(Way(delay_ms=50))
    lab.a.run("sh", "-c", "echo 4096 16384 1048576 >/proc/sys/net/ipv4/tcp_wmem")
    steady = across(workload="stream").row
    assert_limited_by(steady, "send_buffer", idle)
    assert steady["warmed_ns"] > 700e6
    if idle:
        assert 0.5 < steady["goodput_bps"] / (8 * 2**20 / 0.1) < 1.05

    early = across(workload="stream", warmup="100ms", count=40).row
    assert counts(early, "status", "limited_by") == ("degraded", "slow_start")
    assert "too short for this path" in early["reason"]

    lab.b.run("sh", "-c", "echo 4096 131072 262144 >/proc/sys/net/ipv4/tcp_rmem")
    assert_limited_by(across(workload="stream").row, "receive_window", idle)


def test_a_stream_that_fills_its_link_is_limited_by_the_congestion_window(lab, across, idle):
    lab.a.delay(Way(delay_ms=5, mbit_per_s=10))
    assert_limited_by(across(workload="stream").row, "congestion_window", idle)


def test_a_stream_of_less_than_three_round_trips_is_too_short(lab, across):
    lab.a.delay(Way(delay_ms=500))
    # More than TCP's first window, so that even a late reader cannot get it all in one read.
    row = across(workload="stream", size=1000, count=20, warmup=0, sender={"work": "5ms"}).row
    assert row["status"] == "degraded"
    assert "too short" in row["reason"]


@pytest.mark.idle
def test_a_stream_that_was_warmed_up_can_still_be_too_short(lab, across):
    lab.a.delay(LONG)
    row = across(workload="stream", duration="50ms", send_buffer="32 KiB").row
    assert (row["status"], "too_short" in codes(row)) == ("degraded", True)


def test_a_probe_waits_until_its_background_is_steady(lab, across, idle):
    lab.a.delay(Way(delay_ms=25, mbit_per_s=20))
    row = across(background={"workload": "stream"}, duration="1s").row
    assert went_well(row, *UNEVEN), row["reason"]
    assert row["warmed_ns"] > 400e6
    if idle:
        assert row["status"] == "ok", row["reason"]
        assert row["background_goodput_bps"] > 15e6


@pytest.mark.parametrize("start", [{}, {"warmup": 0}], ids=["warm", "cold"])
def test_a_flood_waits_for_a_path_of_over_a_second(lab, across, start):
    lab.a.delay(Way(delay_ms=1300))
    row = across(workload="flood", rate=300, count=60, **start).row
    assert counts(row, "received", "lost") == (60, 0)
    lab.a.delay(Way(delay_ms=3500))  # only a drain that follows the path would wait for this
    assert across(workload="flood", rate=300, count=60, drain="200ms", **start).row["status"] != "ok"


def test_a_timeout_that_was_not_set_follows_the_path(lab, across):
    lab.a.delay(Way(delay_ms=600))
    assert counts(across(transport="udp", count=2, warmup=0).row, "status", "received") == ("ok", 2)
    assert across(transport="udp", count=2, warmup=0, timeout="200ms").row["received"] == 0


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
def test_a_request_that_takes_longer_to_send_than_the_stall_timeout_is_no_stall(lab, across, workload):
    lab.a.delay(Way(mbit_per_s=1, queue_ms=6000))
    sizes = {"size": "450 kB", "response_size": 64}
    row = across(workload=workload, count=1, warmup=0, stall_timeout="3s", **sizes).row
    assert counts(row, "status", "received") == ("ok", 1)
    assert row["rtt_min_ns"] > 3.6e9


def test_a_result_that_is_still_arriving_is_no_silence(lab, across):
    slow = ("root", "tbf", "rate", "1500kbit", "burst", "16kb", "latency", "50ms")
    across(count=1, warmup=0)
    lab.a.run(tool("tc", "iproute2"), "qdisc", "add", "dev", "mgmt0", *slow)
    # The samples come to 1.6 MB, which outlasts the agent's deadline.
    row = across(workload="rpc", depth=100, count=40_000, warmup=0, stall_timeout="2s").row
    assert counts(row, "status", "samples_kept") == ("ok", 40_000)


def test_a_port_that_leads_to_another_server_is_named(lab, across):
    other = "import socket, sys; kept = socket.create_server(('', 7001)); sys.stdin.read()"
    rules = "add table ip nat; add chain ip nat in { type nat hook prerouting priority -100; }; "
    lab.b.run(tool("nft", "nftables"), rules + "add rule ip nat in tcp dport 7000 redirect to 7001")
    with lab.b.popen(sys.executable, "-c", other, stdin=subprocess.PIPE):
        wait_until(lambda: lab.b.listening(7001))
        row = across(port=7000, stall_timeout="1s").row
    assert row["status"] == "failed"
    assert "no connection reached the receiver on b within 1 s" in row["reason"]


@pytest.mark.idle
def test_a_capacity_search_over_tcp_is_not_held_to_what_a_short_path_needs(lab):
    lab.a.delay(Way(delay_ms=50))
    search = {"min_rate": 1000, "max_rate": 2000, "resolution": "50%"}
    scenario = socklab.Scenario(workload="paced", search=search, budget={"rtt_p90": "< 120ms"}, repetitions=1)
    trials = socklab.run(scenario, **lab.placement).trials
    assert (trials.rtt_p90_ns < 120e6).all()
    assert trials.rate.max() >= 1000
