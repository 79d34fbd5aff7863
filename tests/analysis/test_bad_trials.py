"""A trial that failed, has no figure, was degraded or stalled never makes a verdict better."""

import pytest
from click.testing import CliRunner

import socklab
from known_runs import spread, stored, trial
from planted import rows_of, store
from socklab.analysis.compare.budgets import check_budgets, check_run
from socklab.cli import cli

NOISE = [1.0, 1.01, 0.99, 1.005, 0.995, 1.01, 0.99]
QUIET = [20_000 * factor for factor in NOISE]
FAILED = {"status": "failed", "reason": "the receiver died"}
NO_TAIL = {"rtt_p50_ns": 20_000, "rtt_p99_ns": None}


def degraded(rtt_ns, code="messages_lost"):
    warning = {"code": code, "cause": "it went wrong", "remedy": ""}
    return {"status": "degraded", "reason": "it went wrong", "warnings": [warning], "rtt_p50_ns": rtt_ns}


def scaled(factor, values=QUIET):
    return [factor * value for value in values]


def within(out, base, case, metric="rtt_p50"):
    return socklab.compare(store(out, {"base": base, "case": case}).folder, metrics=metric).changes[0]


def between(out, old, new, metric="rtt_p50"):
    folders = store(out, {"a": old}).folder, store(out, {"a": new}, night=1).folder
    return socklab.compare(*folders, metrics=metric).changes[0]


def check(trials, **budget):
    (found,) = check_budgets(rows_of({"a": trials}), "a", budget)
    return found


def test_trials_without_a_percentile_are_named_and_fail_the_comparison(tmp_path):
    frozen = [NO_TAIL if number in (2, 5) else value for number, value in enumerate(QUIET)]
    old, new = store(tmp_path, {"a": QUIET}).folder, store(tmp_path, {"a": frozen}, night=1).folder
    p50, p99 = socklab.compare(old, new, effect="100%").changes
    assert (p50.verdict, p99.verdict) == ("same", "inconclusive")
    assert "rtt_p99 has no value in trials 2 and 5 of the newer run" in p99.note
    assert CliRunner().invoke(cli, ["compare", str(old), str(new)]).exit_code == 1
    backwards = socklab.compare(new, old, effect="100%")
    assert (backwards.changes[1].verdict, backwards.failures) == ("inconclusive", [])


@pytest.mark.parametrize("compare", [within, between])
@pytest.mark.parametrize("bad", [FAILED, NO_TAIL])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "inconclusive"), (0.5, "inconclusive"), (2, "worse")])
def test_the_trials_that_are_left_can_only_be_worse(tmp_path, compare, bad, factor, verdict):
    assert compare(tmp_path, QUIET, [*scaled(factor)[:6], bad], "rtt_p99").verdict == verdict


@pytest.mark.parametrize("compare", [within, between])
def test_degraded_trials_neither_win_nor_hide_a_loss(tmp_path, compare):
    assert compare(tmp_path / "all", QUIET, [*map(degraded, scaled(0.5))]).verdict == "inconclusive"
    hiding = [*scaled(2)[:4], *map(degraded, scaled(0.5)[4:])]
    assert compare(tmp_path / "some", QUIET, hiding).verdict == "worse"
    capped = [degraded(value, "buffer_capped") for value in scaled(0.5)]
    assert compare(tmp_path / "capped", QUIET, capped).verdict == "better"
    assert compare(tmp_path / "one", QUIET, [*scaled(0.5)[:6], degraded(10_000)]).verdict == "better"


@pytest.mark.parametrize("compare", [within, between])
def test_a_stalled_trial_does_not_rescue_a_regression(tmp_path, compare):
    found = compare(tmp_path / "new", QUIET, [*scaled(2)[:5], 2_000_000, 900_000])
    assert found.verdict == "worse" and 1 < found.ci_low < found.ratio
    found = compare(tmp_path / "old", [*QUIET[:6], 2_000_000], scaled(2))
    # The stalled trial's messages raise the baseline's median by 4%.
    assert (found.verdict, found.ratio) == ("worse", pytest.approx(2 / 1.04, rel=0.01))
    assert found.ci_low < 2 <= found.ci_high
    assert compare(tmp_path / "alone", QUIET, [*QUIET[:6], 2_000_000]).verdict == "inconclusive"


