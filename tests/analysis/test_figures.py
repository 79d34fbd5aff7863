"""Tables, budgets, verdicts and trends show the same figure of a case, or say which other one they show."""

import numpy as np
import pytest

import socklab
from known_runs import spread, stored, trial
from planted import store, store_history
from socklab.analysis.compare.budgets import check_run
from socklab.analysis.history.saved_trends import read_history
from socklab.analysis.history.series import trend_basis
from socklab.results.metrics import metric

QUIET = 20_000 * np.array([1.0, 1.01, 0.99, 1.005, 0.995, 1.01, 0.99])
FAILED = {"status": "failed", "reason": "the receiver died"}


def with_p99(case, values_us):
    return [trial(case, n, spread(1000 * value / 1.49)) for n, value in enumerate(values_us)]


def table(run, name):
    return socklab.load(run.folder).summary()[metric(name).column].iloc[-1]


def budget(run, name, bound="> 0"):
    return check_run(run, {name: bound})[-1]


def trend(run, name):
    found = read_history(run.folder, [metric(name)]).series
    return [series for key, series in found.items() if key.metric.name == name][-1].values[0]


def plotted(run, name, columns=None):
    (ax,) = socklab.plot_trend(socklab.history(run.folder, columns), run.cases[-1], name).axes
    return ax.lines[0].get_ydata()[0], ax.get_xlabel()


def test_a_delay_has_one_figure_and_its_trend_names_the_other(tmp_path):
    run = stored(tmp_path, [*with_p99("base", [5] * 5), *with_p99("a", [10, 10, 10, 20, 160])])
    check, (change,) = budget(run, "rtt_p99"), socklab.compare(run.folder, metrics="rtt_p99").changes
    assert table(run, "rtt_p99") == pytest.approx(156_000, rel=0.005)
    assert (check.value, check.basis) == (table(run, "rtt_p99"), "all messages")
    assert (change.value, change.basis) == (check.value, "all messages")
    assert check.low < 20_000 < check.value <= check.high  # the typical trial has 20 µs
    assert trend(run, "rtt_p99") == pytest.approx(10_000, rel=0.005)
    assert trend_basis(metric("rtt_p99")) == "median trial"
    assert plotted(run, "rtt_p99") == (
        pytest.approx(10, rel=0.005),
        "The line follows the median of a run's trials.",
    )


