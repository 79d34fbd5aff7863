"""No gate passes when nothing was shown, and errors or misses never help a case."""

import json

import pytest
from click.testing import CliRunner

import socklab
from planted import store
from socklab.analysis.compare.budgets import check_run
from socklab.cli import cli
from socklab.runner.outcome import failures
from socklab.store import StoredRun
from socklab.store.folder import write_manifest

QUIET = [20_000, 20_200, 19_800, 20_100, 19_900]
UNSUPPORTED = [{"status": "unsupported", "reason": "no io_uring"}] * 5
LOOSE = {"rtt_p50": "< 1s", "rtt_p99": "< 1s", "loss_ratio": "< 1%"}


def served(factor=1, errors=0, code="error_replies", **columns):
    """Trials of 1,000 requests."""
    row = {"sent": 1000, "received": 1000 - errors, "errors": errors, "lost": 0, "loss_ratio": 0} | columns
    if errors or code != "error_replies":
        row |= {
            "status": "degraded",
            "reason": "why",
            "warnings": [{"code": code, "cause": "why", "remedy": ""}],
        }
    return [row | {"rtt_p50_ns": factor * value, "rtt_p99_ns": 2 * factor * value} for value in QUIET]


def command(*words):
    return CliRunner().invoke(cli, [*map(str, words)], catch_exceptions=False)


def interrupted(run):
    write_manifest(run.folder, run.manifest | {"state": "interrupted"})
    return StoredRun.open(run.folder)


def between(out, old, new, by, *options, change=lambda run: run, **about):
    """Compares two runs, or two groups of two."""
    olds = [store(out / f"o{n}", old, night=n, tags={"k": "old"}) for n in range(1 + by)]
    news = [change(store(out / f"n{n}", new, night=5 + n, tags={"k": "new"}, **about)) for n in range(1 + by)]
    return command("compare", *(run.folder for run in olds + news), *["--by=k"] * by, *options)


@pytest.mark.parametrize(
    ("more", "passes"), [({}, False), ({"errors": "< 100"}, False), ({"errors": "<= 900"}, True)]
)
def test_errors_break_a_budget_unless_it_allows_them(tmp_path, more, passes):
    run = store(tmp_path, {"a": served(errors=900)}, budget=LOOSE | more)
    assert (failures(run) == []) is passes
    if passes:
        assert {check.outcome for check in check_run(run)} == {"met"}
        socklab.load(run.folder).require(rtt_p50="< 1s")
    else:
        with pytest.raises(socklab.BudgetError, match="errors is 900"):
            socklab.load(run.folder).require(rtt_p50="< 1s")


def test_one_require_allows_errors_for_the_next(tmp_path):
    folder = store(tmp_path, {"a": served(errors=5)}).folder
    socklab.load(folder).require(errors="< 10").require(**LOOSE)
    assert [check["problems"] for check in socklab.load(folder).manifest["checks"]] == [[]]


def test_a_case_does_not_pass_against_a_baseline_that_has_errors(tmp_path):
    run = socklab.load(store(tmp_path, {"main": served(errors=900), "branch": served()}).folder)
    with pytest.raises(socklab.BudgetError, match="main: 4,500 of 5,000 requests ended in an error"):
        run.require(case="branch", rtt_p50="< 2x baseline")


def test_trials_that_all_lost_messages_meet_only_a_budget_that_bounds_the_loss(tmp_path):
    run = store(tmp_path, {"a": served(code="messages_lost", lost=5, loss_ratio=0.005)})
    (check,) = check_run(run, {"rtt_p99": "< 1s"})
    assert check.broken and "give `loss_ratio` a budget" in str(check)
    assert {check.outcome for check in check_run(run, LOOSE)} == {"met"}


@pytest.mark.parametrize("trials", [(1, 1), (1, 5), (5, 1)])
def test_a_relative_budget_with_one_trial_has_shown_nothing(tmp_path, trials):
    cases = {"a": QUIET[: trials[0]], "b": QUIET[: trials[1]]}
    run = store(tmp_path, cases, budget={"rtt_p50": "< 2x baseline"})
    assert failures(run) == [] and "one trial gives no interval" in failures(run, strict=True)[0]


def test_require_fails_on_an_unfinished_run_and_on_a_bound_that_checks_nothing(tmp_path):
    run = store(tmp_path, {"a": QUIET, "b": QUIET})
    with pytest.raises(socklab.BudgetError, match="checks nothing"):
        socklab.load(run.folder).require(case="a", rtt_p50="< 1s", rtt_p99="< 0.1x baseline")
    with pytest.raises(socklab.BudgetError, match="did not finish"):
        socklab.load(interrupted(run).folder).require(rtt_p50="< 1s")


def test_every_view_opens_with_a_failed_require(tmp_path):
    folder = store(tmp_path, {"a": QUIET}).folder
    before = (folder / "manifest.json").read_bytes()
    run = socklab.load(folder).require(rtt_p50="< 1s")
    assert (folder / "manifest.json").read_bytes() == before
    for _ in range(2):
        with pytest.raises(socklab.BudgetError):
            run.require(rtt_p50="< 1us")
    opening = "The run failed require(): a: rtt_p50 is 20.0"
    assert command("show", folder).stdout.startswith(opening) and str(run).startswith(opening)
    assert command("show", folder, "--format=markdown").stdout.split("\n")[2].startswith("The run failed")
    (check,) = json.loads(command("show", folder, "--format=json").stdout)["checks"]
    assert check["budget"] == {"rtt_p50": "< 1us"}
    page = run._repr_html_()
    assert opening in page and "check failed" in page and "trials are ok" not in page


