"""The cases of a run with their figures, as tables, plots and `Run.summary()` show them.

Each figure is its `case_value`, except that a metric whose row is `totalled` is summed over the trials.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from socklab.analysis.case_figures import case_value
from socklab.analysis.cases import baselines, by_case, measured
from socklab.analysis.compare.bounds import BudgetCheck
from socklab.analysis.compare.budgets import check_run
from socklab.analysis.compare.changes import Change
from socklab.analysis.compare.run_comparison import compare_within
from socklab.analysis.edges.faults import Diagnosis, diagnose
from socklab.analysis.edges.network import networks
from socklab.analysis.flows.contest import Contest, contests
from socklab.analysis.stages import Breakdown, of_samples
from socklab.analysis.statistics import typical
from socklab.analysis.studies import cut, ratio
from socklab.results.histogram import Histogram
from socklab.results.manifest import CaseEntry, SearchResult
from socklab.results.metrics import BY_COLUMN, METRICS, Metric
from socklab.results.trial import Row, TrialRow, cell, number
from socklab.store import StoredRun
from socklab.workloads import headline_of

if TYPE_CHECKING:
    import pandas as pd  # it is slow to load, and most tables do without it

#: The delay and the jitter that "latency cut" and "jitter cut" speak of.
LATENCY = METRICS["rtt_mean"]
JITTER = METRICS["jitter_p99_p50"]

_WORST_FIRST = ("failed", "degraded", "ok", "unsupported")


#: Stands between the name of a run and the name of its case.
ORIGIN_JOINT = " · "


def of_run(origin: str, name: str) -> str:
    return ORIGIN_JOINT.join(filter(None, (origin, name)))


@dataclass(eq=False)
class CaseSummary:
    """A case with all its trials. `swept` and `reference` are keyed by column."""

    summary: "Summary" = field(repr=False)
    name: str
    rows: list[TrialRow]
    label: str | None = None
    swept: dict[str, Any] = field(default_factory=dict)
    reference: dict[str, Any] = field(default_factory=dict)
    baseline: "CaseSummary | None" = field(default=None, repr=False)
    """What this case is compared with: itself, if it is a baseline."""
    _figures: dict[str, float | None] = field(default_factory=dict, repr=False)
    origin: str = ""
    """What tells its run from the others, where several are shown together."""

    @property
    def run(self) -> StoredRun:
        return self.summary.run

    @property
    def title(self) -> str:
        return of_run(self.origin, self.name)

    @cached_property
    def measured(self) -> list[TrialRow]:
        return measured(self.rows)

    @property
    def has_figures(self) -> bool:
        """A trial fails with one of its edges, but the others keep their figures."""
        found = None if self.measured else self.summary.diagnoses.get(self.name)
        return bool(self.measured or (found and found.network.metrics))

    @cached_property
    def statuses(self) -> Counter[str]:
        return Counter(row["status"] for row in self.rows)

    @cached_property
    def status(self) -> str:
        """The worst status of its trials. A case with both measured and unsupported trials is "degraded"."""
        if self.measured and self.statuses["unsupported"] and not self.statuses["failed"]:
            return "degraded"
        return next((status for status in _WORST_FIRST if self.statuses[status]), "not run")

    @cached_property
    def workload(self) -> str:
        return str(self.setting("workload") or "")

    @cached_property
    def headline(self) -> tuple[Metric, ...]:
        """What it is judged by when nobody names a metric, the most telling first."""
        return headline_of(self.rows or [{"workload": self.workload}])

    @cached_property
    def stages(self) -> Breakdown | None:
        """None for a case without timestamps, or whose samples were pruned."""
        return of_samples(self.run.samples(self.name)) if self.setting("timestamps") else None

    def setting(self, column: str) -> Any:
        """A column that is the same in every trial."""
        return cell(self.rows[0], column) if self.rows else self.swept.get(column)

    def values(self, column: str) -> list[float]:
        """The column's value in each measured trial that has one."""
        return [value for row in self.measured if (value := number(row, column)) is not None]

    def histogram(self, name: str = "rtt") -> Histogram:
        return self.run.histogram(self.name, name)

    def figure(self, column: str) -> float | None:
        """The case's figure for a column, or None if its trials cannot give one."""
        if column not in self._figures:
            self._figures[column] = self._figure(column)
        return self._figures[column]

    def _figure(self, column: str) -> float | None:
        metric = self.summary.by_column.get(column)
        if metric and not metric.totalled:
            return case_value(self.measured, metric, self.run).value
        values = self.values(column)
        return None if not values else sum(values) if metric else typical(values)

    def change(self, metric: Metric) -> Change | None:
        """Its one ratio to its baseline, with the verdict. Cases of different workloads have none."""
        if self.baseline is None or self.baseline.workload != self.workload:
            return None
        key = self.name, metric.name
        return self.summary.changes().get(key) or self.summary.changes(metric.name).get(key)

    def ratio(self, column: str) -> float | None:
        """The ratio of `change`, which for a baseline is 1."""
        if self.baseline is self:
            return ratio(self.figure(column), self.figure(column))
        change = self.change(self.summary.by_column[column])
        return change.ratio if change else None

    def mean_by(self, table: str, keys: list[str], columns: list[str]) -> "pd.DataFrame":
        """The run's "roles" or "threads" for this case, averaged over its measured trials."""
        frame: pd.DataFrame = getattr(self.run, table)
        own = frame[frame["trial"].isin([row["trial"] for row in self.measured])]
        own = own.reindex(columns=[*keys, *columns]).astype(dict.fromkeys(columns, float))
        return own.groupby(keys, as_index=False, sort=False, dropna=False).mean()

    def thread_shares(self) -> list[float]:
        """Each receiving thread's share of the messages in the average trial, the busiest first.

        Which thread is the busiest changes between trials, so threads are lined up by rank: an
        average by thread number would make a lopsided design look even.
        """
        import pandas as pd

        threads = self.run.threads.reindex(columns=["trial", "role", "index", "kind", "messages"])
        trials = [row["trial"] for row in self.measured]
        own = threads[threads["trial"].isin(trials) & (threads["role"] == "receiver")]
        if (own["kind"] == "worker").any():  # the reader that feeds them has seen every message
            own = own[own["kind"] == "worker"]
        ranked = [
            pd.Series(sorted(counts / counts.sum(), reverse=True))
            for _, counts in own.groupby(["trial", "index"], dropna=False)["messages"]
            if counts.sum() > 0
        ]
        return pd.concat(ranked, axis=1).fillna(0).mean(axis=1).tolist() if ranked else []


