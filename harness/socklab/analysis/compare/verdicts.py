"""Turns evidence into a ratio with its interval and its verdict, for every kind of comparison."""

import bisect
import math
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from socklab.analysis.case_figures import MEAN_TRIAL, TYPICAL_TRIAL
from socklab.analysis.compare.designs import Evidence
from socklab.analysis.statistics import Estimate, Interval, Rules, Verdict, judge, typical
from socklab.results.histogram import WIDEST_BUCKET
from socklab.results.metrics import PERCENTILES, Metric

_MOST_ROUNDS = 10_000  # nobody would wait for more
_ALL_WORSE = "the trials scatter widely, but every one of them is worse"
_TRIMMED = "the verdict leaves out the highest and the lowest fifth of the trials"


class Operands(NamedTuple):
    """The two figures whose quotient a ratio is. `basis` says how they were made."""

    new: float | None
    old: float | None
    basis: str = TYPICAL_TRIAL
    note: str = ""
    own: bool = False  # whether they are the figures of the two cases, which the tables show

    def with_interval(self, observed: Interval) -> Interval:
        """Their quotient, in the interval of the observations, which is stretched to hold it."""
        if not self.old:
            return Interval() if self.new else observed
        return observed.holding((self.new or 0) / self.old)


@dataclass(frozen=True)
class Ratio:
    """A judged ratio. `count` is the number of observations of the side with fewer."""

    operands: Operands
    interval: Interval = field(default_factory=Interval)
    verdict: Verdict = "inconclusive"
    count: int = 0
    note: str = ""
    needed: int | None = None  # about how many observations would decide an inconclusive verdict
    doubt: str = ""  # why it is not called better or the same, although its interval says so

    def doubted(self, why: str) -> "Ratio":
        if self.verdict not in ("same", "better"):
            return replace(self, needed=None)  # more rounds would not remove the doubt
        word = "the same" if self.verdict == "same" else "better"
        return replace(self, verdict="inconclusive", note=f"not called {word}, because {why}", doubt=why)


def ratio_of(evidence: Evidence, metric: Metric, rules: Rules, drift: float = 0) -> Ratio:
    """The new observations over the old. `drift` is the least margin of the logarithm of that ratio."""
    mean, basis = (typical, TYPICAL_TRIAL) if evidence.positive else (fmean, MEAN_TRIAL)
    new, old = (mean(side) if side else None for side in (evidence.new, evidence.old))
    if new is None or old is None:
        side = "" if new is None and old is None else " on one side"
        return Ratio(Operands(new, old, basis), note=f"no trial measured {metric.name}{side}")
    if not evidence.positive:
        return _of_means(evidence, new, old, metric, rules, drift)
    logs, count = evidence.logs(), evidence.count
    estimate = logs.difference(rules)
    percentile = metric.histogram and metric.histogram.statistic in PERCENTILES
    if percentile and math.isclose(estimate.variance, 0, abs_tol=1e-20):
        drift = max(drift, math.log1p(WIDEST_BUCKET))  # no trial left its histogram bucket
    ratio = ratio_from(Operands(new, old), estimate, count, metric, rules, drift)
    if not estimate.freedom:
        return replace(ratio, note="an interval needs two trials or more")
    if ratio.verdict != "inconclusive":
        return ratio
    shown = _despite_stalls(ratio, logs, metric, rules, drift) if rules.robust else None
    return shown or replace(ratio, needed=_needed(logs.balanced(rules), count, rules, drift))


def ratio_from(
    operands: Operands, estimate: Estimate, count: int, metric: Metric, rules: Rules, drift: float = 0
) -> Ratio:
    """Judges the ratio of the `operands`, whose logarithm is `estimate`."""
    difference = rules.interval(estimate, drift)
    return Ratio(operands, difference.exp(), judge(difference, metric, rules.smallest), count)


