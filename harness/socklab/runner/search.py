"""The capacity search: for each case, the highest rate that meets the budget, by bisection as in RFC 2544.

Rates are bisected on a log scale, so that a wide range costs few probes. The ends of the range are tried
only if the search arrives there. The cases advance together, so that drift touches them alike.

A rate passes only if its figures over all trials meet the budget, as in any run. One stalled trial can spoil
those at any rate, so the search goes on above a rate at which most trials passed, and returns below it only
if no higher rate passes.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from socklab.analysis import bad_trials, shortfalls
from socklab.analysis.case_figures import case_value
from socklab.analysis.compare.bounds import overdue
from socklab.results.findings import codes_of
from socklab.results.trial import TrialRow, number
from socklab.results.units import show_mean
from socklab.runner.plan import describe
from socklab.runner.schedule import DueTrial, one_round
from socklab.runner.trial_log import TrialLog
from socklab.scenario import Case, Scenario
from socklab.scenario.budget import Budget, parse_budgets
from socklab.scenario.model import Search
from socklab.store import StoredRun
from socklab.store.stored import MEASURED


def why_not_sustained(row: TrialRow, budgets: Sequence[Budget]) -> str | None:
    """Why a trial does not show that its rate can be sustained."""
    if row["status"] not in MEASURED:
        return f"the trial was {row['status']}: {row.get('reason')}"
    if "warmup_too_short" in codes_of(row):
        return "the warm-up was too short for this path, so leave warmup unset"
    for budget in budgets:
        value = number(row, budget.definition.column)
        if value is None:
            return f"{budget.metric} has no value: too few samples, or not a metric of this workload"
        if not budget.allows(value) or overdue(row, budget):
            return f"{budget.metric} was not {budget.text}"
    if "rate_missed" in codes_of(row):
        return "the rate was not reached"
    # Lost messages and errors are in no delay, so they are excused only where the budget bounds them.
    if bad_trials.may_look_better(row, bad_trials.excused(budget.metric for budget in budgets)):
        return f"the trial was degraded: {row.get('reason')}"
    return None


def _breaks_strict_bound(row: TrialRow, budgets: Sequence[Budget]) -> bool:
    """Whether the trial fails a bound that must hold for every trial."""
    strict = [budget for budget in budgets if budget.for_every_trial]
    values = [(budget, number(row, budget.definition.column)) for budget in strict]
    return any(
        row["status"] not in MEASURED or value is None or not budget.allows(value) or overdue(row, budget)
        for budget, value in values
    )


def _why_figures_fail(
    rows: Sequence[TrialRow], budgets: Sequence[Budget], run: StoredRun | None
) -> str | None:
    """Which of the case's figures breaks the budget. As in any budget, a count is that of the mean trial."""
    for budget in budgets:
        metric = budget.definition
        value = case_value(rows, metric, run).value
        if value is not None and not budget.allows(value):
            basis = "in the mean trial" if metric.totalled else "over all trials"
            return f"{budget.metric} was {show_mean(value, metric.unit)} {basis}, not {budget.text}"
    if shortfalls.with_errors(rows) and all(budget.metric != "errors" for budget in budgets):
        return "some replies were errors, and the budget allows none"
    return None


