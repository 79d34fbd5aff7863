"""The speed of a trial's link where it is known, and the law that no rate exceeds it."""

import math
import re
from collections.abc import Iterator
from typing import Any

from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.fault import Fault
from socklab.measurement.traffic import quotient
from socklab.results.trial import Row
from socklab.trial.hops import HopEnd, delivered, ends
from socklab.trial.interfaces import nic_of
from socklab.trial.packet_size import path_mtu

MARGIN = 0.05
"""Room for a shaper's burst."""
_ETHERNET_OVERHEAD = 38  # preamble 8, header 14, checksum 4, gap 12
_SMALLEST_PAYLOAD = 46

# These state a speed that limits nothing, or a sum of which one flow can use only a part.
_NOT_ONE_NIC = re.compile(
    r"veth|tun|netkit|dummy|bridge|openvswitch|vrf|bonding|team|macvlan|ipvlan|vxlan|geneve|.*VLAN.*"
    r"|virtio_net|vmxnet3|hv_netvsc|vif|.*vf|ibmveth|ibmvnic|gve|mana"
    r"|.*(Virtual|Hyper-V|VirtIO|Multiplexor|TAP-|Wintun|Wireless|Wi-Fi).*",
    re.IGNORECASE,
)
_EMULATED = re.compile(r"e1000e?|8139(cp|too)|pcnet32|.*(PRO/1000|82574L).*")


def stated_speed(facts: dict[str, Any]) -> float | None:
    """The speed of a physical NIC. A driver that supports no link mode has no wire, whatever it states."""
    driver = None if facts.get("link_speed_nominal") else facts.get("nic_driver")
    if not driver or _NOT_ONE_NIC.fullmatch(driver) or (facts.get("virtual") and _EMULATED.fullmatch(driver)):
        return None
    return facts.get("link_speed_bps")


def _speed(end: HopEnd) -> float | None:
    """Traffic between agents on one kernel need not reach the wire, and SMC may choose another NIC."""
    one_kernel = any(peer.host.kernel_id == end.endpoint.host.kernel_id for peer in end.peers)
    if one_kernel or end.settings.transport == "smc":
        return None
    return stated_speed(nic_of(end))


def link_speed(group: Group[Host]) -> float | None:
    """What can reach each receiver: the setting, or else the slower side if every NIC states a speed."""
    if given := group.settings.link_speed_bps:
        return float(given)
    speeds = {end.endpoint: _speed(end) for end in ends(group)}
    if not all(speeds.get(endpoint) for endpoint in group.endpoints):
        return None
    offered = sum({endpoint.host: speeds[endpoint] or 0 for endpoint in group.senders}.values())
    reaching = {min(offered, speeds[endpoint] or 0) for endpoint in group.receivers}
    return reaching.pop() if len(reaching) == 1 else None


def find_faults(group: Group[Host], row: Row) -> Iterator[Fault]:
    """Compares payload alone, since the framing depends on what limits the link."""
    if not row["elapsed_ns"]:
        return
    for end in ends(group):
        given = group.settings.link_speed_bps if group.backend not in (end.endpoint, *end.peers) else None
        speed = given or _speed(end)
        # The setting is the speed of the receiver's link, which a server leaves to its senders to check.
        if not speed or (given and end.connects and not end.peers[0].program):
            continue
        for direction, pairs in (
            ("to", [(peer, end.endpoint) for peer in end.peers]),
            ("from", [(end.endpoint, peer) for peer in end.peers]),
        ):
            rates = [_rate(group, row, source, sink) for source, sink in pairs]
            rate = (
                max(rates)
                if end.settings.multicast and pairs[0][0].role == "sender" and end.connects
                else sum(rates)
            )
            if rate > speed * (1 + MARGIN):
                limit = "link_speed" if given else f"the speed of {nic_of(end)['nic']}"
                yield Fault(
                    "degraded",
                    f"the rate {direction} the {end.endpoint} was {rate / 1e6:,.1f} Mbit/s, which is more "
                    f"than {MARGIN:.0%} above {limit}, {speed / 1e6:,.1f} Mbit/s",
                    "Check link_speed and the `interface` of each role. If a shaper lets a burst through, "
                    "raise duration.",
                    code="above_link_speed",
                )


def _rate(group: Group[Host], row: Row, source: Endpoint[Host], sink: Endpoint[Host]) -> float:
    """The bits a second that the row reports from one agent to another."""
    moved = delivered(group, source, sink)
    column = "forward_goodput_bps" if source.role == "sender" else "reverse_goodput_bps"
    if not moved or column not in row:
        if group.backend in (source, sink) or not row["bytes_received"]:
            return float(moved * 8e9 / row["elapsed_ns"])
        return float((row["goodput_bps"] or 0) * moved / row["bytes_received"])
    pairs = [(s, r) if source.role == "sender" else (r, s) for s in group.senders for r in group.receivers]
    return float((row[column] or 0) * moved / sum(delivered(group, *pair) for pair in pairs))


def wire_bytes(size: int, mtu: int, ipv6: bool) -> int:
    """What one UDP datagram occupies on Ethernet, over all its fragments."""
    header, left = 40 if ipv6 else 20, size + 8
    if header + left <= mtu:
        return max(header + left, _SMALLEST_PAYLOAD) + _ETHERNET_OVERHEAD
    header += 8 if ipv6 else 0
    piece = (mtu - header) // 8 * 8
    whole = math.ceil(left / piece) - 1
    last = max(header + left - whole * piece, _SMALLEST_PAYLOAD)
    return whole * (header + piece) + last + (whole + 1) * _ETHERNET_OVERHEAD


def link_share(group: Group[Host], messages_per_s: float | None) -> float | None:
    """How much of the link the delivered datagrams took, with their framing."""
    speed = link_speed(group)
    sending = next((end for end in ends(group) if end.connects and end.route()), None)
    if messages_per_s is None or not speed or not sending:
        return None
    ipv6 = ":" in sending.route()["source"]
    size = wire_bytes(group.settings.size, path_mtu(sending) or 1500, ipv6)
    return quotient(messages_per_s / len(group.receivers) * size * 8, speed)
