"""The flows of each case of a run, each with its own row of every trial."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast
from weakref import WeakKeyDictionary

from socklab.analysis.cases import valued
from socklab.results.metrics import Metric
from socklab.results.trial import TrialRow, cell
from socklab.store import StoredRun, schema
from socklab.workloads import WORKLOADS, headline_of

#: A flow that fails or falls behind leaves more to the others, so each has the outcome of the whole trial.
_OF_TRIAL = ("status", "reason", "findings")
_RATES = ("bps", "per_s")


@dataclass(frozen=True, eq=False)
class Flow:
    """Its rows have the shape of a trial's, so whatever judges a case can judge a flow."""

    label: str
    trials: list[TrialRow]

    def __str__(self) -> str:
        return f"flow {self.label}"

    def setting(self, column: str) -> Any:
        return next((value for row in self.trials if (value := cell(row, column)) is not None), None)

    @property
    def probe(self) -> bool:
        return is_probe(self.setting("workload"))

    def has(self, metric: Metric) -> bool:
        """A delay that it measures is its own, even if it has too few samples for this percentile."""
        delays = {each.histogram.delay for each in headline_of(self.trials) if each.histogram}
        return bool(valued(self.trials, metric) or (metric.histogram and metric.histogram.delay in delays))


def is_probe(workload: str | None) -> bool:
    """Whether it measures round trips. The other flows are there to carry bytes."""
    return workload in WORKLOADS and not WORKLOADS[workload].one_way


def answering_for(flows: Sequence[Flow], metric: Metric) -> list[Flow]:
    """The flows that a budget on the metric holds for. A rate says little about one that limits itself."""
    having = [flow for flow in flows if flow.has(metric)]
    greedy = [flow for flow in having if not (flow.probe or flow.setting("rate"))]
    return greedy if greedy and metric.unit in _RATES else having


_READ: WeakKeyDictionary[StoredRun, dict[str, list[Flow]]] = WeakKeyDictionary()


def flows_of(run: StoredRun) -> dict[str, list[Flow]]:
    """By case, for the cases that have flows."""
    if run not in _READ:
        _READ[run] = _read(run)
    return _READ[run]


def _read(run: StoredRun) -> dict[str, list[Flow]]:
    trials = {row["trial"]: row for row in run.rows if cell(row, "flow_labels")}
    edges = schema.to_rows(run.table("edges")) if trials else []
    stored = {(edge["trial"], edge["label"]): edge for edge in edges}
    cases: dict[str, dict[str, list[TrialRow]]] = defaultdict(dict)
    for trial, label in stored:
        if trial in trials:
            cases[trials[trial]["case"]].setdefault(label, [])
    for trial, row in trials.items():
        shared = {column: cell(row, column) for column in (*schema.KEY_COLUMNS, *_OF_TRIAL)}
        for label, rows in cases[row["case"]].items():
            # Jain's index of a case is that between its flows, and no flow's own.
            rows.append(cast(TrialRow, stored.get((trial, label), {}) | shared | {"fairness": None}))
    return {case: [Flow(*each) for each in flows.items()] for case, flows in cases.items() if flows}
