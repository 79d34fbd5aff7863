"""Where a shift between two levels of nightly figures fits best, and how uncertain its size is."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean, median

from socklab.analysis.statistics import MAD_TO_SIGMA

WINDOW = 60  # the nights that are weighed at a time
SHORT_HISTORY = 5  # with fewer nights, the scatter between nights is more assumed than known

_ASSUMED_SCATTER, _ASSUMED_NIGHTS = 0.025, 3  # that of a quiet machine, with the weight of so many nights
_CLIP = 4.0  # normal noise hardly ever reaches so many deviations


def reach(deviation: float) -> float:
    """How far from its level one night may count, among nights that scatter by `deviation`."""
    return _CLIP * max(deviation, _ASSUMED_SCATTER)


def best_split(window: Sequence[float]) -> int:
    """The first night of the second of the two levels that fit these nights best.

    Outliers are clipped first, or the split would isolate one.
    """
    jitter = MAD_TO_SIGMA * median(abs(b - a) for a, b in pairwise(window)) / math.sqrt(2)
    centre, most, count = median(window), reach(jitter), len(window)
    sums = [*accumulate(min(max(value - centre, -most), most) for value in window)]
    return max(range(1, count), key=lambda n: (sums[n - 1] - sums[-1] * n / count) ** 2 / (n * (count - n)))


def deviations(level: Sequence[float]) -> list[float]:
    """Deviations from the median, less the smallest: fitting the level used up one degree of freedom."""
    if len(level) == 2:
        return [(level[1] - level[0]) / math.sqrt(2)]
    centre = median(level)
    residuals = [value - centre for value in level]
    residuals.remove(min(residuals, key=abs))
    return residuals


def clipped_squares(residuals: Sequence[float]) -> float:
    """The sum of squares, with each term bounded so that one outlier does not hide shifts for 60 nights."""
    if len(residuals) < SHORT_HISTORY:  # too few to say which is the outlier
        return sum(r * r for r in residuals)
    most = reach(MAD_TO_SIGMA * median(map(abs, residuals)))
    return sum(min(abs(r), most) ** 2 for r in residuals)


def shift_error(residuals: Sequence[float], *sides: Sequence[float]) -> float:
    """The standard error of the difference between two levels, given each side's errors from trials."""
    count, squares = len(residuals), clipped_squares(residuals)
    assumed = _ASSUMED_NIGHTS * _ASSUMED_SCATTER**2
    # The assumed scatter makes up for a short history. It never lowers the scatter that was observed.
    variance = max((assumed + squares) / (_ASSUMED_NIGHTS + count), squares / max(count, 1))
    # If each night is correlated with the night before, they count as fewer independent nights.
    # Fitted levels hide much of that correlation, especially in a short series, so it is corrected upwards.
    correlation = sum(a * b for a, b in pairwise(residuals)) / (assumed + sum(r * r for r in residuals))
    correlation = max(0.0, min(correlation + (2 + 6 * correlation) / (count + 2), 0.9))
    total = 0.0
    for errors in sides:
        nights = max(1.0, len(errors) * (1 - correlation) / (1 + correlation))
        total += max(variance, fmean(error**2 for error in errors)) / nights
    return math.sqrt(total)
