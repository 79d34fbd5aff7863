"""Verdicts from the pairs of slices, on a simulated machine with two speeds."""

import math
from statistics import median

import numpy as np
import pytest

from known_runs import stored, trial
from planted import in_memory
from socklab.analysis.compare.budgets import check_budgets
from socklab.analysis.compare.run_comparison import compare_within
from socklab.analysis.compare.slice_pairs import SlicedTrial, pair_of
from socklab.analysis.compare.stopping import too_wide
from socklab.analysis.summary import Summary
from socklab.results.histogram import Histogram

RUNS, ROUNDS, PASSES, MESSAGES = 20, 7, 400, 15
FAST_NS, SLOW = 10_000, 1.4
SWITCHES = 0.02  # the share of slices after which the speed changes
LUCK = 0.001  # of a process, for its whole life


def unchanged(delays, rng):
    return delays


def slower_by(factor):
    return lambda delays, rng: delays * factor


def one_round(rng, change, luck):
    """The trials of the cases a and b, which take turns in shuffled order."""
    slow = (rng.integers(2) + np.cumsum(rng.random(2 * PASSES) < SWITCHES)) % 2
    speeds = rng.permuted((SLOW**slow).reshape(PASSES, 2), axis=1).T
    scatter = rng.lognormal(0, 0.01, (2, PASSES, 1)) * rng.lognormal(0, 0.03, (2, PASSES, MESSAGES))
    a, b = FAST_NS * speeds[..., None] * scatter * rng.lognormal(0, luck, (2, 1, 1))
    return [
        SlicedTrial(dict(enumerate(np.median(delays, axis=1).tolist())), Histogram.of(delays.ravel()))
        for delays in (a, change(b, rng))
    ]


def simulated(seed, change=unchanged, *, pairs=True, again=False, luck=LUCK, rounds=ROUNDS):
    """With `again`, the baseline's own trials ran at another time than those beside b."""
    rng = np.random.default_rng(seed)
    cases, histograms = {"a": [], "b": []}, {"a": [], "b": []}
    for _ in range(rounds):
        beside, b = one_round(rng, change, luck)
        a = one_round(rng, unchanged, luck)[0] if again else beside
        for case, this, name, other in (("a", a, "b", b), ("b", b, "a", beside)):
            row = {f"rtt_p{p}_ns": this.round_trips.percentile_ns(p) for p in (50, 99)}
            cases[case].append(row | ({"slice_pairs": {name: pair_of(this, other)}} if pairs else {}))
            histograms[case].append(this.round_trips)
        if again:
            cases["b"][-1]["baseline_figures"] = {"rtt_p50_ns": beside.round_trips.percentile_ns(50)}
    run = in_memory(cases)
    run._histograms = {("rtt", n): each for n, each in enumerate(histograms["a"] + histograms["b"])}
    return run


def change_in(run, metric="rtt_p50", effect=0.05):
    (change,) = compare_within(run, metric, effect).changes
    return change


def half_width(changes):
    return median(math.sqrt(each.ci_high / each.ci_low) - 1 for each in changes)


def holding(changes, truth):
    return sum(each.ci_low <= truth <= each.ci_high for each in changes)


@pytest.mark.parametrize("again", [False, True])
def test_identical_cases_have_a_narrow_interval_that_holds_one(again):
    paired = [change_in(simulated(seed, again=again)) for seed in range(RUNS)]
    whole = [change_in(simulated(seed, again=again, pairs=False)) for seed in range(RUNS)]
    assert half_width(paired) < min(0.004, half_width(whole) / 2)
    assert holding(paired, 1) >= 18
    assert all(each.ratio == pytest.approx(each.value / each.against_value) for each in paired)


@pytest.mark.parametrize("again", [False, True])
def test_a_slowdown_of_three_half_widths_is_worse(again):
    found = [change_in(simulated(seed, slower_by(1.012), again=again), effect=0.004) for seed in range(RUNS)]
    assert sum(each.verdict == "worse" for each in found) >= 18
    assert holding(found, 1.012) >= 18


def test_the_ratio_is_the_quotient_of_the_figures_in_the_table():
    summary = Summary(simulated(0, slower_by(1.003)))
    a, b = (case.figure("rtt_p50_ns") for case in summary.cases)
    assert summary.cases[1].ratio("rtt_p50_ns") == b / a


def test_the_luck_of_a_process_stays_in_the_interval():
    found = [change_in(simulated(seed, luck=0.02)) for seed in range(RUNS)]
    assert half_width(found) > 0.015
    assert holding(found, 1) >= 18


def slow_in_some_slices(delays, rng):
    return delays * np.where(rng.random((PASSES, 1)) < 0.3, 2, 1)


def slow_in_some_messages(delays, rng):
    return delays * np.where(rng.random(delays.shape) < 0.3, 2, 1)


def slow_in_some_slices_of_some_rounds(delays, rng):
    return slow_in_some_slices(delays, rng) if rng.random() < 0.5 else delays


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize(
    "change", [slow_in_some_slices, slow_in_some_messages, slow_in_some_slices_of_some_rounds]
)
def test_a_case_whose_median_lies_in_another_mode_is_judged_by_its_whole_trials(change, again):
    for seed in range(4):
        paired, whole = (change_in(simulated(seed, change, again=again, pairs=p)) for p in (True, False))
        assert paired.verdict == whole.verdict
        assert paired.verdict != "same" or whole.ratio < 1.05
        assert paired.ci_high > 1.03  # most pairs of slices say 1


def test_a_tail_is_judged_by_its_whole_trials():
    def stalls(delays, rng):
        return delays * np.where(rng.random((PASSES, 1)) < 0.03, 5, 1)

    assert change_in(simulated(0, stalls), "rtt_p99").verdict == "worse"


@pytest.mark.parametrize("again", [False, True])
def test_relative_budgets_and_precision_rest_on_the_pairs(again):
    outcomes, precise = [], 0
    for seed in range(RUNS):
        run = simulated(seed, again=again)
        checks = [check_budgets(run.rows, "a", {"rtt_p50": f"< {x}x baseline"}, run) for x in (0.98, 1.02)]
        outcomes.append([check.outcome for (check,) in checks])
        precise += not too_wide(run.rows, "a", 0.004)
    assert outcomes.count(["broken", "met"]) >= 18
    assert precise >= 18


def test_trials_that_seldom_shared_a_pass_are_no_pair():
    round_trips = Histogram.of(range(1000, 2000))
    even, odd, every = (
        SlicedTrial(dict.fromkeys(passes, 1500.0), round_trips)
        for passes in (range(0, 20, 2), [0, *range(1, 20, 2)], range(20))
    )
    assert pair_of(even, odd) is None
    assert pair_of(even, every) == {"ratio": 1, "excess": 0}


def test_pairs_are_stored_as_they_were_written(tmp_path):
    pairs = {'a "b"': {"ratio": 1.002, "excess": -0.01}}
    run = stored(tmp_path, [trial("b", 0, slice_pairs=pairs), trial("b", 1)])
    assert [row["slice_pairs"] for row in run.rows] == [pairs, None]
