"""Says where the bad edges lie: at a host, between a pair of hosts, or in one direction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from socklab.analysis.edges.network import Floats, Link
from socklab.analysis.edges.outliers import Mask, middle, mostly, standing_out

Kind = Literal["host", "into", "out of", "pair", "direction"]

SEARCHES = 3  # of the receivers, the senders and the single edges


@dataclass(frozen=True)
class Place:
    """Some edges that are bad for one reason. `hosts` has one name, or a sender and a receiver."""

    kind: Kind
    hosts: tuple[str, ...]
    links: frozenset[Link]

    def __str__(self) -> str:
        return {
            "host": "to and from {}",
            "into": "into {}",
            "out of": "out of {}",
            "pair": "between {} and {}",
            "direction": "{} to {}",
        }[self.kind].format(*self.hosts)


def odd_places(
    links: Sequence[Link], scores: Floats, alpha: float, smallest: float, least_noise: float = 0
) -> list[Place]:
    """The fewest places that account for the edges which stand out. `scores` has a row for each link."""
    places = [*_odd_hosts(links, scores, alpha / SEARCHES, smallest, least_noise)]
    explained = frozenset().union(*(place.links for place in places))
    rest = np.where(np.array([link in explained for link in links])[:, None], np.nan, scores)
    odd = standing_out(rest, alpha / SEARCHES, smallest, least_noise)
    excess = dict(zip(links, mostly(rest) - middle(middle(rest)), strict=True))
    for link in compress(links, odd):
        if link in explained:
            continue
        # Once one direction is known to be bad, the other is no longer one suspect among hundreds.
        both = link.back != link and excess.get(link.back, 0) >= max(smallest, excess[link] / 2)
        both |= link.back in excess and link.back != link and bool(odd[links.index(link.back)])
        own = frozenset([link, link.back] if both else [link])
        places.append(Place("pair" if both else "direction", link, own))
        explained |= own
    return places


def _odd_hosts(
    links: Sequence[Link], scores: Floats, alpha: float, smallest: float, least_noise: float
) -> Iterator[Place]:
    """A host is as bad in a trial as most of its edges are, so one bad link does not make a bad host."""
    found: dict[str, list[Place]] = {}
    senders, receivers = np.array(links).T
    measured = ~np.isnan(middle(scores))
    sides: dict[Kind, np.ndarray] = {"into": receivers, "out of": senders}
    for kind, ends in sides.items():
        groups: dict[str, Mask] = {str(host): (ends == host) & measured for host in dict.fromkeys(ends)}
        groups = {host: own for host, own in groups.items() if own.sum() > 1}
        if not groups:
            continue
        grid = np.array([mostly(scores[own], axis=0) for own in groups.values()])
        noise = least_noise / np.sqrt(min(own.sum() for own in groups.values()))
        for (host, own), odd in zip(groups.items(), standing_out(grid, alpha, smallest, noise), strict=True):
            if odd:
                edges = frozenset(compress(links, own))
                found.setdefault(host, []).append(Place(kind, (host,), edges))
    for host, (first, *second) in found.items():
        yield Place("host", (host,), first.links | second[0].links) if second else first
