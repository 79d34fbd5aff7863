"""Holds each case of a run against its budgets.

A budget passes or fails by the figure. The outcome says how sure that is: where the 95% interval reaches
across the limit, it is "inconclusive" either way.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from socklab.analysis.intervals import ALPHA, SMALLEST_EFFECT, Interval, typical
from socklab.analysis.ratios import (
    MEASURED,
    Baseline,
    Rules,
    baseline_of,
    baselines,
    by_case,
    paired_ratio,
    rounds,
)
from socklab.errors import BudgetError, InputError
from socklab.results import StoredRun
from socklab.results.metrics import metric
from socklab.results.trial import Row
from socklab.results.units import show
from socklab.scenario.budget import Budget, parse_budgets

Outcome = Literal["met", "broken", "inconclusive"]


@dataclass(frozen=True)
class BudgetCheck:
    """One case against one budget. For a relative budget, the figure is the ratio to the baseline."""

    case: str
    metric: str
    budget: str
    unit: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    outcome: Outcome = "broken"
    broken: bool = True
    note: str = ""

    @property
    def figure(self) -> str:
        if self.value is None:
            return "no figure"
        # A mean of counts is no whole number, and 0.3 lost must not read as 0.
        unit = "number" if self.unit == "count" else self.unit
        value, low, high = (show(v, unit, trim=unit == "number") for v in (self.value, self.low, self.high))
        return (
            f"{value} ({'one trial, no interval' if self.low is None else f'95% interval {low} to {high}'})"
        )

    def __str__(self) -> str:
        result = f"{'breaks' if self.broken else 'meets'} the budget {self.budget}"
        found = "has no figure, which" if self.value is None else f"is {self.figure}, which"
        return f"{self.case}: {self.metric} {found} {result}{f'; {self.note}' if self.note else ''}"


def check_budgets(rows: Sequence[Row], baseline: Baseline, budget: Mapping[str, Any]) -> list[BudgetCheck]:
    """Every case against every budget, but for cases that are unsupported here."""
    bounds, checks = parse_budgets(budget), []
    cases = by_case(rows)
    possible = [case for case, trials in cases.items() if any(t["status"] != "unsupported" for t in trials)]
    compared = [case for case in possible if baseline_of(case, baseline) != case]
    for bound in bounds:
        name = metric(bound.metric).name
        # With baselines alone a relative budget holds nothing, and must not pass for that reason.
        for case in (compared or possible) if bound.relative else possible:
            against = baseline_of(case, baseline)
            if bound.relative and against == case:
                note = "a relative budget needs a measured case beside the baseline"
                checks.append(BudgetCheck(case, name, bound.text, "times", note=note))
            else:
                checks.append(_check(case, cases[case], cases.get(against, []), bound))
    return checks


def check_run(run: StoredRun, budget: Mapping[str, Any] | None = None) -> list[BudgetCheck]:
    """The run against `budget`, or against its scenario's own. A search breaks its own on purpose."""
    if budget is None:
        searched = (run.manifest.get("scenario") or {}).get("search") is not None
        budget = {} if searched else run.manifest.get("budget") or {}
    return check_budgets(run.rows, baselines(run.manifest), budget)


def require(run: StoredRun, budget: Mapping[str, Any], case: str | None = None) -> list[BudgetCheck]:
    """Raises BudgetError unless every case, or the one named, ran without a failure and meets the budget."""
    __tracebackhide__ = True
    if not budget:
        raise InputError('require() needs a budget, such as rtt_p99="< 50us".')
    wanted = set(run.cases if case is None else [run.case_name(case)])
    rows = [row for row in run.rows if row["case"] in wanted]
    checks = [check for check in check_run(run, budget) if check.case in wanted]
    problems = [str(check) for check in checks if check.broken] + failures(rows)
    problems += [f"{name}: never ran" for name in sorted(wanted - {row["case"] for row in rows})]
    if not checks and not problems:
        reasons = dict.fromkeys(row["reason"] for row in rows if row["status"] == "unsupported")
        problems = [
            f"nothing was held against the budget: {'; '.join(reasons) or 'the case is the baseline'}"
        ]
    if problems:
        raise BudgetError("\n".join([*problems, f"run: {run.folder}"]))
    for check in checks:
        if check.outcome == "inconclusive" and check.low is not None:
            warnings.warn(str(check), stacklevel=3)
    return checks


def failures(rows: Sequence[Row]) -> list[str]:
    """A line for each case with failed trials."""
    lines = []
    for case, trials in by_case(rows).items():
        if reasons := [row.get("reason") for row in trials if row["status"] == "failed"]:
            lines.append(f"{case}: {len(reasons)} of {len(trials)} trials failed: {reasons[0]}")
    return lines


def _check(case: str, trials: list[Row], baseline: list[Row], bound: Budget) -> BudgetCheck:
    wanted = metric(bound.metric)
    subject = (case, wanted.name, bound.text, "times" if bound.relative else wanted.unit)
    own, measured = rounds(trials, wanted), {t["repetition"] for t in trials if t["status"] in MEASURED}
    if len(own) < len(measured) or not own:
        # The trials that are too short of samples are the slow ones: the rest would flatter the case.
        lacking = f"{len(measured) - len(own)} of {len(measured)} trials have too few samples for it, or none"
        return BudgetCheck(*subject, note=lacking if measured else "no trial was measured")
    if bound.relative:
        figure = paired_ratio(own, rounds(baseline, wanted), wanted, Rules(ALPHA, SMALLEST_EFFECT)).interval
        if figure.value is None:
            return BudgetCheck(*subject, note="the baseline has no figure above zero to divide by")
    else:
        figure = typical(own.values())
    assert figure.value is not None and math.isfinite(figure.value)
    broken = not bound.allows(figure.value)
    # Where every trial is over the limit, an interval that few trials made wide changes nothing.
    unanimous = broken and not bound.relative and len(own) > 1 and not any(map(bound.allows, own.values()))
    if unanimous or _clear_of(figure, bound):
        outcome: Outcome = "broken" if broken else "met"
        return BudgetCheck(*subject, figure.value, figure.low, figure.high, outcome, broken)
    note = "inconclusive: more repetitions would tell on which side of the limit it lies"
    return BudgetCheck(*subject, figure.value, figure.low, figure.high, "inconclusive", broken, note)


def _clear_of(figure: Interval, bound: Budget) -> bool:
    """Whether the whole interval lies on one side of the limit."""
    if figure.low is None or figure.high is None:
        return False
    if bound.operator in ("==", "<=") and bound.limit == 0:
        return True  # one lost message is proof enough
    return not figure.low < bound.limit < figure.high
