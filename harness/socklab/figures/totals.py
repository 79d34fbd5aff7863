"""Adds up the figures of edges: first those of a step, which ran at once, and then the steps.

Counts are summed, and delays come from the merged histograms. A rate is summed within a step, and averaged
over the steps. The rule for each column follows from its row in the registry of metrics.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

from socklab.measurement.agent_result import Delays
from socklab.measurement.traffic import distribution, quotient, spreads, sum_if_known
from socklab.results.histogram import Histogram
from socklab.results.metrics import BY_COLUMN, ROLES, Metric
from socklab.results.trial import Row, Trial

_Rule = Literal["sum", "rate", "span", "min", "max", "mean", "load", "unknown", "same"]


class Totals:
    def __init__(self, *, by_count: bool) -> None:
        """With `by_count`, the edges of a step end at different times."""
        self.histograms: dict[str, Histogram] = {}
        self._by_count = by_count
        self._steps: list[Row] = []
        self._counts: dict[str, int] = defaultdict(int)
        """Those of the edges that failed."""
        self._squares = 0.0

    def add_step(self, edges: Sequence[Trial], broken: Sequence[Row], known: Row) -> None:
        """`broken` edges add only what they counted. `known` columns replace those that are worked out."""
        for row in broken:
            for name, value in row.items():
                if (
                    value is not None
                    and _rule(name) == "sum"
                    and name in BY_COLUMN
                    and BY_COLUMN[name].integer
                ):
                    self._counts[name] += value
        if not edges:
            return
        for name in dict.fromkeys(name for edge in edges for name in edge.histograms):
            sources = (self.histograms, *(edge.histograms for edge in edges))
            parts = [each[name] for each in sources if name in each]
            self.histograms[name] = Histogram.merged(parts)
        self._squares += sum(map(_sum_of_squares, edges))
        self._steps.append(_side_by_side([edge.row for edge in edges], by_count=self._by_count) | known)

    def row(self) -> Row:
        row = _combined(self._steps, _IN_TURN)
        row |= {name: (row.get(name) or 0) + count for name, count in self._counts.items()}
        if row.get("lost") is not None:
            row["loss_ratio"] = quotient(row["lost"], row.get("sent"))
        for name, histogram in self.histograms.items():
            # What comes from a sample has no extremes, and a role has only its own delays.
            row |= {
                k: v for k, v in distribution(name, histogram).items() if k in row and _rule(k) == "unknown"
            }
        delay = _delay_of(self.histograms)
        if delay and "jitter_stddev_ns" in row:
            row |= spreads(delay) | {"jitter_stddev_ns": Delays(delay, self._squares).stddev_ns}
        return row


def of_hosts(roles: Sequence[Row]) -> Row:
    """The columns of a step that count each kernel once, from the rows of its edges' roles."""
    columns: Row = {}
    for role in ROLES:
        if not (rows := [row for row in roles if row["role"] == role]):
            continue
        kernels = {row["kernel_id"]: row for row in rows}.values()
        cpus = sum(row["host_cpus"] for row in kernels)
        used = sum_if_known(row.get("cpu_percent") and row["cpu_percent"] * row["host_cpus"] for row in rows)
        columns |= {
            f"{role}_host_cpus": cpus,
            f"{role}_cpu_percent": quotient(used, cpus),
            f"{role}_host_interrupts": sum_if_known(row.get("host_interrupts") for row in kernels),
        }
    return columns


def _delay_of(histograms: dict[str, Histogram]) -> Histogram | None:
    return histograms.get("rtt") or histograms.get("one_way")


def _sum_of_squares(edge: Trial) -> float:
    if not (delay := _delay_of(edge.histograms)):
        return 0
    return float(
        (edge.row.get("jitter_stddev_ns") or 0) ** 2 * (delay.count - 1) + delay.sum_ns**2 / delay.count
    )


def _metric(name: str) -> Metric | None:
    """A role's own row has its metrics without the prefix."""
    return BY_COLUMN.get(name) or BY_COLUMN.get(f"sender_{name}")


@cache
def _rule(name: str) -> _Rule:
    if not (metric := _metric(name)):
        return "sum" if name == "answered" else "same"
    if name.endswith(("elapsed_ns", "throttled_ns", "host_interrupts")):
        return "span"  # edges that ran at once saw the same
    if name.endswith("cpu_percent"):
        return "load"
    if name.endswith(("threads", "host_cpus")) or name == "slices":
        return "max"
    if metric.extreme:
        return metric.extreme
    if metric.histogram and metric.histogram.statistic != "mean":
        return "unknown"  # percentiles must not be averaged
    if metric.unit in ("per_s", "bps"):
        return "rate"
    return "sum" if metric.totalled else "mean"


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


_Combine = dict[_Rule, Callable[[Sequence[Any]], Any]]
_EITHER_WAY: _Combine = {"sum": sum, "min": min, "max": max}
_AT_ONCE: _Combine = _EITHER_WAY | {"rate": sum, "load": sum, "span": max}
_IN_TURN: _Combine = _EITHER_WAY | {"rate": _mean, "load": _mean, "span": sum}


def _combined(rows: Sequence[Row], combine: _Combine) -> Row:
    if len(rows) == 1:
        return {name: None if _rule(name) == "unknown" else value for name, value in rows[0].items()}
    total: Row = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        rule, known = _rule(name), [row for row in rows if row.get(name) is not None]
        values = [row[name] for row in known]
        if not known or rule == "unknown":
            total[name] = None
        elif rule == "same":
            total[name] = values[0] if values.count(values[0]) == len(values) else None
        elif rule == "mean":
            weights = [row.get(_weight(name)) or 0 for row in known]
            weighted = math.fsum(value * weight for value, weight in zip(values, weights, strict=True))
            total[name] = weighted / sum(weights) if any(weights) else _mean(values)
        else:
            total[name] = combine[rule](values)
    return total


@cache
def _weight(name: str) -> str:
    """The column that weights a mean, or none."""
    metric = _metric(name)
    assert metric
    return metric.weight or ("received" if metric.unit == "ns" and name != "warmed_ns" else "")


def _side_by_side(rows: Sequence[Row], *, by_count: bool) -> Row:
    total = _combined(rows, _AT_ONCE)
    if by_count and total.get("elapsed_ns"):  # an edge that ended early did not go on at its rate
        for name in (name for name in total if _rule(name) == "rate" and not name.startswith("background_")):
            done = sum((row.get(name) or 0) * (row["elapsed_ns"] or 0) for row in rows)
            total[name] = total[name] and done / total["elapsed_ns"]
    return total
