"""Requests at a fixed rate, each timed from when it was due, which gives the latency under that load."""

from collections.abc import Iterator

from socklab.measurement import spans
from socklab.measurement.endpoints import Group, by_clock
from socklab.measurement.rate import LAST_MOMENT_NS, rate_missed, senders_fell_behind
from socklab.measurement.tolerances import MATERIAL
from socklab.measurement.traffic import Selection
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding
from socklab.settings.scopes import View, over, role
from socklab.workloads.base import why_schedules_cannot_pause
from socklab.workloads.round_trips import RoundTrips


class Paced(RoundTrips):
    name = "paced"
    settings = (
        *RoundTrips.settings,
        *("rate", "arrivals", "threads", "flows", "batch", "reuseport", "multicast", "timestamps"),
    )
    conditions = {"batch": over("udp") & role("receiver")}
    self_test = {"rate": 3000, "flows": 2}
    is_probe = True
    takes_server = True
    open_loop = True
    sample_component = "send_lag_ns"

    headline = ("rtt_p50", "rtt_p99")
    tables = ("paced", "latency", "under-load")
    plots = (
        *("capacity", "latency-vs-load", "cdf", "tail", "latency-over-time"),
        *("stages", "stage-histograms", "stage-tail"),
    )

    def refusals(self, view: View) -> Iterator[tuple[str, str]]:
        if view["rate"] is None:
            yield "rate", 'paced needs a rate; add one such as rate = "10k/s"'

    def why_unbroken(self, view: View) -> str | None:
        return why_schedules_cannot_pause(view)

    def elapsed_ns(self, selection: Selection) -> float | None:
        arrivals = (
            [peer for sender in senders for peer in sender.arrivals(selection.receiver)]
            for senders in by_clock(selection.senders)
        )
        return spans.open_loop_ns(selection.senders, arrivals)

    def check(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        if senders_fell_behind(group, row):
            yield rate_missed(group, row, row["offered_per_s"])
        elif row["messages_per_s"] and not row["lost"] and _replies_fell_behind(group, row):
            yield rate_missed(group, row, row["messages_per_s"] / len(group.receivers))
        yield from super().check(group, row)


def _replies_fell_behind(group: Group, row: TrafficRow) -> bool:
    """Every request may have left on time, while the replies trailed far behind."""
    sending_ns = max(map(spans.scheduled_ns, group.senders))
    longest_ns = max(spans.round_trips_ns([sender]) for sender in group.senders)
    return (longest_ns - row["rtt_min_ns"] - LAST_MOMENT_NS) * (1 - MATERIAL) > sending_ns
