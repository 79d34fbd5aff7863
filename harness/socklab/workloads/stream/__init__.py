"""Bytes as fast as the path takes them, or at a rate, which gives the goodput and what it costs."""

from collections.abc import Iterator, Sequence

from socklab.measurement.agent_result import Peer
from socklab.measurement.endpoints import Endpoint, Group, output_of, threads_of
from socklab.measurement.traffic import Selection, Traffic, fairness, quotient, sum_if_known
from socklab.measurement.traffic_row import TrafficRow
from socklab.measurement.warmup import LONGEST_NS, Reports
from socklab.results.findings import Finding, warning
from socklab.results.trial import Row
from socklab.settings import Settings
from socklab.settings.scopes import Scope, View, engine_is
from socklab.workloads.base import RELIABLE_TRANSPORTS, reliable_loss
from socklab.workloads.one_way import OneWay
from socklab.workloads.stream import goodput, limits, pacing, steadiness
from socklab.workloads.stream.directions import Way, sinks, ways

_MEASURED_ROUND_TRIPS = 10
_MEASURED_RECOVERIES = 5
"""A default duration holds so many, so that one more or less at the span's ends moves the rate little."""
_LARGEST_SEGMENT = 1 << 16
_ONLY_RECEIVE = (("receiver", "forward"), ("sender", "reverse"))
_SOURCE = Scope("on a role that sends", lambda view: (view["role"], view["direction"]) not in _ONLY_RECEIVE)
_SINK = Scope(
    "on a role that receives",
    lambda view: view["direction"] == "both" or (view["role"], view["direction"]) in _ONLY_RECEIVE,
)


def _bytes_per_ns(selection: Selection, way: Way) -> float | None:
    if selection.group.settings.rate:
        return pacing.bytes_per_ns(selection.group, way, selection.senders)
    if not (delivery := goodput.delivery(selection.group, way)):
        return None
    if not (selection.sender or selection.group.shared_span):
        return delivery.bytes_per_ns
    return delivery.bytes_per_ns * sum(map(delivery.share, selection.senders))


