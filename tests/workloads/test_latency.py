"""Round trips against planted delays, and every latency figure against the trial's own samples."""

import time

import numpy as np
import pytest

from lab import wait_until
from lab.relays import relayed
from lab.taps import Tap, codes, counts, tcp_bytes_queued
from socklab.results.metrics import PERCENTILES


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_round_trips_agree_with_the_clock_of_a_relay_that_adds_5_ms_each_way(trial, local, transport):
    def forward(number, data):
        arrived.append(time.monotonic_ns())
        time.sleep(0.005)
        return [data]

    def back(number, data):
        time.sleep(0.005)
        released.append(time.monotonic_ns())
        return [data]

    arrived, released = [], []
    patience = {"timeout": "30s"} if transport == "udp" else {}
    with relayed(local, transport, forward, back) as host:
        done = trial(on=host, transport=transport, count=50, **patience)
    row, rtt_ns = done.row, done.samples["rtt_ns"]
    start_ns, end_ns = host.passed_ns["sender", "start"], host.passed_ns["sender", "result"]
    arrived, released = np.array(arrived[-50:]), np.array(released)  # TCP opens with a header
    # A round trip includes its time in the relay. It began after the previous reply left the relay, and
    # ended before the next request got there.
    assert (rtt_ns >= released - arrived).all()
    assert (rtt_ns <= np.append(arrived[1:], end_ns) - np.append(start_ns, released[:-1])).all()
    assert 10e6 <= row["rtt_min_ns"] <= row["rtt_p50_ns"] <= row["rtt_p90_ns"] <= row["rtt_max_ns"]
    assert counts(row, "rtt_p99_ns", "rtt_p999_ns", "jitter_p99_p50_ns") == (None, None, None)
    assert released[-1] - arrived[0] <= 50e9 / row["messages_per_s"] <= end_ns - start_ns


@pytest.mark.parametrize("role", ["receiver", "sender"])
def test_a_stall_of_either_end_shows_in_paced_latency(trial, local, role):
    def stall(tap, its_role, head):
        if (its_role, head["type"]) == (role, "heartbeat") and not stalls:
            with tap.stopped(role):
                began = time.monotonic_ns()
                if role == "receiver":  # 60 requests, though each counts twice until it is acknowledged
                    wait_until(lambda: tcp_bytes_queued(tap.port) >= 120 * 64)
                time.sleep(0.5)
                stalls.append(time.monotonic_ns() - began)

    stalls = []
    done = trial(on=Tap(local, stall), workload="paced", rate=1000, count=3000)
    row, samples = done.row, done.samples
    assert counts(row, "scheduled", "lost") == (3000, 0)
    # The 31st worst of 3,000 was due 30 ms into the stall. Timed from its send, it would not show the stall.
    assert row["rtt_p99_ns"] >= 0.99 * (stalls[0] - 31e6)
    assert row["rtt_p99_ns"] == pytest.approx(np.sort(samples["rtt_ns"])[-31], rel=0.004)
    lag_ns, service_ns = samples["send_lag_ns"], samples["rtt_ns"] - samples["send_lag_ns"]
    assert ((lag_ns if role == "sender" else service_ns) > 170e6).sum() >= 50
    assert row["send_lag_p99_ns" if role == "sender" else "service_p99_ns"] >= 170e6


