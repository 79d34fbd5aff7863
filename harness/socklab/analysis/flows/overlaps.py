"""What one trial shows: how its flows shared each direction, and what that did to its probes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from socklab.analysis.flows.competitors import competitors, fair_rates_bps
from socklab.analysis.flows.convergence import convergence_ns
from socklab.analysis.flows.stored_flows import is_probe
from socklab.analysis.flows.timeline import QUEUES, Floats, Stretch, Timeline, busiest
from socklab.measurement.traffic import fairness
from socklab.results.trial import Row


class Overlap(NamedTuple):
    """A stretch in which two or more flows competed in one direction."""

    direction: str
    stretch: Stretch
    begin_ns: float
    end_ns: float
    rates_bps: list[float]
    fair_bps: list[float]
    convergence_ns: float | None

    @property
    def shares(self) -> list[float]:
        return [rate / sum(self.rates_bps) for rate in self.rates_bps]

    @property
    def fairness(self) -> float:
        return fairness(np.divide(self.rates_bps, self.fair_bps).tolist()) or 0


class ProbeDelay(NamedTuple):
    """The mean round trip beside the most flows, and before the first of them. None without a reply."""

    loaded_ns: float | None
    idle_ns: float | None


def overlaps(timeline: Timeline) -> Iterator[Overlap]:
    for direction in QUEUES:
        flows = [f for f in _carrying(timeline) if (f.get("direction") or "forward") in (direction, "both")]
        for stretch in timeline.stretches(competitors(timeline, flows, direction)):
            if len(stretch.labels) > 1 and any(rates := timeline.rates_bps(stretch, direction)):
                begins, ends = timeline.begins_ns[stretch.intervals], timeline.ends_ns[stretch.intervals]
                fair = fair_rates_bps([timeline.flows[label] for label in stretch.labels], sum(rates))
                settled = convergence_ns(timeline.carried(stretch, direction), begins, ends)
                yield Overlap(direction, stretch, float(begins[0]), float(ends[-1]), rates, fair, settled)


def trial_fairness(timeline: Timeline) -> float | None:
    """Jain's index while the most flows competed, in the direction where it is lowest."""
    found = {(each.direction, each.stretch.intervals.start): each for each in overlaps(timeline)}
    indices = []
    for direction in {direction for direction, _ in found}:
        if most := busiest(each.stretch for each in found.values() if each.direction == direction):
            indices.append(found[direction, most.intervals.start].fairness)
    return min(indices, default=None)


def probe_delay(timeline: Timeline, label: str) -> ProbeDelay | None:
    """None unless the probe ran beside a flow that carries bytes."""
    others = _carrying(timeline)
    stretches = timeline.stretches([label, *(flow["label"] for flow in others)])
    loaded = busiest(each for each in stretches if label in each.labels)
    if not loaded or len(loaded.labels) < 2:
        return None
    # After a flow has stopped, its queue is still there.
    idle = timeline.ends_ns <= min(flow["start_ns"] for flow in others)
    delays, replies = (timeline.of(label, column) for column in ("rtt_mean_ns", "messages"))
    lasted = stretches[0].labels == (label,)
    return ProbeDelay(
        _mean(delays[loaded.intervals], replies[loaded.intervals]),
        _mean(delays[idle], replies[idle]) if lasted else None,
    )


def queue_delay_ns(timeline: Timeline, overlap: Overlap) -> float | None:
    """The mean, in the direction of the flows."""
    within, label = overlap.stretch.intervals, QUEUES[overlap.direction]
    return _mean(timeline.of(label, "queue_delay_ns")[within], timeline.lengths_ns[within])


def _mean(values: Floats, weights: Floats) -> float | None:
    known = np.isfinite(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else None


def _carrying(timeline: Timeline) -> list[Row]:
    return [flow for flow in timeline.flows.values() if not is_probe(flow["workload"])]
