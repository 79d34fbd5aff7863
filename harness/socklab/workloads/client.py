"""The traffic of the user's own client. socklab sees none of it, and knows only how long it lasted."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from socklab.measurement.agent_result import Peer
from socklab.measurement.endpoints import Endpoint, Group, results_of
from socklab.measurement.traffic import Selection, Traffic
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding
from socklab.settings import Settings
from socklab.settings.scopes import View
from socklab.workloads.base import Workload


class Client(Workload):
    """No scenario names it. A case has it by having a [client], whose metrics are its headline."""

    name = "client"
    cost_per = None
    tables = ("client",)
    plots = ("sweep", "throughput-vs-cpu")
    transports = ("tcp", "udp")
    defaults: ClassVar[Mapping[str, Any]] = {"warmup": "0s"}
    instead: ClassVar[Mapping[str, str]] = {}
    takes_server = True
    times_itself = True

    def why_unbroken(self, view: View) -> str | None:
        return "a client cannot pause"

    def bytes_per_send(self, settings: Settings, *, connects: bool) -> int:
        return 0

    def peer_sees_stall(self, endpoint: Endpoint) -> bool:
        return False

    def measure(self, selection: Selection) -> Traffic:
        spans_ns = (result.head["client"]["elapsed_ns"] for result in results_of(selection.senders))
        unknown = dict.fromkeys(("sent", "received", "bytes_received", "lost"))
        return Traffic(selection, [], unknown | {"elapsed_ns": max(spans_ns, default=None)})

    def observed_ns(self, group: Group, row: TrafficRow) -> int:
        return row["elapsed_ns"] or 0

    def deliveries(self, group: Group, receiver: Endpoint) -> list[list[Peer]]:
        return []

    def find_losses(self, group: Group, row: TrafficRow) -> Iterator[Finding]:
        yield from ()
