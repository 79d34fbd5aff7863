"""The two sets of trials that one verdict compares, and what is wrong with any of those trials."""

from collections.abc import Callable, Collection
from functools import cached_property, partial

from socklab.analysis import flaws
from socklab.analysis.cases import Rounds, rounds
from socklab.analysis.compare.verdicts import as_measured_beside, baseline_rounds
from socklab.analysis.shortfalls import harmless_in
from socklab.results import StoredRun
from socklab.results.metrics import Metric
from socklab.results.stored import MEASURED
from socklab.results.trial import TrialRow
from socklab.workloads import headline_metrics


class Side:
    """The trials of one case of one run. A baseline's side is shared by all cases that it is compared to."""

    def __init__(self, run: StoredRun, case: str, trials: list[TrialRow]) -> None:
        self.run, self.case, self.trials = run, case, trials
        self.all_ok = {row["status"] for row in trials} == {"ok"}
        self._values: dict[str, Rounds] = {}

    def values(self, metric: Metric) -> Rounds:
        if metric.column not in self._values:
            self._values[metric.column] = rounds(self.trials, metric)
        return self._values[metric.column]

    @cached_property
    def harmless(self) -> Collection[str]:
        return harmless_in(self.run, self.case)

    def may_flatter(self) -> bool:
        return not self.all_ok and any(flaws.may_flatter(row, self.harmless) for row in self.trials)

    def not_degraded(self) -> list[TrialRow]:
        return flaws.without_degraded(self.trials, self.harmless)

    def flawless(self, metric: Metric) -> bool:
        """Whether it has trials, and each of them is ok and has a value."""
        return self.all_ok and len(self.values(metric)) == len(self.trials)


def newly_unsupported(new: list[TrialRow], old: list[TrialRow]) -> str | None:
    """A build that has lost a feature must not pass for having nothing to compare."""
    now, before = (flaws.with_status(trials, "unsupported") for trials in (new, old))
    if len(now) * len(old) <= len(before) * len(new):
        return None
    return f"it was measured before, and is now unsupported: {now[0].get('reason')}"


def why_unjudged(metric: Metric, trials: list[TrialRow]) -> str | None:
    """For a metric without a value in any of these trials. A workload that never has it needs no verdict."""
    measured = [row for row in trials if row["status"] in MEASURED]
    if not measured:
        return "no trial was measured"
    own = headline_metrics(measured[0]["workload"])
    delays = {each.histogram.delay for each in own if each.histogram}
    expected = metric in own or (metric.histogram and metric.histogram.delay in delays)
    return f"no trial has a value for {metric.name}" if expected else None


class Pair:
    """One metric of `this` case, and of the `other`: its baseline, or the same case in the older run."""

    def __init__(self, metric: Metric, this: Side, other: Side) -> None:
        self.metric, self.this, self.other = metric, this, other
        self._within = this.run is other.run and this.case != other.case
        self.new = this.values(metric)
        self.old = as_measured_beside(this.trials if self._within else [], other.values(metric), metric)
        self.flawless = this.flawless(metric) and other.flawless(metric)

    def old_beside(self, trials: list[TrialRow], others: list[TrialRow]) -> Rounds:
        """The values of the `others`, which are some of the other side's trials, to divide these by."""
        return baseline_rounds(trials if self._within else [], others, self.metric)

    def has_gaps(self, side: Side) -> bool:
        """Whether a trial of this side failed or lacks the metric."""
        if self.flawless:
            return False
        return bool(flaws.with_status(side.trials, "failed") or flaws.without_value(side.trials, self.metric))

    def bad_trials(self) -> str:
        """Names every trial that was not ok, or that has no value although others have one."""
        if self.flawless:
            return ""
        both = [*self.this.trials, *self.other.trials]
        found = []
        for status in ("failed", "degraded"):
            if count := len(flaws.with_status(both, status)):
                trials = self._named(partial(flaws.with_status, status=status))
                found.append(f"{count} of {len(both)} trials {status} ({trials})")
        lacking = self._named(partial(flaws.without_value, metric=self.metric))
        if lacking and (self.new or self.old):
            found.append(f"{self.metric.name} has no value in {lacking}")
        unsupported = flaws.with_status(both, "unsupported")
        found += dict.fromkeys(f"unsupported: {row.get('reason')}" for row in unsupported)
        return "; ".join(found if self.this.trials and self.other.trials else [*found, "never ran"])

    def missing_in_newer_run(self) -> str | None:
        """Says so if the newer run has fewer values. A bad regression can leave too few samples to show."""
        this, other = self.this, self.other
        if self.flawless or not self.old:
            return None
        if not this.trials:
            return f"{this.case}: never ran in the newer run"
        if lost := newly_unsupported(this.trials, other.trials):
            return f"{this.case}: {lost}"
        new, old = (len(flaws.without_value(side.trials, self.metric)) for side in (this, other))
        if new * len(other.trials) <= old * len(this.trials):
            return None
        return (
            f"{this.case}: {self.metric.name} has no value in {new} of {len(this.trials)} trials of the "
            f"newer run, against {old} of {len(other.trials)} in the older. "
            "A trial that stalls or slows down can have too few samples for it."
        )

    def _named(self, pick: Callable[[list[TrialRow]], list[TrialRow]]) -> str:
        within = self.this.run is self.other.run
        places = ("", " of the baseline") if within else (" of the newer run", " of the older run")
        picked = zip((pick(self.this.trials), pick(self.other.trials)), places, strict=True)
        return " and ".join(flaws.trial_numbers(rows) + place for rows, place in picked if rows)
