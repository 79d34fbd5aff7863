"""What a run found, one workload at a time. `report.answer` puts it into words.

Nothing is judged anew here. Every claim rests on the verdicts and intervals that the tables show.
"""

import math
from dataclasses import dataclass

from socklab.analysis.compare.changes import Change
from socklab.analysis.summary import CaseSummary, Summary
from socklab.results.metrics import Metric, metric


@dataclass(frozen=True)
class Ranking:
    """How the measured cases of one workload stand in one metric. `changes` has the best ratio first."""

    workload: str
    metric: Metric
    cases: list[CaseSummary]
    changes: list[Change]

    @property
    def one_baseline(self) -> bool:
        """Ratios to different baselines do not rank their cases."""
        return len({case.baseline for case in self.cases}) == 1

    def judged(self, verdict: str) -> list[Change]:
        return [change for change in self.changes if change.verdict == verdict]

    def rivals(self, leader: Change) -> list[str]:
        """The cases whose interval does not lie wholly behind the leader's. The baseline is not one."""
        least = gain_bounds(leader)[0]
        behind = {change.case for change in self.changes if gain_bounds(change)[1] < least}
        behind |= {leader.case, leader.against, *(change.case for change in self.judged("worse"))}
        names = dict.fromkeys([*(change.case for change in self.changes), *(c.name for c in self.cases)])
        return [name for name in names if name not in behind]


def rankings(summary: Summary, *metrics: str) -> list[list[Ranking]]:
    """For each workload with a measured case, its ranking in these metrics, or else in its headline ones."""
    cases: dict[str, list[CaseSummary]] = {}
    for case in summary.cases:
        if case.measured:
            cases.setdefault(case.workload, []).append(case)
    chosen = [metric(name, summary.run.client_metrics) for name in metrics]
    changes: dict[tuple[str, str], list[Change]] = {}
    for change in summary.changes(*metrics).values():
        workload, base = summary.by_name[change.case].workload, summary.by_name.get(change.against)
        if change.trials and base and base.workload == workload:
            changes.setdefault((workload, change.metric), []).append(change)
    return [
        [
            Ranking(workload, one, own, sorted(changes.get((workload, one.name), []), key=gain, reverse=True))
            for one in chosen or dict.fromkeys(each for case in own for each in case.headline)
        ]
        for workload, own in cases.items()
    ]


def gain(change: Change) -> float:
    """The logarithm of the ratio, turned so that more is better. A figure of zero makes it infinite."""
    if change.ratio is None:
        return _turned(math.inf if change.value else 1, change)
    return _turned(change.ratio, change)


def gain_bounds(change: Change) -> tuple[float, float]:
    """The interval of `gain`. A ratio without an interval could be anything."""
    if change.ci_low is None or change.ci_high is None:
        return -math.inf, math.inf
    low, high = sorted((_turned(change.ci_low, change), _turned(change.ci_high, change)))
    return low, high


def _turned(ratio: float, change: Change) -> float:
    log = math.log(ratio) if ratio > 0 else -math.inf
    return log if change.definition.direction == "higher" else -log
