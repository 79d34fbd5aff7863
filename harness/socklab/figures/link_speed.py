"""The speed of a trial's link where it is known, and how much of it the traffic took."""

import math
import re
from typing import Any

from socklab.figures.hops import HopEnd, ends, path_mtu
from socklab.figures.interfaces import nic_of
from socklab.hosts import Host
from socklab.measurement.endpoints import Group
from socklab.measurement.traffic import quotient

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


def speed_at(end: HopEnd) -> float | None:
    """Traffic between agents on one kernel need not reach the wire, and SMC or MPTCP may use other NICs."""
    one_kernel = any(peer.host.kernel_id == end.endpoint.host.kernel_id for peer in end.peers)
    if one_kernel or end.settings.transport == "smc" or not end.one_route:
        return None
    return stated_speed(nic_of(end))


def link_speed(group: Group[Host]) -> float | None:
    """What can reach each receiver: the setting, or else the slower side if every NIC states a speed."""
    if given := group.settings.link_speed_bps:
        return float(given)
    speeds = {end.endpoint: speed_at(end) for end in ends(group)}
    if not all(speeds.get(endpoint) for endpoint in group.endpoints):
        return None
    offered = sum({endpoint.host: speeds[endpoint] or 0 for endpoint in group.senders}.values())
    reaching = {min(offered, speeds[endpoint] or 0) for endpoint in group.receivers}
    return reaching.pop() if len(reaching) == 1 else None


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
