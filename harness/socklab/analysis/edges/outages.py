"""Says where the failed edges lie, so that a host that was down is named once and not thirty times."""

from dataclasses import dataclass, replace

from socklab.analysis.edges.network import Link, Network
from socklab.analysis.edges.places import Kind, Place
from socklab.results.trial import TrialRow, number


@dataclass(frozen=True)
class Outage:
    place: Place
    throughout: bool
    """Whether its edges failed in every trial."""


def outages(network: Network) -> list[Outage]:
    """Hosts first. Every edge that failed while others worked belongs to one of them."""
    network = _without_collapses(network)
    failed = {link for link, rows in network.trials.items() if any(map(_failed, rows))}
    found = []
    while place := max(_dead_hosts(network, failed), key=lambda each: len(each.links & failed), default=None):
        found.append(_outage(network, place, place.links & failed))
        failed -= place.links
    for link in network.links:
        if link in failed:
            own = frozenset({link, link.back} & failed)
            found.append(_outage(network, Place("pair" if len(own) > 1 else "direction", link, own), own))
            failed -= own
    return found


def _without_collapses(network: Network) -> Network:
    """A trial that failed whole says nothing about a host. Nor does such a step, unless its edges meet."""
    rows = [(link, row) for link, own in network.trials.items() for row in own]
    working = {_moment(row) for _, row in rows if not _failed(row)}
    trials = {trial for trial, _ in working}
    hubs: dict[tuple[int, float], set[str]] = {}
    for link, row in rows:
        hubs[_moment(row)] = hubs.get(_moment(row), set(link)) & set(link)
    telling = working | {moment for moment, hosts in hubs.items() if hosts and moment[0] in trials}
    kept = {link: [row for row in own if _moment(row) in telling] for link, own in network.trials.items()}
    return replace(network, trials=kept)


def _dead_hosts(network: Network, unexplained: set[Link]) -> list[Place]:
    """The hosts, or sides of hosts, whose edges all failed at some time, or from some moment to the end."""
    places = []
    for host in filter({host for link in unexplained for host in link}.__contains__, network.hosts):
        into = [link for link in network.links if link.receiver == host]
        out = [link for link in network.links if link.sender == host]
        sides: dict[Kind, list[Link]] = {"host": into + out, "into": into, "out of": out}
        for kind, links in sides.items():
            rows = [(link, row) for link in links for row in network.trials[link]]
            last = max((_moment(row) for _, row in rows if not _failed(row)), default=(-1, 0))
            dead = frozenset(link for link, row in rows if _moment(row) > last)
            if {link for link, row in rows if _failed(row)} == {link for link, _ in rows}:
                dead = frozenset(links)
            peers = {frozenset(link) for link in dead & unexplained}
            # With one host on the other side, as in an incast, a host has a single edge.
            if len(peers) > 1 or (peers and kind == "host" and len(links) == 1):
                places.append(Place(kind, (host,), dead))
    return places


def _outage(network: Network, place: Place, own: frozenset[Link]) -> Outage:
    return Outage(place, all(_failed(row) for link in own for row in network.trials[link]))


def _failed(row: TrialRow) -> bool:
    return row["status"] == "failed"


def _moment(row: TrialRow) -> tuple[int, float]:
    return row["trial"], number(row, "step") or 0
