"""The questions of a scenario's `[study]`: which cases can answer each, and in which metric."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from socklab.analysis import stages
from socklab.analysis.compare.changes import Change
from socklab.analysis.studies import obstacle
from socklab.analysis.summary import CaseSummary, Summary
from socklab.results.metrics import METRICS, Metric

Question = Mapping[str, Any]


class Asked(NamedTuple):
    """A question, and the cases that stand for its published row."""

    question: Question
    cases: list[CaseSummary]
    metric: Metric

    @property
    def usable(self) -> list[CaseSummary]:
        return [case for case in self.cases if not hindrance(self.question, case, self.metric)]


def questions(summary: Summary) -> Iterator[Asked]:
    """Without those from whose row other settings have taken the run away."""
    for question in study_of(summary).get("question", []):
        if cases := [case for case in summary.cases if case.reference.get("row") == question["row"]]:
            yield Asked(question, cases, METRICS.get(question.get("metric", "")) or cases[0].headline[0])


def leading_metric(case: CaseSummary) -> Metric:
    """The metric in which the answer first compares the case's workload. The picture and the table follow."""
    for asked in questions(case.summary):
        if asked.cases[0].workload == case.workload and any(map(base_of, asked.usable)):
            return asked.metric
    return case.headline[0]


def study_of(summary: Summary) -> Mapping[str, Any]:
    return {} if summary.searches else (summary.run.manifest.get("scenario") or {}).get("study") or {}


def base_of(case: CaseSummary) -> CaseSummary | None:
    return None if case.baseline is case else case.baseline


def hindrance(question: Question, case: CaseSummary, metric: Metric) -> str | None:
    """Why this case cannot answer the question."""
    base = base_of(case)
    for one in filter(None, (case, base)):
        if not one.measured:
            state = {"unsupported": "is unsupported here", "failed": "failed"}.get(one.status, "did not run")
            return f"a case that it needs {state}"
    for name in (question.get("unless"), case.reference.get("unless")):
        if cause := obstacle(name, case.measured):
            return cause
    if question.get("by_stage"):
        return None if stage_gap(case) else "it has no samples with timestamps"
    known = measured_change(case, metric) if base else case.figure(metric.column)
    return f"it has no figure for {metric.title}" if known is None else None


def measured_change(case: CaseSummary, metric: Metric) -> Change | None:
    change = None if case.baseline is case else case.change(metric)
    return change if change and change.trials else None


def stage_gap(case: CaseSummary) -> stages.StageDifference | None:
    base = base_of(case)
    if not (base and case.stages and base.stages):
        return None
    return stages.difference(case.stages.median, base.stages.median)
