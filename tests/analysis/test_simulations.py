"""The error rates that docs/comparing.md and docs/nightly.md promise. `pytest -s` prints them."""

import math

import numpy as np
import pytest

import planted
from planted import heavy, nights_of
from socklab.analysis.compare.run_comparison import compare_between, compare_within
from socklab.analysis.compare.stopping import too_wide
from socklab.analysis.history.series import level_of
from socklab.analysis.history.shifts import find_shifts

NOISES = {
    "normal": lambda rng, deviation, shape: rng.normal(0, deviation, shape),
    "heavy": heavy,
    "stalls": lambda rng, deviation, shape: (rng.exponential(1, shape) - 1) * deviation,
}


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def in_memory(figures, **about):
    return planted.in_memory({f"case{n}": trials for n, trials in enumerate(figures.tolist())}, **about)


def drifting(rng, noise, cases, rounds, deviation=0.05):
    """Each round is 15% from the one before, for all cases alike: three times the noise of a trial."""
    drift = np.cumsum(heavy(rng, 0.15, rounds))
    return 20_000 * np.exp(drift + NOISES[noise](rng, deviation, (cases, rounds)))


def calls(comparison):
    return [change.verdict for change in comparison.changes if change.verdict in ("better", "worse")]


def share(name, outcomes):
    print(f"\n{name}: {np.mean(outcomes):.1%} of {len(outcomes)}")
    return np.mean(outcomes)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("cases", "rounds", "deviation"), [(2, 10, 0.05), (2, 3, 0.05), (12, 7, 0.2)])
