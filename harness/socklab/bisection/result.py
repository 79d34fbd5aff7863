"""What a bisection found, for programs and in words."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from socklab.analysis.bad_trials import with_status
from socklab.analysis.explain.functions import first_function
from socklab.bisection.measuring import RunReading
from socklab.bisection.search import Cause, Comparison, Outcome, short
from socklab.bisection.task import Target, Task
from socklab.report.ratio_text import interval_text, ratio_text
from socklab.report.table import paragraph
from socklab.report.wording import counted, shortened
from socklab.results.findings import codes_of
from socklab.results.trial import number
from socklab.store import StoredRun
from socklab.store.folder import FORMAT

_LONGEST_QUOTE = 300


@dataclass(frozen=True)
class Measured:
    """A ratio of `metric` in `case`, with its 95% interval, and the stored `run` that gave it."""

    case: str
    metric: str
    ratio: float | None
    ci_low: float | None
    ci_high: float | None
    run: str


@dataclass(frozen=True)
class Culprit(Measured):
    """The ratio is that of `commit` over its `parent`. With a profile, `function` says what grew most."""

    commit: str
    subject: str
    parent: str
    function: str | None


@dataclass(frozen=True)
class Range(Measured):
    """The ratio is that of `bad` over `good`. No commit between them can be named, for this `cause`."""

    good: str
    bad: str
    cause: Cause


class Bisection:
    """`culprits` are the commits that made the scenario worse, and `ranges` what could not be resolved."""

    def __init__(
        self, task: Task, outcomes: Sequence[Outcome], runs: Sequence[StoredRun], folder: Path
    ) -> None:
        self.folder = folder
        self.culprits: list[Culprit] = []
        self.ranges: list[Range] = []
        self._task = task
        self._reasons = {commit: why for outcome in outcomes for commit, why in outcome.skipped.items()}
        self.skipped = list(self._reasons)
        rows = [row for run in runs for row in run.rows]
        self.builds = sum(each.get("cached") is False for run in runs for each in run.manifest["builds"])
        self.measuring_s = sum(number(row, "wall_ns") or 0 for row in rows) / 1e9
        self.degraded = with_status(rows, "degraded")
        self.answer = [
            f"{target.name}: {line}" if len(task.targets) > 1 else line
            for target, outcome in zip(task.targets, outcomes, strict=True)
            for line in self._record(target, outcome)
        ]

    @property
    def decided(self) -> bool:
        """Whether `culprits` is the whole answer. If it is empty, the answer is "none"."""
        return not self.ranges

    def _record(self, target: Target, outcome: Outcome) -> Iterator[str]:
        for step in outcome.culprits:
            reading = cast(RunReading, step.reading)
            function = first_function(reading.run, reading.names[step.new], reading.names[step.old])
            subject = target.case.secrets.scrub(self._task.commits.subject(step.new))
            figures = asdict(_measured(target, step))
            self.culprits.append(
                Culprit(**figures, commit=step.new, subject=subject, parent=step.old, function=function)
            )
            yield f"{short(step.new)} “{shortened(subject, _LONGEST_QUOTE)}” made it worse."
            yield f"Against its parent, {_figures(target, step)}."
            yield from filter(None, [function])
        for step in outcome.gains if outcome.culprits else ():
            yield f"{short(step.new)} made it better: against {short(step.old)}, {_figures(target, step)}."
        for cause, part in outcome.unresolved:
            figures = asdict(_measured(target, part))
            self.ranges.append(Range(**figures, good=part.old, bad=part.new, cause=cause))
            yield self._why_unresolved(target, cause, part)
        if outcome.whole and not (outcome.culprits or outcome.unresolved):
            ends = f"{short(outcome.whole.new)} is not worse than {short(outcome.whole.old)}"
            yield f"None: {ends} by {self._effect} or more; {_figures(target, outcome.whole)}."

    @property
    def _effect(self) -> str:
        return f"{self._task.effect * 100:g}%"

    def _why_unresolved(self, target: Target, cause: Cause, part: Comparison) -> str:
        span = f"{short(part.old)}..{short(part.new)}"
        if part.reading.unusable:
            return f"Undecided: {span} cannot be searched, because one of its ends had to be skipped."
        figures = f"Over that range, {_figures(target, part)}."
        if cause == "skipped":
            return f"Undecided: the cause lies in {span}, where skipped commits hide it. {figures}"
        if cause == "gradual":
            found = f"{span} became worse in steps of less than {self._effect}"
            return f"Undecided: {found}. {figures} A smaller --effect may find them."
        if part.ratio.doubt:
            return f"Undecided: {span} may be worse, because {part.ratio.doubt}. {figures}"
        remedy = f"Raise --effect, or the time_budget of {self._task.time_budget}."
        return f"Undecided: {span} may be worse, but the trials scatter too much to tell. {figures} {remedy}"

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{short(commit)} was skipped, because {shortened(why, _LONGEST_QUOTE)}"
            for commit, why in self._reasons.items()
        ]
        if self._task.uncommitted:
            notes.append("The working tree has changes that are not committed, and so were not measured.")
        if self.degraded:
            codes = dict.fromkeys(code for row in self.degraded for code in codes_of(row, "degraded"))
            notes.append(
                f"The runs have {counted(len(self.degraded), 'degraded trial')} ({', '.join(codes)})."
            )
        return notes

    def to_json(self) -> dict[str, Any]:
        """What `socklab bisect --json` prints."""
        return {
            "format": FORMAT,
            "culprits": list(map(asdict, self.culprits)),
            "skipped": self.skipped,
            "builds": self.builds,
            "decided": self.decided,
            "ranges": list(map(asdict, self.ranges)),
            "good": self._task.good,
            "bad": self._task.bad,
            "effect": self._task.effect,
            "measuring_s": self.measuring_s,
            "notes": self.notes,
            "folder": str(self.folder),
        }

    def __repr__(self) -> str:
        cost = f"That took {counted(self.builds, 'build')} and {self.measuring_s:,.0f} s of measuring."
        return paragraph([*self.answer, *self.notes, cost])

    def _repr_html_(self) -> str:
        kind = 'class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap"'
        return f"<pre {kind}>{html.escape(repr(self))}</pre>"


def _measured(target: Target, part: Comparison) -> Measured:
    found, folder = part.ratio.interval, cast(RunReading, part.reading).run.folder
    return Measured(target.name, target.metric.name, found.value, found.low, found.high, str(folder))


def _figures(target: Target, part: Comparison) -> str:
    found, name = part.ratio.interval, target.metric.title
    if found.value is None:
        return f"{name} is {'up from zero' if part.ratio.operands.new else 'zero'}"
    bounds = interval_text(found.value, found.low, found.high)
    interval = "" if found.low is None else f" (95% interval {bounds})"
    return f"{name} is {ratio_text(found.value, target.metric)}{interval}"
