"""The ratio of one case between two runs, with an interval that covers the machine's drift."""

import math
from dataclasses import replace

from socklab.analysis.cases import Rounds
from socklab.analysis.compare import assumed_drift
from socklab.analysis.compare.drift import Allowance, Repeats
from socklab.analysis.compare.pairs import Pair
from socklab.analysis.compare.verdicts import Operands, Ratio, Rules, log_ratio, unpaired_ratio
from socklab.analysis.statistics import Estimate, from_logs, judge, logs

_ONE_TRIAL = "one trial is enough to show so large a difference"


def ratio_between(new: Rounds, old: Rounds, pair: Pair, rules: Rules, allowance: Allowance) -> Ratio:
    """`new` over `old`, which are the values of the pair's two sides, or some of them."""
    metric, scatter = pair.metric, allowance.scatter
    assumed, disturbed = assumed_drift.assumed(new, old, metric), assumed_drift.seen_in_tail(new, old, pair)
    learnt = rules.margin(Estimate(0, 2 * scatter.variance, scatter.freedom)) if scatter else None
    drift = max(assumed if learnt is None else learnt, disturbed)
    ratio = unpaired_ratio([*new.values()], [*old.values()], metric, rules, drift)
    if ratio.verdict != "inconclusive" or not ratio.trials or min(*new.values(), *old.values()) <= 0:
        return ratio
    if repeats := allowance.repeats:
        # Neither noisy trials nor the luck of one older run may hide a regression that the repeats establish.
        own = rules.margin(Estimate.trimmed(logs(new.values()))) or 0
        least = max(disturbed, own) if repeats.runs == 1 else 0
        repeated = log_ratio(_levels(repeats), repeats.shift, ratio.trials, metric, rules, least)
        if repeated.verdict == "worse":
            return repeated
    if ratio.trials == 1 and ratio.interval.value:
        # The scatter of a single trial is unknown. It is taken to be as large as the assumed drift.
        bounds = from_logs(math.log(ratio.interval.value), drift + assumed)
        if judge(bounds, metric.direction == "higher", rules.effect) == "worse":
            return replace(ratio, interval=bounds, verdict="worse", note=_ONE_TRIAL)
    return ratio


def _levels(repeats: Repeats) -> Operands:
    note = f"the figures and the ratio are those of all {repeats.runs} repeats of the run"
    if repeats.runs == 1:
        note = "the figures are median trials, and the older one is the mean of that run's latest repeats"
    return Operands(math.exp(repeats.new), math.exp(repeats.old), "repeated runs", note)
