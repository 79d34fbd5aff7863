"""Checks each case of a run against its budgets.

Errors break every budget, unless one of its bounds says how many are allowed.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from socklab.analysis import bad_trials, shortfalls
from socklab.analysis.cases import Baseline, baseline_of, baselines, by_case
from socklab.analysis.compare.bounds import BudgetCheck, Checker
from socklab.analysis.compare.edge_budgets import check_edges, is_for_each_edge
from socklab.analysis.compare.flow_budgets import check_flows
from socklab.analysis.compare.looks import looks_at_budgets
from socklab.analysis.edges.network import networks
from socklab.analysis.flows.stored_flows import flows_of
from socklab.errors import BudgetError, InputError
from socklab.results.client_metrics import declared_by
from socklab.results.manifest import GateCheck
from socklab.results.trial import TrialRow, number
from socklab.store import StoredRun
from socklab.store.gates import record_check


def check_budgets(
    rows: Sequence[TrialRow], baseline: Baseline, budget: Mapping[str, Any], run: StoredRun | None = None
) -> list[BudgetCheck]:
    """Checks every supported case against every budget. `run` supplies the histograms of the rows."""
    # Importing `scenario` loads pydantic, which would add a fifth of a second to each reading of a run.
    from socklab.scenario.budget import parse_budgets

    bounds, checks = parse_budgets(budget, run.client_metrics if run else declared_by(rows)), []
    cases = by_case(rows)
    possible = [case for case, trials in cases.items() if any(t["status"] != "unsupported" for t in trials)]
    compared = [case for case in possible if baseline_of(case, baseline) != case]
    own = {bound.metric for bound in bounds}
    bounded = {case: own | (shortfalls.bounded_metrics(run, case) if run else set()) for case in possible}
    for case in possible:
        if "errors" not in bounded[case] and (spoilt := shortfalls.with_errors(cases[case])):
            worst = max(number(row, "errors") or 0 for row in spoilt)
            note = shortfalls.unbudgeted_errors(cases[case])
            checks.append(BudgetCheck(case, "errors", "== 0", "count", worst, note=note, basis="worst trial"))
    for bound in bounds:
        # If all cases are baselines, a relative budget has nothing to check, and must not pass silently.
        for case in (compared or possible) if bound.relative else possible:
            against = cases.get(baseline_of(case, baseline), [])
            checker = Checker(case, bound, against, bounded[case], looks_at_budgets(run))
            if bound.relative and not compared:
                checks.append(checker.broken("a relative budget needs a measured case beside the baseline"))
            else:
                checks.append(_check(checker, cases[case], baseline_of(case, baseline), run))
    return checks


def _check(checker: Checker, trials: Sequence[TrialRow], baseline: str, run: StoredRun | None) -> BudgetCheck:
    """Flows, and the edges of a pattern, answer in place of their total. Other edges can only break it."""
    if checker.bound.of_total:
        return replace(checker.check(trials, run), edge="total")
    flows = flows_of(run) if run else {}
    if of_flows := check_flows(checker, flows.get(checker.case, []), flows.get(baseline, [])):
        return of_flows
    known = networks(run) if run else {}
    network = known.get(checker.case)
    if not (network and is_for_each_edge(network, checker.metric)):
        return checker.check(trials, run)
    of_edges = check_edges(checker, network, known.get(baseline))
    if of_edges and network.pattern:
        return of_edges
    total = checker.check(trials, run)
    return of_edges if of_edges and of_edges.outcome == "broken" and total.outcome != "broken" else total


def check_run(run: StoredRun, budget: Mapping[str, Any] | None = None) -> list[BudgetCheck]:
    """Checks `budget`, or else the scenario's own budget. A search breaks its own on purpose."""
    if budget is None:
        searched = (run.manifest.get("scenario") or {}).get("search") is not None
        if searched or not run.manifest.get("budget"):
            return []
        from socklab.scenario.budget import as_stored

        budget = as_stored(run.manifest["budget"])
    return check_budgets(run.rows, baselines(run.manifest), budget, run)


