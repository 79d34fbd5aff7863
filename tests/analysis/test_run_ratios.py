"""Verdicts between groups of runs, in seeded simulations. `pytest -s` prints the rates."""

import numpy as np
import pytest
from scipy import stats

from planted import heavy
from socklab.analysis.compare.designs import Evidence, OfRuns
from socklab.analysis.compare.verdicts import ratio_of
from socklab.analysis.statistics import ALPHA, Rules
from socklab.results.metrics import METRICS

P50, LOST = METRICS["rtt_p50"], METRICS["lost"]
RULES = Rules(ALPHA, 0.05, robust=False)
NOISES = {"normal": lambda rng, deviation, shape: rng.normal(0, deviation, shape), "heavy": heavy}


def ratio_of_runs(new, old, metric, rules):
    return ratio_of(OfRuns.of(new, old), metric, rules)


def groups(rng, noise, count, runs, between, level=1.0):
    """Runs of five trials. A run's trials share its own offset, and scatter by 3% about it."""
    offsets = NOISES[noise](rng, between, (count, runs, 1)) + NOISES[noise](rng, 0.03, (count, runs, 5))
    return (level * 20_000 * np.exp(offsets)).tolist()


def verdicts(new, old, rules=RULES):
    return np.array([ratio_of_runs(a, b, P50, rules).verdict for a, b in zip(new, old, strict=True)])


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("runs", [(2, 2), (3, 3), (5, 5), (2, 10)])
def test_runs_that_differ_only_by_their_own_noise_seldom_get_a_verdict(noise, runs):
    rng = np.random.default_rng(1)
    new, old = (groups(rng, noise, 1000, count, 0.10) for count in runs)
    false = np.isin(verdicts(new, old, Rules(ALPHA, 0.0, robust=False)), ["better", "worse"]).mean()
    print(f"{runs} runs, {noise} noise: {false:.1%} false verdicts")
    assert false <= 0.06  # 5%, and the error of 1,000 draws


def test_pooling_the_trials_of_such_runs_would_give_false_verdicts():
    rng = np.random.default_rng(1)
    new, old = (np.reshape(groups(rng, "normal", 300, 3, 0.10), (300, 15)).tolist() for _ in range(2))
    found = [ratio_of(Evidence(a, b), P50, RULES).verdict for a, b in zip(new, old, strict=True)]
    false = np.isin(found, ["better", "worse"]).mean()
    print(f"trials as the unit: {false:.1%} false verdicts")
    assert false > 0.3


@pytest.mark.parametrize("noise", NOISES)
def test_a_real_shift_is_found(noise):
    rng = np.random.default_rng(2)
    found = verdicts(groups(rng, noise, 500, 5, 0.05, level=1.2), groups(rng, noise, 500, 5, 0.05))
    print(f"20% slower, {noise} noise: found in {np.mean(found == 'worse'):.1%}")
    assert np.mean(found == "worse") > 0.9 and not np.isin(found, ["better", "same"]).any()


@pytest.mark.parametrize(
    ("new", "old", "equal_var"),
    [([13, 15, 19], [10, 10.5, 11], False), ([13, 13.1], [8, 9, 10, 11, 12, 13], True)],
)
def test_the_interval_is_the_wider_of_welchs_and_students(new, old, equal_var):
    ratio = ratio_of_runs([[v] * 3 for v in new], [[v] * 7 for v in old], P50, RULES)
    expected = stats.ttest_ind(np.log(new), np.log(old), equal_var=equal_var).confidence_interval()
    assert (ratio.interval.low, ratio.interval.high) == pytest.approx(np.exp(expected))
    assert ratio.interval.value == pytest.approx(ratio.operands.new / ratio.operands.old)


def test_a_run_with_more_trials_does_not_weigh_more():
    ratio = ratio_of_runs([[10] * 50, [40]], [[10], [10]], P50, RULES)
    assert ratio.operands.new == pytest.approx(20)


def test_runs_that_agree_by_chance_are_no_surer_than_their_trials():
    assert ratio_of_runs([[6, 24]] * 2, [[5, 20]] * 2, P50, RULES).verdict == "inconclusive"


def test_the_advised_number_of_runs_decides_the_verdict():
    def runs(level, count):
        spread = stats.zscore(np.arange(count), ddof=1) * 0.08
        return [[level * np.exp(offset)] for offset in spread]

    needed = ratio_of_runs(runs(110, 3), runs(100, 3), P50, RULES).needed
    found = [ratio_of_runs(runs(110, n), runs(100, n), P50, RULES).verdict for n in (needed - 1, needed)]
    assert found == ["inconclusive", "worse"]


@pytest.mark.parametrize(
    ("new", "old", "verdict", "figures"),
    [
        ([[0, 0]] * 2, [[0, 0]] * 2, "same", (0, 0)),
        ([[0, 0]], [[0, 0]] * 2, "inconclusive", (0, 0)),
        ([[0, 20], [9, 13], [12, 12]], [[0, 0]] * 3, "worse", (11, 0)),
        ([[0, 20]] * 2, [[0, 2]] * 2, "worse", (10, 1)),
    ],
)
def test_a_count_with_zeros_is_judged_by_the_mean_of_each_run(new, old, verdict, figures):
    ratio = ratio_of_runs(new, old, LOST, RULES)
    assert (ratio.verdict, ratio.operands[:2]) == (verdict, figures)