@pytest.mark.parametrize("workload", ["pingpong", "paced", "connect"])
def test_every_figure_agrees_with_numpy_on_the_samples(trial, workload):
    done = trial(
        workload=workload, count=1500, warmup="10ms", **({"rate": 20_000} if workload == "paced" else {})
    )
    row, rtt = done.row, done.samples["rtt_ns"]
    assert list(done.samples["sequence"]) == list(range(1500))
    delays = {"rtt": rtt}
    if workload == "paced":
        delays |= {"send_lag": done.samples["send_lag_ns"], "service": rtt - done.samples["send_lag_ns"]}
    if workload == "connect":
        delays["connect"] = done.samples["connect_ns"]
        assert (delays["connect"] < rtt).all()
    for name, values in delays.items():
        assert counts(row, f"{name}_min_ns", f"{name}_max_ns") == (values.min(), values.max())
        assert row[f"{name}_mean_ns"] == pytest.approx(values.mean())
        for label, percent in PERCENTILES.items():
            exact = np.percentile(values, percent, method="inverted_cdf")
            assert row[f"{name}_{label}_ns"] == pytest.approx(exact, rel=0.004)

    low, median, high, tail = np.percentile(rtt, [25, 50, 75, 99], method="inverted_cdf")
    steps, estimates = np.abs(np.diff(rtt)), [0.0]
    for step in steps:
        estimates.append(estimates[-1] + (step - estimates[-1]) / 16)
    assert row["jitter_stddev_ns"] == pytest.approx(rtt.std(ddof=1))
    assert row["jitter_iqr_ns"] == pytest.approx(high - low, abs=0.008 * high)
    assert row["jitter_p99_p50_ns"] == pytest.approx(tail - median, abs=0.008 * tail)
    assert row["jitter_ipdv_ns"] == pytest.approx(steps.mean())
    assert row["jitter_rfc3550_ns"] == pytest.approx(np.mean(estimates[1:]))

    series = done.series
    assert row["received"] == series["messages"].sum()
    if (
        workload == "paced"
    ):  # the series lasts until the last reply, but the rate leaves out that reply's delay
        assert series["interval_ns"].sum() >= (done.samples["time_ns"] + rtt).max()
        assert row["elapsed_ns"] >= 1500 / 20_000 * 1e9
    else:
        assert row["elapsed_ns"] == series["interval_ns"].sum()
    assert np.nanmax(series["rtt_max_ns"]) == rtt.max()
    assert np.nansum(series["rtt_mean_ns"] * series["messages"]) == pytest.approx(rtt.sum())
    assert row["goodput_bps"] == pytest.approx(1500 * 64 * 8e9 / row["elapsed_ns"])


