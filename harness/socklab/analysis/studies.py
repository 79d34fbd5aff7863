"""Compares published figures with measured ones. The hardware differs, so only ratios are comparable.

A case's `reference` holds published figures under the names of socklab's columns. Its base is the figure
of the baseline's reference, unless it gives its own as `base_<column>`. With `unless`,
it names a set-up in which the case does not stand for that row.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from socklab.results.metrics import BY_COLUMN
from socklab.results.set_ups import SET_UPS
from socklab.results.trial import TrialRow
from socklab.results.units import known

Reference = Mapping[str, Any]

#: A source that gives jitter only as a cut, in percent, against some row of its own.
JITTER_CUT = "jitter_cut_percent"


def ratio(figure: float | None, base: float | None) -> float | None:
    return None if figure is None or not base else figure / base


def cut(times: float | None) -> float | None:
    """The share that a ratio takes away: 0.25 times is a cut of 0.75, and a rise is negative."""
    return None if times is None else 1 - times


def obstacle(set_up: str | None, trials: Iterable[TrialRow]) -> str | None:
    """The words for the named set-up, if one of the trials had it."""
    found = SET_UPS.get(set_up or "")
    return found.cause if found and any(map(found.holds, trials)) else None


def published(reference: Reference, column: str, prefix: str = "") -> float | None:
    """The published figure, keyed by its column (`rtt_mean_ns`) or by its metric (`rtt_mean`)."""
    names = [column, BY_COLUMN[column].name] if column in BY_COLUMN else [column]
    return next((float(reference[prefix + n]) for n in names if known(reference.get(prefix + n))), None)


def published_ratio(reference: Reference, baseline: Reference, column: str) -> float | None:
    """The published figure over the published figure of its base."""
    figure, base = published(reference, column), published(reference, column, "base_")
    if base is None:
        base = published(baseline, column)
    if column == JITTER_CUT and figure is not None and base is not None:
        return ratio(100 - figure, 100 - base)  # what is left of the source's own first row
    return ratio(figure, base)