@pytest.mark.parametrize("name", ["rtt_p50", "rtt_p99", "rtt_mean", "jitter_p99_p50", "messages_per_s"])
def test_every_way_to_a_ratio_divides_the_figures_of_the_table(tmp_path, name):
    def run(folder, night, **cases):
        trials = [one for case, values in cases.items() for one in with_p99(case, values)]
        return stored(tmp_path / folder, trials, tags={"k": folder[0]}, seed=night)

    base, slow = [10, 11, 13, 10, 12], [61, 70, 64, 95, 66]
    both = run("both", 0, base=base, a=slow)
    folders = [run(f"{'on'[n // 2]}{n}", n, a=[base, slow][n // 2]).folder for n in range(4)]
    old, new = socklab.load(both.folder).summary()[metric(name).column]
    for found in (
        socklab.compare(both.folder, metrics=name),
        socklab.compare(*folders[1:3], metrics=name),
        socklab.compare(folders, by="k", metrics=name),
    ):
        (change,) = found.changes
        assert (change.value, change.against_value, change.ratio) == pytest.approx((new, old, new / old))
        assert change.verdict == "worse" and change.ci_low <= change.ratio <= change.ci_high
    assert budget(both, name, "< 100x baseline").value == pytest.approx(new / old)


def test_a_stalled_baseline_hides_a_regression_from_neither_a_verdict_nor_a_budget(tmp_path):
    run = stored(tmp_path, [*with_p99("base", [10] * 19 + [100]), *with_p99("a", [20] * 20)])
    (change,) = socklab.compare(run.folder, metrics="rtt_p99").changes
    assert (change.verdict, change.own_figures) == ("worse", False) and "hide the loss" in change.note
    assert change.ratio == pytest.approx(change.value / change.against_value)
    assert budget(run, "rtt_p99", "< 1.1x baseline").broken


def test_a_case_with_fewer_rounds_is_divided_by_the_baseline_of_those_rounds(tmp_path):
    run = stored(tmp_path, [*with_p99("base", [10, 10, 10, 50, 50]), *with_p99("a", [20] * 3)])
    (change,) = socklab.compare(run.folder, metrics="rtt_p99").changes
    assert (change.value, change.ratio) == (table(run, "rtt_p99"), pytest.approx(2, rel=0.01))


def test_a_budget_that_only_the_typical_trial_breaks_gives_both_figures(tmp_path):
    fast, slow = spread(10_000, 9000), spread(100_000, 500)
    run = stored(tmp_path, [trial("a", n, delays) for n, delays in enumerate([fast, slow, slow])])
    check = budget(run, "rtt_p50", "< 20us")
    assert (check.broken, check.basis) == (True, "typical trial")
    assert check.value == pytest.approx(46_400, rel=0.01)
    assert f"over all messages it is {table(run, 'rtt_p50') / 1000:.1f} µs" in str(check)


@pytest.mark.parametrize(
    ("name", "values", "figure", "basis"),
    [
        ("rtt_max", [100, 200, 6400], 6400, "all trials"),
        ("dequeue_min", [1, 8, 64], 1, "all trials"),
        ("sender_cpu_percent", [1, 2, 60], 21, "mean trial"),
        ("loss_ratio", [0.5, 0.01, 0.001], 70 / 11_100, "all trials"),
    ],
)
def test_tables_budgets_and_trends_agree_on_shares_and_extremes(tmp_path, name, values, figure, basis):
    column, sent = metric(name).column, [100, 1000, 10_000]
    run = stored(tmp_path, [trial("a", n, sent=sent[n], **{column: v}) for n, v in enumerate(values)])
    bound = "< 1s" if name == "rtt_max" else "> 0"
    assert [table(run, name), budget(run, name, bound).value, trend(run, name)] == pytest.approx([figure] * 3)
    assert trend_basis(metric(name)) == basis


def test_tables_budgets_and_verdicts_agree_on_a_rate(tmp_path):
    rates = {"base": [100] * 3, "a": [100, 200, 3200]}
    run = stored(tmp_path, [trial(c, n, messages_per_s=v) for c in rates for n, v in enumerate(rates[c])])
    (change,) = socklab.compare(run.folder, metrics="messages_per_s").changes
    assert table(run, "messages_per_s") == budget(run, "messages_per_s").value == change.value
    assert change.value == pytest.approx(400)


def test_a_count_is_a_total_in_tables_and_per_trial_elsewhere(tmp_path):
    run = stored(tmp_path, [trial("a", n, lost=lost) for n, lost in enumerate([1, 2, 60])])
    check = budget(run, "lost")
    assert (table(run, "lost"), check.value, check.basis, trend(run, "lost")) == (63, 21, "mean trial", 21)


def test_the_plot_of_loss_says_whether_it_could_weight_the_trials(tmp_path):
    trials = [trial("a", 0, sent=100, loss_ratio=0.5), trial("a", 1, sent=900, loss_ratio=0)]
    run, words = stored(tmp_path, trials), "The line follows the mean of a run's trials"
    assert plotted(run, "loss_ratio") == (pytest.approx(5), f"{words}, weighted by sent.")
    assert plotted(run, "loss_ratio", ["loss_ratio"]) == (pytest.approx(25), f"{words}.")


def test_a_change_point_names_its_figure(tmp_path):
    store_history(tmp_path, np.array([1] * 6 + [2] * 2)[:, None, None] * QUIET)
    assert socklab.change_points(tmp_path, metrics="rtt_p50")["basis"].tolist() == ["median trial"]


def lost(*counts):
    return [{"lost": count} for count in counts]


@pytest.mark.parametrize(
    ("base", "case", "name", "basis", "words"),
    [
        (QUIET, QUIET * 2, "rtt_p50", "all messages", ""),
        ([900_000, *QUIET[1:]], [FAILED, *QUIET[1:] * 2], "rtt_p50", "all messages", "6 rounds"),
        ([*QUIET[:6], 2_000_000], QUIET * 1.5, "rtt_p99", "trimmed trials", "highest and the lowest fifth"),
        (lost(1, 10, 1000), lost(0, 300, 600), "lost", "mean trial", "arithmetic means"),
    ],
    ids=["plain", "failed-round", "stalled-baseline", "zero"],
)
def test_a_ratio_is_the_quotient_of_the_figures_beside_it(tmp_path, base, case, name, basis, words):
    run = store(tmp_path, {"base": base, "case": case})
    (change,) = socklab.compare(run.folder, metrics=name).changes
    assert change.ratio == pytest.approx(change.value / change.against_value)
    assert change.basis == basis and words in change.note


def test_a_ratio_between_runs_is_the_quotient_of_the_figures_beside_it(tmp_path):
    levels = np.array([1, 1.02, 0.985, 1.01, 0.975, 1.015])[:, None, None]
    old = store_history(tmp_path / "main", levels * QUIET)[0]
    store_history(tmp_path / "branch", 1.5 * levels * QUIET)
    noisy = store(tmp_path / "branch", {"case0": 1.5 * QUIET * [0.3, 2.5, 1, 0.5, 2, 0.6, 1.7]}, night=9)
    stalled = store(tmp_path / "stalled", {"case0": [*QUIET[:6] / 2, 2_000_000]})
    for runs, words in [((old, noisy.folder), "repeats of the run"), ((stalled.folder, old), "lowest fifth")]:
        (change,) = socklab.compare(*runs, metrics="rtt_p50").changes
        assert change.verdict == "worse" and words in change.note
        assert change.ratio == pytest.approx(change.value / change.against_value)