def test_losses_in_every_trial_are_worse_than_none_however_they_scatter(tmp_path):
    old, new = ([{"lost": n} for n in counts] for counts in ([0] * 5, [500, 100, 30_000, 20, 900]))
    assert between(tmp_path, old, new, "lost").verdict == "worse"


def test_a_case_is_not_better_while_its_table_is_worse(tmp_path):
    def trials(case, means):
        return [trial(case, n, spread(mean)) for n, mean in enumerate(means)]

    run = stored(tmp_path, [*trials("a", [20_000] * 20), *trials("b", [5000] * 19 + [100_000])])
    p50, p99 = socklab.compare(run.folder).changes
    assert (p50.verdict, p99.verdict) == ("better", "inconclusive")
    assert p99.ratio == pytest.approx(4.36, abs=0.005) and p99.ci_low < 1 and "typical trial" in p99.note


def test_a_budget_is_not_met_while_the_table_breaks_it(tmp_path):
    run = stored(tmp_path, [trial("a", n, spread(100_000 if n == 3 else 10_000)) for n in range(7)])
    (found,) = check_run(run, {"rtt_p99": "< 50us"})
    assert found.broken and found.value == socklab.load(run.folder).summary()["rtt_p99_ns"][0]


@pytest.mark.parametrize(
    ("column", "values", "bound", "figure"),
    [
        ("rtt_max_ns", [303e6, 1801e6, 303e6, 304e6, 1669e6, 303e6, 302e6], "< 600ms", 1801e6),
        ("dequeue_min", [8, 8, 1, 8, 8], ">= 4", 1),
        ("lost", [1, 1, 1, 1, 9996], "< 100", 2000),
        ("loss_ratio", [1e-6, 1e-6, 1e-6, 0.399997], "< 0.1%", 0.1),
        ("received", [100, 300, 0, 400], "== 200", 0),
        ("goodput_bps", [1e9, 1e9, 1e9, 0], ">= 500 Mbit/s", 0),
        ("sender_throttled_ns", [1, 1, 1, 4e9], "< 1ms", 1e9),
    ],
)
def test_averaging_does_not_hide_a_bad_trial_from_a_budget(column, values, bound, figure):
    found = check([{column: value} for value in values], **{column: bound})
    assert (found.broken, found.value) == (True, pytest.approx(figure))


def test_a_budget_on_loss_is_held_against_the_figure_of_the_table():
    trials = [{"sent": 100, "loss_ratio": 0.5}, {"sent": 900, "loss_ratio": 0}]
    assert check(trials, loss_ratio="< 1%").value == pytest.approx(0.05)


def test_a_late_reply_breaks_a_bound_on_the_greatest_round_trip():
    trials = [{"rtt_max_ns": 300e6, "late": late, "timeout_ns": 10**9} for late in (0, 1, 0)]
    assert check(trials, rtt_max="< 600ms").broken
    assert not check(trials[::2], rtt_max="< 600ms").broken


def test_a_budget_is_not_met_by_failed_or_degraded_trials():
    assert "trial 7 failed" in str(found := check([*QUIET, FAILED], rtt_p50="< 1s")) and found.broken
    assert check([*QUIET[:4], *[degraded(2000)] * 3], rtt_p50="< 15us").broken
    assert check([degraded(2000)] * 3, rtt_p50="< 15us").outcome == "inconclusive"


def test_a_relative_budget_leaves_out_no_round_and_no_extreme():
    rows = rows_of({"base": [*QUIET[:6], NO_TAIL], "case": [*QUIET[:6], 900_000]})
    assert check_budgets(rows, "base", {"rtt_p99": "< 1.1x baseline"})[0].broken
    maxima = {"base": [300] * 7, "case": [300] * 6 + [1800]}
    rows = rows_of({case: [{"rtt_max_ns": value} for value in maxima[case]] for case in maxima})
    assert check_budgets(rows, "base", {"rtt_max": "< 2x baseline"})[0].value == 6


def test_a_case_that_the_newer_run_never_reached_fails_the_comparison(tmp_path):
    old = store(tmp_path, {"a": QUIET, "b": QUIET})
    trials = [trial("a", n, spread(20_000)) for n in range(3)]
    new = stored(tmp_path, trials, about={"b": {}}, state="interrupted")
    assert socklab.compare(old.folder, new.folder).failures[0] == "b: never ran in the newer run"