class Summary:
    """The cases of a run, in its scenario's order."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.client_columns = {metric.column: metric for metric in run.client_metrics}
        self.by_column = BY_COLUMN | self.client_columns
        rows, planned = by_case(run.rows), {case["case"]: case for case in run.manifest["cases"]}
        self.by_name: dict[str, CaseSummary] = {}
        for name in run.cases:
            entry = planned.get(name, CaseEntry(case=name))
            about = entry.get("label"), entry.get("swept") or {}, entry.get("reference") or {}
            self.by_name[name] = CaseSummary(self, name, rows.get(name, []), *about)
        self.cases = list(self.by_name.values())
        # The probes of a search differ in rate on purpose, so none is a baseline.
        for name, baseline in () if self.searches else baselines(run.manifest).items():
            self.by_name[name].baseline = self.by_name.get(baseline)
        self._changes: dict[tuple[str, ...], dict[tuple[str, str], Change]] = {}

    @property
    def searches(self) -> list[SearchResult]:
        """The results of the run's searches for capacity."""
        return list(self.run.manifest.get("search") or [])

    @cached_property
    def budget_checks(self) -> list[BudgetCheck]:
        return check_run(self.run)

    @cached_property
    def diagnoses(self) -> dict[str, Diagnosis]:
        """What is odd among the edges of each case that has several. A search overloads them on purpose."""
        found = {} if self.searches else networks(self.run)
        return {case: diagnose(found[case]) for case in self.by_name if case in found}

    @cached_property
    def contests(self) -> dict[str, Contest]:
        """How the flows of each case that has some shared their path."""
        found = contests(self.run)
        return {case: found[case] for case in self.by_name if case in found}

    @property
    def has_figures(self) -> bool:
        return any(case.has_figures for case in self.cases)

    def changes(self, *metrics: str) -> dict[tuple[str, str], Change]:
        """What `compare` finds, by case and metric. Without metrics, those of each case's workload."""
        if metrics not in self._changes:
            found = [] if self.searches else compare_within(self.run, metrics, edges=False).changes
            self._changes[metrics] = {(change.case, change.metric): change for change in found}
        return self._changes[metrics]

    def idle(self, case: CaseSummary) -> CaseSummary | None:
        """The case that runs the same probe as this one, without a background."""

        def probe(of: CaseSummary) -> list[Any]:
            keys = ("workload", "transport", "engine", "wait", "size", "response_size", "rate", "fast_path")
            swept = [key for key in case.swept if not key.startswith("background")]
            return [of.setting(key) for key in (*keys, *swept)]

        alike = [c for c in self.cases if c.rows and not c.setting("background") and probe(c) == probe(case)]
        return max(alike, key=lambda c: (c is case, c is case.baseline, c.label == case.label), default=None)

    def frame(self) -> "pd.DataFrame":
        """A row for each case, with every figure that any of them has."""
        import pandas as pd

        swept = {column for case in self.cases for column in case.swept}
        stored = set(self.run.rows[0] if self.run.rows else ()) - swept
        columns = [
            column for column in dict.fromkeys([*self.client_columns, "sent", *BY_COLUMN]) if column in stored
        ]
        records = [self._record(case, columns) for case in self.cases]
        frame = pd.DataFrame(records, columns=None if records else ["case", "status"])
        return frame.drop(columns=[c for c in columns if frame[c].isna().all()])

    def _record(self, case: CaseSummary, columns: Iterable[str]) -> Row:
        warnings = (warning["code"] for row in case.rows for warning in row.get("warnings") or [])
        record: Row = {
            "case": case.name,
            **case.swept,
            "status": case.status,
            "trials": len(case.rows),
            "measured": len(case.measured),
            "reason": next((row["reason"] for row in case.rows if row.get("reason")), None),
            "warnings": list(dict.fromkeys(warnings)),
            "baseline": case.baseline and case.baseline.name,
            **{column: case.figure(column) for column in columns},
        }
        if case.histogram().count:
            record["latency_cut"] = cut(case.ratio(LATENCY.column))
            record["jitter_cut"] = cut(case.ratio(JITTER.column))
        for metric in case.headline:
            if change := self.changes().get((case.name, metric.name)):
                keys = ("ratio", "ci_low", "ci_high", "verdict")
                record |= {f"{metric.name}_{key}": getattr(change, key) for key in keys}
        return record
