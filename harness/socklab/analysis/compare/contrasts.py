"""The two sets of trials that one verdict compares, and how bad trials are kept from improving it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import NamedTuple

from socklab.analysis import bad_trials
from socklab.analysis.bad_trials import has_gaps, serves_less, with_status, without_value
from socklab.analysis.case_figures import case_value
from socklab.analysis.cases import Trials, baselines, by_case, measured, rounds
from socklab.analysis.compare.changes import Change
from socklab.analysis.compare.designs import Evidence, by_trial
from socklab.analysis.compare.pairing import against_baseline, figures_beside
from socklab.analysis.compare.verdicts import Operands, Ratio, of_figures, ratio_of
from socklab.analysis.flows.stored_flows import flows_of
from socklab.analysis.shortfalls import bounded_metrics
from socklab.analysis.statistics import Rules
from socklab.errors import InputError
from socklab.results.client_metrics import declared_by, resolved
from socklab.results.metrics import Metric
from socklab.store import StoredRun
from socklab.workloads import headline_of

GAPS = "some trials have no figure"
_ALIKE = {"number", "per_s"}
"""A rate is the same number whether or not its `unit` is given."""


class Side(NamedTuple):
    """The trials of one case of one run, or the rows of one `flow` in them."""

    run: StoredRun
    case: str
    trials: Trials
    flow: str = ""

    @property
    def title(self) -> str:
        return f"{self.case} ({self.flow})" if self.flow else self.case

    @property
    def histograms(self) -> StoredRun | None:
        """Where the histograms of its trials are. A flow has none of its own."""
        return None if self.flow else self.run

    def flows(self) -> dict[str, "Side"]:
        own = flows_of(self.run).get(self.case, [])
        return {flow.label: Side(self.run, self.case, flow.trials, str(flow)) for flow in own}

    def sound(self) -> Trials:
        """Without the trials that are degraded in a way that can improve a figure."""
        harmless = bad_trials.excused(bounded_metrics(self.run, self.case) & {"errors"})
        return [row for row in self.trials if not bad_trials.may_look_better(row, harmless)]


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
        degraded = with_status([*these, *others], "degraded")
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
        now, before = (with_status(trials, "unsupported") for trials in self.trials)
        if len(now) * len(others) > len(before) * len(these):
            yield f"it was measured before, and is now unsupported: {now[0].get('reason')}"
        new, old = (len(without_value(trials, self.metric)) for trials in self.trials)
        if new * len(others) > old * len(these):
            yield (
                f"{self.metric.name} has no value in {new} of {len(these)} trials of {newer}, "
                f"against {old} of {len(others)} in {older}. "
                "A trial that stalls or slows down can have too few samples for it."
            )

    def why_unjudged(self) -> str | None:
        """For a metric without a value in any trial. A workload that never has it needs no verdict."""
        if not (both := measured(chain(*self.trials))):
            return "no trial was measured"
        if rounds(both, self.metric):
            return None
        own, source = headline_of(both), self.metric.histogram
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
        new, old = (case_value(side.trials, self.metric, side.histograms) for side in (self.this, self.other))
        return Operands(new.value, old.value, new.basis, own=True)

    def change(self, ratio: Ratio) -> Change:
        change = change_of(ratio, self.metric, self.this.title, self.other.case, self._name_bad_trials())
        return replace(change, of_edges=bool(self.this.flow))

    def _name_bad_trials(self) -> list[str]:
        """Names every trial that was not ok, or that has no value although others have one."""
        both = [*self.this.trials, *self.other.trials]
        found = []
        for status in () if self.this.flow else ("failed", "degraded"):  # the case's own change names those
            if count := len(with_status(both, status)):
                trials = self._named(with_status(side, status) for side in self.trials)
                found.append(f"{count} of {len(both)} trials {status} ({trials})")
        lacking = self._named(without_value(side, self.metric) for side in self.trials)
        if lacking and rounds(both, self.metric):
            found.append(f"{self.metric.name} has no value in {lacking}")
        unsupported = with_status(both, "unsupported")
        found += dict.fromkeys(f"unsupported: {row.get('reason')}" for row in unsupported)
        return found if all(self.trials) else [*found, "never ran"]

    def _named(self, of_each_side: Iterable[Trials]) -> str:
        within = self.this.run is self.other.run
        places = ("", " of the baseline") if within else (" of the newer run", " of the older run")
        picked = zip(of_each_side, places, strict=True)
        return " and ".join(bad_trials.trial_numbers(rows) + place for rows, place in picked if rows)


class BaselineContrast(CaseContrast):
    """`this` case, and its baseline as the `other`. An observation is a round."""

    def _observed(self, these: Trials, others: Trials) -> Evidence:
        return against_baseline(these, others, self.metric)

    def figures(self) -> Operands:
        return figures_beside(*self.trials, self.metric, self.this.histograms)


def metrics_for(chosen: Sequence[Metric], these: Trials, others: Trials) -> Sequence[Metric]:
    """What two sides are compared in: the `chosen` metrics, or else the headline of the judged side.

    Raises InputError if their clients give one name to figures of different kinds.
    """
    new, old = declared_by(these[:1]), declared_by(others[:1])
    wanted = resolved(chosen, [*old, *new]) or headline_of([*these[:1], *others[:1]])
    for metric, other in product(wanted, old):
        if metric.name == other.name and {metric.unit, other.unit} not in ({metric.unit}, _ALIKE):
            raise InputError(
                f"{metric.name} is stored in {metric.unit} on one side and in {other.unit} on the other, so "
                "it cannot be compared. Choose other metrics, or measure both with the same `unit`."
            )
    return wanted


def flow_metrics(chosen: Sequence[Metric], these: Trials, others: Trials) -> list[Metric]:
    """What a flow is compared in: those of `metrics_for` that it has on either side."""
    wanted = metrics_for(chosen, these, others)
    return [metric for metric in wanted if rounds(these, metric) or rounds(others, metric)]


def sides_of(run: StoredRun) -> dict[str, Side]:
    """Every case of the run, also those that never ran or that are only named as a baseline."""
    trials, names = by_case(run.rows), [*run.cases, *baselines(run.manifest).values()]
    return {case: Side(run, case, trials.get(case, [])) for case in dict.fromkeys(names)}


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
        declared=metric,
    )
