"""The ratio of one case between two runs, with an interval that covers the machine's drift."""

import math
from dataclasses import dataclass, replace

from socklab.analysis.compare import assumed_drift
from socklab.analysis.compare.contrasts import CaseContrast
from socklab.analysis.compare.designs import Evidence
from socklab.analysis.compare.drift import KnownDrift, Repeats
from socklab.analysis.compare.verdicts import Operands, Ratio, ratio_from, ratio_of
from socklab.analysis.statistics import Estimate, Interval, Rules, judge, logs

_ONE_TRIAL = "one trial is enough to show so large a difference"


@dataclass(frozen=True, eq=False)
class RunContrast(CaseContrast):
    """`this` case, and the same case in the older run as the `other`. An observation is a trial."""

    known: KnownDrift

    def ratio(self, evidence: Evidence, rules: Rules) -> Ratio:
        metric, scatter = self.metric, self.known.scatter
        assumed = assumed_drift.assumed(evidence, metric)
        disturbed = assumed_drift.seen_in_tail(evidence, metric, self.trials)
        learnt = rules.margin(Estimate(0, 2 * scatter.variance, scatter.freedom)) if scatter else None
        drift = max(assumed if learnt is None else learnt, disturbed)
        ratio = ratio_of(evidence, metric, rules, drift)
        if ratio.verdict != "inconclusive" or not (evidence.count and evidence.positive):
            return ratio
        if repeats := self.known.repeats:
            # Neither noisy trials nor the luck of one older run may hide a regression that repeats establish.
            own = rules.margin(Estimate.trimmed(logs(evidence.new))) or 0
            least = max(disturbed, own) if repeats.runs == 1 else 0
            levels = Operands(math.exp(repeats.new), math.exp(repeats.old), "repeated runs")
            repeated = ratio_from(levels, repeats.shift, ratio.count, metric, rules, least)
            if repeated.verdict == "worse":
                return replace(repeated, note=_rests_on(repeats))
        if ratio.count == 1:
            # The scatter of a single trial is unknown. It is taken to be as large as the assumed drift.
            difference = Interval.around(evidence.logs().difference(rules).mean, drift + assumed)
            if judge(difference, metric, rules.smallest) == "worse":
                return replace(ratio, interval=difference.exp(), verdict="worse", note=_ONE_TRIAL)
        return ratio


def _rests_on(repeats: Repeats) -> str:
    if repeats.runs == 1:
        return "the verdict compares the median trial with the mean of the older run's latest repeats"
    return f"the verdict rests on all {repeats.runs} repeats of the run"