@pytest.mark.parametrize("by", [False, True])
@pytest.mark.parametrize(
    ("new", "options", "words"),
    [
        ({"a": QUIET, "b": served(errors=900)}, [], "ended in an error"),
        ({"a": QUIET, "b": UNSUPPORTED}, [], "now unsupported"),
        ({"a": QUIET, "b": QUIET}, ["--metric=rtt_p50", "--metric=goodput"], "goodput was not compared"),
        ({"a": QUIET}, ["--strict", "--effect=100%"], "only one of the"),
    ],
)
def test_a_comparison_does_not_pass_on_the_cases_that_are_left(tmp_path, by, new, options, words):
    result = between(tmp_path, {"a": QUIET, "b": QUIET}, new, by, *options)
    assert result.exit_code == 1 and words in " ".join(result.output.split())


@pytest.mark.parametrize("by", [False, True])
def test_a_comparison_fails_on_an_unfinished_run_and_passes_on_allowed_errors(tmp_path, by):
    cases, strict = {"a": served(errors=5)}, ("--strict", "--effect=100%")
    allowed = {"budget": {"errors": "< 10"}}
    assert between(tmp_path / "1", {"a": QUIET}, cases, by, **allowed).exit_code == 0
    assert between(tmp_path / "2", {"a": QUIET}, cases, by, budget={"errors": "< 2"}).exit_code == 1
    assert between(tmp_path / "3", {"a": QUIET}, {"a": QUIET}, by, *strict).exit_code == 0
    assert between(tmp_path / "4", {"a": QUIET}, {"a": QUIET}, by, change=interrupted).exit_code == 1


@pytest.mark.parametrize(
    "cases",
    [
        {"a": QUIET, "b": QUIET, "c": UNSUPPORTED},
        {case: [{"rtt_p50_ns": value} for value in QUIET] for case in "ab"},
        {"a": [*QUIET, {"status": "failed", "reason": "it died"}], "b": [v / 2 for v in QUIET]},
    ],
    ids=["unsupported", "no p99", "failed baseline"],
)
def test_strict_within_a_run_needs_every_verdict(tmp_path, cases):
    folder = store(tmp_path, cases).folder
    assert (command("compare", folder).exit_code, command("compare", folder, "--strict").exit_code) == (0, 1)


@pytest.mark.parametrize(
    ("base", "case", "better"),
    [
        ({"misses": 0}, {"misses": 1000}, False),
        ({"misses": 100}, {"misses": 300}, False),
        ({"misses": 100}, {"misses": 104}, True),
        ({"misses": 1000}, {"misses": 0}, True),
        ({"replies": {"200": 1000}}, {"replies": {"200": 500, "404": 500}}, False),
        ({"errors": 10}, {"errors": 500}, False),
        ({"errors": 10}, {"errors": 10}, True),
    ],
)
def test_a_case_is_not_better_by_missing_or_failing_more_often(tmp_path, base, case, better):
    old, new, about = served(**base), served(0.3, **case), {"budget": {"errors": "< 1000"}}
    run = store(tmp_path / "both", {"a": old, "b": new}, **about)
    folders = [
        store(tmp_path / str(n), {"a": trials}, night=n, tags={"k": str(n // 2)}, **about).folder
        for n, trials in enumerate([old, old, new, new])
    ]
    for found in (
        socklab.compare(run.folder),
        socklab.compare(*folders[1:3]),
        socklab.compare(folders, by="k"),
    ):
        assert {change.verdict for change in found.changes} == {"better" if better else "inconclusive"}
        assert ("errors or misses" in found.changes[0].note) is not better
    assert check_run(run, {"rtt_p50": "< 1.1x baseline"})[0].broken is not better


@pytest.mark.parametrize("misses", [0, 200])
def test_more_rounds_are_not_promised_to_decide_a_case_that_misses_more(tmp_path, misses):
    scattered = [
        row | {"rtt_p50_ns": factor * row["rtt_p50_ns"]}
        for row, factor in zip(served(misses=misses), [0.7, 1.1, 0.8, 1.05, 0.75], strict=True)
    ]
    change = socklab.compare(store(tmp_path, {"a": served(misses=0), "b": scattered}).folder).changes[0]
    assert change.verdict == "inconclusive"
    assert (change.rounds_needed is None) == bool(misses)


def test_errors_fail_a_run_only_if_it_has_a_budget_or_is_strict(tmp_path):
    run = store(tmp_path / "plain", {"a": served(errors=5)})
    assert failures(run) == [] and failures(run, strict=True) == ["5 of 5 trials degraded"]
    assert "with errors" in " ".join(command("show", run.folder).stdout.split())
    assert failures(store(tmp_path / "gated", {"a": served(errors=5)}, budget=LOOSE))
