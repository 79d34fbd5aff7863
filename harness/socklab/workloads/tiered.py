"""A front tier that calls a backend for each page that it serves."""

from socklab.measurement.agent_result import Delays
from socklab.measurement.endpoints import Group
from socklab.measurement.traffic import distribution
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.trial import Row
from socklab.settings.scopes import RELIABLE
from socklab.workloads.base import RELIABLE_TRANSPORTS
from socklab.workloads.closed_loop import ClosedLoop


class Tiered(ClosedLoop):
    name = "tiered"
    roles = ("sender", "receiver", "backend")
    transports = RELIABLE_TRANSPORTS
    settings = (*ClosedLoop.settings, "threads", "flows", "depth")
    conditions = {"depth": RELIABLE}
    self_test = {"flows": 2, "backend": {"calls": 2}}

    headline = ("messages_per_s", "rtt_p99")
    tables = ("tiered", "tiers", "latency")
    plots = ("cdf", "tail", "sweep", "throughput-vs-cpu")

    def columns(self, group: Group, row: TrafficRow) -> Row:
        """The calls to the backend, as the front tier timed them."""
        if not group.receivers[0].result:
            return {}
        calls = Delays.merged(peer["delay"] for thread in group.backend_calls for peer in thread["peers"])
        return {"backend_received": calls.histogram.count} | distribution("backend_rtt", calls.histogram)