def of_figures(ratio: Ratio, figures: Operands, metric: Metric, rules: Rules) -> Ratio:
    """The quotient of the figures that the tables show, with the interval that the observations gave.

    So a case is better or the same only if its figure and its observations both say so. One stalled trial
    of the other side can spoil that side's figure. It must not hide a regression, so a ratio that is worse
    keeps its own operands unless the figures show that too.
    """
    if figures.new is None or figures.old is None or not ratio.count:
        return replace(ratio, operands=figures)
    interval, verdict = figures.with_interval(ratio.interval), ratio.verdict
    if interval.low and interval.high:
        verdict = judge(interval.log(), metric, rules.smallest)
    elif verdict != judge(Interval.around(figures.new - figures.old, 0), metric, rules.effect * figures.old):
        verdict = "inconclusive"
    if verdict == ratio.verdict:
        return replace(ratio, operands=figures, interval=interval)
    if ratio.verdict == "worse":
        note = f"the figures are of the {ratio.operands.basis}, because those of all trials hide the loss"
        return replace(ratio, operands=ratio.operands._replace(note=note))
    note = "the trials differ, and the figure of them all does not show what the typical trial does"
    return Ratio(figures, interval, verdict, ratio.count, note if verdict == "inconclusive" else "")


def _of_means(
    evidence: Evidence, new: float, old: float, metric: Metric, rules: Rules, drift: float
) -> Ratio:
    """Zero has no logarithm, so counts such as losses are judged by the difference of their means."""
    means, count = Operands(new, old, MEAN_TRIAL), evidence.count
    if count > 1 and not any([*evidence.new, *evidence.old]):
        return Ratio(means, Interval(1.0, 1.0, 1.0), "same", count, "zero on both sides")
    smallest, least = rules.effect * abs(old), math.expm1(drift) * min(new, old)
    verdict = judge(rules.interval(evidence.difference(rules), least), metric, smallest)
    note = "some trials are zero, so the difference of the arithmetic means is judged" if new or old else ""
    if verdict == "inconclusive" and rules.robust and _all_worse(evidence, metric, rules, smallest, least):
        verdict, note = "worse", _ALL_WORSE
    return Ratio(means, Interval(new / old if old > 0 else None), verdict, count, note)


def _despite_stalls(ratio: Ratio, logs: Evidence, metric: Metric, rules: Rules, drift: float) -> Ratio | None:
    """A stalled trial widens Student's interval. That must not hide a case that is worse without it."""
    if extremes := _all_worse(logs, metric, rules, rules.smallest, drift):
        near = "high" if metric.direction == "higher" else "low"
        interval = replace(ratio.interval, **{near: getattr(extremes.exp(), near)})
        return replace(ratio, interval=interval, verdict="worse", note=_ALL_WORSE)
    middle, estimate = logs.trimmed()
    operands = Operands(math.exp(fmean(middle.new)), math.exp(fmean(middle.old)), "trimmed trials")
    trimmed = ratio_from(operands, estimate, ratio.count, metric, rules, drift)
    # A second test of the same trials adds false verdicts, so it counts only where it halves the margin.
    stalled = 2 * max(rules.margin(estimate) or 0, drift) < (rules.margin(logs.difference(rules)) or 0)
    return replace(trimmed, note=_TRIMMED) if stalled and trimmed.verdict == "worse" else None


def _all_worse(
    evidence: Evidence, metric: Metric, rules: Rules, smallest: float, drift: float
) -> Interval | None:
    """The range of the differences, if even the mildest is worse, and they are too many for chance."""
    low, high = evidence.extremes()
    extremes = Interval(min(low, high, key=abs), low - drift, high + drift)
    shown = evidence.chance() <= rules.alpha and judge(extremes, metric, smallest) == "worse"
    return extremes if shown else None


def _needed(estimate: Estimate, count: int, rules: Rules, drift: float) -> int | None:
    """How many observations would give a verdict, if the ratio and the scatter stayed as they are."""
    distance = abs(estimate.mean)
    room = distance if distance >= rules.smallest else rules.smallest - distance
    if drift >= room:
        return None

    def suffice(more: int) -> bool:
        freedom = estimate.freedom * (more - 1) / (count - 1)
        return (rules.margin(Estimate(0, estimate.variance * count / more, freedom)) or 0) < room

    counts = range(count + 1, _MOST_ROUNDS + 1)
    place = bisect.bisect_left(counts, True, key=suffice)
    return counts[place] if place < len(counts) else None
