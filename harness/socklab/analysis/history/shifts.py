"""Where a shift between two levels of nightly figures fits best, and how uncertain its size is."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

import numpy as np
import numpy.typing as npt

WINDOW = 60  # the nights that are weighed at a time
SHORT_HISTORY = 5  # with fewer nights, the scatter between nights is more assumed than known

_ASSUMED_SCATTER, _ASSUMED_NIGHTS = 0.025, 3  # that of a quiet machine, with the weight of so many nights
_CLIP = 4.0  # normal noise hardly ever reaches so many deviations
_MAD_TO_SIGMA = 1.4826


def reach(deviation: float) -> float:
    """How far from its level one night may count, among nights that scatter by `deviation`."""
    return _CLIP * max(deviation, _ASSUMED_SCATTER)


def best_splits(values: Sequence[float], start: int, nights: range) -> dict[int, int]:
    """For the window that ends on each night, the first night of the second of two levels that fit it best.

    Outliers are clipped first, or the split would isolate one. Each row of the arrays is one window, and a
    window that `start` cuts short is filled up with NaN.
    """
    origin = max(start, nights.start + 1 - WINDOW)
    known = np.array([*values[origin : nights.stop], math.nan])
    ends = np.arange(nights.start, nights.stop)[:, None] + 1 - origin
    counts = np.minimum(ends, WINDOW)
    places = np.arange(counts.max())
    windows = known[np.where(places < counts, ends - counts + places, -1)]
    jitter = _MAD_TO_SIGMA * _medians(abs(np.diff(windows)), counts - 1) / math.sqrt(2)
    most = _CLIP * np.maximum(jitter, _ASSUMED_SCATTER)
    sums = np.clip(windows - _medians(windows, counts), -most, most).cumsum(axis=1)
    totals, before = np.take_along_axis(sums, counts - 1, axis=1), places[1:]
    fits = (sums[:, :-1] - totals * before / counts) ** 2 / np.maximum(before * (counts - before), 1)
    best = np.where(before < counts, fits, -1).argmax(axis=1) + 1
    return dict(zip(nights, (origin + (ends - counts)[:, 0] + best).tolist(), strict=True))


def _medians(rows: npt.NDArray[np.float64], counts: npt.NDArray[np.int64]) -> npt.NDArray[np.float64]:
    """The median of each row's values, as a column. Sorting puts the NaN that fills a row last."""
    ordered = np.sort(rows, axis=1)
    low, high = (np.take_along_axis(ordered, place, axis=1) for place in ((counts - 1) // 2, counts // 2))
    return (low + high) / 2


def deviations(level: Sequence[float]) -> list[float]:
    """Deviations from the median, less the smallest: fitting the level used up one degree of freedom."""
    if len(level) == 2:
        return [(level[1] - level[0]) / math.sqrt(2)]
    centre = median(level)
    residuals = [value - centre for value in level]
    residuals.remove(min(residuals, key=abs))
    return residuals


def clipped_squares(residuals: Sequence[float]) -> float:
    """The sum of squares, with each term bounded so that one outlier does not hide steps for 60 nights."""
    if len(residuals) < SHORT_HISTORY:  # too few to say which is the outlier
        return sum(r * r for r in residuals)
    most = reach(_MAD_TO_SIGMA * median(map(abs, residuals)))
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
