"""Checks each case of a run against its budgets.

A budget passes or fails by the case's figure, or its ratio to the baseline's. A delay must also be within it
in the typical trial, because a fast trial has more messages, and one stall can spoil a baseline.
If the 95% interval reaches across the limit, the outcome is "inconclusive" whether it passed or not.
A trial that failed, has no value or is degraded can never help a case to pass. Errors break every
budget, unless one of its bounds says how many are allowed.
"""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from socklab.analysis import bad_trials, shortfalls, statistics
from socklab.analysis.bad_trials import serves_less, trial_numbers
from socklab.analysis.case_figures import ALL_MESSAGES, TYPICAL_TRIAL, Figure, case_figure
from socklab.analysis.cases import Baseline, Trials, baseline_of, baselines, by_case, measured, rounds, valued
from socklab.analysis.compare.pairing import against_baseline, figures_beside
from socklab.analysis.compare.verdicts import ratio_of
from socklab.analysis.statistics import Interval, Rules
from socklab.errors import BudgetError, InputError
from socklab.results.findings import codes_of
from socklab.results.manifest import GateCheck
from socklab.results.metrics import Metric, metric
from socklab.results.trial import TrialRow, number
from socklab.results.units import show_mean
from socklab.store import StoredRun
from socklab.store.gates import record_check

# Importing `scenario` loads pydantic, which would add a fifth of a second to each reading of a run.
if TYPE_CHECKING:
    from socklab.scenario.budget import Budget

Outcome = Literal["met", "broken", "inconclusive"]

_NOT_FAILED = "the trials that did not fail"
_SERVES_LESS = "more of its replies are errors or misses than the baseline's, and those cost a server less"
_MORE_ROUNDS = "inconclusive: more repetitions would tell on which side of the limit it lies"
_ONE_TRIAL = "inconclusive: one trial gives no interval, so raise `repetitions`"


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
    basis: str = TYPICAL_TRIAL
    """Which figure of the case `value` is."""
    discounted: bool = False
    """Whether the figure is within the limit, but does not count for the reason that `note` gives."""

    @property
    def interval(self) -> str | None:
        """The 95% interval that decided the outcome, in words."""
        if self.low is None:
            return None
        return f"{show_mean(self.low, self.unit)} to {show_mean(self.high, self.unit)}"

    @property
    def figure(self) -> str:
        if self.value is None:
            return "no figure"
        interval = f"95% interval {self.interval}" if self.interval else "no interval"
        return f"{show_mean(self.value, self.unit)} ({self.basis}, {interval})"

    def __str__(self) -> str:
        result = f"{'breaks' if self.broken else 'meets'} the budget {self.budget}"
        found = "has no figure, which" if self.value is None else f"is {self.figure}, which"
        if self.discounted:
            return f"{self.case}: breaks the budget {self.metric} {self.budget}, because {self.note}"
        return f"{self.case}: {self.metric} {found} {result}{f'; {self.note}' if self.note else ''}"


def check_budgets(
    rows: Sequence[TrialRow], baseline: Baseline, budget: Mapping[str, Any], run: StoredRun | None = None
) -> list[BudgetCheck]:
    """Checks every supported case against every budget. `run` supplies the histograms of the rows."""
    from socklab.scenario.budget import parse_budgets

    bounds, checks = parse_budgets(budget), []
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
            checker = _Checker(case, bound, cases.get(baseline_of(case, baseline), []), bounded[case])
            if bound.relative and not compared:
                checks.append(checker.broken("a relative budget needs a measured case beside the baseline"))
            else:
                checks.append(checker.check(cases[case], run))
    return checks


def check_run(run: StoredRun, budget: Mapping[str, Any] | None = None) -> list[BudgetCheck]:
    """Checks `budget`, or else the scenario's own budget. A search breaks its own on purpose."""
    if budget is None:
        searched = (run.manifest.get("scenario") or {}).get("search") is not None
        if searched or not run.manifest.get("budget"):
            return []
        from socklab.scenario.budget import as_stored

        budget = as_stored(run.manifest["budget"])
    return check_budgets(run.rows, baselines(run.manifest), budget, run)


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
    if not (bounds := parse_budgets(budget)):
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
        gate="require", budget={bound.metric: bound.text for bound in bounds}, case=named, problems=problems
    )
    # Other gates must know of a budget that allows this run's errors.
    record_check(run, stored, keep="errors" in stored["budget"] and bool(shortfalls.with_errors(rows)))
    if problems:
        causes = explain({check.case for check in checks if check.broken and check.value is not None})
        raise BudgetError("\n".join([*problems, *causes, f"run: {run.folder}"]))
    for check in checks:
        if check.outcome == "inconclusive" and (check.interval or check.unit == "times"):
            warnings.warn(str(check), stacklevel=3)
    return checks


def overdue(row: TrialRow, bound: "Budget") -> bool:
    """Whether late replies break a bound on the greatest round trip. They are not in the histogram."""
    if bound.metric != "rtt_max" or bound.relative or not bound.operator.startswith("<"):
        return False
    timeout_ns = row.get("timeout_ns")
    return bool(row.get("late") and timeout_ns and timeout_ns >= bound.limit)


