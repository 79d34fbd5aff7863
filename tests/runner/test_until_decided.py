"""A run with a budget goes on until it is decided. The trials are scripted, and the simulations seeded."""

import json
import random
from collections import Counter
from statistics import median

import pytest
from click.testing import CliRunner

import socklab
from known_runs import spread, trial
from lab.replacing import replace_trials
from planted import in_memory
from socklab import Scenario
from socklab.analysis.compare.budgets import check_run
from socklab.builder import ResultBuilder
from socklab.cli import cli
from socklab.results.trial import Trial
from socklab.runner.outcome import failures
from socklab.runner.schedule import Rounds
from socklab.runner.trial_log import TrialLog
from socklab.store import StoredRun

TRIAL_NS = 1_200_000_000
RELATIVE = {"rtt_p50": "< 1.1x baseline"}
ABSOLUTE = {"rtt_p50": "< 22us"}
LOSS = {"code": "messages_lost", "severity": "degraded", "cause": "2 were lost", "remedy": ""}


def scenario(budget, labels="ab", **keys):
    return Scenario(case=[{"label": label} for label in labels], budget=budget, **keys)


def figures(seed=0, noise=0.02, **factors):
    """Each case but the baseline `a` is its factor times 20 us, and scatters by `noise`."""

    def outcome(name, repetition):
        scatter = random.Random(f"{seed} {name} {repetition}").lognormvariate(0, noise * (name != "a"))
        return {"rtt_p50_ns": 20_000 * factors.get(name, 1) * scatter}

    return outcome


def swinging(**factors):
    """Rounds that lie 2% above and below by turns, so that a limit between them is never decided."""
    return lambda name, n: {"rtt_p50_ns": 20_000 * factors.get(name, 1) * 1.02 ** ((-1) ** n * (name != "a"))}


def play(scenario, outcome, stored=()):
    """The run that the schedule makes of these trials, after those that were stored."""
    log, rows = TrialLog(keep_rows=True), list(stored)
    for row in rows:
        log.add(row)
    schedule = Rounds(scenario, 1, log)
    for step in (step for steps in schedule.rounds() for step in steps):
        row = {"case": step.case.name, "repetition": step.repetition, "workload": "pingpong", "status": "ok"}
        row |= {"trial": len(rows), "wall_ns": TRIAL_NS}
        rows.append(row | step.columns | outcome(step.case.name, step.repetition))
        log.add(rows[-1])
    cases = {case.name: [1] for case in scenario.cases()}
    run = in_memory(cases, budget=scenario.budget, **schedule.manifest_keys())
    run.rows = rows
    return run


def counts(run):
    return Counter(row["case"] for row in run.rows)


@pytest.mark.parametrize("budget", [RELATIVE, ABSOLUTE])
def test_only_the_case_in_doubt_and_its_baseline_run_on(budget):
    run = play(scenario(budget, "abcd"), swinging(b=1.085, c=0.8, d=1.5))
    trials = counts(run)
    assert trials["a"] == trials["b"] > trials["c"] == trials["d"] == 7
    outcomes = {check.case: check.outcome for check in check_run(run)}
    assert [outcomes[case] for case in "bcd"] == ["met", "met", "broken"]
    assert run.manifest["until_decided"] == {"time_budget": "600s", "prolonged": True}


def test_a_clear_case_and_a_run_with_repetitions_take_no_further_round():
    clear, fixed = (
        play(scenario(RELATIVE), figures()),
        play(scenario(RELATIVE, repetitions=7), swinging(b=1.1)),
    )
    assert counts(clear) == counts(fixed) == {"a": 7, "b": 7}
    assert not clear.manifest["until_decided"]["prolonged"] and "until_decided" not in fixed.manifest


def test_the_time_budget_ends_a_run_that_stays_undecided():
    run = play(scenario(RELATIVE, time_budget="59s"), swinging(b=1.099))
    assert counts(run) == {"a": 25, "b": 25}
    assert check_run(run)[0].undecided


@pytest.mark.parametrize(
    ("budget", "columns"),
    [
        ({"lost": "== 0"}, lambda n: {"lost": n % 2}),
        ({"rtt_max": "< 22us"}, lambda n: {"rtt_max_ns": 21_000 + 300 * n}),
        ({"rtt_max": "< 1.1x baseline"}, lambda n: {"rtt_max_ns": 21_000 + 300 * n}),
        ({"rtt_p50": "== 1.1x baseline"}, lambda n: {}),
        (RELATIVE, lambda n: {"status": "failed"} if n == 3 else {}),
        (RELATIVE, lambda n: {"status": "unsupported"} if n == 6 else {}),
        (RELATIVE, lambda n: {"rtt_p50_ns": None} if n == 3 else {}),
        (ABSOLUTE, lambda n: {"status": "degraded", "findings": [LOSS]}),
    ],
    ids=["exact", "extreme", "ratio of extremes", "exact ratio", "failed", "unsupported", "gap", "degraded"],
)
@pytest.mark.parametrize("factor", [1.09, 1.11])
def test_what_more_rounds_cannot_decide_does_not_hold_the_run(budget, columns, factor):
    def outcome(name, n):
        own = columns(n) if name == "b" else {"lost": 0, "rtt_max_ns": 20_000}
        return swinging(b=factor)(name, n) | own

    assert counts(play(scenario(budget), outcome)) == {"a": 7, "b": 7}


