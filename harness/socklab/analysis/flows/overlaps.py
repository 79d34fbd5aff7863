"""What one trial shows: how its flows shared each direction, and what that did to its probes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from socklab.analysis.flows.convergence import convergence_ns
from socklab.analysis.flows.stored_flows import is_probe
from socklab.analysis.flows.timeline import QUEUES, Floats, Stretch, Timeline, busiest
from socklab.measurement.tolerances import MATERIAL
from socklab.measurement.traffic import fairness
from socklab.results.trial import Row


class Overlap(NamedTuple):
    """A stretch in which two or more flows competed in one direction."""

    direction: str
    stretch: Stretch
    begin_ns: float
    end_ns: float
    rates_bps: list[float]
    convergence_ns: float | None

    @property
    def shares(self) -> list[float]:
        return [rate / sum(self.rates_bps) for rate in self.rates_bps]

    @property
    def fairness(self) -> float:
        return fairness(self.rates_bps) or 0


class ProbeDelay(NamedTuple):
    """The mean round trip beside the most flows, and before the first of them. None without a reply."""

    loaded_ns: float | None
    idle_ns: float | None


def overlaps(timeline: Timeline) -> Iterator[Overlap]:
    carrying = _carrying(timeline)
    for direction in dict.fromkeys(map(_direction, carrying)):
        flows = [flow for flow in carrying if _direction(flow) == direction]
        for stretch in timeline.stretches(flow["label"] for flow in _competitors(flows)):
            if len(stretch.labels) < 2:
                continue
            carried = np.nan_to_num(
                [timeline.of(each, "bytes")[stretch.intervals] for each in stretch.labels]
            )
            begins, ends = timeline.begins_ns[stretch.intervals], timeline.ends_ns[stretch.intervals]
            if carried.any():
                rates = (8e9 * carried.sum(axis=1) / (ends[-1] - begins[0])).tolist()
                settled = convergence_ns(carried, begins, ends)
                yield Overlap(direction, stretch, float(begins[0]), float(ends[-1]), rates, settled)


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
    within, label = overlap.stretch.intervals, QUEUES.get(overlap.direction, QUEUES["forward"])
    return _mean(timeline.of(label, "queue_delay_ns")[within], timeline.lengths_ns[within])


def _mean(values: Floats, weights: Floats) -> float | None:
    known = np.isfinite(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else None


def _carrying(timeline: Timeline) -> list[Row]:
    return [flow for flow in timeline.flows.values() if not is_probe(flow["workload"])]


def _direction(flow: Row) -> str:
    return str(flow.get("direction") or "forward")


def _competitors(flows: list[Row]) -> list[Row]:
    """As in max-min fairness, a flow that asks for less than an equal share takes no part in the contest."""
    left, ranked = sum(map(_got_bps, flows)), sorted(flows, key=_asked_bps)
    if sum(map(_asked_bps, flows)) <= (1 + MATERIAL) * left:
        return []
    while ranked and _asked_bps(ranked[0]) < left / len(ranked):
        left -= _got_bps(ranked.pop(0))
    return [flow for flow in flows if flow in ranked]


def _got_bps(flow: Row) -> float:
    return float(flow.get("goodput_bps") or 0)


def _asked_bps(flow: Row) -> float:
    if not (flow.get("rate") and flow.get("messages_per_s")):
        return np.inf
    return float(flow["rate"] * _got_bps(flow) / flow["messages_per_s"])