@dataclass(frozen=True)
class _Checker:
    """One bound on one case. `bounded` names every metric on which the case has a budget."""

    case: str
    bound: "Budget"
    baseline: Trials
    bounded: Collection[str]

    @property
    def metric(self) -> Metric:
        return metric(self.bound.metric)

    def broken(self, note: str = "") -> BudgetCheck:
        unit = "times" if self.bound.relative else self.metric.unit
        return BudgetCheck(self.case, self.metric.name, self.bound.text, unit, note=note)

    def check(self, trials: Trials, run: StoredRun | None) -> BudgetCheck:
        sides = {"": trials} | ({" of the baseline": self.baseline} if self.bound.relative else {})
        if not measured(trials):
            return self.broken("no trial was measured")
        for whose, rows in sides.items():
            # The trials with too few samples are the slow ones, so the rest would make the case look better.
            if lacking := bad_trials.without_value(rows, self.metric):
                where = f"{trial_numbers(lacking)}{whose}"
                return self.broken(f"it has too few samples, or was not measured, in {where}")
        if late := [row for row in trials if overdue(row, self.bound)]:
            return self.broken(f"replies came after the timeout in {trial_numbers(late)}")
        if (check := self.of_figure(trials, run)).broken:
            return check
        if check.basis == ALL_MESSAGES and (typical := self.of_figure(trials)).broken:
            note = (
                f"over all messages it is {show_mean(check.value, check.unit)}, but both must meet the budget"
            )
            return replace(typical, note="; ".join(filter(None, [note, typical.note])))
        discounted = replace(check, outcome="broken", broken=True, discounted=True)
        for whose, rows in sides.items():
            if failed := bad_trials.with_status(rows, "failed"):
                return replace(discounted, note=f"{trial_numbers(failed)}{whose} failed", basis=_NOT_FAILED)
        if self.bound.relative and "misses" not in self.bounded and serves_less(trials, self.baseline):
            return replace(discounted, note=_SERVES_LESS)
        return self.without_degraded(trials, discounted) or check

    def without_degraded(self, trials: Trials, discounted: BudgetCheck) -> BudgetCheck | None:
        """The broken check, if the budget is met only with the help of degraded trials."""
        # Errors have a check of their own, whether or not the budget names them.
        harmless = bad_trials.excused([*self.bounded, "errors"])
        if not (degraded := [row for row in trials if bad_trials.may_look_better(row, harmless)]):
            return None
        if measured(others := [row for row in trials if not bad_trials.may_look_better(row, harmless)]):
            note = f"the degraded {trial_numbers(degraded)} had a better figure"
            return replace(without, note=note) if (without := self.of_figure(others)).broken else None
        codes = codes_of(degraded[0], "degraded")
        note = f"every trial was degraded, which can improve a figure ({', '.join(codes)})"
        if "messages_lost" in codes:
            note += '; to allow some loss, give `loss_ratio` a budget such as "< 0.1%"'
        return replace(discounted, outcome="inconclusive", note=note)

    def figure(self, trials: Trials, run: StoredRun | None) -> Figure:
        """What is held against the limit, with the interval that says whether the check is decided."""
        if not self.bound.relative:
            return case_figure(trials, self.metric, run)
        evidence = against_baseline(trials, self.baseline, self.metric)
        observed = ratio_of(evidence, self.metric, Rules(robust=False)).interval
        figures = figures_beside(trials, self.baseline, self.metric, run)
        # An extreme is that of one trial, so the rounds give it no interval.
        ratio = figures.with_interval(Interval(observed.value) if self.metric.extreme else observed)
        return Figure(ratio.value, ratio.low, ratio.high, figures.basis)

    def of_figure(self, trials: Trials, run: StoredRun | None = None) -> BudgetCheck:
        """Checks the figure of these trials. Without the `run`, that of a delay is the typical trial's."""
        bound, own = self.bound, rounds(trials, self.metric)
        if bound.for_every_trial and not bound.relative:
            return self.of_each_trial(trials)
        if (figure := self.figure(trials, run)).value is None:
            return self.broken("the baseline has no figure above zero to divide by")
        broken, basis = not bound.allows(figure.value), figure.basis if len(own) > 1 else "one trial"
        check = replace(self.broken(), **vars(replace(figure, basis=basis)), broken=broken)
        # If every trial is over the limit, the budget is broken even when few trials make the interval wide.
        unanimous = (
            broken and not bound.relative and len(own) > 1 and not any(map(bound.allows, own.values()))
        )
        clear = several = len(own) > 1 and (not bound.relative or len(rounds(self.baseline, self.metric)) > 1)
        if figure.low is not None and figure.high is not None:
            beyond = Interval(*(each - bound.limit for each in (figure.value, figure.low, figure.high)))
            clear = statistics.decide(beyond) != "inconclusive"
        if unanimous or clear:
            return replace(check, outcome="broken" if broken else "met")
        return replace(check, outcome="inconclusive", note=_MORE_ROUNDS if several else _ONE_TRIAL)

    def of_each_trial(self, trials: Trials) -> BudgetCheck:
        bound, found = self.bound, valued(trials, self.metric)
        values = [value for _, value in found]
        if bound.operator == "==":
            worst = max(values, key=lambda value: abs(value - bound.limit))
        else:
            worst = max(values) if bound.operator.startswith("<") else min(values)
        check = replace(self.broken(), value=worst, basis="worst trial")
        if beyond := [row for row, value in found if not bound.allows(value)]:
            return replace(
                check, note=f"it must hold for every trial, and does not for {trial_numbers(beyond)}"
            )
        return replace(check, outcome="met", broken=False)
