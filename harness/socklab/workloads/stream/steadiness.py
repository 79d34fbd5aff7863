"""Whether a stream has become steady: during its warm-up, and afterwards from its result."""

import math
import statistics
from collections.abc import Iterator

import numpy as np

from socklab.measurement import spans
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.tolerances import MATERIAL
from socklab.measurement.warmup import (
    INITIAL_WINDOW_SEGMENTS,
    SEGMENT_BYTES,
    SHORT_PATH_NS,
    Report,
    Reports,
    warmup_too_short,
)
from socklab.results.findings import Finding, degraded
from socklab.workloads.stream import directions, goodput

_LOSSY_ROUND_TRIPS = 50
"""Losses that go on for longer belong to the path, and not to the overshoot of slow start."""
_SLOW_START_ROUND_TRIPS = 60
"""Even a window that grows by only half in each round trip has filled any path long before."""
_FIRST_LOSS_ROUND_TRIPS = 20
"""In a shorter warm-up, a flow that lost nothing may still be in slow start beside one that did."""
_FEWEST_BURSTS = 3
"""Bytes come in bursts, one for each round trip or recovery. A rate shows only over several of them."""
_LEAST_WINDOW_NS = 150_000_000
"""Over a shorter time, a thread's waits for a CPU would read as a change of the rate."""
_STEADY = (0.9, 1.03)
"""The bounds on one window's bytes over those of the last. Growth means slow start, so it gets less room."""


def is_steady(group: Group, reports: Reports) -> bool:
    min_rtt_ns = reports.latest(group, "min_rtt_ns")
    elapsed_ns, rtt_ns = reports.latest(group, "elapsed_ns"), reports.latest(group, "srtt_ns")
    # On a lossy path, some bytes always wait behind lost segments. A rate that is taken from before they have
    # piled up comes out too low.
    if reports.latest(group, "retransmits") and elapsed_ns < _FEWEST_BURSTS * goodput.recovery_ns(rtt_ns):
        return False
    if min_rtt_ns < SHORT_PATH_NS:
        return True
    # Slow start overshoots, and the losses that follow leave the path idle at times. They die down unless
    # the path is a lossy one.
    if elapsed_ns < _LOSSY_ROUND_TRIPS * min_rtt_ns:
        since_ns = elapsed_ns - _FEWEST_BURSTS * rtt_ns
        for own in (reports[endpoint] for endpoint in group.agents):
            if len({report["retransmits"] for report in own if report["elapsed_ns"] >= since_ns}) > 1:
                return False
    return all(levelled_off(reports[sink], rtt_ns) for sink in directions.sinks(group))


def levelled_off(reports: list[Report], rtt_ns: float) -> bool:
    """Whether the last few round trips brought as many bytes as the few before them."""
    times, totals = np.array([(0, 0), *((report["elapsed_ns"], report["progress"]) for report in reports)]).T
    window_ns = rtt_ns * max(_FEWEST_BURSTS, math.ceil(_LEAST_WINDOW_NS / rtt_ns))
    # Bytes come in bursts, so one comparison could cut a burst in two. Those of a whole round trip are taken.
    ends = times[-1] - np.linspace(0, rtt_ns, 5)
    first, middle, last = (np.interp(ends - back * window_ns, times, totals) for back in (2, 1, 0))
    if not (first > 0).all() or not (middle > first).all():
        return False
    return bool(_STEADY[0] <= statistics.median((last - middle) / (middle - first)) <= _STEADY[1])


def check(group: Group) -> Iterator[Finding]:
    min_rtt_ns = spans.min_rtt_ns(group.agents)
    long_path = min_rtt_ns >= SHORT_PATH_NS
    for way in directions.ways(group):
        if not (delivery := goodput.delivery(group, way)):
            continue
        if long_path and (sign := _sign_of_slow_start(way.sources[0], delivery, min_rtt_ns)):
            yield warmup_too_short(way.sources[0], sign)
        elif long_path and delivery.span_ns < _FEWEST_BURSTS * min_rtt_ns:
            yield _too_short(f"the stream lasted {delivery.span_ns / min_rtt_ns:.1f} round trips")
        elif delivery.lossy and delivery.slack_ns and delivery.largest_burst > 1 / _FEWEST_BURSTS:
            yield _too_short(f"{delivery.largest_burst:.0%} of the bytes came at once, after a loss")


def _sign_of_slow_start(source: Endpoint, delivery: goodput.Delivery, min_rtt_ns: int) -> str | None:
    warmed_ns = spans.warmed_ns(source) or 0
    if warmed_ns > _SLOW_START_ROUND_TRIPS * min_rtt_ns:
        return None
    # A loss ends slow start. From then on, the rate rises and falls for as long as the stream lasts.
    had_time = source.settings.auto_warmup or warmed_ns > _FIRST_LOSS_ROUND_TRIPS * min_rtt_ns
    if had_time and _lost_in_warm_up(source):
        return None
    # At its fastest, a window doubles in each round trip.
    window = delivery.most_within(min_rtt_ns) / (source.settings.flows * len(delivery.by_sender))
    needed_ns = (math.log2(max(1, window / (INITIAL_WINDOW_SEGMENTS * SEGMENT_BYTES))) + 1) * min_rtt_ns
    if needed_ns - warmed_ns > MATERIAL * delivery.span_ns:
        return f"TCP was in slow start for at least the first {needed_ns / 1e6:,.0f} ms"
    if (growth := delivery.late_bytes_per_ns / delivery.bytes_per_ns - 1) > MATERIAL:
        return f"the rate of the second half was {growth:.0%} above the mean"
    return None


def _lost_in_warm_up(source: Endpoint) -> bool:
    if source.result is None:
        return False
    measured = sum(thread.get("retransmits", 0) for thread in source.result.threads)
    return bool(source.result.head["evidence"].get("retransmits", 0) > measured)


def _too_short(sign: str) -> Finding:
    return degraded(
        "too_short", f"the trial was too short to know its rate: {sign}", "Raise duration or count."
    )
