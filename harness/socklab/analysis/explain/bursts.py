"""For how long and how often a process takes a CPU, from the times at which it was seen there.

Those times have holes, between trials and between slices. A gap may therefore be any multiple of the period.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from socklab.analysis.explain.stack_times import Floats, weighted_quantile

if TYPE_CHECKING:
    import pandas as pd  # it is slow to load

_INTERLEAVED_NS = 12e6
"""The scheduler hands the CPU back and forth within one burst, at clock ticks at most 10 ms apart."""
_FEWEST_GAPS = 3
_MOST_PERIODS = 6
"""Over more of them, a process that sleeps between its bursts drifts too far."""
_JITTER, _MOST_JITTER = 0.03, 0.1
"""As shares of the period. A burst that began in a pause is seen late by up to its length, too."""
_REGULAR = 0.8


class Rhythm(NamedTuple):
    length_ns: float
    period_ns: float | None
    visits_ns: Floats
    """How much of the case's own measured time each burst took."""


def rhythm(holds: pd.DataFrame, own: pd.DataFrame, trial_ns: float) -> Rhythm:
    """`holds` are those of all cases. Without a period, the length is the mean of the case's `own` visits."""
    episodes = holds.groupby("wall_ns")["length_ns"].sum()
    times, held = episodes.index.to_numpy(dtype=float), episodes.to_numpy(dtype=float)
    begins, lengths = _joined(times, held)
    if _usual(lengths) > trial_ns / 2:  # it never rests, and the only pauses are those between trials
        begins, lengths = times, held
    length_ns = _usual(lengths)
    bursts = np.searchsorted(begins, own["wall_ns"].to_numpy(dtype=float), "right")
    visits_ns = own["length_ns"].groupby(bursts).sum().to_numpy(dtype=float)
    period_ns = _period(np.diff(begins[lengths >= length_ns / 4]), length_ns)
    return Rhythm(length_ns if period_ns else float(visits_ns.mean()), period_ns, visits_ns)


def _joined(begins: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    ends = np.maximum.accumulate(begins + lengths)
    first = np.append(True, begins[1:] - ends[:-1] > _INTERLEAVED_NS)
    return begins[first], ends[np.append(first[1:], True)] - begins[first]


def _usual(lengths: Floats) -> float:
    """The median by time, which the bursts that a pause cut short do not lower."""
    return weighted_quantile(lengths, lengths, 0.5)


def _period(gaps: Floats, length_ns: float) -> float | None:
    """The longest gap of which nearly all others are multiples."""
    if len(gaps) < _FEWEST_GAPS:
        return None
    for period in np.quantile(gaps, [0.5, 0.25, 0.1, 0], method="lower"):
        counts = np.maximum(1, np.round(gaps / period))
        near = counts <= _MOST_PERIODS
        fits = near & (
            abs(gaps - counts * period) <= min(_JITTER * period + length_ns, _MOST_JITTER * period)
        )
        if fits.sum() >= max(_FEWEST_GAPS, _REGULAR * near.sum(), len(gaps) / 2):
            return float(gaps[fits].sum() / counts[fits].sum())
    return None