def test_equal_cases_are_seldom_called_different(rng, noise, cases, rounds, deviation):
    runs = (in_memory(drifting(rng, noise, cases, rounds, deviation)) for _ in range(3000 // cases))
    metrics = "rtt_p50" if rounds == 10 else None
    assert share("false verdicts", [bool(calls(compare_within(run, metrics))) for run in runs]) <= 0.05


@pytest.mark.parametrize("noise", NOISES)
def test_a_shift_of_ten_percent_is_found_in_ten_rounds(rng, noise):
    runs = (in_memory(drifting(rng, noise, 2, 10) * [[1], [1.1]]) for _ in range(1500))
    assert share("found", [calls(compare_within(run, "rtt_p50")) == ["worse"] for run in runs]) >= 0.9


@pytest.mark.parametrize(
    ("factor", "verdicts", "least"), [(1, [], 0.95), (1.1, ["worse"], 0.9), (1 / 1.1, ["better"], 0.9)]
)
def test_the_rates_hold_for_figures_of_merged_histograms(rng, factor, verdicts, least):
    runs = (
        in_memory(drifting(rng, "heavy", 2, 10) * [[1], [factor]], spread=planted.SPREAD) for _ in range(500)
    )
    assert share("right", [calls(compare_within(run, "rtt_p50")) == verdicts for run in runs]) >= least


def test_the_interval_holds_the_true_ratio(rng):
    runs = (in_memory(drifting(rng, "normal", 2, 7) * [[1], [1.3]]) for _ in range(2000))
    changes = [compare_within(run, "rtt_p50").changes[0] for run in runs]
    assert 0.935 <= share("covered", [c.ci_low <= 1.3 <= c.ci_high for c in changes]) <= 0.965


@pytest.mark.parametrize("precision", [0.05, 0.08, 0.15])
def test_repeating_until_narrow_does_not_inflate_false_alarms(rng, precision):
    alarms = []
    for _ in range(600):
        figures = drifting(rng, "normal", 2, 60)
        rows = sorted(in_memory(figures).rows, key=lambda row: row["repetition"])
        for row in rows:  # a workload with one headline metric has no correction to lend it a margin
            row |= {"workload": "flood", "messages_per_s": row["rtt_p50_ns"]}
        rounds = next(n for n in range(3, 61) if not too_wide(rows[: 2 * n], "case0", precision))
        run = in_memory(figures[:, :rounds], scenario={"precision": precision})
        (change,) = compare_within(run, "rtt_p50", effect=0).changes
        assert change.ci_high / change.ratio <= 1 + precision + 1e-9
        alarms.append(change.verdict != "inconclusive")
    assert share("false alarms", alarms) <= 0.05


def test_a_slowdown_of_every_case_alike_is_worse_between_runs(rng):
    found = []
    for _ in range(200):
        old, new = nights_of(rng, 2, cases=4)
        comparison = compare_between(in_memory(old), in_memory(new * 2, night=1), "rtt_p50")
        assert comparison.regressed
        found += [change.verdict == "worse" for change in comparison.changes]
    assert share("cases found worse", found) >= 0.95


def series_of(figures):
    medians, errors = zip(*map(level_of, figures.tolist()), strict=True)
    return [math.log(median) for median in medians], list(errors)


def alarms_on_any_night(values, errors, family=1):
    """As the job sees a history: each night with only the nights before it, in either direction."""
    return any(find_shifts(values[:n], errors[:n], family=family) for n in range(2, len(values) + 1))


def test_flat_histories_seldom_alarm_on_any_of_sixty_nights(rng):
    histories = (series_of(nights_of(rng, 60)[:, 0]) for _ in range(200))
    assert share("alarmed", [alarms_on_any_night(*series) for series in histories]) <= 0.05


def test_many_cases_with_shared_drift_seldom_show_a_step(rng):
    alarmed = []
    for _ in range(200):
        figures = nights_of(rng, 60, cases=8)
        alarmed.append(any(find_shifts(*series_of(figures[:, case]), family=8) for case in range(8)))
    assert share("alarmed", alarmed) <= 0.05


@pytest.mark.parametrize(("deviation", "memory"), [(0.02, 0.7), (0.1, 0), (0.2, 0)])
def test_a_wandering_or_wild_machine_seldom_shows_a_step(rng, deviation, memory):
    alarmed = []
    for _ in range(200):
        drift = rng.normal(0, deviation, 60)
        for night in range(1, 60):
            drift[night] = memory * drift[night - 1] + math.sqrt(1 - memory**2) * drift[night]
        alarmed.append(
            bool(find_shifts(*series_of(nights_of(rng, 60, drift=0)[:, 0] * np.exp(drift)[:, None])))
        )
    assert share("alarmed", alarmed) <= 0.05


@pytest.mark.parametrize("factor", [1.15, 1 / 1.15])
def test_a_step_of_fifteen_percent_is_placed_within_a_night(rng, factor):
    placed = []
    for first in rng.integers(10, 50, 200):
        figures = nights_of(rng, 60)[:, 0]
        figures[first:] *= factor
        placed.append([abs(step.first - first) <= 1 for step in find_shifts(*series_of(figures))] == [True])
    assert share("placed", placed) >= 0.95


def open_on_each_night(values, first):
    found = (find_shifts(values[:nights]) for nights in range(first + 1, len(values) + 1))
    return [any(step.after > step.before and not step.recovered for step in steps) for steps in found]


@pytest.mark.parametrize("noise", [0.01, 0.02])
def test_a_slow_decline_is_found_and_its_alarm_stays(rng, noise):
    for _ in range(12):
        values = np.r_[np.zeros(10), 0.01 * np.arange(1, 41)] + rng.normal(0, noise, 50)
        alarms = open_on_each_night(values.tolist(), 10)
        assert True in alarms[:20] and all(alarms[alarms.index(True) :])


def test_a_decline_too_slow_to_show_within_the_window_is_found(rng):
    declines = (np.linspace(0, 0.15, 365) + rng.normal(0, 0.02, 365) for _ in range(20))
    assert all(open_on_each_night(values.tolist(), 364) == [True] for values in declines)


def test_a_flat_year_seldom_ends_with_an_alarm(rng):
    years = (series_of(nights_of(rng, 365)[:, 0]) for _ in range(100))
    found = ([s for s in find_shifts(*year) if s.after > s.before and not s.recovered] for year in years)
    assert share("alarmed", [bool(steps) for steps in found]) <= 0.02


@pytest.mark.parametrize("nights", [2, 6, 30])
def test_a_slowdown_of_thirty_percent_shows_on_its_first_night(rng, nights):
    found = []
    for _ in range(200):
        figures = nights_of(rng, nights)[:, 0]
        figures[-1] *= 1.3
        found.append([step.after > step.before for step in find_shifts(*series_of(figures))] == [True])
    assert share("found", found) >= 0.85


def test_what_follows_a_regression_that_comes_and_goes_is_a_step_of_its_own(rng):
    swings = [1] * 12 + [1.3, 1] * 6
    for later in ([1.3] * 25, [2] * 3) * 10:
        steps = find_shifts((np.log(swings + later) + rng.normal(0, 0.01, 24 + len(later))).tolist())
        assert [(s.first, s.recurring, s.recovered) for s in steps] == [(12, True, False), (24, False, False)]
