"""Checks one case against one bound of a budget.

A budget passes or fails by the case's figure, or its ratio to the baseline's. A delay must also be within it
in the typical trial, because a fast trial has more messages, and one stall can spoil a baseline.
If the 95% interval reaches across the limit, the outcome is "inconclusive" whether it passed or not.
A trial that failed, has no value or is degraded can never help a case to pass.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from socklab.analysis import bad_trials, statistics
from socklab.analysis.bad_trials import serves_less, trial_numbers
from socklab.analysis.case_figures import ALL_MESSAGES, TYPICAL_TRIAL, Figure, case_figure
from socklab.analysis.cases import Trials, measured, rounds, valued
from socklab.analysis.compare.looks import alpha_of_look
from socklab.analysis.compare.pairing import against_baseline, figures_beside
from socklab.analysis.compare.verdicts import ratio_of
from socklab.analysis.statistics import ALPHA, Interval, Rules
from socklab.results.findings import codes_of
from socklab.results.metrics import Metric
from socklab.results.trial import TrialRow
from socklab.results.units import show_mean
from socklab.store import StoredRun

# Importing `scenario` loads pydantic, which would add a fifth of a second to each reading of a run.
if TYPE_CHECKING:
    from socklab.scenario.budget import Budget

Outcome = Literal["met", "broken", "inconclusive"]

_NOT_FAILED = "the trials that did not fail"
_SERVES_LESS = "more of its replies are errors or misses than the baseline's, and those cost a server less"
_MORE_ROUNDS = "a run with this `budget` and no `repetitions` goes on until it is decided"
_MORE_TIME = "a run goes on for its own `budget` only, and for no longer than `time_budget`"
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
    wants_rounds: bool = False
    """Whether it is undecided, and more rounds can decide it."""
    edge: str = ""
    """The edge whose figure it is, as "a to b" or "flow a", if the budget holds for each, or "total"."""

    @property
    def where(self) -> str:
        return f"{self.case} ({self.edge})" if self.edge else self.case

    @property
    def undecided(self) -> bool:
        """Whether it passes or fails by its figure alone."""
        return self.outcome == "inconclusive" and not self.discounted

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
        if self.undecided and self.broken:
            result += " by its figure, but leaves it undecided"
        elif self.undecided:
            result = f"leaves the budget {self.budget} undecided, and passes by its figure"
        found = "has no figure, which" if self.value is None else f"is {self.figure}, which"
        if self.discounted:
            return f"{self.where}: breaks the budget {self.metric} {self.budget}, because {self.note}"
        return f"{self.where}: {self.metric} {found} {result}{f'; {self.note}' if self.note else ''}"


def overdue(row: TrialRow, bound: "Budget") -> bool:
    """Whether late replies break a bound on the greatest round trip. They are not in the histogram."""
    if bound.metric != "rtt_max" or bound.relative or not bound.operator.startswith("<"):
        return False
    timeout_ns = row.get("timeout_ns")
    return bool(row.get("late") and timeout_ns and timeout_ns >= bound.limit)


@dataclass(frozen=True)
class Checker:
    """One bound on one case. `bounded` names every metric on which the case has a budget."""

    case: str
    bound: "Budget"
    baseline: Trials
    bounded: Collection[str]
    looking: bool
    """Whether the run looks at its budgets after every round."""

    @property
    def metric(self) -> Metric:
        return self.bound.definition

    def alpha(self, count: int) -> float:
        return alpha_of_look(count) if self.looking else ALPHA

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
        check = self.of_both_figures(trials, run)
        if check.outcome == "broken":
            return check
        # What follows breaks the budget wherever the figure lies, so more rounds would be spent in vain.
        spoilt = replace(
            check, outcome="broken", broken=True, discounted=not check.broken, wants_rounds=False
        )
        for whose, rows in sides.items():
            if failed := bad_trials.with_status(rows, "failed"):
                return replace(spoilt, note=f"{trial_numbers(failed)}{whose} failed", basis=_NOT_FAILED)
        if self.bound.relative and "misses" not in self.bounded and serves_less(trials, self.baseline):
            return replace(spoilt, note=_SERVES_LESS)
        check = self.without_degraded(trials, spoilt) or check
        if any(bad_trials.with_status(rows, "unsupported") for rows in sides.values()):
            return replace(check, wants_rounds=False)  # such a case is not tried again
        return check

    def of_both_figures(self, trials: Trials, run: StoredRun | None) -> BudgetCheck:
        """A delay must be within the limit over all messages, and in the typical trial."""
        check = self.of_figure(trials, run)
        if check.broken or check.basis != ALL_MESSAGES or not (typical := self.of_figure(trials)).broken:
            return check
        note = f"over all messages it is {show_mean(check.value, check.unit)}, but both must meet the budget"
        return replace(typical, note="; ".join(filter(None, [note, typical.note])))

    def without_degraded(self, trials: Trials, spoilt: BudgetCheck) -> BudgetCheck | None:
        """The broken check, if the budget can be met only with the help of degraded trials."""
        # Errors have a check of their own, whether or not the budget names them.
        harmless = bad_trials.excused([*self.bounded, "errors"])
        if not (degraded := [row for row in trials if bad_trials.may_look_better(row, harmless)]):
            return None
        if measured(others := [row for row in trials if not bad_trials.may_look_better(row, harmless)]):
            if not spoilt.discounted:
                return None  # the figure of all trials is beyond the limit already
            note = f"the degraded {trial_numbers(degraded)} had a better figure"
            return replace(without, note=note) if (without := self.of_figure(others)).broken else None
        codes = codes_of(degraded[0], "degraded")
        note = f"every trial was degraded, which can improve a figure ({', '.join(codes)})"
        if "messages_lost" in codes:
            note += '; to allow some loss, give `loss_ratio` a budget such as "< 0.1%"'
        return replace(spoilt, outcome="inconclusive" if spoilt.discounted else "broken", note=note)

    def figure(self, trials: Trials, run: StoredRun | None) -> Figure:
        """What is held against the limit, with the interval that says whether the check is decided."""
        if not self.bound.relative:
            return case_figure(trials, self.metric, run, self.alpha(len(valued(trials, self.metric))))
        evidence = against_baseline(trials, self.baseline, self.metric)
        observed = ratio_of(evidence, self.metric, Rules(self.alpha(evidence.count), robust=False)).interval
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
        # A run that can go on does so until that is as unlikely by chance as a miss of the interval.
        enough = 0.5 ** len(own) <= self.alpha(len(own)) / 2 if self.looking else len(own) > 1
        unanimous = broken and not bound.relative and enough and not any(map(bound.allows, own.values()))
        clear = several = len(own) > 1 and (not bound.relative or len(rounds(self.baseline, self.metric)) > 1)
        if figure.low is not None and figure.high is not None:
            beyond = Interval(*(each - bound.limit for each in (figure.value, figure.low, figure.high)))
            clear = statistics.decide(beyond) != "inconclusive"
        if unanimous or clear:
            return replace(check, outcome="broken" if broken else "met")
        note = self.why_undecided(len(own), several=several)
        return replace(check, outcome="inconclusive", note=note, wants_rounds=self.can_narrow(trials))

    def why_undecided(self, count: int, *, several: bool) -> str:
        note = f"{count:,} rounds are inconclusive, and {_MORE_TIME if self.looking else _MORE_ROUNDS}"
        return note if several else _ONE_TRIAL

    def can_narrow(self, trials: Trials) -> bool:
        """No interval shows an exact ratio. If all rounds agree, only a bucket's width is left of it."""
        values = [[value for _, value in valued(side, self.metric)] for side in (trials, self.baseline)]
        constant = all(len(side) > 1 and min(side) == max(side) for side in values)
        return self.bound.operator != "==" and not constant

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
