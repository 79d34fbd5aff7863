"""Which interface an agent's traffic took, and the law that it is the one that the inventory names."""

from collections.abc import Iterator
from typing import Any

from socklab.hosts import Host
from socklab.hosts.addresses import is_loopback
from socklab.measurement.endpoints import Group
from socklab.measurement.fault import Fault
from socklab.trial.hops import HopEnd, ends

_DIRECTIONS = ("sent", "received")
_NOISE_BYTES = 64 << 10
"""Less than this on another interface may be SSH, or anything else."""
_COUNT_AT_ONCE = ("veth", "tun", "bridge", "macvlan", "virtio_net")
"""These drivers count each packet as it passes. Many others read the NIC's counters every second or two."""


def interface_of(end: HopEnd) -> str | None:
    """That of the kernel's route, unless the counters show that most of the traffic took another."""
    routed = _routed(end)
    direction = max(_DIRECTIONS, key=end.counted)
    return (routed and _other_carrier(end, routed, direction, exact=False)) or routed


def nic_of(end: HopEnd) -> dict[str, Any]:
    """The host's facts with those of the interface in use, or nothing if they are unknown."""
    facts = end.facts_at(end.address if _joined_group(end) else end.route().get("interface_address"))
    return facts if facts.get("nic") == interface_of(end) else {}


def interfaces_in_use(group: Group[Host], host: Host) -> set[str]:
    """Those of this host's network namespace that carried the group's traffic, and the devices below them."""
    own = [end for end in ends(group) if end.endpoint.host.shares_network(host)]
    names = {interface_of(end) or "" for end in own}
    names.update(name for end in own for name in (nic_of(end).get("nic_lower") or "").split())
    if any(program.host.shares_network(host) for program in group.programs):  # its sockets cannot be asked
        names.update(["lo", host.facts.get("nic") or "", *(host.facts.get("nic_lower") or "").split()])
    return names - {""}


def find_faults(group: Group[Host]) -> Iterator[Fault]:
    for end in ends(group):
        if not (end.endpoint.host.entry.address and end.through_kernel and end.remote_peers):
            continue
        if found := _bypass(end):
            named, verb, other = found
            yield Fault(
                "degraded",
                f"{end.endpoint}: its address {end.address} is on {named}, but it {verb} its traffic "
                f"by {other}",
                f"Route that address by {named} (`ip rule add from ADDRESS table N`), and with two "
                "interfaces in one subnet set net.ipv4.conf.all.arp_ignore = 1. Or give the host its "
                f"address on {other}.",
                code="interface_unused",
            )


def _bypass(end: HopEnd) -> tuple[str, str, str] | None:
    """The interface that was named, the direction in which it went unused, and the one that was used."""
    holder, route = end.facts_at(end.address), end.route()
    if not holder.get("nic") or "interface" not in route or route["interface"] == "lo":
        return None
    # An address on lo or a dummy device is meant to be reached by any link.
    if holder["nic"] == "lo" or holder["nic_driver"] == "dummy" or is_loopback(end.address):
        return None
    # Several interfaces may have one address.
    on_route = route["interface_address"] == route["source"]
    named = route["interface"] if on_route and not _joined_group(end) else holder["nic"]
    # A listener's idea of its peer's address may be wrong behind NAT, so its counters must agree.
    certain = end.knows_route or _carried(end, "sent").get(named, 0) < end.counted("sent")
    if certain and not on_route and end.counted("sent"):
        other = end.route(fresh=True).get("interface", named)
        if other != named:
            return named, "sent", other
    for direction in _DIRECTIONS:
        if other := _other_carrier(end, named, direction, exact=holder["nic_driver"] in _COUNT_AT_ONCE):
            return named, direction, other
    return None


def _joined_group(end: HopEnd) -> bool:
    return bool(end.settings.multicast) and not end.connects


def _routed(end: HopEnd) -> str | None:
    if _joined_group(end):
        return end.facts_at(end.address).get("nic")
    route = end.route()
    return route.get("interface") or end.facts_at(route.get("interface_address")).get("nic")


def _carried(end: HopEnd, direction: str) -> dict[str, int]:
    return {name: each[direction] for name, each in end.evidence.get("interface_bytes", {}).items()}


def _other_carrier(end: HopEnd, name: str, direction: str, *, exact: bool) -> str | None:
    """The interface on which the bytes showed up that this one should have carried, and did not."""
    counted, carried = end.counted(direction), _carried(end, direction)
    own = carried.get(name, 0)
    others = {other: count for other, count in carried.items() if other not in (name, "lo")}
    if not end.through_kernel or not others or name == "lo" or own < 0 or counted - own < _NOISE_BYTES:
        return None
    busiest = max(others, key=lambda other: others[other])
    if exact:
        return busiest if sum(others.values()) >= counted - own else None
    return busiest if own < counted / 2 and others[busiest] >= counted else None
