"""A stream with a `rate`: what it delivered in one direction, and whether that was the rate."""

from collections.abc import Iterator

from socklab.measurement import spans
from socklab.measurement.endpoints import Endpoint, Group, by_clock, output_of
from socklab.measurement.rate import LAST_MOMENT_NS
from socklab.measurement.tolerances import MATERIAL, NOTICEABLE
from socklab.measurement.warmup import Reports
from socklab.results.findings import Finding, degraded
from socklab.results.units import show
from socklab.workloads.stream import goodput
from socklab.workloads.stream.directions import Way, ways

_ROUND_TRIPS_UNDER_WAY = 2
"""So much of the schedule may not have arrived yet, in a stream that keeps up with it."""


def bytes_per_ns(group: Group, way: Way, senders: list[Endpoint]) -> float | None:
    """What went over the flows of these senders, or None if nothing did.

    A stream that keeps its rate leaves the path idle between messages, so each stands for the gap that
    follows it. One that falls behind fills the path, and is timed like a stream without a rate.
    """
    if not (measured := _bytes(way, group.senders)):
        return None
    rate = measured / _taken_ns(group, way, measured)
    if not _is_kept(group, way, rate) and (delivery := goodput.delivery(group, way)):
        own = delivery.bytes_per_ns * sum(map(delivery.share, group.senders))
        rate = min(own, _asked(group)) or rate
    return rate * _bytes(way, senders) / measured


def has_caught_up(group: Group, reports: Reports) -> bool:
    """Whether all that fell due in the warm-up has arrived, but for what is under way."""
    elapsed_ns, min_rtt_ns = reports.latest(group, "elapsed_ns"), reports.latest(group, "min_rtt_ns")
    under_way_ns = _ROUND_TRIPS_UNDER_WAY * min_rtt_ns
    due = (1 - MATERIAL) * (elapsed_ns - under_way_ns) * _asked(group)
    return elapsed_ns > 2 * under_way_ns and all(
        sum(_received(group, sink, reports) for sink in way.sinks) >= due for way in ways(group)
    )


def find_missed(group: Group) -> Iterator[Finding]:
    for way in ways(group):
        if (rate := bytes_per_ns(group, way, group.senders)) and not _is_kept(group, way, rate):
            got, asked = (show(each * 8e9, "bps") for each in (rate, _asked(group)))
            yield degraded(
                "rate_missed",
                f"the rate was not reached: the {way.name} stream delivered {got} of {asked}, "
                f"with {output_of(way.sources, 'unsent'):,} messages unsent",
                "Lower the rate, or raise size or flows. See also the column limited_by.",
            )


def _received(group: Group, sink: Endpoint, reports: Reports) -> float:
    """An end that also sends adds the number of those messages to its progress."""
    size = group.settings.size
    return reports[sink][-1]["progress"] * (size / (size + 1) if group.settings.direction == "both" else 1)


def _asked(group: Group) -> float:
    """In bytes a nanosecond, for all senders."""
    return (group.settings.rate or 0) * group.settings.size * len(group.senders) / 1e9


def _bytes(way: Way, senders: list[Endpoint]) -> int:
    pairs = ((source, sink) for source in way.sources for sink in way.sinks)
    own = ((source, sink) for source, sink in pairs if source in senders or sink in senders)
    return sum(peer["bytes"] for source, sink in own for peer in sink.arrivals(source))


def _taken_ns(group: Group, way: Way, measured: int) -> float:
    """The longest of the schedule's time for these bytes, the time of sending, and the time of arriving."""
    times_ns = [measured / _asked(group)]
    for source in way.sources:
        # With `count`, each thread ends after a gap of its own, in which the others have had their turns.
        gap_ns = group.settings.size / _asked(group) * len(way.sources)
        others_ns = (source.settings.threads - 1) * gap_ns if group.settings.count else 0
        times_ns.append(spans.sending_ns(source) - others_ns)
        for sinks in by_clock(way.sinks):
            if peers := [peer for sink in sinks for peer in sink.arrivals(source) if peer["bytes"]]:
                times_ns.append(max(p["last_ns"] for p in peers) - min(p["first_ns"] for p in peers))
    return max(times_ns)


def _is_kept(group: Group, way: Way, rate: float) -> bool:
    planned_ns = _bytes(way, group.senders) / _asked(group)
    return rate >= _asked(group) * planned_ns / (planned_ns + max(LAST_MOMENT_NS, NOTICEABLE * planned_ns))
