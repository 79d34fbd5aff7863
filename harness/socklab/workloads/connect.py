"""A new connection for each request, which gives the connections a second and the time to connect."""

from collections.abc import Iterator

from socklab.measurement.endpoints import Group, output_of
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding, degraded
from socklab.settings import Settings
from socklab.settings.scopes import View
from socklab.workloads.closed_loop import ClosedLoop


class Connect(ClosedLoop):
    name = "connect"
    transports = ("tcp", "mptcp", "unix")
    settings = (*ClosedLoop.settings, "threads")
    keeps_connections = False
    takes_server = True
    sample_component = "connect_ns"

    headline = ("messages_per_s", "connect_p50")
    tables = ("connect", "latency")
    plots = ("cdf", "tail", "sweep")

    def refusals(self, view: View) -> Iterator[tuple[str, str]]:
        for key, only in (("engine", "socket"), ("wait", "block")):
            if view[key] != only:
                yield key, f"connect cannot run with {view[key]}; use {only}"

    def in_flight(self, settings: Settings) -> int:
        return settings.threads

    def why_nothing_arrived(self, group: Group, row: TrafficRow) -> str | None:
        if output_of(group.senders, "port_waits"):
            return "the sender ran out of local ports: widen net.ipv4.ip_local_port_range"
        return None

    def find_losses(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        yield from super().find_losses(group, row)
        if waits := output_of(group.senders, "port_waits"):
            yield degraded(
                "out_of_ports",
                f"the sender ran out of local ports, and waited for one {waits} times",
                "Widen net.ipv4.ip_local_port_range on the sender, or use fewer threads.",
            )