def test_precision_and_a_budget_are_both_served():
    outcome = swinging(b=1.085)
    decided = counts(play(scenario(RELATIVE), outcome))["b"]
    rough, fine = (play(scenario(RELATIVE, precision=share), outcome) for share in ("20%", "0.8%"))
    assert counts(rough)["b"] == decided < counts(fine)["b"]
    for run in (rough, fine):
        assert run.manifest["precision"]["reached"] and check_run(run)[0].outcome == "met"
    alone, loose = (play(scenario(each, precision="1%"), outcome) for each in (None, {"rtt_p50": "< 1s"}))
    assert counts(alone) == counts(loose)


@pytest.mark.parametrize("keys", [{}, {"time_budget": "35s"}, {"precision": "4%"}], ids=str)
def test_resuming_at_any_point_gives_the_trials_of_an_unbroken_run(keys):
    planned, outcome = scenario(RELATIVE, "abc", **keys), swinging(b=1.075, c=1.12)
    whole = play(planned, outcome)
    assert whole.manifest["until_decided"]["prolonged"]
    for cut in range(len(whole.rows) + 1):
        resumed = play(planned, outcome, whole.rows[:cut])
        assert (resumed.rows, resumed.manifest) == (whole.rows, whole.manifest)


@pytest.mark.parametrize("noise", [0.003, 0.02])
@pytest.mark.parametrize(("factor", "right"), [(1.1 / 1.02, "met"), (1.1 * 1.02, "broken")])
def test_a_budget_2_percent_from_the_truth_is_decided_rightly_and_soon(noise, factor, right):
    planned = scenario(RELATIVE)
    runs = [play(planned, figures(seed, noise, b=factor)) for seed in range(100)]
    rightly = sum(check_run(run)[0].outcome == right for run in runs)
    seconds = median(len(run.rows) for run in runs) * TRIAL_NS / 1e9
    print(f"noise {noise:.1%}: {right} in {rightly} of 100 runs, in a median of {seconds:.1f} s")
    assert rightly >= 95 and seconds <= 30


@pytest.mark.parametrize("budget", [RELATIVE, ABSOLUTE])
def test_a_budget_at_the_truth_is_seldom_decided(budget):
    planned = scenario(budget, time_budget="47s")
    runs = [play(planned, figures(seed, b=1.1)) for seed in range(150)]
    wrongly = sum(not check.undecided for run in runs for check in check_run(run) if check.case == "b")
    print(f"{budget}: decided in {wrongly} of 150 runs")
    assert wrongly <= 0.05 * len(runs)


@pytest.fixture
def script(monkeypatch):
    """Real runs of trials with these round trips. `stop_at` is the round in which Ctrl-C comes."""

    def scripted(delays, stop_at=None):
        def run_trial(case, placement, repetition):
            if repetition == stop_at and case.name == "b":
                raise KeyboardInterrupt
            known = trial(case.name, repetition, delays(case.name, repetition))
            result = ResultBuilder(case.columns() | {"repetition": repetition})
            columns = {key: value for key, value in known.row.items() if key.startswith("rtt_")}
            result.add_figures(Trial(columns, histograms=known.histograms))
            return result

        replace_trials(monkeypatch, run_trial)

    return scripted


def test_a_resumed_run_ends_when_its_stored_histograms_decide_it(script, tmp_path):
    def delays(name, repetition):
        """One trial with many slow messages, which the typical trial hardly shows."""
        return spread(24_000, 8000) if (name, repetition) == ("b", 0) else spread(10_000 + repetition)

    planned = scenario({"rtt_p50": "< 14.5us"}, seed=1)
    script(delays)
    whole = StoredRun.open(socklab.run(planned, out=tmp_path / "whole", progress=False).folder)
    assert counts(whole)["b"] > 8 and not failures(whole, strict=True)
    script(delays, stop_at=8)
    with pytest.raises(KeyboardInterrupt):
        socklab.run(planned, out=tmp_path / "cut", progress=False)
    script(delays)
    resumed = StoredRun.open(socklab.run(resume=next((tmp_path / "cut").iterdir()), progress=False).folder)
    assert counts(resumed) == counts(whole) and check_run(resumed) == check_run(whole)


@pytest.mark.parametrize(("limit", "status"), [("20.3us", 0), ("19.4us", 1)])
def test_an_undecided_budget_is_called_that_first_and_exits_by_its_figure(script, tmp_path, limit, status):
    script(lambda name, repetition: spread(20_000 + 1000 * (-1) ** repetition))
    path = tmp_path / "gate.toml"
    path.write_text(f'time_budget = "1ms"\nplots = []\n[budget]\nrtt_p50 = "< {limit}"')

    def invoke(*words):
        return CliRunner().invoke(cli, [*map(str, words)])

    ran = invoke("run", path, "--out", tmp_path / "out", "--json")
    assert ran.exit_code == status and len(json.loads(ran.stdout)["undecided"]) == 1
    assert invoke("run", path, "--out", tmp_path / "strict", "--json", "--strict").exit_code == 1
    (folder,) = (tmp_path / "out").iterdir()
    for options in ([], ["--all"], ["--format", "markdown"]):
        words = invoke("show", folder, *options).stdout.removeprefix("## gate").replace("\\", "").split()
        text = " ".join(words).replace("&lt;", "<")
        assert text.startswith(f"The budget rtt_p50 < {limit} is undecided for “pingpong”"), text
        assert not {"met", "met.", "met,", "meets"} & set(words)
    (tmp_path / "nightly.toml").write_text('[[run]]\nscenario = "gate.toml"')
    night = invoke("nightly", tmp_path / "nightly.toml")
    assert night.exit_code == status
    assert "a budget is undecided in “gate”" in " ".join(night.stdout.split()).partition(". ")[0]