class RateSearch:
    """One case's search."""

    def __init__(self, case: Case, search: Search) -> None:
        self.case = dataclasses.replace(case, baseline=None)
        self.probes: list[Case] = []
        self._step = search.step
        self._ends = self._low, self._high = search.bounds(case)
        self._failures: dict[float, str | None] = {}
        self._spoilt: list[float] = []  # the rates that failed although most of their trials passed
        self._abandoned: str | None = None

    def next_probe(self) -> Case | None:
        rate = self._next_rate()
        if rate is None:
            return None
        self.probes.append(self.case.at(rate=rate))
        return self.probes[-1]

    def judge(self, rows: Sequence[TrialRow], budgets: Sequence[Budget], run: StoredRun | None) -> None:
        """Takes the trials of the latest probe. `run` has their histograms."""
        rate = float(self.probes[-1].value("rate"))
        failures = [found for row in rows if (found := why_not_sustained(row, budgets))]
        if any(row["status"] == "unsupported" for row in rows):
            self._abandoned = failures[-1]
        if 2 * len(failures) >= len(rows) or any(_breaks_strict_bound(row, budgets) for row in rows):
            self._failures[rate], self._high = max(failures, key=failures.count), rate
        elif why := _why_figures_fail(rows, budgets, run):
            self._failures[rate] = why
            self._spoilt.append(rate)
        else:
            self._failures[rate], self._low = None, rate

    def probes_left(self) -> int:
        if self._next_rate() is None:
            return 0
        widths = (math.log(high / low) / math.log(self._step) for low, high in self._gaps())
        return max(1, sum(math.ceil(math.log2(width)) for width in widths if width > 1))

    def result(self) -> dict[str, Any]:
        passed = [rate for rate, why in self._failures.items() if why is None]
        ended = self._next_rate() is None
        steps = zip(self.probes, self._failures.items(), strict=False)
        return {
            "case": self.case.name,
            "case_id": self.case.id,
            "capacity_per_s": max(passed) if passed and ended else None,
            "unsupported": self._abandoned is not None,
            "note": self._note(passed) if ended else "the search did not finish",
            "steps": [{"rate": rate, "passed": not why, "case": probe.name} for probe, (rate, why) in steps],
        }

    def _note(self, passed: list[float]) -> str:
        if self._abandoned:
            return self._abandoned
        if not passed:
            return f"even at min_rate, {self._failures[self._ends[0]]}"
        if max(passed) == self._ends[1]:
            return "max_rate met the budget, so the capacity may be higher"
        above = min(rate for rate in self._failures if rate > max(passed))
        return f"at {above:,.10g}/s, {self._failures[above]}"

    def _gaps(self) -> list[tuple[float, float]]:
        """Where a higher rate may yet pass: above the spoilt rates, and failing that below them."""
        spoilt = [rate for rate in self._spoilt if self._low <= rate <= self._high]
        return [(max(spoilt), self._high), (self._low, min(spoilt))] if spoilt else [(self._low, self._high)]

    def _next_rate(self) -> float | None:
        for low, high in [] if self._abandoned else self._gaps():
            if high > low * self._step:
                # Three digits move a rate by up to 0.5%, which could take it out of a narrower gap.
                digits = 3 if self._step >= 1.03 else 5
                return float(f"{math.sqrt(low * high):.{digits}g}")
            if untried := [end for end in (low, high) if end not in self._failures]:
                return untried[0]
        return None


class CapacitySearch:
    def __init__(self, scenario: Scenario, search: Search, seed: int, log: TrialLog) -> None:
        self._searches = [RateSearch(case, search) for case in scenario.cases()]
        self._budget: dict[str, str] = scenario.budget or {}
        self._seed, self._log = seed, log

    def rounds(self) -> Iterator[list[DueTrial]]:
        budgets, step = parse_budgets(self._budget), 0
        while active := [(each, probe) for each in self._searches if (probe := each.next_probe())]:
            for repetition in range(max(probe.repetitions for _, probe in active)):
                due = [probe for _, probe in active if repetition < probe.repetitions]
                yield one_round(due, self._seed, repetition, self._log, search_step=step)
            run = StoredRun.open(self._log.folder) if self._log.folder else None
            for each, probe in active:
                each.judge(self._log.rows[probe.name], budgets, run)
            step += 1

    def remaining(self) -> int:
        return sum(
            (each.probes_left() - 1) * each.case.repetitions
            + self._log.still_due(each.probes[-1] if each.probes else each.case, each.case.repetitions)
            for each in self._searches
            if each.probes_left()
        )

    def manifest_keys(self) -> dict[str, Any]:
        probes = [sorted(each.probes, key=lambda probe: probe.value("rate")) for each in self._searches]
        return {
            "cases": [describe(probe) for of_case in probes for probe in of_case],
            "search": [each.result() | {"budget": self._budget} for each in self._searches],
        }
