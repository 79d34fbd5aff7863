"""Splits the median round trip, the slowest 1%, and the difference between two cases into stages.

Percentiles of stages do not add up, but their means over one set of round trips do. So each trial's round
trips are ranked, and the stages are averaged over a band of them: the middle tenth represents the median.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from socklab.analysis.statistics import Estimate, Interval, differs
from socklab.results.metrics import STAGES

if TYPE_CHECKING:
    import pandas as pd  # it is slow to load, and most runs have no stages

SEND_LAG = "send_lag"
#: The time of round trips that lack a timestamp, less the stages that they do have.
UNSTAMPED = "unstamped"
TOTAL = "round_trip"
#: They add up to the total.
PARTS = (SEND_LAG, *STAGES, UNSTAMPED)
_RECEIVING = ("receiver_rx", "sender_rx")
#: The parts, in the words of a sentence.
GROUPS = {
    "sending": ("sender_tx", "receiver_tx"),
    "receiving": _RECEIVING,
    "the network": ("wire",),
    "the programs": (SEND_LAG, "receiver_app"),
    "no known stage": (UNSTAMPED,),
}
#: Inside one kernel there is no wire, and the line between it and rx depends on the protocol.
LOCAL_GROUPS = {name: parts for name, parts in GROUPS.items() if name not in ("receiving", "the network")} | {
    "the kernel's delivery": (*_RECEIVING, "wire")
}

_MIDDLE = (0.45, 0.55)
_ONE_IN = 100


def in_words(part: str) -> str:
    return "the time without timestamps" if part == UNSTAMPED else f"the stage {part}".replace("_", " ")


@dataclass(frozen=True)
class Breakdown:
    """Mean nanoseconds of each part and of the total, with a row for each repetition."""

    median: pd.DataFrame
    slowest: pd.DataFrame
    """Only of the trials with 100 samples or more, because a slowest 1% needs that many."""

    def tail_excess(self) -> StageDifference | None:
        return difference(self.slowest, self.median)


@dataclass(frozen=True)
class StageDifference:
    """By part and for the total. `margins_ns` is half the 95% interval, which takes two rounds."""

    means_ns: dict[str, float]
    margins_ns: dict[str, float] | None

    def share(self, part: str) -> float | None:
        total_ns = self.means_ns[TOTAL]
        return self.means_ns[part] / total_ns if total_ns else None

    def in_doubt(self, part: str) -> bool:
        margin_ns = self.margins_ns[part] if self.margins_ns else None
        return not differs(Interval.around(self.means_ns[part], margin_ns))

    @property
    def largest(self) -> str:
        """The part with the largest share of the total."""
        return max(PARTS, key=lambda part: self.share(part) or 0)


def difference(these: pd.DataFrame, those: pd.DataFrame) -> StageDifference | None:
    """Round by round, so that drift cancels. None if no round has both."""
    rounds = (these - those).dropna()
    if rounds.empty:
        return None
    if len(rounds) == 1:
        return StageDifference(means(rounds), None)
    margins = {str(part): Estimate.of(rounds[part].tolist()).margin() or 0.0 for part in rounds}
    return StageDifference(means(rounds), margins)


def means(trials: pd.DataFrame) -> dict[str, float]:
    return {str(part): float(trials[part].mean()) for part in trials}


def of_samples(samples: pd.DataFrame) -> Breakdown | None:
    """None without samples, or if they have no stages."""
    import pandas as pd

    if samples.empty or "stage_wire_ns" not in samples:
        return None
    median, slowest = {}, {}
    for repetition, trial in samples.groupby("repetition"):
        order, count = np.argsort(trial["rtt_ns"].to_numpy(), kind="stable"), len(trial)
        middle = order[math.floor(count * _MIDDLE[0]) : math.ceil(count * _MIDDLE[1])]
        median[repetition] = _parts(trial.iloc[middle])
        if count >= _ONE_IN:
            slowest[repetition] = _parts(trial.iloc[order[-(count // _ONE_IN) :]])
    columns = [*PARTS, TOTAL]
    return Breakdown(*(pd.DataFrame.from_dict(b, "index", float, columns) for b in (median, slowest)))


def _parts(band: pd.DataFrame) -> list[float]:
    """Leaving out the round trips that lack a timestamp would leave out the slow ones, so they stay in."""
    known = band.reindex(columns=["send_lag_ns", *(f"stage_{stage}_ns" for stage in STAGES)]).fillna(0)
    rest = band["rtt_ns"] - known.sum(axis=1)
    return [*known.mean(), float(rest.mean()), float(band["rtt_ns"].mean())]
