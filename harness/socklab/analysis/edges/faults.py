"""What is odd among the edges of one case. `report.edge_answer` puts it into words."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

import numpy as np

from socklab.analysis.edges.network import LOSS, Link, Network
from socklab.analysis.edges.outages import Outage, outages
from socklab.analysis.edges.outliers import GROSS, Scatter, known, middle, mostly
from socklab.analysis.edges.places import SEARCHES, Place, odd_places
from socklab.analysis.edges.scores import Scale, without_steps, without_trials
from socklab.analysis.statistics import ALPHA, DEVIATIONS
from socklab.results.metrics import Metric

#: Sound hosts differ by this much, through their CPUs and the queues that their flows are hashed to.
SMALLEST_FAULT = math.log(1.25)
#: Noise has heavier tails than the tests assume, so they are held to a part of the share of false alarms.
EDGE_ALPHA = ALPHA / 5


@dataclass(frozen=True)
class Symptom:
    """The median figure of the edges at a place, and that of the edges where nothing is odd."""

    metric: Metric
    value: float
    usual: float


@dataclass(frozen=True)
class Fault:
    place: Place
    symptoms: list[Symptom]


@dataclass(frozen=True)
class Diagnosis:
    network: Network
    outages: list[Outage]
    faults: list[Fault]
    """Those with the most edges come first, and among equals the worst."""
    uneven: Metric | None
    """The metric in which edges without a fault stay far apart in every trial, as across two switches."""

    @property
    def odd(self) -> frozenset[Link]:
        return frozenset().union(*(fault.place.links for fault in self.faults))

    def odd_in(self, metric: Metric) -> frozenset[Link]:
        faults = (fault for fault in self.faults if any(each.metric == metric for each in fault.symptoms))
        return frozenset().union(*(fault.place.links for fault in faults))

    @property
    def resolution(self) -> float:
        """About the least factor by which one edge must be worse in the first metric to stand out."""
        network = self.network
        scores = without_steps(Scale.of(network, network.metrics[0]).scores(network), network)
        alpha = EDGE_ALPHA / len(network.metrics) / SEARCHES / len(scores)
        return math.exp(
            max(each.margin(alpha) for each in (Scatter.of_trials(scores), Scatter.of_rows(scores)))
        )


def diagnose(network: Network) -> Diagnosis:
    found: list[tuple[Place, Metric, float]] = []
    rows = {link: row for row, link in enumerate(network.links)}
    for metric in network.metrics:
        scale, smallest = Scale.of(network, metric), smallest_fault(network, metric)
        raw = scale.scores(network)
        alpha, levels = EDGE_ALPHA / len(network.metrics), middle(without_trials(raw))
        places = odd_places(network.links, without_steps(raw, network), alpha, smallest, scale.least_noise)
        others = np.delete(levels, [rows[link] for place in places for link in place.links])
        for place in places if others.size else ():
            # An edge that only failed to gain as the others of its step did is not bad.
            size = float(middle(levels[[rows[link] for link in place.links]]) - middle(others))
            found += [(place, metric, size)] if size >= smallest else []
    found.sort(key=lambda each: (-len(each[0].links), -each[2]))
    sound = set(network.links).difference(*(place.links for place, _, _ in found))
    figures = {metric: network.figures(metric) for _, metric, _ in found}
    faults: list[Fault] = []
    for place in dict.fromkeys(place for place, _, _ in found):
        if not any(place.links <= fault.place.links for fault in faults):
            metrics = [m for m in network.metrics if any((p, own) == (place, m) for p, own, _ in found)]
            symptoms = [
                Symptom(m, _median(figures[m], place.links), _median(figures[m], sound)) for m in metrics
            ]
            faults.append(Fault(place, symptoms))
    return Diagnosis(
        network, outages(network), faults, _uneven(network, sorted(rows[link] for link in sound))
    )


def smallest_fault(network: Network, metric: Metric) -> float:
    """Tails and the delays of a flood wander further than the figure that a workload is about."""
    return SMALLEST_FAULT if metric in (network.metrics[0], LOSS) else GROSS


def _median(figures: dict[Link, float], links: Iterable[Link]) -> float:
    return median([figures[link] for link in links if link in figures] or figures.values())


def _uneven(network: Network, rows: list[int]) -> Metric | None:
    """Whether one edge is mostly worse than another is in its bad trials, by a gross factor beyond noise."""
    for metric in (each for each in network.metrics if rows and each in (network.metrics[0], LOSS)):
        scale = Scale.of(network, metric)
        scores = without_trials(scale.scores(network))[rows]
        gap = max(known(mostly(scores)), default=0) + max(known(mostly(-scores)), default=0)
        noise = max(Scatter.of_trials(scores).deviation, scale.least_noise)
        if gap >= GROSS + 2 * DEVIATIONS * noise:  # at either end
            return metric
    return None
