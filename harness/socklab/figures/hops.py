"""The ends of a finished trial's hops, each with its route and the bytes that were counted."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from socklab.errors import HostError
from socklab.hosts import Host
from socklab.hosts.addresses import family_of
from socklab.hosts.peers import seen_by
from socklab.measurement.endpoints import Endpoint, Group
from socklab.settings import Settings
from socklab.workloads import workload_of

SAFE_PACKET = 1280
"""Every IPv6 path carries this, and nearly every IPv4 path."""


@dataclass(frozen=True)
class HopEnd:
    """One agent's end of one hop. `settings` are the hop's, and `peers` the agents at its other end."""

    group: Group[Host]
    endpoint: Endpoint[Host]
    peers: list[Endpoint[Host]]
    settings: Settings
    evidence: dict[str, Any]

    @property
    def connects(self) -> bool:
        return self.endpoint.role == "sender" or self.peers[0].role == "backend"

    @property
    def proven(self) -> bool:
        """Whether its transport checked its sockets, as those do that can fall back."""
        return "sockets" in self.evidence

    @property
    def address(self) -> str:
        """The address that it bound, if any."""
        return str(self.evidence.get("address", ""))

    @property
    def remote_peers(self) -> list[Endpoint[Host]]:
        if not self.group.is_direct:  # only its own route tells whether the traffic left its host
            return [] if (self.evidence.get("route") or {}).get("interface", "lo") == "lo" else self.peers
        return [peer for peer in self.peers if not self.endpoint.host.shares_network(peer.host)]

    @property
    def through_kernel(self) -> bool:
        """Whether its bytes pass the kernel's IP stack, which RDMA and a preloaded library may bypass."""
        return self.settings.transport in ("tcp", "udp", "mptcp") and not self.endpoint.settings.preload

    @property
    def one_route(self) -> bool:
        """Whether all its bytes take the route to its peer, which further subflows of MPTCP need not."""
        return bool(self.evidence.get("subflows", 1) <= 1)

    def counted(self, direction: str) -> int:
        """The measured bytes that it `sent` to other hosts and that arrived, or `received` from them."""
        if direction == "received":
            return sum(delivered(self.group, peer, self.endpoint) for peer in self.remote_peers)
        each = [delivered(self.group, self.endpoint, peer) for peer in self.remote_peers]
        return max(each, default=0) if self.settings.multicast and self.connects else sum(each)

    @property
    def knows_route(self) -> bool:
        """Whether the agent looked the route up for its socket, which a listener does for its first peer."""
        return "route" in self.evidence and self.remote_peers[:1] in ([], self.peers[:1])

    def route(self, *, fresh: bool = False) -> dict[str, Any]:
        """Empty if it is unknown. For a listener without standing flows, the host is asked."""
        if self.knows_route:
            return self.evidence["route"] or {}
        for other in ends(self.group) if self.group.is_direct else ():
            if other.endpoint in (self.remote_peers or self.peers) and self.endpoint in other.peers:
                theirs = other.evidence.get("route") or {}
                if not theirs or not self.address:
                    break
                if not self.remote_peers:
                    return theirs
                with contextlib.suppress(HostError):
                    peer = seen_by(other.endpoint.host, self.endpoint.host, theirs["source"], self.address)
                    return self.endpoint.host.network.route(self.address, peer, fresh=fresh)
        return {}

    def facts_at(self, address: str | None) -> dict[str, Any]:
        """Empty if the host cannot be asked."""
        with contextlib.suppress(HostError):
            return self.endpoint.host.network.facts_at(address) if address else {}
        return {}


def over_ip(settings: Settings) -> bool:
    return settings.transport not in ("unix", "shm")


def all_ends(group: Group[Host]) -> Iterator[HopEnd]:
    """Of the agents that reported. A front tier has two, and that towards its senders comes first."""
    for endpoint in group.agents:
        if not endpoint.result:
            continue
        head = endpoint.result.head
        peers = group.senders if endpoint.role == "receiver" else group.receivers
        yield HopEnd(group, endpoint, peers, endpoint.settings, head["evidence"])
        if group.backend and "backend_evidence" in head:
            yield HopEnd(group, endpoint, [group.backend], group.backend.settings, head["backend_evidence"])


def ends(group: Group[Host]) -> list[HopEnd]:
    """Those of the hops over IP."""
    return [end for end in all_ends(group) if over_ip(end.settings) and not end.settings.fast_path]


def delivered(group: Group[Host], source: Endpoint[Host], sink: Endpoint[Host]) -> int:
    """The measured bytes that are known to have gone from one agent to another."""
    if group.backend in (source, sink):
        replies = [peer for thread in group.backend_calls for peer in thread["peers"]]
        requests = sink is group.backend
    elif workload_of(group).one_way:
        return sum(peer["bytes"] for peer in sink.arrivals(source))
    else:
        requests = source.role == "sender"
        replies = source.arrivals(sink) if requests else sink.arrivals(source)
    return sum(peer["received"] * sink.settings.size if requests else peer["bytes"] for peer in replies)


def udp_headers(address: str) -> int:
    return 48 if family_of(address) == "ipv6" else 28


def path_mtu(end: HopEnd) -> int | None:
    """As far as this end's kernel knows it. A large datagram may just have taught it a smaller one."""
    large = end.settings.transport == "udp" and packet_bytes(end) > SAFE_PACKET
    route = end.route(fresh=large and end.route().get("gateway", False))
    return route.get("mtu") or end.facts_at(route.get("interface_address")).get("mtu")


def packet_bytes(end: HopEnd) -> int:
    """The IP packet that holds one of the messages that this end sends, or 0 if it sends none."""
    size = workload_of(end.group).bytes_per_send(end.settings, connects=end.connects)
    return size and size + udp_headers(end.address or end.route().get("source", ""))
