import numpy as np
import pytest

from socklab.builder import ResultBuilder
from socklab.figures.recent_load import RecentLoad
from socklab.results.findings import failed
from socklab.results.histogram import Histogram
from socklab.results.trial import Trial

ROW = {"elapsed_ns": 10**9, "sender_host": "a", "receiver_host": "b"}
LOADED = {"sender_cpu_percent": 30, "receiver_cpu_percent": 30, "receiver_host_busy_percent": 65}


def noise_warnings(trial, recent=None, findings=()):
    builder = ResultBuilder({})
    builder.add_figures(trial)
    builder.add(*findings)
    return builder.build(recent or RecentLoad()).row["warnings"]


def codes(row=None, rtt=None, kernels=(), **series):
    roles = [{"role": r, "kernel_id": k} for r, k in zip(("sender", "receiver"), kernels, strict=False)]
    histograms = {} if rtt is None else {"rtt": Histogram.of(rtt)}
    found = noise_warnings(Trial(ROW | (row or {}), roles, histograms=histograms, series=series))
    assert all(warning["cause"] and warning["remedy"] for warning in found)
    return [warning["code"] for warning in found]


@pytest.mark.parametrize(
    ("row", "kernels", "expected"),
    [
        ({"receiver_host_steal_percent": 12}, "", ["steal"]),
        ({"receiver_host_steal_percent": 1}, "", []),
        ({"receiver_host_steal_percent": 12, "elapsed_ns": 10**7}, "", []),
        (LOADED, "xy", ["other_load"]),
        (LOADED, "xx", []),
        (LOADED | {"receiver_host_softirq_percent": 20}, "xy", []),
        (LOADED | {"background": "stream"}, "xy", []),
    ],
)
def test_load_that_is_not_ours_is_named(row, kernels, expected):
    assert codes(row, kernels=kernels) == expected


def test_a_failed_trial_is_not_judged():
    trial = Trial(ROW | {"receiver_host_steal_percent": 12})
    assert noise_warnings(trial, findings=[failed("no_answer", "it broke")]) == []


def warned_trials(length_ms, others_ms):
    recent, row = RecentLoad(), ROW | {"elapsed_ns": length_ms * 10**6}
    agent = {"role": "sender", "host": "a", "cpus_watched_ns": length_ms * 10**6}
    trials = (Trial(row, [agent | {"cpus_other_ns": ms * 10**6}]) for ms in others_ms)
    return [[each["code"] for each in noise_warnings(trial, recent)] == ["other_load"] for trial in trials]


def test_short_trials_are_judged_together():
    assert warned_trials(200, [136] * 3) == [True] * 3
    assert warned_trials(30, [20] * 6) == [False] * 3 + [True] * 3
    assert not any(warned_trials(30, [10, -10, 20, -10] * 20))  # the rounding of ticks
    assert warned_trials(200, [0] * 100 + [136] * 2)[-1]
    assert warned_trials(500, [400, 0]) == [True, False]


def test_drift_is_a_lasting_move_and_not_a_spike():
    assert codes(rtt_mean_ns=np.linspace(10_000, 20_000, 10)) == ["drift"]
    assert codes(messages=np.linspace(2000, 1000, 10), interval_ns=np.full(10, 10**8)) == ["drift"]
    assert codes(rtt_mean_ns=[10_000] * 9 + [90_000]) == []
    assert codes(messages=[1000] * 9 + [100], interval_ns=[10**8] * 9 + [10**7]) == []
    assert codes(rtt_mean_ns=[np.nan] * 10, messages=[0] * 10, interval_ns=[0] * 10) == []


def test_two_modes_need_a_valley_and_a_share_each():
    rng = np.random.default_rng(1)
    fast, slow = rng.normal(10_000, 500, 6000), rng.normal(25_000, 1500, 4000)
    assert codes(rtt=[*fast, *slow]) == ["two_modes"]
    assert codes(rtt=[*fast, *slow[:200]]) == []
    assert codes(rtt=[200] * 500 + [300] * 500) == []


def test_a_steady_trial_with_a_heavy_tail_is_seldom_warned_of():
    rng = np.random.default_rng(2)
    warned = 0
    for spread in rng.uniform(0.02, 1, 300):
        rtt = 10_000 * (1 + rng.lognormal(0, spread, 1000) + rng.pareto(2, 1000) * spread)
        warned += bool(codes(rtt=rtt, rtt_mean_ns=rtt.reshape(10, -1).mean(axis=1)))
    assert warned <= 3
