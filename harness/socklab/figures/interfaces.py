"""Which interface an agent's traffic took."""

from typing import Any

from socklab.figures.hops import HopEnd, ends
from socklab.hosts import Host
from socklab.measurement.endpoints import Group
from socklab.measurement.tolerances import MOST

DIRECTIONS = ("sent", "received")
_NOISE_BYTES = 64 << 10
"""Less than this on another interface may be SSH, or anything else."""


def interface_of(end: HopEnd) -> str | None:
    """That of the kernel's route, unless the counters show that most of the traffic took another."""
    routed = _routed(end)
    direction = max(DIRECTIONS, key=end.counted)
    return (routed and other_carrier(end, routed, direction, exact=False)) or routed


def nic_of(end: HopEnd) -> dict[str, Any]:
    """The host's facts with those of the interface in use, or nothing if they are unknown."""
    facts = end.facts_at(end.address if joined_group(end) else end.route().get("interface_address"))
    return facts if facts.get("nic") == interface_of(end) else {}


def interfaces_in_use(group: Group[Host], host: Host) -> set[str]:
    """Those of this host's network namespace that carried the group's traffic, and the devices below them."""
    own = [end for end in ends(group) if end.endpoint.host.shares_network(host)]
    names = {interface_of(end) or "" for end in own}
    names.update(name for end in own for name in (nic_of(end).get("nic_lower") or "").split())
    if any(program.host.shares_network(host) for program in group.programs):  # its sockets cannot be asked
        names.update(["lo", host.facts.get("nic") or "", *(host.facts.get("nic_lower") or "").split()])
    return names - {""}


def joined_group(end: HopEnd) -> bool:
    return bool(end.settings.multicast) and not end.connects


def _routed(end: HopEnd) -> str | None:
    if joined_group(end):
        return end.facts_at(end.address).get("nic")
    route = end.route()
    return route.get("interface") or end.facts_at(route.get("interface_address")).get("nic")


def bytes_carried(end: HopEnd, direction: str) -> dict[str, int]:
    return {name: each[direction] for name, each in end.evidence.get("interface_bytes", {}).items()}


def other_carrier(end: HopEnd, name: str, direction: str, *, exact: bool) -> str | None:
    """The interface on which the bytes showed up that this one should have carried, and did not."""
    counted, carried = end.counted(direction), bytes_carried(end, direction)
    own = carried.get(name, 0)
    others = {other: count for other, count in carried.items() if other not in (name, "lo")}
    if (
        not (end.through_kernel and end.one_route)
        or not others
        or name == "lo"
        or own < 0
        or counted - own < _NOISE_BYTES
    ):
        return None
    busiest = max(others, key=lambda other: others[other])
    if exact:
        return busiest if sum(others.values()) >= counted - own else None
    return busiest if own < MOST * counted and others[busiest] >= counted else None
