"""The log-linear histogram that agents fill: exact below 256 ns, then 128 buckets to each doubling."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property

import numpy as np
import numpy.typing as npt

Integers = npt.NDArray[np.int64]

_SUB_BITS = 7
#: The width of a bucket as a share of its values, at most.
WIDEST_BUCKET = 1 / (1 << _SUB_BITS)


@dataclass(frozen=True, eq=False)
class Histogram:
    """The occupied buckets in rising order, with the exact extremes and sum beside them."""

    buckets: Integers
    counts: Integers
    min_ns: int
    max_ns: int
    sum_ns: float

    @classmethod
    def of(cls, values_ns: npt.ArrayLike) -> "Histogram":
        """The histogram of non-negative integers, as an agent would have filled it."""
        values = np.asarray(values_ns, dtype=np.int64)
        if not values.size:
            return cls(values, values, 0, 0, 0.0)
        buckets, counts = np.unique(buckets_of(values), return_counts=True)
        return cls(buckets, counts, int(values.min()), int(values.max()), float(values.sum(dtype=float)))

    @classmethod
    def merged(cls, parts: Iterable["Histogram"]) -> "Histogram":
        """The histogram of all the parts' values together."""
        filled = [part for part in parts if part.counts.size]
        if not filled:
            return cls.of([])
        buckets, places = np.unique(np.concatenate([p.buckets for p in filled]), return_inverse=True)
        counts = np.zeros_like(buckets)
        np.add.at(counts, places, np.concatenate([p.counts for p in filled]))
        least, greatest = min(p.min_ns for p in filled), max(p.max_ns for p in filled)
        return cls(buckets, counts, least, greatest, math.fsum(p.sum_ns for p in filled))

    @cached_property
    def count(self) -> int:
        return int(self.counts.sum())

    @property
    def mean_ns(self) -> float | None:
        return self.sum_ns / self.count if self.count else None

    def bounds_ns(self) -> tuple[Integers, Integers]:
        """The least and the greatest value of each occupied bucket."""
        shifts = np.maximum((self.buckets >> _SUB_BITS) - 1, 0)
        low = ((self.buckets - (shifts << _SUB_BITS)) << shifts).astype(np.int64)
        return low, low + ((np.int64(1) << shifts) - 1).astype(np.int64)

    def values_ns(self) -> Integers:
        """The value that stands for each occupied bucket: within 0.4% of anything in it."""
        low, high = self.bounds_ns()
        return np.clip(low + (high - low) // 2, self.min_ns, self.max_ns)

    def percentile_ns(self, percent: float, *, interpolated: bool = False) -> int | None:
        """The nearest-rank percentile, or None with fewer than 1/(1-p) values.

        If `interpolated`, a bucket's values are taken to be evenly spread. That is far closer for delays that
        scatter over several buckets, and at worst a whole bucket off.
        """
        below, whole = _share(percent)
        if self.count * (whole - below) < whole:
            return None
        rank = max(1, -(-below * self.count // whole))
        ranks = self.counts.cumsum()
        place = ranks.searchsorted(rank)
        if not interpolated:
            return int(self.values_ns()[place])
        low, end = (int(each[place]) for each in self._spans_ns())
        share_above = (ranks[place] - rank + 0.5) / self.counts[place]
        return low + int((end - low) * (1 - share_above))

    def share_below(self, limit_ns: float) -> float:
        """The share of the values below the limit, if those of each bucket are evenly spread."""
        low, end = self._spans_ns()
        return float(np.average(np.clip((limit_ns - low) / (end - low), 0, 1), weights=self.counts))

    def _spans_ns(self) -> tuple[Integers, Integers]:
        """Where the values of each occupied bucket begin, and the first value after them."""
        low, high = self.bounds_ns()
        return np.maximum(low, self.min_ns), np.minimum(high, self.max_ns) + 1


def buckets_of(values_ns: Integers) -> Integers:
    widths = np.searchsorted(np.int64(1) << np.arange(63), values_ns, side="right")
    shifts = np.maximum(widths - _SUB_BITS - 1, 0)
    buckets: Integers = (shifts << _SUB_BITS) + (values_ns >> shifts)
    return buckets


@cache
def _share(percent: float) -> tuple[int, int]:
    """As an exact fraction, because 99.9% of 1,000 values must be 999 of them."""
    return (Fraction(str(percent)) / 100).as_integer_ratio()
