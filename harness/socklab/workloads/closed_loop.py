"""What the workloads have in common in which each reply releases the next request."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from socklab.measurement import spans
from socklab.measurement.agent_result import Thread
from socklab.measurement.endpoints import Endpoint, Group, by_clock, results_of
from socklab.measurement.tolerances import MATERIAL
from socklab.measurement.traffic import Selection
from socklab.measurement.traffic_row import TrafficRow
from socklab.measurement.warmup import Report, Reports
from socklab.results.findings import Finding, degraded
from socklab.settings import Settings
from socklab.workloads.round_trips import RoundTrips

_WARMUP_CYCLES = 3
"""The first cycle begins with empty queues, and the second still waits behind the first."""
_FIRST_REPLY_NS = 2_500_000_000
"""Long enough for a flow whose first request was lost to give it up and send another."""


class ClosedLoop(RoundTrips):
    def in_flight(self, settings: Settings) -> int:
        """How many requests a sender keeps in flight."""
        return settings.flows * settings.depth

    def cycle_ns(self, settings: Settings, reply_ns: float) -> float:
        return reply_ns * self.in_flight(settings)

    def is_steady(self, group: Group, reports: Reports) -> bool:
        cycled = all(self._has_cycled(sender.settings, reports[sender][-1]) for sender in group.senders)
        return cycled and super().is_steady(group, reports)

    def elapsed_ns(self, selection: Selection) -> float:
        return _elapsed_ns(selection.group, selection.senders)

    def check_sender(self, sender: Endpoint, row: TrafficRow) -> Iterator[Finding]:
        yield from super().check_sender(sender, row)
        yield from self._littles_law(sender, row)

    def _has_cycled(self, settings: Settings, report: Report) -> bool:
        answered = report["flows_answered"] * settings.depth >= self.in_flight(settings)
        cycled = report["progress"] >= _WARMUP_CYCLES * self.in_flight(settings)
        return cycled and (answered or report["elapsed_ns"] >= _FIRST_REPLY_NS)

    def _littles_law(self, sender: Endpoint, row: TrafficRow) -> Iterator[Finding]:
        """The rate, the round trips and the requests in flight are counted apart and must agree."""
        if not (row["received"] and row["messages_per_s"]) or row["lost"] or row.get("errors"):
            return
        in_flight = self.in_flight(sender.settings)
        implied = row["messages_per_s"] * row["rtt_mean_ns"] / 1e9
        counted = [loop.in_flight for loop in _loops(sender)]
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


class _Loop(NamedTuple):
    """One thread of a closed loop."""

    begin_ns: int
    replies: int
    replies_per_ns: float
    in_flight: float | None
    """The mean number of its requests that were under way, where the thread counted them."""


def _loops(sender: Endpoint) -> list[_Loop]:
    threads = spans.measuring([sender])
    origin_ns = min((thread["output"]["begin_ns"] for thread in threads), default=0)
    return [loop for thread in threads if (loop := _loop(sender.settings, thread, origin_ns))]


def _loop(settings: Settings, thread: Thread, origin_ns: int) -> _Loop | None:
    output, cycles = thread["output"], thread["cycles"]
    replies = sum(peer["received"] for peer in thread["peers"])
    # A `count` from a cold start has the path to itself, from its first send to its last reply.
    cycled = cycles["requests"] and (output["warm"] or not settings.count)
    requests = cycles["requests"] if cycled else output["sent"]
    span_ns: float = (
        cycles["end_ns"] - cycles["begin_ns"] if cycled else spans.ended_ns(thread) - output["begin_ns"]
    )
    if not replies or span_ns <= 0:
        return None
    if not settings.count:
        # A thread joins in with its next reply. One that took over a cycle to do so was standing still.
        length = max(1, settings.flows * settings.depth // settings.threads)
        span_ns += max(0, output["begin_ns"] - origin_ns - span_ns * length / requests)
    in_flight = cycles["in_flight_ns"] / span_ns if cycled else None
    return _Loop(output["begin_ns"], replies, requests / span_ns * replies / output["sent"], in_flight)


def _elapsed_ns(group: Group, senders: list[Endpoint]) -> float:
    """Loops that ran side by side add their rates. A late start or an early finish lowers the total."""
    clocks = [
        [loop for endpoint in endpoints for loop in _loops(endpoint)] for endpoints in by_clock(senders)
    ]
    if not (found := [loop for clock in clocks for loop in clock]):
        return spans.round_trips_ns(senders)
    if group.settings.count:
        return max(
            max(loop.begin_ns + loop.replies / loop.replies_per_ns for loop in clock)
            - min(loop.begin_ns for loop in clock)
            for clock in filter(None, clocks)
        )
    together_ns = sum(loop.replies for loop in found) / sum(loop.replies_per_ns for loop in found)
    return together_ns + _skew_ns(senders)


def _skew_ns(senders: list[Endpoint]) -> int:
    """How far apart the senders on one clock were told to begin measuring."""
    begins = ([result.head["measure_ns"] for result in results_of(each)] for each in by_clock(senders))
    return max((max(times) - min(times) for times in begins), default=0)
