"""The ratio of two cases' medians, from their slices that ran within milliseconds of each other.

On a machine with two speeds, a trial's median jumps between them. The two slices of one pass nearly always
share a speed, so their ratio does not. But that ratio is the ratio of the medians only if one case is slower
than the other throughout. It would overlook a case that is slow in a minority of its slices. So each pair has
a control, which counts messages and therefore cannot jump either.
"""

import math
from collections.abc import Mapping
from statistics import fmean, median
from typing import NamedTuple

from socklab.analysis.cases import Rounds, Trials
from socklab.analysis.statistics import Estimate
from socklab.measurement.tolerances import MATERIAL
from socklab.results.histogram import Histogram
from socklab.results.metrics import METRICS, Metric
from socklab.results.trial import SlicePair

_MEDIAN = METRICS["rtt_p50"]
_CONTROL_ALPHA = 0.01
"""The share of runs in which luck alone fails the control, and so costs the narrower interval."""


class SlicedTrial(NamedTuple):
    medians_ns: Mapping[int, float]
    """The median round trip of its slice in each pass."""
    round_trips: Histogram


def pair_of(this: SlicedTrial, other: SlicedTrial) -> SlicePair | None:
    """None unless most slices of one trial have a slice of the other in their pass."""
    shared = this.medians_ns.keys() & other.medians_ns.keys()
    middle_ns = other.round_trips.percentile_ns(50, interpolated=True)
    if not middle_ns or 2 * len(shared) <= min(len(this.medians_ns), len(other.medians_ns)):
        return None
    ratio = math.exp(median(math.log(this.medians_ns[each] / other.medians_ns[each]) for each in shared))
    excess = other.round_trips.share_below(middle_ns) - this.round_trips.share_below(ratio * middle_ns)
    return SlicePair(ratio=round(ratio, 6), excess=round(excess, 6))


def paired_values(trials: Trials, other: str, own: Rounds, beside: Rounds, metric: Metric) -> Rounds | None:
    """The case's values, each made from that of the `other` case `beside` it and the ratio of their slices.

    A round keeps its `own` value if it has no pair, or an excess that is plain by itself.
    None if the pairs do not stand for the whole trials.
    """
    pairs = {
        row["repetition"]: pair
        for row in trials
        if (pair := (row.get("slice_pairs") or {}).get(other))
        and own.get(row["repetition"])
        and beside.get(row["repetition"])
    }
    if metric != _MEDIAN or not pairs:
        return None
    excess = Estimate.of([pair["excess"] for pair in pairs.values()])
    margin = excess.margin(_CONTROL_ALPHA)
    values = {each: beside[each] * it["ratio"] for each, it in pairs.items() if abs(it["excess"]) < MATERIAL}
    if margin is None or abs(excess.mean) > margin or not values:
        return None
    # Between two modes, an excess that is too small to show can still move the median far.
    overlooked = fmean(math.log(own[each] / value) for each, value in values.items())
    return own | values if abs(overlooked) < math.log1p(MATERIAL) else None
