"""Estimates with their intervals, and `decide`, the one routine that says whether two things differ.

Times and rates scatter by factors, so positive values are handled as logarithms. Student's t is conservative
under heavy tails. Unlike a trimmed mean, it cannot call a case the same as its baseline by leaving out the
one round in which the case stalled.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist, fmean, median
from typing import Literal, NamedTuple, TypeVar

from socklab.measurement.tolerances import MATERIAL
from socklab.results.metrics import Metric

ALPHA = 0.05  # the share of comparisons of equal things that may give a verdict
SMALLEST_EFFECT = MATERIAL  # the default; the layout of a build alone moves figures by a few percent

#: So many standard deviations to either side hold all but `ALPHA` of a normal distribution.
DEVIATIONS = NormalDist().inv_cdf(1 - ALPHA / 2)
#: The standard deviation of a normal distribution, over its median absolute deviation.
MAD_TO_SIGMA = 1 / NormalDist().inv_cdf(0.75)
#: The standard error of the median of normal values, over that of their mean.
MEDIAN_TO_MEAN = math.sqrt(math.pi / 2)

Direction = Literal["higher", "lower", "same", "inconclusive"]
Verdict = Literal["better", "worse", "same", "inconclusive"]

_LARGEST_LOG = 700.0  # exp() of more overflows a double
_T = TypeVar("_T")


@dataclass(frozen=True)
class Interval:
    """An estimate and its bounds. Each is None where the trials cannot tell."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @staticmethod
    def around(value: float, margin: float | None) -> "Interval":
        return Interval(value) if margin is None else Interval(value, value - margin, value + margin)

    def holding(self, value: float) -> "Interval":
        """Another estimate of the same thing. The bounds are stretched if it lies outside them."""
        if self.low is None or self.high is None:
            return Interval(value)
        return Interval(value, min(self.low, value), max(self.high, value))

    def exp(self) -> "Interval":
        parts = (self.value, self.low, self.high)
        return Interval(*(None if part is None else math.exp(min(part, _LARGEST_LOG)) for part in parts))

    def log(self) -> "Interval":
        return Interval(*(math.log(part) if part else None for part in (self.value, self.low, self.high)))


def decide(difference: Interval, smallest: float = 0) -> Direction:
    """Two things differ if the interval of their difference excludes zero, and it is at least `smallest`.

    They are the same if the whole interval lies within `smallest`. Swapping them only swaps the direction.
    """
    if difference.value is None or difference.low is None or difference.high is None:
        return "inconclusive"
    if difference.low > 0 and difference.value >= smallest:
        return "higher"
    if difference.high < 0 and difference.value <= -smallest:
        return "lower"
    return "same" if -smallest <= difference.low and difference.high <= smallest else "inconclusive"


def differs(difference: Interval, smallest: float = 0) -> bool:
    return decide(difference, smallest) in ("higher", "lower")


def judge(difference: Interval, metric: Metric, smallest: float) -> Verdict:
    """What `decide` finds, in terms of which way is better for the metric."""
    direction = decide(difference, smallest)
    if direction == "same" or direction == "inconclusive":
        return direction
    return "better" if (direction == "higher") == (metric.direction == "higher") else "worse"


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
        shares = sum((each.variance / variance) ** 2 / each.freedom for each in (self, other))
        return Estimate(mean, variance, 1 / shares)

    def margin(self, alpha: float = ALPHA) -> float | None:
        """Half the width of the two-sided interval that misses with probability `alpha`."""
        return _quantile(self.freedom, alpha) * math.sqrt(self.variance) if self.freedom else None


@lru_cache(maxsize=4096)
def _quantile(freedom: float, alpha: float) -> float:
    from scipy.special import stdtrit  # slow to load, and a command that judges nothing does without it

    return -float(stdtrit(freedom, alpha / 2))


@dataclass(frozen=True)
class Rules:
    """How strictly a difference is judged."""

    alpha: float = ALPHA
    effect: float = SMALLEST_EFFECT
    adaptive: bool = False  # the number of rounds depended on the data
    robust: bool = True  # an inconclusive ratio is tested again in ways that stalled trials cannot sway

    @property
    def smallest(self) -> float:
        """The smallest effect, as a difference of logarithms."""
        return math.log1p(self.effect)

    def margin(self, estimate: Estimate) -> float | None:
        margin = estimate.margin(self.alpha)
        if margin is None or not self.adaptive:
            return margin
        # A run that ends once its interval is narrow tends to end when its scatter happens to look small.
        # That bias falls with 1/n, and this factor outweighs it (tests/analysis/test_simulations.py).
        return margin * (1 + 2 / estimate.freedom)

    def interval(self, estimate: Estimate, drift: float = 0) -> Interval:
        """Runs scatter by their trials' noise as well as by `drift`, so the two margins are not added."""
        margin = self.margin(estimate)
        return Interval.around(estimate.mean, None if margin is None else max(margin, drift))


def logs(values: Iterable[float]) -> list[float]:
    return list(map(math.log, values))


def typical(values: Sequence[float]) -> float:
    """The geometric mean, or the arithmetic mean if a value is zero or less.

    If the values are all equal it is exact, so that a figure at its budget meets it.
    """
    if min(values) == max(values):
        return float(values[0])
    return math.exp(fmean(logs(values))) if min(values) > 0 else fmean(values)


def trim(ordered: list[_T]) -> list[_T]:
    """Leaves out the first and the last fifth."""
    cut = len(ordered) // 5
    return ordered[cut : len(ordered) - cut]


def robust_deviation(values: Sequence[float]) -> float:
    """The standard deviation as the median absolute deviation shows it, which outliers cannot move."""
    centre = median(values)
    return MAD_TO_SIGMA * median(abs(value - centre) for value in values)
