"""The two sets of trials that one verdict compares, and how bad trials are kept from improving it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from socklab.analysis import bad_trials
from socklab.analysis.case_figures import case_value, combine
from socklab.analysis.cases import Rounds, rounds
from socklab.analysis.compare.changes import Change
from socklab.analysis.compare.designs import Evidence, Paired, by_round, by_trial
from socklab.analysis.compare.verdicts import Operands, Ratio, of_figures, ratio_of
from socklab.analysis.shortfalls import harmless_in
from socklab.analysis.statistics import Estimate, Interval, Rules, differs
from socklab.results.metrics import Metric
from socklab.results.trial import TrialRow
from socklab.store import StoredRun
from socklab.store.stored import MEASURED
from socklab.workloads import headline_metrics

GAPS = "some trials have no figure"

_FEWER_SERVED = 0.01  # a smaller share of the replies is too few to move a rate or a percentile up to p99

Trials = Sequence[TrialRow]


class Side(NamedTuple):
    """The trials of one case of one run."""

    run: StoredRun
    case: str
    trials: Trials

    def sound(self) -> Trials:
        """Without the trials that are degraded in a way that can improve a figure."""
        return bad_trials.without_degraded(self.trials, harmless_in(self.run, self.case))


class Contrast(ABC):
    """One metric of two sets of trials. Each kind of comparison says what its observations are."""

    metric: Metric

    @property
    @abstractmethod
    def trials(self) -> tuple[Trials, Trials]:
        """Those of the judged side, and those that it is judged against."""

    @abstractmethod
    def evidence(self, *, sound: bool = False) -> Evidence:
        """With `sound`, of the trials that are not degraded, unless too few are left to judge against."""

    @abstractmethod
    def figures(self) -> Operands:
        """The figures of the two sides."""

    def ratio(self, evidence: Evidence, rules: Rules) -> Ratio:
        return ratio_of(evidence, self.metric, rules)

    def judged(self, rules: Rules) -> Ratio:
        """The ratio, with a verdict that no failed, empty or degraded trial has made more favourable."""
        (these, others), evidence, figures = self.trials, self.evidence(), self.figures()
        ratio = of_figures(self.ratio(evidence, rules), figures, self.metric, rules)
        if serves_less(these, others):
            ratio = ratio.doubted("more of its replies are errors or misses")
        degraded = bad_trials.with_status([*these, *others], "degraded")
        if degraded and ratio.verdict != "worse" and (sound := self.evidence(sound=True)) != evidence:
            without = self.ratio(sound, rules)
            if without.verdict == "worse":
                without = replace(without, note="the verdict and its interval leave out the degraded trials")
                return of_figures(without, figures, self.metric, rules)
            if without.verdict != ratio.verdict:
                ratio = ratio.doubted("the trials that are not degraded do not show that")
        if has_gaps(these, self.metric) or (ratio.verdict == "same" and has_gaps(others, self.metric)):
            ratio = ratio.doubted(GAPS)
        return ratio

    def missing(self, newer: str, older: str) -> Iterator[str]:
        """A bad regression can leave too few samples for a figure, and must not pass for that reason."""
        these, others = self.trials
        if not rounds(others, self.metric):
            return
        if not these:
            yield f"never ran in {newer}"
        now, before = (bad_trials.with_status(trials, "unsupported") for trials in self.trials)
        if len(now) * len(others) > len(before) * len(these):
            yield f"it was measured before, and is now unsupported: {now[0].get('reason')}"
        new, old = (len(bad_trials.without_value(trials, self.metric)) for trials in self.trials)
        if new * len(others) > old * len(these):
            yield (
                f"{self.metric.name} has no value in {new} of {len(these)} trials of {newer}, "
                f"against {old} of {len(others)} in {older}. "
                "A trial that stalls or slows down can have too few samples for it."
            )

    def why_unjudged(self) -> str | None:
        """For a metric without a value in any trial. A workload that never has it needs no verdict."""
        measured = [row for trials in self.trials for row in trials if row["status"] in MEASURED]
        if not measured:
            return "no trial was measured"
        if rounds(measured, self.metric):
            return None
        own, source = headline_metrics(measured[0]["workload"]), self.metric.histogram
        delays = {each.histogram.delay for each in own if each.histogram}
        expected = self.metric in own or (source and source.delay in delays)
        return f"no trial has a value for {self.metric.name}" if expected else None


@dataclass(frozen=True, eq=False)
class CaseContrast(Contrast):
    """`this` case of one run, and the `other` that it is judged against."""

    metric: Metric
    this: Side
    other: Side

    @property
    def trials(self) -> tuple[Trials, Trials]:
        return self.this.trials, self.other.trials

    def evidence(self, *, sound: bool = False) -> Evidence:
        these, others = (self.this.sound(), self.other.sound()) if sound else self.trials
        return self._observed(these, others if len(rounds(others, self.metric)) > 1 else self.other.trials)

    def _observed(self, these: Trials, others: Trials) -> Evidence:
        return by_trial(rounds(these, self.metric), rounds(others, self.metric))

    def figures(self) -> Operands:
        new, old = (case_value(side.trials, self.metric, side.run) for side in (self.this, self.other))
        return Operands(new.value, old.value, new.basis, own=True)

    def change(self, ratio: Ratio) -> Change:
        return change_of(ratio, self.metric, self.this.case, self.other.case, self._name_bad_trials())

    def _name_bad_trials(self) -> list[str]:
        """Names every trial that was not ok, or that has no value although others have one."""
        both = [*self.this.trials, *self.other.trials]
        found = []
        for status in ("failed", "degraded"):
            if count := len(bad_trials.with_status(both, status)):
                trials = self._named(partial(bad_trials.with_status, status=status))
                found.append(f"{count} of {len(both)} trials {status} ({trials})")
        lacking = self._named(partial(bad_trials.without_value, metric=self.metric))
        if lacking and rounds(both, self.metric):
            found.append(f"{self.metric.name} has no value in {lacking}")
        unsupported = bad_trials.with_status(both, "unsupported")
        found += dict.fromkeys(f"unsupported: {row.get('reason')}" for row in unsupported)
        return found if all(self.trials) else [*found, "never ran"]

    def _named(self, pick: Callable[[Trials], Trials]) -> str:
        within = self.this.run is self.other.run
        places = ("", " of the baseline") if within else (" of the newer run", " of the older run")
        picked = zip(map(pick, self.trials), places, strict=True)
        return " and ".join(bad_trials.trial_numbers(rows) + place for rows, place in picked if rows)


class BaselineContrast(CaseContrast):
    """`this` case, and its baseline as the `other`. An observation is a round."""

    def _observed(self, these: Trials, others: Trials) -> Evidence:
        return against_baseline(these, others, self.metric)

    def figures(self) -> Operands:
        return figures_beside(*self.trials, self.metric, self.this.run)


def against_baseline(trials: Trials, baseline: Trials, metric: Metric) -> Evidence:
    """Round by round. A count with zeros does not drift by a factor, so its trials stand alone."""
    new, old = rounds(trials, metric), _measured_beside(trials, baseline, metric)
    return paired if (paired := by_round(new, old)).positive else by_trial(new, old)


def figures_beside(trials: Trials, baseline: Trials, metric: Metric, run: StoredRun | None) -> Operands:
    """The figures of a case and of its baseline, from the time in which they were measured side by side.

    These are the cases' own figures, unless one has rounds that the other lacks, or the baseline was measured
    again in the case's batch. The machine's drift would then pass for a difference between their own.
    """
    evidence, sides, note = against_baseline(trials, baseline, metric), [trials, baseline], ""
    own = [rounds(side, metric) for side in sides]
    if partly := isinstance(evidence, Paired) and own[0].keys() != own[1].keys():
        shared = own[0].keys() & own[1].keys()
        sides = [[row for row in side if row["repetition"] in shared] for side in sides]
        note = f"the figures are of the {len(shared)} rounds that measured both cases"
    new, old = (case_value(side, metric, run, partly=partly) for side in sides)
    first, divisor = [*rounds(sides[1], metric).values()], old.value
    if remeasured := sorted(first) != sorted(evidence.old):
        # Only the figures of such trials are stored, so the baseline's figure moves as much as they did.
        was, beside = combine(first, metric), combine(evidence.old, metric)
        divisor = divisor / was * beside if divisor and was else beside
    return Operands(new.value, divisor, new.basis, note, own=not (partly or remeasured))


def _measured_beside(trials: Trials, baseline: Trials, metric: Metric) -> Rounds:
    """The baseline's value in each round, as it was measured beside the case's own trial."""
    found = rounds(baseline, metric)
    for row in trials:
        if (beside := row.get("baseline_figures")) and metric.column in beside and row["repetition"] in found:
            found[row["repetition"]] = float(beside[metric.column])
    return found


def has_gaps(trials: Trials, metric: Metric) -> bool:
    """Whether a trial failed or lacks the metric."""
    return bool(bad_trials.with_status(trials, "failed") or bad_trials.without_value(trials, metric))


def serves_less(trials: Trials, others: Trials) -> bool:
    """Whether a greater share of these trials' replies are errors or misses, which cost a server less."""
    (bad, total), (other_bad, other_total) = bad_trials.unserved(trials), bad_trials.unserved(others)
    if not (bad and total and other_total):
        return False
    both, other_share = min((bad + other_bad) / (total + other_total), 1), other_bad / other_total
    more = Estimate(bad / total - other_share, both * (1 - both) * (1 / total + 1 / other_total), math.inf)
    smallest = _FEWER_SERVED * (1 - other_share)
    return more.mean > 0 and differs(Interval.around(more.mean, more.margin()), smallest)


def change_of(ratio: Ratio, metric: Metric, case: str, against: str, named: Sequence[str]) -> Change:
    # If bad trials left one side without any value, they are the whole explanation.
    remarks = [] if named and not ratio.count else [*filter(None, (ratio.note, ratio.operands.note))]
    # A percentile of a histogram is a whole number, but a column has one type for every metric.
    new, old = (None if each is None else float(each) for each in (ratio.operands.new, ratio.operands.old))
    return Change(
        case=case,
        metric=metric.name,
        ratio=ratio.interval.value,
        ci_low=ratio.interval.low,
        ci_high=ratio.interval.high,
        verdict=ratio.verdict,
        value=new,
        against=against,
        against_value=old,
        trials=ratio.count,
        note="; ".join([*remarks, *named]),
        basis=ratio.operands.basis,
        rounds_needed=ratio.needed,
        remark="; ".join(remarks),
        doubt=ratio.doubt,
        own_figures=ratio.operands.own,
    )
