"""Confidence intervals that count each trial as one observation.

Times and rates scatter by factors, so positive values are handled as logarithms. Student's t is conservative
under heavy tails. Unlike a trimmed mean, it cannot call a case the same as its baseline by leaving out the
one round in which the case stalled.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from socklab.analysis.student import critical_value

ALPHA = 0.05
SMALLEST_EFFECT = 0.05

Verdict = Literal["better", "worse", "same", "inconclusive"]

_LARGEST_LOG = 700.0  # exp() of more overflows a double
_T = TypeVar("_T")


@dataclass(frozen=True)
class Interval:
    """An estimate and its bounds. Each is None where the trials cannot tell."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class Estimate(NamedTuple):
    """A mean, the variance of that mean, and the degrees of freedom behind the variance (0: unknown)."""

    mean: float
    variance: float = 0.0
    freedom: float = 0.0

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        mean, count = math.fsum(values) / len(values), len(values)
        if count < 2:
            return cls(mean)
        return cls(mean, math.fsum([(v - mean) ** 2 for v in values]) / (count - 1) / count, count - 1)

    @classmethod
    def trimmed(cls, values: Sequence[float]) -> "Estimate":
        """The mean without the highest and the lowest fifth, with Yuen's variance."""
        kept = trim(sorted(values))
        cut = (len(values) - len(kept)) // 2
        if len(kept) < 2:
            return cls.of(kept)
        winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
        squares = cls.of(winsorized).variance * len(values) * (len(values) - 1)
        return cls(math.fsum(kept) / len(kept), squares / (len(kept) * (len(kept) - 1)), len(kept) - 1)

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference of two independent means, with Welch's degrees of freedom."""
        mean, variance = self.mean - other.mean, self.variance + other.variance
        if not (self.freedom and other.freedom):
            return Estimate(mean)
        if not variance:
            return Estimate(mean, 0.0, self.freedom + other.freedom)
        shares = (self.variance / variance) ** 2 / self.freedom + (
            other.variance / variance
        ) ** 2 / other.freedom
        return Estimate(mean, variance, 1 / shares)

    def margin(self, alpha: float = ALPHA) -> float | None:
        """Half the width of the two-sided interval that misses with probability `alpha`."""
        if not self.freedom:
            return None
        return critical_value(self.freedom, alpha) * math.sqrt(self.variance)


def logs(values: Iterable[float]) -> list[float]:
    return list(map(math.log, values))


def geometric_mean(values: Sequence[float]) -> float:
    """Of positive values. If they are all equal it is exact, so that a figure at its budget meets it."""
    return values[0] if min(values) == max(values) else math.exp(math.fsum(logs(values)) / len(values))


def trim(ordered: list[_T]) -> list[_T]:
    """Leaves out the first and the last fifth."""
    cut = len(ordered) // 5
    return ordered[cut : len(ordered) - cut]


def from_logs(mean: float, margin: float | None) -> Interval:
    """The interval whose logarithm is `mean` give or take `margin`."""
    if margin is None:
        return Interval(math.exp(mean))
    return Interval(math.exp(mean), math.exp(mean - margin), math.exp(min(mean + margin, _LARGEST_LOG)))


def typical(values: Iterable[float | None]) -> Interval:
    """The geometric mean with its 95% interval, or the arithmetic mean if a value is zero or less."""
    known = [float(value) for value in values if value is not None and math.isfinite(value)]
    if not known:
        return Interval()
    if min(known) == max(known):
        return Interval(known[0], known[0], known[0]) if len(known) > 1 else Interval(known[0])
    if min(known) > 0:
        estimate = Estimate.of(logs(known))
        return from_logs(estimate.mean, estimate.margin())
    estimate = Estimate.of(known)
    margin = estimate.margin() or 0.0
    floor = 0.0 if min(known) == 0 else -math.inf
    return Interval(estimate.mean, max(estimate.mean - margin, floor), estimate.mean + margin)


def judge(ratio: Interval, higher_is_better: bool, effect: float = SMALLEST_EFFECT) -> Verdict:
    """The verdict on a ratio. An effect is a factor, so swapping the two sides only swaps the verdict."""
    if ratio.value is None or ratio.low is None or ratio.high is None:
        return "inconclusive"
    factor = 1 + effect
    if ratio.low > 1 and ratio.value >= factor:
        return "better" if higher_is_better else "worse"
    if ratio.high < 1 and ratio.value <= 1 / factor:
        return "worse" if higher_is_better else "better"
    return "same" if 1 / factor <= ratio.low and ratio.high <= factor else "inconclusive"
