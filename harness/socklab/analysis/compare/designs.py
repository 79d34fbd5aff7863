"""The observations that a verdict rests on. Comparisons differ only in what counts as one observation.

| Compared | One observation | |
|---|---|---|
| A case with its baseline | a round, in which whatever the two trials share cancels out | `Paired` |
| A case with itself in another run | a trial | `Evidence` |
| Two groups of runs | a run, because its trials share the state that the machine was in | `OfRuns` |

A message is never an observation, because the messages of one trial are correlated.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from socklab.analysis.cases import Rounds
from socklab.analysis.statistics import Estimate, Rules, logs, trim, typical


@dataclass(frozen=True)
class Evidence:
    """Observations of two sides that are all independent of each other."""

    new: Sequence[float]
    old: Sequence[float]

    @property
    def count(self) -> int:
        return min(len(self.new), len(self.old))

    @property
    def positive(self) -> bool:
        return min([*self.new, *self.old], default=1) > 0

    def logs(self) -> Self:
        return replace(self, new=logs(self.new), old=logs(self.old))

    def difference(self, rules: Rules) -> Estimate:
        return Estimate.of(self.new).minus(Estimate.of(self.old))

    def balanced(self, rules: Rules) -> Estimate:
        """The difference from which the effect of more observations is projected."""
        return self.difference(rules)

    def extremes(self) -> tuple[float, float]:
        """The least and the greatest difference between two observations."""
        return min(self.new) - max(self.old), max(self.new) - min(self.old)

    def chance(self) -> float:
        """How often luck alone gives both extremes the same sign."""
        return 2 / math.comb(len(self.new) + len(self.old), self.count)

    def trimmed(self) -> tuple["Evidence", Estimate]:
        """The observations without the highest and the lowest fifth, and their difference (Yuen's test)."""
        middle = Evidence(trim(sorted(self.new)), trim(sorted(self.old)))
        return middle, Estimate.trimmed(self.new).minus(Estimate.trimmed(self.old))


@dataclass(frozen=True)
class Paired(Evidence):
    """The two observations at each place were made side by side."""

    def differences(self) -> list[float]:
        return [new - old for new, old in zip(self.new, self.old, strict=True)]

    def difference(self, rules: Rules) -> Estimate:
        return Estimate.of(self.differences())

    def extremes(self) -> tuple[float, float]:
        return min(self.differences()), max(self.differences())

    def chance(self) -> float:
        return 2 * 0.5**self.count

    def trimmed(self) -> tuple[Evidence, Estimate]:
        middle = trim(sorted(zip(self.new, self.old, strict=True), key=lambda pair: pair[0] - pair[1]))
        return Evidence(*zip(*middle, strict=True)), Estimate.trimmed(self.differences())


class PairedSlices(Paired):
    """The ratio of the two observations at each place is that of their slices."""


@dataclass(frozen=True)
class OfRuns(Evidence):
    """A figure from each run. More trials cannot stand in for more runs."""

    least_variances: tuple[float, float] = (0.0, 0.0)
    """Of each side's mean logarithm. Runs are never taken to agree better than their own trials allow."""

    @classmethod
    def of(cls, new: Sequence[Sequence[float]], old: Sequence[Sequence[float]]) -> Self:
        """From the values of the trials of each run. If any is zero, each run gives its arithmetic mean."""
        if any(value <= 0 for run in (*new, *old) for value in run):
            return cls([*map(fmean, new)], [*map(fmean, old)])
        after, before = (
            math.fsum(Estimate.of(logs(run)).variance / len(runs) ** 2 for run in runs) for runs in (new, old)
        )
        return cls([*map(typical, new)], [*map(typical, old)], (after, before))

    def difference(self, rules: Rules) -> Estimate:
        return self._difference(len(self.new), len(self.old), rules)

    def balanced(self, rules: Rules) -> Estimate:
        return self._difference(self.count, self.count, rules)

    def _difference(self, new_runs: int, old_runs: int, rules: Rules) -> Estimate:
        """Between groups of these sizes, by Welch's test or Student's, whichever gives the wider interval.

        Welch's alone gives too many false verdicts if one group has two or three runs and the other has many.
        """
        new, old = Estimate.of(self.new), Estimate.of(self.old)
        after = max(new.variance, self.least_variances[0]) * len(self.new)  # of a single run
        before = max(old.variance, self.least_variances[1]) * len(self.old)
        welch = Estimate(new.mean, after / new_runs, new_runs - 1).minus(
            Estimate(old.mean, before / old_runs, old_runs - 1)
        )
        if not welch.freedom:
            return welch
        pooled = (after * new.freedom + before * old.freedom) / (new.freedom + old.freedom)
        student = Estimate(welch.mean, pooled * (1 / new_runs + 1 / old_runs), new_runs + old_runs - 2)
        return max(welch, student, key=lambda estimate: rules.margin(estimate) or 0)


def by_round(new: Rounds, old: Rounds) -> Evidence:
    """The rounds that measured both sides. With fewer than two of those, every trial stands alone."""
    shared = [each for each in new if each in old]
    if len(shared) < 2:
        return by_trial(new, old)
    return Paired([new[each] for each in shared], [old[each] for each in shared])


def by_trial(new: Rounds, old: Rounds) -> Evidence:
    return Evidence([*new.values()], [*old.values()])