def test_the_histogram_holds_a_late_spike_that_the_capped_samples_may_miss(trial, local):
    def spike(number, data):
        replied.append(replied[-1] + len(data) // 16)
        if replied[-2] < 99_000 <= replied[-1]:
            time.sleep(0.3)
        return [data]

    replied = [0]
    with relayed(local, "tcp", back=spike) as host:
        done = trial(on=host, workload="rpc", size=16, depth=100, count=100_000, max_samples=1000)
    assert counts(done.row, "samples_kept", "samples_total") == (1000, 100_000)
    assert done.histograms["rtt"].count == 100_000
    assert done.histograms["rtt"].values_ns()[-1] >= 299e6
    assert "samples_capped" in codes(done.row)
    # A uniform choice: each tenth of the trial has about a hundred, give or take six standard deviations.
    assert np.bincount(done.samples["sequence"] // 10_000).tolist() == pytest.approx([100] * 10, abs=57)


def test_the_cap_on_samples_is_the_trials_however_many_send(trial):
    assert trial(senders=2, workload="rpc", threads=2, count=300, max_samples=101).row["samples_kept"] == 101


@pytest.mark.parametrize("engine", ["socket", "uring"])
def test_tcp_messages_count_the_same_in_single_bytes_and_joined(trial, local, needs, engine):
    needs(engine)

    def split(number, data):
        for byte in data:
            time.sleep(1e-5)
            yield bytes([byte])

    def join(number, data):
        waiting.extend(data)
        if len(waiting) == 4 * 21:
            yield bytes(waiting)
            waiting.clear()

    waiting = bytearray()
    shape = {"workload": "rpc", "engine": engine, "depth": 4, "size": 19, "response_size": 21, "verify": True}
    for back in (split, join):
        with relayed(local, "tcp", split, back) as host:
            row = trial(on=host, count=12, **shape).row
        assert counts(row, "status", "received", "bytes_sent", "bytes_received") == ("ok", 12, 228, 252)


@pytest.mark.parametrize(
    ("workload", "transport"), [("pingpong", "tcp"), ("flood", "udp"), ("stream", "tcp")]
)
def test_verify_finds_one_wrong_byte(trial, local, workload, transport):
    def corrupt(number, data):
        return (
            [data[:-1] + bytes([data[-1] ^ 1])] if len(data) % 1000 in (0, 16) and len(data) > 16 else [data]
        )

    with relayed(local, transport, corrupt) as host:
        row = trial(on=host, workload=workload, transport=transport, size=1000, count=5, verify=True).row
    assert row["status"] == "failed"
    assert "corrupted" in row["reason"]


def test_the_warm_up_is_in_no_figure(trial, local):
    def slow_while_warm(number, data):
        if not data[7] & 1:  # the header's flag for the measured phase
            time.sleep(1.1)
            warm[number] = time.monotonic_ns()
        return [data]

    warm = {}
    with relayed(local, "udp", slow_while_warm) as host:
        row = trial(on=host, transport="udp", warmup="1s", count=20, timeout="30s").row
    assert counts(row, "sent", "received") == (20, 20)
    assert list(warm) == [0]
    assert row["rtt_max_ns"] < row["elapsed_ns"] < host.passed_ns["sender", "result"] - warm[0]


def test_uniform_sends_are_evenly_spaced_also_over_threads(trial):
    done = trial(workload="paced", rate=5000, threads=2, count=500)
    assert set(np.diff(done.samples["time_ns"])) == {200_000}
    assert sorted(done.samples["flow"]) == [0] * 250 + [1] * 250


def test_poisson_gaps_are_exponential(trial):
    gaps = np.diff(trial(workload="paced", rate=20_000, arrivals="poisson", count=4000).samples["time_ns"])
    assert (gaps.mean(), gaps.std(), np.median(gaps)) == pytest.approx(
        (50e3, 50e3, 50e3 * np.log(2)), rel=0.15
    )


@pytest.mark.parametrize(
    "overload",
    [
        {"transport": "tcp", "work": "1ms"},
        {"transport": "shm", "work": "1ms"},
        {"transport": "udp", "sender": {"work": "1ms"}, "timeout": "30s"},
        {"transport": "udp", "sender": {"work": "1ms"}, "workload": "flood", "drain": "30s"},
    ],
    ids=["tcp", "shm", "udp", "flood"],
)
def test_an_overloaded_trial_ends_on_time_and_says_what_it_reached(trial, overload, roomy):
    if overload["transport"] == "udp":
        overload = overload | {"recv_buffer": roomy}
    row = trial(**{"workload": "paced", "rate": 1_000_000, "duration": "1s"} | overload).row
    assert counts(row, "status", "scheduled", "unsent") == ("degraded", 10**6, 10**6 - row["sent"])
    assert "rate_missed" in codes(row)
    assert f"{row['unsent']:,} unsent" in row["reason"]
    # The whole schedule would take 1,000 s. At most half a second's worth is left to answer at the end.
    assert 0 < row["received"] == row["sent"] - (row.get("lost_overflow") or 0)
    assert row["sent"] <= 1000 + 500 + 64


def test_a_sender_that_never_caught_up_is_not_told_to_raise_its_rate(trial):
    row = trial(workload="paced", rate=1000, warmup="100ms", duration="100ms", sender={"work": "500ms"}).row
    assert counts(row, "status", "sent", "unsent") == ("failed", 0, 100)
    assert row["reason"].endswith("lower rate")


def test_a_receiver_that_falls_behind_misses_the_rate_though_all_was_sent(trial):
    row = trial(workload="paced", rate=1000, count=50, work="4ms").row
    assert counts(row, "status", "sent", "unsent") == ("degraded", 50, 0)
    assert "rate_missed" in codes(row)
    assert row["rtt_max_ns"] >= 150e6


def test_a_rate_that_is_easily_kept_is_ok(trial):
    row = trial(workload="paced", rate=0.4, duration="5s").row
    assert counts(row, "status", "scheduled", "sent", "offered_per_s") == ("ok", 2, 2, 0.4)