def undecided(run: StoredRun) -> list[str]:
    """A line for each check of the scenario's budget that passes or fails by its figure alone."""
    return [str(check) for check in check_run(run) if check.undecided]


def error_failures(run: StoredRun, rows: Sequence[TrialRow]) -> list[str]:
    """A line for each case with more errors than a budget of the run allows. Without one, that is any."""
    lines = []
    for case, trials in by_case(rows).items():
        if not shortfalls.with_errors(trials):
            continue
        if "errors" not in shortfalls.bounded_metrics(run, case):
            lines.append(f"{case}: {shortfalls.unbudgeted_errors(trials)}")
        else:
            lines += [str(c) for c in check_run(run) if c.broken and (c.case, c.metric) == (case, "errors")]
    return lines


def require(
    run: StoredRun,
    budget: Mapping[str, Any],
    case: str | None = None,
    *,
    decided: bool = False,
    explain: Callable[[set[str]], list[str]] = lambda cases: [],
) -> list[BudgetCheck]:
    """Raises BudgetError unless every case, or the one named, ran without a failure and meets the budget.

    With `decided`, an inconclusive check or an unsupported case raises it too. `explain` adds lines about
    the cases that broke it. A failure is stored in the run.
    """
    from socklab.scenario.budget import parse_budgets

    __tracebackhide__ = True
    if not (bounds := parse_budgets(budget, run.client_metrics)):
        raise InputError('require() needs a budget, such as rtt_p99="< 50us".')
    named = None if case is None else run.case_name(case)
    wanted = set(run.cases if named is None else [named])
    rows = [row for row in run.rows if row["case"] in wanted]
    checks = [check for check in check_run(run, budget) if check.case in wanted]
    problems = [str(c) for c in checks if c.broken or (decided and c.outcome == "inconclusive")]
    problems += shortfalls.failures(rows) + shortfalls.unfinished(run)
    problems += [f"{name}: never ran" for name in sorted(wanted - {row["case"] for row in rows})]
    if all(bound.metric != "errors" for bound in bounds):
        # Errors must be within the budget that allows them, also in a baseline that the case is divided by.
        against = baselines(run.manifest) if any(bound.relative for bound in bounds) else {}
        related = wanted | {baseline_of(name, against) for name in wanted}
        related -= {check.case for check in checks if check.metric == "errors"}
        problems += error_failures(run, [row for row in run.rows if row["case"] in related])
    unsupported = bad_trials.with_status(rows, "unsupported")
    if not checks and not problems:
        reasons = "; ".join(dict.fromkeys(str(row["reason"]) for row in unsupported))
        problems = [f"nothing could be checked against the budget: {reasons or 'the case is the baseline'}"]
    elif not problems and (idle := [b.metric for b in bounds if all(c.metric != b.metric for c in checks)]):
        problems = [f"{named} is the baseline, so the relative budget on {idle[0]} checks nothing"]
    elif decided:
        problems += dict.fromkeys(f"{row['case']}: unsupported: {row['reason']}" for row in unsupported)
    stored = GateCheck(
        gate="require", budget={bound.key: bound.text for bound in bounds}, case=named, problems=problems
    )
    # Other gates must know of a budget that allows this run's errors.
    allows_errors = any(bound.metric == "errors" for bound in bounds)
    record_check(run, stored, keep=allows_errors and bool(shortfalls.with_errors(rows)))
    if problems:
        causes = explain({check.case for check in checks if check.broken and check.value is not None})
        raise BudgetError("\n".join([*problems, *causes, f"run: {run.folder}"]))
    for check in checks:
        if check.outcome == "inconclusive" and (check.interval or check.unit == "times"):
            warnings.warn(str(check), stacklevel=3)
    return checks
