import pytest

import socklab
from planted import rows_of, store
from socklab.analysis.compare.budgets import check_budgets, require
from socklab.analysis.compare.stopping import too_wide

STEADY = [20_000, 20_200, 19_800, 20_100, 19_900]
UNSUPPORTED = {"status": "unsupported", "reason": "no io_uring"}


def check(trials, **budget):
    (found,) = check_budgets(rows_of({"a": trials}), "a", budget)
    return found


@pytest.mark.parametrize(
    ("trials", "bound", "outcome", "broken"),
    [
        (STEADY, "< 50us", "met", False),
        (STEADY, "< 10us", "broken", True),
        (STEADY, "> 10us", "met", False),
        (STEADY, "< 20.1us", "inconclusive", False),
        (STEADY, "< 19.9us", "inconclusive", True),
        ([20_000, 60_000], "< 10us", "broken", True),
        ([20_000], "< 10us", "inconclusive", True),
        ([20_000] * 3, "<= 20us", "met", False),
        ([20_000] * 3, "< 20us", "broken", True),
    ],
)
def test_the_figure_decides_and_the_interval_says_how_surely(trials, bound, outcome, broken):
    found = check(trials, rtt_p50=bound)
    assert (found.outcome, found.broken) == (outcome, broken)


def test_one_lost_message_breaks_a_budget_of_none():
    found = check([{"lost": n} for n in (0, 0, 1, 0)], lost="== 0")
    assert found.outcome == "broken" and "is 1 (worst trial" in str(found)
    assert check([{"lost": 0}] * 3, lost="<= 0").outcome == "met"


@pytest.mark.parametrize(
    "trials", [STEADY, [{"rtt_p999_ns": 5}, {}], [{"status": "failed", "rtt_p999_ns": 5}]]
)
def test_a_budget_on_a_metric_without_samples_is_broken(trials):
    found = check(trials, rtt_p999="< 1s")
    assert found.broken and "has no figure" in str(found)


def test_a_relative_budget_is_held_round_by_round():
    base = [10_000, 30_000, 12_000, 50_000]
    rows = rows_of({"base": base, "near": [v * 1.05 for v in base], "far": [v * 1.2 for v in base]})
    checks = check_budgets(rows, "base", {"rtt_p50": "< 1.1x baseline"})
    assert [(c.case, c.outcome) for c in checks] == [("near", "met"), ("far", "broken")]
    assert "1.20×" in str(checks[1])


@pytest.mark.parametrize("cases", [{"base": STEADY}, {"base": [UNSUPPORTED], "other": STEADY}])
def test_a_relative_budget_with_nothing_to_relate_is_broken(cases):
    (found,) = check_budgets(rows_of(cases), "base", {"rtt_p50": "< 2x baseline"})
    assert found.broken


def test_require_shows_figure_interval_budget_and_folder(tmp_path):
    run = store(tmp_path, {"fast": STEADY, "slow": [3 * v for v in STEADY], "absent": [UNSUPPORTED]})
    with pytest.raises(socklab.BudgetError) as caught:
        require(run, {"rtt_p50": "< 50us"})
    assert str(caught.value).splitlines() == [
        "slow: rtt_p50 is 60.0 µs (all messages, 95% interval 59.4 µs to 60.6 µs), "
        "which breaks the budget < 50us",
        f"run: {run.folder}",
    ]
    assert [c.case for c in require(run, {"rtt_p50": "< 50us"}, case="fast")] == ["fast"]
    with pytest.warns(UserWarning, match="inconclusive"):
        require(run, {"rtt_p50": "< 20.1us"}, case="fast")
    with pytest.raises(socklab.BudgetError, match="no io_uring"):
        require(run, {"rtt_p50": "< 50us"}, case="absent")
    with pytest.raises(socklab.InputError, match="needs a budget"):
        require(run, {})


def test_require_does_not_pass_on_the_trials_that_survived(tmp_path):
    run = store(tmp_path, {"a": [*STEADY, {"status": "failed", "reason": "it stalled"}]})
    with pytest.raises(AssertionError, match="1 of 6 trials failed: it stalled"):
        require(run, {"rtt_p50": "< 1s"})


@pytest.mark.parametrize(
    ("cases", "enough"),
    [
        ({"a": STEADY}, True),
        ({"a": STEADY[:4]}, False),
        ({"a": [1, 2, 3, 4, 5]}, False),
        ({"a": [1, 2, 3, 4, 5], "b": [9, 18, 27, 36, 45]}, True),
        ({"a": STEADY, "b": STEADY, "c": [1, 2, 3, 4, 5]}, False),
        ({"a": [UNSUPPORTED], "b": STEADY}, True),
    ],
)
def test_repeating_ends_once_every_measured_case_is_narrow(cases, enough):
    assert (not too_wide(rows_of(cases), "a", 0.05)) is enough
