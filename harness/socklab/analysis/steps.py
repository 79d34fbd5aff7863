"""Finds the steps in one series of nightly figures.

The search replays the series night by night, as the nightly job saw it. So a step stays where it was found
however long the history grows, a step that is later undone cannot hide, and the cost is linear. Levels are
medians, and all values are logarithms.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean, median, median_high, median_low

from socklab.analysis.intervals import SMALLEST_EFFECT

WINDOW = 60  # the nights that are weighed at a time
SHORT_HISTORY = 5  # with fewer nights, the scatter between nights is more assumed than known

# The test is repeated every night, on noise with heavy tails, so its threshold lies far beyond that of a
# single look. tests/analysis/test_simulations.py holds the error rates that these values give.
_THRESHOLD = 4.5
_LONE_NIGHT = math.log(1.2)  # one night alone is a step only from this size on
_ASSUMED_SCATTER, _ASSUMED_NIGHTS = 0.025, 3
_CLIP = 4.0
_MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class Step:
    """A change of level, between two positions of a series."""

    first: int  # the first night at the new level
    found: int  # the night on which the evidence sufficed
    before: float
    after: float
    error: float  # the standard error of after - before


def find_steps(
    values: Sequence[float], errors: Sequence[float] = (), *, effect: float = SMALLEST_EFFECT, family: int = 1
) -> list[Step]:
    """The steps in `values`, whose standard errors from their own trials are `errors`.

    `family` is the number of series that are watched together. A step that rests on the last night alone is
    listed too; it is gone again if the next night is back at the old level.
    """
    errors = errors or [0.0] * len(values)
    smallest = math.log1p(effect)
    threshold = math.sqrt(_THRESHOLD**2 + 2 * math.log(family))
    steps: list[Step] = []
    settled: list[float] = []  # what the nights of earlier levels deviated by
    start = 0
    for night in range(1, len(values)):
        begin = max(start, night + 1 - WINDOW)
        window = values[begin : night + 1]
        if abs(window[-1] - median(window[: len(window) // 2])) < smallest / 2:
            continue
        split = _best_split(window)
        if split == len(window) - 1 and night < len(values) - 1:
            continue
        before, after = window[:split], window[split:]
        least = max(smallest, _LONE_NIGHT) if min(len(before), len(after)) == 1 else smallest
        # Of two middle nights take the one nearer the other side: one stray night cannot carry a step.
        shift = max(median_low(after) - median_high(before), median_low(before) - median_high(after))
        if shift < least:
            continue
        residuals = [*settled, *_residuals(before), *_residuals(after)][-WINDOW:]
        error = _shift_error(residuals, errors[begin : begin + split], errors[begin + split : night + 1])
        if shift >= threshold * error:
            steps.append(Step(begin + split, night, median(before), median(after), error))
            settled = [*settled, *_residuals(before)][-WINDOW:]
            start = begin + split
    return _with_final_levels(steps, values)


def scatter_between_nights(values: Sequence[float]) -> tuple[float, int]:
    """The variance of a night about its level, and its degrees of freedom. Steps do not count as scatter."""
    edges = [0, *(step.first for step in find_steps(values)), len(values)]
    residuals = [r for a, b in pairwise(edges) for r in _residuals(values[a:b])]
    return (_clipped_squares(residuals) / len(residuals), len(residuals)) if residuals else (0.0, 0)


def _best_split(window: Sequence[float]) -> int:
    """Where two levels fit best. Stray nights are pulled in first, or the split would isolate one."""
    count, centre = len(window), median(window)
    jitter = _MAD_TO_SIGMA * median(abs(b - a) for a, b in pairwise(window)) / math.sqrt(2)
    reach = _CLIP * max(jitter, _ASSUMED_SCATTER)
    sums = list(accumulate(max(-reach, min(reach, value - centre)) for value in window))
    return max(range(1, count), key=lambda k: (sums[k - 1] - sums[-1] * k / count) ** 2 / (k * (count - k)))


def _residuals(level: Sequence[float]) -> list[float]:
    """Deviations from the median, less the smallest: fitting the level used up one degree of freedom."""
    if len(level) == 2:
        return [(level[1] - level[0]) / math.sqrt(2)]
    centre = median(level)
    residuals = [value - centre for value in level]
    residuals.remove(min(residuals, key=abs))
    return residuals


def _clipped_squares(residuals: Sequence[float]) -> float:
    """The sum of squares, with each term bounded so that one wild night does not blind the next sixty."""
    if not residuals:
        return 0.0
    reach = _CLIP * max(_MAD_TO_SIGMA * median_low(map(abs, residuals)), _ASSUMED_SCATTER)
    return sum(min(abs(r), reach) ** 2 for r in residuals)


def _shift_error(residuals: Sequence[float], *sides: Sequence[float]) -> float:
    """The standard error of the difference between two levels, given each side's errors from trials."""
    assumed = _ASSUMED_NIGHTS * _ASSUMED_SCATTER**2
    variance = (assumed + _clipped_squares(residuals)) / (_ASSUMED_NIGHTS + len(residuals))
    # Where a night resembles the night before, several of them say less than their number suggests.
    likeness = sum(a * b for a, b in pairwise(residuals)) / (assumed + sum(r * r for r in residuals))
    likeness = max(0.0, min(likeness, 0.9))
    total = 0.0
    for errors in sides:
        nights = max(1.0, len(errors) * (1 - likeness) / (1 + likeness))
        total += max(variance, fmean(error**2 for error in errors)) / nights
    return math.sqrt(total)


def _with_final_levels(steps: list[Step], values: Sequence[float]) -> list[Step]:
    """The steps with each new level taken from all its nights: those that raised the alarm overstate it."""
    ends = [*(step.first for step in steps[1:]), len(values)]
    return [
        Step(s.first, s.found, s.before, median(values[s.first : min(end, s.first + WINDOW)]), s.error)
        for s, end in zip(steps, ends, strict=False)
    ]