class Stream(OneWay):
    name = "stream"
    transports = RELIABLE_TRANSPORTS
    settings = ("rate", "threads", "flows", "direction", "depth", "zerocopy", "cork", "skip_copy")
    conditions = {
        "depth": _SOURCE & engine_is("uring", "iocp", "rio"),
        "zerocopy": _SOURCE,
        "cork": _SOURCE,
        "skip_copy": _SINK,
    }
    defaults = {"size": 65536}
    instead = {
        "batch": "to send more in each call, raise size",
        "response_size": 'to send in both directions, set direction = "both"',
        "gso": "TCP uses the interface's own offload, so set offload.gso",
        "gro": "TCP uses the interface's own offload, so set offload.gro",
    }
    self_test = {"flows": 2, "direction": "both"}
    counts_bytes = True
    ends_by_itself = True

    headline = ("goodput",)
    throughput = "goodput"
    cost_per = "byte"
    tables = ("stream", "streaming")
    plots = ("sweep", "throughput-over-time", "throughput-vs-cpu")

    def bytes_per_send(self, settings: Settings, *, connects: bool) -> int:
        return 0 if settings.direction == ("reverse" if connects else "forward") else _LARGEST_SEGMENT

    def why_unbroken(self, view: View) -> str | None:
        if view["rate"]:
            return "a pause would hide that a stream falls behind its rate"
        if view["direction"] != "forward":
            return "only a stream that runs forward can pause"
        if view["cork"] or not view["nodelay"]:
            return "TCP would hold back the end of each slice, with cork or without nodelay"
        return "with skip_copy, the receiver cannot see where a slice begins" if view["skip_copy"] else None

    def turn_totals(self, group: Group, messages: int) -> dict[str, int]:
        return {"sent": messages * group.settings.size, "segments": 1}

    def is_steady(self, group: Group, reports: Reports) -> bool:
        if group.settings.rate and pacing.has_caught_up(group, reports):
            return True
        return steadiness.is_steady(group, reports)

    def least_duration_ns(self, group: Group, reports: Reports) -> int:
        """The rate shows only over many round trips, and over several recoveries from loss."""
        srtt_ns = reports.latest(group, "srtt_ns")
        recovery_ns = goodput.recovery_ns(srtt_ns) if reports.latest(group, "retransmits") else 0
        return min(max(_MEASURED_ROUND_TRIPS * srtt_ns, _MEASURED_RECOVERIES * recovery_ns), LONGEST_NS)

    def peer_sees_stall(self, endpoint: Endpoint) -> bool:
        return True

    def share_span(self, groups: Sequence[Group]) -> None:
        if len(groups) > 1 and not groups[0].settings.count:
            goodput.share_span(groups)

    def shared_series(self, group: Group) -> Row:
        """Its own series begins with its first measured byte, which waits behind its own send buffer."""
        return goodput.shared_series(group)

    def measure(self, selection: Selection) -> Traffic:
        group, ends = selection.group, [*selection.senders, *selection.receivers]
        traffic = Traffic(selection, selection.at_receivers() + selection.at_senders())
        # A receiver does not count by sender what it sends back.
        known = group.settings.direction == "forward" or len(selection.senders) == len(group.senders)
        traffic.add_counts(ends, ends, received=traffic.bytes // group.settings.size, sent_is_known=known)
        rates = {way.name: _bytes_per_ns(selection, way) for way in ways(group)}
        traffic.add_rates(quotient(traffic.bytes, sum_if_known(rates.values())), group.settings.size)
        for way in ("forward", "reverse"):
            traffic.row[f"{way}_goodput_bps"] = (rate := rates.get(way)) and rate * 8e9
        if group.settings.rate and known and traffic.row["sent"] is not None:
            unsent = output_of(ends, "unsent")
            traffic.row |= {"scheduled": traffic.row["sent"] + unsent, "unsent": unsent}
        return traffic

    def measure_part(self, selection: Selection, total: Row) -> Row:
        """Its count includes what waited in its buffers, so its rate comes from what arrived in the span."""
        return self.measure(selection).row | {"elapsed_ns": total["elapsed_ns"]}

    def columns(self, group: Group, row: TrafficRow) -> Row:
        shares = [float(count) for t in threads_of(sinks(group)) for count in t["flow_bytes"]]
        retransmits = [t["retransmits"] for t in threads_of(group.agents) if "retransmits" in t]
        copied, notified = (
            sum(agent.counted(f"zerocopy_{key}") for agent in group.agents) for key in ("copied", "notified")
        )
        return {
            "fairness": fairness(shares),
            "retransmits": sum(retransmits) if retransmits else None,
            "zerocopy_copied_share": quotient(copied, notified),
        }

    def deliveries(self, group: Group, receiver: Endpoint) -> list[list[Peer]]:
        return []  # `find_losses` accounts for every byte

    def find_losses(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        if row["lost"] or row["bytes_sent"] != row["bytes_received"]:
            yield reliable_loss(row)

    def check(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        return pacing.find_missed(group) if group.settings.rate else steadiness.check(group)

    def find_warnings(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        if share := row["zerocopy_copied_share"]:
            yield warning(
                code="zerocopy_copied",
                cause=f"the kernel copied {share:.0%} of the zero-copy sends after all",
                remedy="Linux always copies on loopback and veth: measure between two hosts with a "
                "capable NIC.",
            )

    def diagnosis(self, group: Group, row: TrafficRow, findings: list[Finding] | None) -> Row:
        if group.settings.rate and findings is not None and not any(pacing.find_missed(group)):
            return {"limited_by": "rate"}
        return {"limited_by": None if findings is None else limits.limited_by(group, row, findings)}
