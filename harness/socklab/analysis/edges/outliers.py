"""Finds the few among many things that are worse than the rest.

A grid has a row for each thing and a column for each observation. Its values are logarithms, turned so that
more is worse, and NaN where nothing was observed. tests/analysis/test_odd_edges.py holds the error rates.
"""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from socklab.analysis.edges.network import Floats
from socklab.analysis.statistics import MAD_TO_SIGMA, MEDIAN_TO_MEAN, Estimate

Mask = npt.NDArray[np.bool_]

#: Fewer values than these have no scatter of their own that an odd one among them would not spoil.
CROWD = 5
#: What is this much worse in every trial is odd, even if too few things were measured to know their scatter.
GROSS = math.log(2)
#: A median absolute deviation is known as well as a standard deviation of this share of its values.
_EFFICIENCY = 0.37
#: `alpha` has a reserve for tails that are heavier than assumed. Stalls are counted, and so need none.
_COUNTED = 10


def quantile(grid: Floats, share: float, axis: int = -1) -> Floats:
    """The value that has `share` of the others below it, or fewer. NaN is left out.

    It is always one of the values, so the median of a good and a bad one is the good one.
    """
    ordered, counts = np.sort(grid, axis), np.sum(~np.isnan(grid), axis, keepdims=True)
    places = (np.maximum(counts - 1, 0) * share).astype(int)
    return np.take_along_axis(ordered, places, axis).squeeze(axis)


def middle(grid: Floats, axis: int = -1) -> Floats:
    return quantile(grid, 0.5, axis)


def mostly(grid: Floats, axis: int = -1) -> Floats:
    """What three quarters of the values reach. Of up to four values, that is all of them."""
    return quantile(grid, 0.25, axis)


def known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


@dataclass(frozen=True)
class Scatter:
    """How far noise alone moves the median of a row."""

    deviation: float
    freedom: float

    @classmethod
    def of_trials(cls, grid: Floats) -> "Scatter":
        """Pooled over the rows, because three trials of one edge say next to nothing about their scatter."""
        steps = np.abs(known(np.diff(grid)))
        if not steps.size:
            return cls(0, 0)
        count = 1 + steps.size / np.sum(~np.isnan(middle(grid)))
        deviation = MAD_TO_SIGMA * float(np.median(steps)) / math.sqrt(2)
        return cls(deviation * MEDIAN_TO_MEAN / math.sqrt(count), max(1, _EFFICIENCY * steps.size))

    @classmethod
    def of_rows(cls, grid: Floats) -> "Scatter":
        """It includes whatever sets sound things apart for good, such as the length of a cable."""
        levels = known(middle(grid))
        if levels.size < CROWD:
            return cls(0, 0)
        deviation = MAD_TO_SIGMA * float(np.median(np.abs(levels - np.median(levels))))
        return cls(deviation, _EFFICIENCY * levels.size)

    def margin(self, alpha: float) -> float:
        """What noise exceeds, in one direction, with the probability `alpha`."""
        student = Estimate(0, self.deviation**2, self.freedom).margin(2 * alpha) or 0
        normal = Estimate(0, self.deviation**2, math.inf).margin(2 * alpha) or 0
        return max(normal, min(student, GROSS))


def standing_out(grid: Floats, alpha: float, smallest: float, least_noise: float = 0) -> Mask:
    """The rows that are worse than the median row by `smallest`, and by more than chance explains.

    If no row is, one is named with a probability of `alpha` at most. `least_noise` is a deviation that a
    single observation is known to have.
    """
    levels, counts = middle(grid), np.sum(~np.isnan(grid), axis=1)
    if (rows := known(levels).size) < 2:
        return np.zeros(len(grid), bool)
    excess = grid - middle(levels)
    counted = Scatter(least_noise / math.sqrt(counts.max()), math.inf)
    scatters = Scatter.of_trials(grid), Scatter.of_rows(grid), counted
    margin = max(smallest, *(scatter.margin(alpha / rows) for scatter in scatters))
    # One observation cannot tell a stall from a fault, and so must show more.
    margins = np.where(counts > 1, margin, max(margin, GROSS))
    odd: Mask = (middle(excess) >= margins) & (mostly(excess) >= margins / 2)
    above_own = grid - mostly(grid)[:, None]
    for row in np.flatnonzero(odd & (counts > 1)):
        stalls = known(np.delete(above_own, row, axis=0))
        odd[row] = rows * _by_stalls(stalls, float(mostly(excess[row])), int(counts[row])) <= _COUNTED * alpha
    return odd


def _by_stalls(stalls: Floats, size: float, count: int) -> float:
    """How likely a sound row is to be held up by `size` in most of its trials, as often as others were."""
    spared = (count - 1) // 4
    return math.comb(count, spared) * float(np.mean(stalls >= size)) ** (count - spared)
