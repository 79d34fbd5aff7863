"""What the workloads have in common in which each request is answered."""

import math
from abc import abstractmethod
from collections.abc import Iterator

from socklab.measurement import spans
from socklab.measurement.agent_result import Peer
from socklab.measurement.endpoints import Endpoint, Group, threads_of
from socklab.measurement.replies import describe_errors, reply_columns
from socklab.measurement.traffic import Selection, Traffic, quotient
from socklab.measurement.traffic_row import TrafficRow, typed
from socklab.measurement.warmup import (
    INITIAL_WINDOW_SEGMENTS,
    SEGMENT_BYTES,
    SHORT_PATH_NS,
    Reports,
    warmup_too_short,
)
from socklab.results.findings import Finding, degraded, failed, warning
from socklab.settings import Settings
from socklab.workloads.base import Workload, reliable_loss

_SKEW_SHARE = 0.02
"""The total rate can be too high by as much, which is a good part of a difference between two cases."""
_STARVED_TURNS = 4
"""A fair server answers every flow once in each turn of all flows. The first turn is still the warm-up's."""
_STARVED_NS = 100_000_000
"""In a shorter time, a fair server's thread may just have been waiting for a CPU."""


class RoundTrips(Workload):
    settings: tuple[str, ...] = ("response_size", "timeout", "max_samples")

    def bytes_per_send(self, settings: Settings, *, connects: bool) -> int:
        return settings.size if connects else settings.response_size

    def is_steady(self, group: Group, reports: Reports) -> bool:
        longest_ns = reports.latest(group, "min_rtt_ns")
        latest = {sender: reports[sender][-1] for sender in group.senders}
        if group.settings.protocol and not all(report["flows_answered"] for report in latest.values()):
            return False  # the server listens, but is still starting
        # A Windows sender does not know its round trip, but its peer may.
        return all(
            report["elapsed_ns"] >= _slow_start_ns(sender.settings, report["min_rtt_ns"] or longest_ns)
            for sender, report in latest.items()
        )

    def peer_sees_stall(self, endpoint: Endpoint) -> bool:
        return endpoint.role != "sender"

    @abstractmethod
    def elapsed_ns(self, selection: Selection) -> float | None:
        """The time that the measured round trips took."""

    def measure(self, selection: Selection) -> Traffic:
        traffic = Traffic(selection, selection.at_senders())
        traffic.add_counts(selection.senders, selection.senders)
        if protocol := selection.group.settings.protocol:
            replies = reply_columns(selection.senders, protocol)
            traffic.row |= dict.fromkeys(replies) if traffic.row["received"] is None else replies
        reply_bytes = quotient(traffic.bytes, traffic.row["received"])  # a server's replies may differ
        traffic.add_rates(self.elapsed_ns(selection), reply_bytes or 1)
        traffic.add_delays("rtt")
        traffic.add_parts()
        if self.open_loop:
            traffic.add_offered()
        return traffic

    def observed_ns(self, group: Group, row: TrafficRow) -> int:
        return spans.round_trips_ns(group.senders)

    def deliveries(self, group: Group, receiver: Endpoint) -> list[list[Peer]]:
        return [sender.arrivals(receiver) for sender in group.senders]

    def find_losses(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        if row["lost"] and group.settings.transport != "udp":
            yield reliable_loss(row)
        elif row["lost"]:
            yield degraded(
                "messages_lost",
                f"{row['lost']} of {row['sent']} round trips were lost ({row['late']} of them late), "
                "and are in no latency figure",
                "Look for drops on the path, raise recv_buffer, or raise timeout if replies were late.",
            )

    def check(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        if row.get("errors"):
            yield _errors(group, row)
        if group.settings.protocol or group.proxy:
            yield from _starved_flows(group)
        for sender in group.senders if row["received"] else ():
            own = row if len(group.senders) == 1 else typed(self.measure(Selection(group, sender)).row)
            yield from self.check_sender(sender, own)

    def check_sender(self, sender: Endpoint, row: TrafficRow) -> Iterator[Finding]:
        """`row` has this sender's own traffic."""
        min_rtt_ns = spans.min_rtt_ns([sender])
        early = (spans.warmed_ns(sender) or 0) < _slow_start_ns(sender.settings, min_rtt_ns)
        if early and row["received"] and row["rtt_max_ns"] - row["rtt_min_ns"] > min_rtt_ns / 2:
            yield warmup_too_short(sender, "requests waited while TCP was in slow start")

    def find_warnings(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        several_clocks = len({sender.clock for sender in group.senders}) > 1
        if several_clocks and row["elapsed_ns"] and group.starting_ns > _SKEW_SHARE * row["elapsed_ns"]:
            yield warning(
                code="start_skew",
                cause=f"senders on different clocks may have started over {_SKEW_SHARE:.0%} of the trial "
                "apart, so their total rate may be too high",
                remedy="Raise duration or count.",
            )
        cap = sum(sender.settings.max_samples for sender in group.senders)
        if cap and row.get("samples_kept", 0) < row.get("samples_total", 0):
            yield samples_capped(cap, timestamps=group.settings.timestamps)


def samples_capped(cap: int, *, timestamps: bool = False) -> Finding:
    return warning(
        code="samples_capped",
        cause=f"raw samples are a uniform choice of at most {cap:,} round trips; "
        "the histogram and every figure hold them all"
        + (", except those that join both ends' timestamps (wire, one_way)" if timestamps else ""),
        remedy="Raise max_samples to keep more.",
    )


def _errors(group: Group, row: TrafficRow) -> Finding:
    what = ", and ".join(describe_errors(group.senders, row))
    remedy = "Check the requests, and the server's output in the `commands` of its role."
    if group.settings.protocol == "redis":
        remedy += " A login goes into server.on_connect."
    elif group.settings.protocol == "http" and row["replies"]:
        remedy += " If a status is the intended reply, name it in server.expect."
    if not row["received"]:
        remedy += " A server that needs TLS, or a client's certificate, also refuses every request."
        return failed("error_replies", f"nothing was delivered: {what}", remedy)
    return degraded("error_replies", f"{what}; these are in no latency figure or rate", remedy)


def _starved_flows(group: Group) -> Iterator[Finding]:
    """A flow that waits throughout adds next to nothing to the figures, which hide its wait."""
    replies = [int(count) for thread in threads_of(group.senders) for count in thread["flow_replies"]]
    starved = replies.count(0)
    turns = sum(replies) / max(len(replies) * group.settings.depth, 1)
    if starved and turns >= _STARVED_TURNS and max(map(spans.sending_ns, group.senders)) >= _STARVED_NS:
        yield degraded(
            "flows_starved",
            f"{starved:,} of {len(replies):,} flows got no reply while the others were measured, so the "
            f"figures are those of {len(replies) - starved:,}",
            "Give the server or the proxy a worker for each flow, or use fewer flows.",
        )


def _slow_start_ns(settings: Settings, min_rtt_ns: int) -> float:
    """How long TCP may take to open its window for one flow's requests, and then for their replies."""
    if min_rtt_ns < SHORT_PATH_NS:
        return 0
    requests = settings.rate * min_rtt_ns / 1e9 / settings.flows if settings.rate else settings.depth
    segments = requests * math.ceil(max(settings.size, settings.response_size) / SEGMENT_BYTES)
    windows = segments / INITIAL_WINDOW_SEGMENTS
    return (2 * math.log2(windows) + 4) * min_rtt_ns if windows > 1 else 0
