"""The law that an agent's traffic takes the interface that the inventory names."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.figures.hops import HopEnd, ends
from socklab.figures.interfaces import DIRECTIONS, bytes_carried, joined_group, other_carrier
from socklab.hosts.addresses import is_loopback
from socklab.results.findings import Finding, degraded

_COUNT_AT_ONCE = ("veth", "tun", "bridge", "macvlan", "virtio_net")
"""These drivers count each packet as it passes. Many others read the NIC's counters every second or two."""


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    for end in ends(traffic.group) if traffic.complete else ():
        if not (end.endpoint.host.entry.address and end.through_kernel and end.remote_peers):
            continue
        if end.one_route and (found := _bypass(end)):
            named, verb, other = found
            yield degraded(
                "interface_unused",
                f"{end.endpoint}: its address {end.address} is on {named}, but it {verb} its traffic "
                f"by {other}",
                f"Route that address by {named} (`ip rule add from ADDRESS table N`), and with two "
                "interfaces in one subnet set net.ipv4.conf.all.arp_ignore = 1. Or give the host its "
                f"address on {other}.",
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
    named = route["interface"] if on_route and not joined_group(end) else holder["nic"]
    # A listener's idea of its peer's address may be wrong behind NAT, so its counters must agree.
    certain = end.knows_route or bytes_carried(end, "sent").get(named, 0) < end.counted("sent")
    if certain and not on_route and end.counted("sent"):
        other = end.route(fresh=True).get("interface", named)
        if other != named:
            return named, "sent", other
    for direction in DIRECTIONS:
        if other := other_carrier(end, named, direction, exact=holder["nic_driver"] in _COUNT_AT_ONCE):
            return named, direction, other
    return None
