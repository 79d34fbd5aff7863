"""What the workloads have in common in which each reply releases the next request."""

import math
from collections.abc import Iterator

from socklab.measurement import spans
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.tolerances import MATERIAL
from socklab.measurement.traffic import Selection
from socklab.measurement.warmup import Report, Reports
from socklab.results.findings import Finding, degraded
from socklab.results.trial import Row
from socklab.settings import Settings
from socklab.settings.scopes import View
from socklab.workloads.round_trips import RoundTrips

_WARMUP_CYCLES = 3
"""The first cycle begins with empty queues, and the second still waits behind the first."""
_FIRST_REPLY_NS = 2_500_000_000
"""Long enough for a flow whose first request was lost to give it up and send another."""


class ClosedLoop(RoundTrips):
    def in_flight(self, settings: Settings) -> int:
        """How many requests a sender keeps in flight."""
        return settings.flows * settings.depth

    def why_unbroken(self, view: View) -> str | None:
        return None

    def cycle_ns(self, settings: Settings, reply_ns: float) -> float:
        return reply_ns * self.in_flight(settings)

    def is_steady(self, group: Group, reports: Reports) -> bool:
        cycled = all(self._has_cycled(sender.settings, reports[sender][-1]) for sender in group.senders)
        return cycled and super().is_steady(group, reports)

    def elapsed_ns(self, selection: Selection) -> float:
        return spans.closed_loop_ns(selection.group, selection.senders)

    def check_sender(self, sender: Endpoint, row: Row) -> Iterator[Finding]:
        yield from super().check_sender(sender, row)
        if row["messages_per_s"] and not (row["lost"] or row.get("errors")):
            yield from self._littles_law(sender, row)

    def _has_cycled(self, settings: Settings, report: Report) -> bool:
        answered = report["flows_answered"] * settings.depth >= self.in_flight(settings)
        cycled = report["progress"] >= _WARMUP_CYCLES * self.in_flight(settings)
        return cycled and (answered or report["elapsed_ns"] >= _FIRST_REPLY_NS)

    def _littles_law(self, sender: Endpoint, row: Row) -> Iterator[Finding]:
        """The rate, the round trips and the requests in flight are counted apart and must agree."""
        in_flight = self.in_flight(sender.settings)
        implied = row["messages_per_s"] * row["rtt_mean_ns"] / 1e9
        counted = [loop.in_flight for loop in spans.loops(sender)]
        least, most = 0.0, float(in_flight)
        if None not in counted and not sender.settings.count:
            least = most = sum(filter(None, counted))
        # The requests in flight at the span's two ends are not the same, and may have taken different times.
        edges = in_flight * (row["rtt_max_ns"] - row["rtt_min_ns"]) / 1e9 * row["messages_per_s"]
        # Each slice has two such ends, whose errors partly cancel.
        edges *= math.sqrt(max(sender.result.head["slices"], 1) if sender.result else 1)
        margin = MATERIAL * most + edges / row["received"]
        if not least - margin <= implied <= most + margin:
            yield degraded(
                "littles_law",
                f"Little's law does not hold: {row['messages_per_s']:,.0f}/s times a mean round trip of "
                f"{row['rtt_mean_ns'] / 1e6:,.3f} ms makes {implied:,.1f} in flight, but {most:,.1f} were",
                "Raise duration or count, and look for flows that stood still. Do not trust this rate.",
            )
