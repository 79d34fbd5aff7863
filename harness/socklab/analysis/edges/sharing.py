"""How the senders of an incast shared their receiver."""

from collections.abc import Sequence
from statistics import fmean, geometric_mean
from typing import NamedTuple

from socklab.analysis.edges.network import Link, Network
from socklab.analysis.edges.outliers import known
from socklab.measurement.traffic import fairness
from socklab.results.metrics import METRICS, Metric


class Sharing(NamedTuple):
    rate: Metric
    total: float
    fairness: float


def sharing(network: Network, links: Sequence[Link]) -> Sharing | None:
    """Of the mean trial, because senders that take turns at starving would look fair in their means."""
    rate = next((each for each in network.metrics if each.direction == "higher"), METRICS["messages_per_s"])
    grid = network.grid(rate.column, links)
    if not (trials := [own for own in map(known, grid.T) if own.sum() > 0]):
        return None
    return Sharing(
        rate,
        fmean(own.sum() for own in trials),
        geometric_mean(fairness(own.tolist()) or 1 for own in trials),
    )
