"""The law that no rate exceeds the speed of its link."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.figures.hops import delivered, ends
from socklab.figures.interfaces import nic_of
from socklab.figures.link_speed import speed_at
from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.tolerances import MATERIAL
from socklab.measurement.traffic import quotient
from socklab.measurement.traffic_row import TrafficRow, goodput_bps
from socklab.results.findings import Finding, degraded


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    """Compares payload alone, since the framing depends on what limits the link."""
    group, row = traffic.group, traffic.row
    if not (traffic.complete and row["elapsed_ns"]):
        return
    for end in ends(group):
        given = group.settings.link_speed_bps if group.backend not in (end.endpoint, *end.peers) else None
        speed = given or speed_at(end)
        # The setting is the speed of the receiver's link, which a server leaves to its senders to check.
        if not speed or (given and end.connects and end.peers[0] in group.agents):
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
            if rate > speed * (1 + MATERIAL):  # which leaves room for a shaper's burst
                limit = "link_speed" if given else f"the speed of {nic_of(end)['nic']}"
                yield degraded(
                    "above_link_speed",
                    f"the rate {direction} the {end.endpoint} was {rate / 1e6:,.1f} Mbit/s, which is more "
                    f"than {MATERIAL:.0%} above {limit}, {speed / 1e6:,.1f} Mbit/s",
                    "Check link_speed and the `interface` of each role. If a shaper lets a burst through, "
                    "raise duration.",
                )


def _rate(group: Group[Host], row: TrafficRow, source: Endpoint[Host], sink: Endpoint[Host]) -> float:
    """The bits a second that the row reports from one agent to another."""
    moved, forward = delivered(group, source, sink), source.role == "sender"
    if moved and "forward_goodput_bps" in row:
        pairs = [(s, r) if forward else (r, s) for s in group.senders for r in group.receivers]
        return (goodput_bps(row, forward=forward) or 0) * moved / sum(delivered(group, *p) for p in pairs)
    if group.backend in (source, sink) or not row["bytes_received"]:
        return quotient(moved * 8e9, row["elapsed_ns"]) or 0
    return (row["goodput_bps"] or 0) * moved / row["bytes_received"]
