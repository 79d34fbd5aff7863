"""Which flows contend for one direction of a path, and what would be fair to each, by max-min fairness."""

from collections.abc import Sequence

import numpy as np

from socklab.analysis.flows.timeline import Timeline
from socklab.measurement.tolerances import MATERIAL
from socklab.results.trial import Row


def competitors(timeline: Timeline, flows: Sequence[Row], direction: str) -> list[str]:
    """Their labels. A flow that gets its `rate`, and asks for no more than is fair, is none."""
    by_label = {flow["label"]: flow for flow in flows}
    missing = {label for label, flow in by_label.items() if _misses_its_rate(flow)}
    found = set(missing)
    for stretch in timeline.stretches(by_label):
        if missing.intersection(stretch.labels):
            own = [by_label[label] for label in stretch.labels]
            fair = fair_rates_bps(own, sum(timeline.rates_bps(stretch, direction)))
            found |= {flow["label"] for flow, bps in zip(own, fair, strict=True) if bps < _asked_bps(flow)}
    return [label for label in by_label if label in found]


def fair_rates_bps(flows: Sequence[Row], total_bps: float) -> list[float]:
    """Equal shares, except that a flow which asks for less leaves the rest to the others."""
    asked = [_asked_bps(flow) for flow in flows]
    ranked = sorted(asked)
    while len(ranked) > 1 and ranked[0] < total_bps / len(ranked):
        total_bps -= ranked.pop(0)
    return [min(each, total_bps / len(ranked)) for each in asked]


def _misses_its_rate(flow: Row) -> bool:
    """One without a `rate` can never get enough."""
    return _got_bps(flow) < _asked_bps(flow) / (1 + MATERIAL)


def _got_bps(flow: Row) -> float:
    """In each of its directions."""
    return float(flow.get("goodput_bps") or 0) / (2 if flow.get("direction") == "both" else 1)


def _asked_bps(flow: Row) -> float:
    if not (flow.get("rate") and flow.get("messages_per_s")):
        return np.inf
    return float(flow["rate"] * flow["goodput_bps"] / flow["messages_per_s"])
