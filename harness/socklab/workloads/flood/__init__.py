"""Datagrams one way, which gives the rate that a receiver takes in, and where the rest was lost."""

from collections.abc import Iterator

from socklab.measurement import spans
from socklab.measurement.agent_result import Peer
from socklab.measurement.endpoints import Endpoint, Group, output_of
from socklab.measurement.rate import rate_missed, senders_fell_behind
from socklab.measurement.traffic import Selection, Traffic
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding, warning
from socklab.results.trial import Row
from socklab.settings import Settings
from socklab.settings.scopes import View, role
from socklab.workloads.base import why_schedules_cannot_pause
from socklab.workloads.flood import loss
from socklab.workloads.flood.watch import FloodWatch
from socklab.workloads.one_way import OneWay

HEADER_BYTES = 24


class Flood(OneWay):
    name = "flood"
    transports = ("udp",)
    settings = (
        *("rate", "threads", "flows", "batch", "multicast", "gso"),
        *("gro", "workers", "reuseport", "reposter", "wake_threshold"),
    )
    conditions = {"send_buffer": role("sender"), "recv_buffer": role("receiver")}
    defaults = {"transport": "udp", "size": 1024}
    instead = {
        **OneWay.instead,
        "depth": "to send several datagrams at once, set batch",
        "timeout": "to wait longer for the last datagrams, set drain",
        "response_size": 'to have each datagram answered, set workload = "paced" and transport = "udp"',
    }
    self_test = {"rate": 3000, "flows": 2, "batch": 4}
    open_loop = True
    least_auto_receiver_threads = 2  # the receiver designs differ only from two threads on

    tables = ("flood", "server-designs")
    plots = ("capacity", "sweep", "thread-shares", "throughput-over-time")

    def refusals(self, view: View) -> Iterator[tuple[str, str]]:
        if view["size"] < HEADER_BYTES:
            yield "size", f"a flood's header does not fit {view['size']} B; use at least {HEADER_BYTES} B"

    def bytes_per_send(self, settings: Settings, *, connects: bool) -> int:
        return settings.size if connects else 0

    def why_unbroken(self, view: View) -> str | None:
        if view["rate"]:
            return "a pause empties the queues of a flood, and so would hide a slight overload at its rate"
        return why_schedules_cannot_pause(view)

    def stall_watch(self, group: Group, stall_s: float) -> FloodWatch:
        return FloodWatch(group, stall_s)

    def peer_sees_stall(self, endpoint: Endpoint) -> bool:
        return False

    def totals_sent(self, group: Group) -> dict[str, int]:
        return self.turn_totals(group, loss.left(group)) | {"warm": output_of(group.senders, "warm")}

    def turn_totals(self, group: Group, messages: int) -> dict[str, int]:
        joined = group.receivers[0].settings.gro and loss.gso_segments(group)
        return {"sent": messages, "segments": joined or 1}

    def measure(self, selection: Selection) -> Traffic:
        traffic = Traffic(selection, selection.at_receivers())
        traffic.add_counts(selection.senders, selection.receivers)
        arrivals = [each.arrivals(selection.sender) for each in selection.receivers if each.result]
        elapsed_ns = spans.open_loop_ns(selection.senders, arrivals) if arrivals else None
        traffic.add_rates(elapsed_ns, selection.group.settings.size)
        traffic.add_delays("one_way")
        traffic.add_parts()
        traffic.add_offered()
        return traffic

    def columns(self, group: Group, row: TrafficRow) -> Row:
        # The trial fills in `link_share`, which needs the hosts' routes.
        return {"gso_segments": loss.gso_segments(group), "link_share": None} | loss.causes(group, row)

    def deliveries(self, group: Group, receiver: Endpoint) -> list[list[Peer]]:
        return [receiver.arrivals()]

    def why_nothing_arrived(self, group: Group, row: TrafficRow) -> str | None:
        if not row["sent"]:
            return None
        if row["lost_overflow"] == row["sent"]:
            return "all overflowed the receiver's buffer: raise recv_buffer or count, or set a rate"
        if row["lost_refused"] == row["sent"]:
            return "the sender's kernel refused them all: check send_buffer, the route and its firewall"
        if group.receivers[0].settings.work_ns and not row["late"]:
            return "the receiver may still have been working on the warm-up: raise drain, or lower work"
        return None

    def find_losses(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        return loss.silent_tail(group, row)

    def check(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        if senders_fell_behind(group, row):
            yield rate_missed(group, row, row["offered_per_s"])

    def find_warnings(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        if row["lost"] and row["lost_overflow"] is None:
            yield warning(
                code="loss_not_split",
                cause="the loss is exact, but the kernel's drop count does not tell how much of it "
                "was overflow",
                remedy="On Linux, set gro = false: a dropped GRO buffer counts once, whatever it held.",
            )
