"""Our figures from a log of sockperf whose round trips are known."""

import numpy as np
import pytest

import socklab
from socklab.drivers.sockperf.log import read_log
from socklab.drivers.sockperf.log_figures import figures


def log_of(delays_us, dropped=0, places=None):
    """A request leaves each millisecond, or at `places`. The last column is halved, as without --full-rtt."""
    lines = [
        f"{i}, {2.4 + ms / 1e3:.9f}, {2.4 + ms / 1e3 + us / 1e6:.9f}, {us / 2:.3f}\n"
        for i, (ms, us) in enumerate(zip(places or range(len(delays_us)), delays_us, strict=True))
    ]
    counts = f"SentMessages={len(lines) + dropped}; ReceivedMessages={len(lines)}"
    return (
        f"sockperf: [Valid Duration] RunTime=1.000 sec; {counts}\n"
        f"sockperf: # dropped messages = {dropped}; # duplicated messages = 0; # out-of-order messages = 0\n"
        f"packet, txTime(sec), rxTime(sec), latency(usec)\n{''.join(lines)}------\n"
    )


def trial_of(log, **settings):
    (case,) = socklab.Scenario(tool="sockperf", duration="200ms", **settings).cases()
    return figures(read_log(log), case.settings("sender")).concluded({})


def test_only_the_measured_time_counts_and_round_trips_are_whole():
    trial = trial_of(log_of([900] * 100 + [20, 40] * 100 + [900] * 100), warmup="500ms", max_samples=50)
    row = trial.row
    assert (row["status"], row["received"], trial.histograms["rtt"].count) == ("ok", 200, 200)
    assert (row["rtt_min_ns"], row["rtt_mean_ns"], row["rtt_max_ns"]) == (20_000, 30_000, 40_000)
    assert row["goodput_bps"] == pytest.approx(1000 * 64 * 8, rel=0.01)
    assert list(trial.samples["rtt_ns"]) == [20_000 + 20_000 * (n % 2) for n in trial.samples["sequence"]]
    assert (row["samples_kept"], trial.series["messages"].sum()) == (50, 200)


def test_the_jitter_is_the_mean_of_the_estimate_of_rfc_3550():
    delays = np.random.default_rng(1).integers(10, 90, 300)
    estimates = [0]
    for change in np.abs(np.diff(delays[:200])):
        estimates.append(estimates[-1] + (1000 * change - estimates[-1]) / 16)
    assert trial_of(log_of(delays)).row["jitter_rfc3550_ns"] == pytest.approx(np.mean(estimates[1:]))


def test_paced_has_a_service_time_and_no_round_trip():
    row = trial_of(log_of([30] * 300), workload="paced", rate=1000).row
    assert (row["status"], row["service_p50_ns"], row.get("rtt_p50_ns")) == ("ok", 30_000, None)
    assert (row["offered_per_s"], row["messages_per_s"]) == pytest.approx((1000, 1000))


def test_a_missed_rate_degrades_the_trial():
    row = trial_of(log_of([30] * 300), workload="paced", transport="udp", rate=2000).row
    assert (row["status"], row["lost"], row["warnings"][0]["code"]) == ("degraded", 0, "rate_missed")


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_replies_that_were_on_their_way_when_sockperf_stopped_are_not_lost(transport):
    log = log_of([200_000] * 600, dropped=150)
    row = trial_of(log, workload="paced", transport=transport, rate=1000).row
    assert (row["status"], row["sent"], row["lost"]) == ("ok", 200, 0)


def test_the_holes_in_the_measured_time_are_lost_and_a_late_sender_leaves_none():
    answered = [n for n in range(600) if n not in (20, 21, 22, 105, 150, 400)]
    places = [max(n, 130 + n / 1000) if n >= 100 else n for n in answered]
    log = log_of([200_000] * len(places), dropped=6 + 150, places=places)
    row = trial_of(log, workload="paced", transport="udp", rate=1000).row
    assert (row["status"], row["sent"], row["received"], row["lost"]) == ("degraded", 200, 195, 5)


def test_a_path_that_died_in_the_measured_time_is_not_ok():
    row = trial_of(log_of([150_000] * 100, dropped=500), workload="paced", transport="udp", rate=1000).row
    assert (row["status"], row["warnings"][0]["code"]) == ("degraded", "too_short")


def test_a_ping_pong_that_stopped_at_a_lost_datagram_has_failed():
    row = trial_of(log_of([30] * 50), transport="udp").row
    assert row["status"] == "failed" and "datagram is lost" in row["reason"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("------\n", "", "cut short"),
        ("ReceivedMessages=9", "ReceivedMessages=10", "9 of 10"),
        ("2.403030000", "x", "not a round trip"),
        ("2.403030000", "2.402000000", "backwards"),
    ],
)
def test_a_damaged_log_is_no_result(old, new, cause):
    with pytest.raises(ValueError, match=cause):
        read_log(log_of([30] * 9).replace(old, new))
