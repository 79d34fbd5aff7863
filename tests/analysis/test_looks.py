"""Seeded simulations of runs that look at a budget after every round. `pytest -s` prints their rates."""

import numpy as np
import pytest

from planted import heavy, in_memory
from socklab.analysis.compare.budgets import check_run
from socklab.analysis.compare.looks import alpha_of_look
from socklab.analysis.compare.run_comparison import compare_within
from socklab.analysis.compare.stopping import FEWEST_ROUNDS
from socklab.analysis.statistics import ALPHA, Estimate

NOISES = {
    "normal": lambda rng, shape: rng.normal(0, 1, shape),
    "heavy": lambda rng, shape: heavy(rng, 1, shape),
    "stalls on both sides": lambda rng, shape: rng.exponential(1, shape) - rng.exponential(1, shape),
}
LOOKING = {"until_decided": {"time_budget": "600s", "prolonged": True}}


def ever_decided(values, alpha_of):
    """The share of the runs, one in each row, whose interval excludes zero at some look."""
    counts = np.arange(1, values.shape[1] + 1)[FEWEST_ROUNDS - 1 :]
    sums, squares = (each.cumsum(axis=1)[:, FEWEST_ROUNDS - 1 :] for each in (values, values**2))
    errors = np.sqrt((squares - sums**2 / counts) / (counts - 1) / counts)
    quantiles = np.array([Estimate(0, 1, count - 1).margin(alpha_of(count)) for count in counts.tolist()])
    return (np.abs(sums / counts) > quantiles * errors).any(axis=1).mean()


@pytest.mark.parametrize("noise", NOISES)
def test_all_looks_together_give_no_more_false_verdicts_than_a_single_one(noise):
    values = NOISES[noise](np.random.default_rng(1), (6000, 400))
    spent, plain = ever_decided(values, alpha_of_look), ever_decided(values, lambda count: ALPHA)
    print(f"{noise}: {spent:.1%} false verdicts, and {plain:.1%} with plain intervals")
    assert spent <= ALPHA and plain > 5 * ALPHA


def test_the_looks_of_a_very_long_run_stay_within_that_rate():
    rng = np.random.default_rng(2)
    rate = np.mean([ever_decided(rng.normal(0, 1, (1000, 2000)), alpha_of_look) for _ in range(8)])
    print(f"2,000 rounds: {rate:.1%} false verdicts")
    assert rate <= ALPHA


@pytest.mark.parametrize("bound", ["< 20.3us", "< 1.015x baseline"])
def test_only_a_run_that_looked_has_the_wider_intervals(bound):
    cases = {"a": [20_000] * 7, "b": [20_000 + 250 * (-1) ** n for n in range(7)]}
    plain, looked = (check_run(in_memory(cases, **keys), {"rtt_p50": bound})[-1] for keys in ({}, LOOKING))
    assert (plain.outcome, looked.outcome) == ("met", "inconclusive")
    assert looked.low < plain.low < plain.high < looked.high


def test_the_verdicts_of_a_run_are_widened_only_if_a_budget_prolonged_it():
    cases = {"a": [20_000] * 12, "b": [20_000 + 250 * (-1) ** n for n in range(12)]}
    at_once = {"until_decided": {"time_budget": "600s", "prolonged": False}}
    plain, clear, prolonged = (
        compare_within(in_memory(cases, **keys)).changes[0].ci_high for keys in ({}, at_once, LOOKING)
    )
    assert plain == clear < prolonged
