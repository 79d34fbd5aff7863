"""The answers to the questions of a scenario's `[study]`, each beside the published one, and its caveats."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from socklab.analysis import stages
from socklab.analysis.compare.changes import Change
from socklab.analysis.studies import obstacle, published, published_ratio
from socklab.analysis.summary import CaseSummary, Summary
from socklab.report.fields import Cases, as_printed, received_share
from socklab.report.ratio_text import VERY_WIDE, change_text, interval_text, ratio_text
from socklab.report.study_questions import (
    Question,
    base_of,
    hindrance,
    measured_change,
    questions,
    stage_gap,
    study_of,
)
from socklab.report.wording import listed, quoted
from socklab.results.metrics import Metric
from socklab.results.units import MISSING, digits, show

_LEAST_SHARE = 0.05
"""A stage with less of a difference than this is left to the table."""


class StudyAnswer(NamedTuple):
    sentences: list[str]
    """Without their capitals and full stops."""
    compares: bool
    """Whether one of them compares measured cases, so that no other ranking is needed."""


def study_answer(summary: Summary) -> StudyAnswer:
    sentences: list[str] = []
    unanswered: dict[str, list[str]] = {}
    compares = False
    for asked in questions(summary):
        question, cases, metric = asked
        found = question.get("found") or _published(cases[0], metric)
        if usable := asked.usable:
            ours = _ours(question, usable, metric, named=len(cases) > 1, first=not sentences)
            sentences.append(f"{ours}; the study found {found}" if found else ours)
            compares |= any(map(base_of, usable))
        else:
            subject = question["subject"] + (f" (the study found {found})" if found else "")
            unanswered.setdefault(str(hindrance(question, cases[0], metric)), []).append(subject)
    sentences += _delivery(summary.cases)
    sentences += [
        f"because {cause}, this run cannot judge {listed(each)}" for cause, each in unanswered.items()
    ]
    return StudyAnswer(sentences, compares)


def study_limits(summary: Summary) -> list[str]:
    """The caveats that apply to this run, as whole sentences."""
    rows = [row for case in summary.cases if case.reference for row in case.measured]
    caveats = study_of(summary).get("caveat", []) if rows else []
    return [each["text"] for each in caveats if "when" not in each or obstacle(each["when"], rows)]


def _published(case: CaseSummary, metric: Metric) -> str | None:
    if base := base_of(case):
        times = published_ratio(case.reference, base.reference, metric.column)
        return None if times is None else ratio_text(times, metric)
    figure = published(case.reference, metric.column)
    return None if figure is None else f"{as_printed(figure, metric)}, on other hardware"


def _ours(question: Question, cases: Cases, metric: Metric, *, named: bool, first: bool) -> str:
    """Several cases may stand for one published row. Each is then `named` by what sets it apart.

    The `first` sentence has the interval, and says which statistic of a delay it compares.
    """
    subject, base = question["subject"], base_of(cases[0])
    against = question.get("against") or (quoted(base.name) if base else "")
    if question.get("by_stage"):
        return "; ".join(_by_stage(case, quoted(case.name) if named else subject, against) for case in cases)
    parts = []
    for case in cases:
        remarks = [_sets_apart(case)] if named else []
        if base_of(case) and (change := measured_change(case, metric)):
            text = change_text(change)
            remarks += _sureness(change, first and not named)
        else:
            text = _figure(case.figure(metric.column) or 0, metric)
        parts.append((text, f" ({', '.join(remarks)})" if remarks else ""))
    if not base:
        return f"{subject} measured {listed(map(''.join, parts))}"
    than = f"{'than' if '×' in parts[-1][0] else 'against'} {against}"
    than += f" in {metric.title}" if first and metric.unit == "ns" else ""
    if len(parts) > 1:
        return f"{subject} is {listed(map(''.join, parts))} {than}"
    return f"{subject} is {parts[0][0]} {than}{parts[0][1]}"


def _sets_apart(case: CaseSummary) -> str:
    base = base_of(case)
    own = [str(value) for key, value in case.swept.items() if base and base.swept.get(key) != value]
    return " ".join(own) or quoted(case.name)


def _figure(value: float, metric: Metric) -> str:
    if metric.unit == "per_s":
        return f"{digits(value)} {metric.title}"
    return f"a {metric.title} of {show(value, metric.unit)}"


def _sureness(change: Change, interval: bool) -> list[str]:
    low, high = change.ci_low, change.ci_high
    if low is None or high is None or low <= 1 <= high:
        return ["which may be noise"]
    text = interval_text(change.ratio, low, high)
    return [f"95% interval {text}"] if interval and text not in (MISSING, VERY_WIDE) else []


def _by_stage(case: CaseSummary, subject: str, against: str) -> str:
    gap = stage_gap(case)
    assert gap
    total_ns = gap.means_ns[stages.TOTAL]
    size = f"{show(abs(total_ns), 'ns')} {'shorter' if total_ns < 0 else 'longer'}"
    text = f"the median round trip of {subject} is {size} than that of {against}"
    if gap.in_doubt(stages.TOTAL):
        return f"{text}, which may be noise"
    groups = stages.LOCAL_GROUPS if case.setting("shared_kernel") else stages.GROUPS
    added = {name: sum(gap.means_ns[part] for part in own) for name, own in groups.items()}
    ranked = sorted(added.items(), key=lambda each: -abs(each[1]))
    parts = [
        f"{show(abs(ns), 'ns')} {'less' if ns < 0 else 'more'} in {name}"
        for name, ns in ranked
        if abs(ns) >= _LEAST_SHARE * abs(total_ns)
    ]
    return f"{text}, with {listed(parts)}"


def _delivery(cases: Cases) -> Iterator[str]:
    """A rate means something else where many datagrams are lost, so the two shares stand side by side."""
    shares = [
        (ours, 1 - loss)
        for case in cases
        if (ours := received_share(case)) is not None
        and (loss := published(case.reference, "loss_ratio")) is not None
    ]
    if shares:
        here, there = zip(*shares, strict=True)
        yield f"these designs received {_span(here)} of the datagrams, and the study's {_span(there)}"


def _span(shares: Sequence[float]) -> str:
    """Rounded down, so that only all is 100%."""
    ends = (f"{int(100 * share + 1e-9)}%" for share in (min(shares), max(shares)))
    return " to ".join(dict.fromkeys(ends))
