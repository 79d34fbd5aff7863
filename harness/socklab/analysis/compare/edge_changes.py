"""Finds the hosts and links that became worse while the other edges of their case did not.

What all edges share is the verdict of the case. Each edge is set against itself on the other side, so a link
that was always slow is no regression.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from socklab.analysis.compare.assumed_drift import factor_for
from socklab.analysis.compare.changes import Change
from socklab.analysis.compare.contrasts import Side, change_of
from socklab.analysis.compare.verdicts import Operands, Ratio
from socklab.analysis.edges.faults import EDGE_ALPHA, smallest_fault
from socklab.analysis.edges.network import Floats, Link, Network, networks
from socklab.analysis.edges.outliers import Scatter, known, middle
from socklab.analysis.edges.places import Place, odd_places
from socklab.analysis.edges.scores import Scale, without_steps
from socklab.analysis.statistics import ALPHA, Interval
from socklab.results.metrics import Metric


def worse_places(
    these: Sequence[Side], others: Sequence[Side], chosen: Sequence[Metric], effect: float, cases: int
) -> Iterator[Change]:
    """A change for each such place of one case, which is one of so many `cases` that are compared.

    Each side has the case in one run or in several. Without `chosen`, the edges' own metrics are judged.
    """
    new, old = _networks(these), _networks(others)
    if not (new and old):
        return
    metrics = [
        each for each in chosen or new[0].metrics if all(network.has(each) for network in (*new, *old))
    ]
    drifts = len(these) == 1 and these[0].run is not others[0].run
    for metric in metrics:
        yield from _worse(new, old, metric, EDGE_ALPHA / cases / len(metrics), effect, drifts)


def _networks(sides: Sequence[Side]) -> list[Network]:
    return [network for side in sides if (network := networks(side.run).get(side.case))]


def _worse(
    new: Sequence[Network], old: Sequence[Network], metric: Metric, alpha: float, effect: float, drifts: bool
) -> Iterator[Change]:
    """With `drifts` they are two runs, between which one host can drift as a whole machine does."""
    links = [link for link in new[0].links if all(link in network.trials for network in (*new, *old))]
    if len(links) < 2:
        return
    scale = Scale.of(old[0], metric)
    smallest = max(math.log1p(effect), smallest_fault(new[0], metric), drifts * math.log(factor_for(metric)))
    # Of two older observations the worse counts, so that a lucky one makes no regression.
    shifts, raw = (
        _observed(new, links, scale, levelled) + middle(-_observed(old, links, scale, levelled))[:, None]
        for levelled in (True, False)
    )
    margin = max(
        each.margin(ALPHA / 2 / len(links)) for each in (Scatter.of_trials(raw), Scatter.of_rows(raw))
    )
    for place in odd_places(links, shifts, alpha, smallest, math.sqrt(2) * scale.least_noise):
        own = raw[[link in place.links for link in links]]
        if middle(middle(own)) < smallest:  # it stayed as it was, and the others became better
            continue
        after, before = (_figure(side, place, metric) for side in (new, old))
        size = Interval(after / before if before else None)
        if size.value and margin:
            size = Interval.around(math.log(size.value), margin).exp()
        basis = "median edge" if len(place.links) > 1 else "one edge"
        ratio = Ratio(Operands(after, before, basis), size, "worse", known(middle(own, axis=0)).size)
        yield replace(change_of(ratio, metric, f"{new[0].case} ({place})", old[0].case, []), of_edges=True)


def _observed(side: Sequence[Network], links: Sequence[Link], scale: Scale, levelled: bool) -> Floats:
    """A column for each trial of one run, or for each of several runs."""
    grids = []
    for network in side:
        scores, rows = scale.scores(network), {link: row for row, link in enumerate(network.links)}
        grids.append((without_steps(scores, network) if levelled else scores)[[rows[link] for link in links]])
    return grids[0] if len(grids) == 1 else np.column_stack([*map(middle, grids)])


def _figure(side: Sequence[Network], place: Place, metric: Metric) -> float:
    figures = (network.figure(link, metric) for network in side for link in place.links)
    return median(figure for figure in figures if figure is not None)
