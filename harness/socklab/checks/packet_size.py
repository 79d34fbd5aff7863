"""What the MTU of a path does to a trial: datagrams in fragments, and packets that never arrive."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.figures.hops import SAFE_PACKET, HopEnd, ends, packet_bytes, path_mtu, udp_headers
from socklab.hosts import Host
from socklab.measurement.endpoints import Group, output_of, results_of, threads_of
from socklab.results.findings import Finding, hint, warning


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    failures = traffic.failures
    # An agent's death explains a failure, and nobody can ask a server what reached it.
    if failures and not failures[0].root and traffic.groups[0].receivers[0] in traffic.groups[0].agents:
        yield from _too_large(traffic.group)
    yield from _fragmented(traffic.group)


def _fragmented(group: Group[Host]) -> Iterator[Finding]:
    for end in ends(group):
        if end.settings.transport != "udp" or not (packet := packet_bytes(end)):
            continue
        if packet > (mtu := path_mtu(end) or packet):
            headers = udp_headers(end.route()["source"])
            yield warning(
                code="fragmented",
                cause=f"{end.endpoint} sent each datagram of {packet - headers:,} B in fragments, since the "
                f"path's MTU is {mtu:,} B; a datagram is lost if any of its fragments is",
                remedy=f"Set {'size' if end.connects else 'response_size'} to {mtu - headers} or less to "
                "measure whole packets.",
            )


def _too_large(group: Group[Host]) -> Iterator[Finding]:
    """Points at the packet size if a hop sent large packets and nothing at all came through."""
    for end in ends(group):
        if not (end.through_kernel and end.remote_peers and packet_bytes(end) > SAFE_PACKET):
            continue
        packet = min(packet_bytes(end), path_mtu(end) or 0)
        if packet > SAFE_PACKET and end.evidence.get("retransmits", 1) and _nothing_arrived(end):
            hosts = [end.endpoint.host.name, end.remote_peers[0].host.name]
            yield hint(
                "packet_too_large",
                f"the packet size may be the cause: {hosts[0]} sent packets of "
                f"{packet:,} B, and a path with a smaller MTU can drop those without a report "
                f"(`socklab doctor {' '.join(hosts)}` finds the largest that passes)",
            )
            return


def _nothing_arrived(end: HopEnd) -> bool:
    """Whether it sent something, and its peers saw none of it: not late, and not in a full buffer either."""
    theirs = results_of(end.peers)
    if not theirs or any(sum(each.head["evidence"].get("socket_drops", ())) for each in theirs):
        return False
    own = [end.endpoint]
    if end.endpoint.role == "sender" and output_of(own, "sent", "warm") <= output_of(own, "refused"):
        return False
    threads = end.group.backend_calls if end.endpoint.role == "backend" else threads_of(end.peers)
    return not any(
        thread["warm_received"] or thread["answered"] or any(p["bytes"] or p["late"] for p in thread["peers"])
        for thread in threads
    )
