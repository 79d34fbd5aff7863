"""Judges a night: which scenarios failed, and which change points the history now has."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from socklab.analysis.compare.run_comparison import chosen_metrics
from socklab.analysis.history.changepoints import ChangePoint, find_change_points
from socklab.analysis.history.levels import SHORT_HISTORY
from socklab.analysis.history.saved_trends import read_history
from socklab.analysis.history.series import SERVED, History, Series, SeriesKey
from socklab.nightly.bisecting import Blame
from socklab.nightly.definition import Definition
from socklab.nightly.jobs import Job, judge_job
from socklab.nightly.regression_causes import explain_regressions
from socklab.report.comparison import change_points_table
from socklab.report.history_answer import changes_sentence
from socklab.report.table import Cell, Rows, Table, text_columns
from socklab.report.wording import counted, some_of, tally
from socklab.scenario.writing import to_toml
from socklab.store.folder import FORMAT


@dataclass(frozen=True)
class Assessment:
    """`watched` are the series whose case was tried tonight, and the others that have an open regression."""

    definition: Definition
    started: datetime
    jobs: list[Job]
    history: History
    watched: list[Series]
    points: list[ChangePoint]
    blamed: dict[SeriesKey, Blame] = field(default_factory=dict)
    """What bisecting the new regression of a series found."""

    @property
    def alarms(self) -> list[ChangePoint]:
        return [point for point in self.points if point.alarms]

    @property
    def gains(self) -> list[ChangePoint]:
        """The improvements that were found tonight."""
        return [point for point in self.points if point.verdict == "better" and point.found_in_last_run]

    @property
    def failed(self) -> bool:
        return bool(self.alarms) or any(job.failures for job in self.jobs)

    @property
    def headline(self) -> str:
        counts = {"regression": len(self.alarms), "failed scenario": sum(bool(j.failures) for j in self.jobs)}
        parts = [counted(count, what) for what, count in counts.items() if count]
        if upgraded := sum(bool(point.versions) for point in self.alarms):
            parts[0] += f" ({upgraded} at a change of socklab's version)"
        text = ", ".join(parts) or "no regression, no failure"
        undecided = sum(len(job.undecided) for job in self.jobs)
        return f"{text}, {counted(undecided, 'undecided budget check')}" if undecided else text

    @property
    def answer(self) -> list[str]:
        """What regressed, what failed and what improved."""
        if self.alarms:
            found = changes_sentence(self.alarms, "open regression")
        elif self.watched and all(len(series.values) == 1 for series in self.watched):
            found = "This is the first night, so there is nothing to compare yet."
        elif self.watched:
            found = f"No regression is open in the {counted(len(self.watched), 'watched trend')}"
            short = sum(len(series.values) <= SHORT_HISTORY for series in self.watched)
            doubt = f", but there are fewer than {SHORT_HISTORY} earlier runs for {short:,} of them"
            found += f"{doubt}." if short else "."
        else:
            found = "No trend could be checked for a regression."
        if undecided := [job.name for job in self.jobs if job.undecided]:
            found = f"{found.removesuffix('.')}; a budget is undecided in {some_of(undecided, 'scenario')}."
        if failed := [job.name for job in self.jobs if job.failures]:
            trouble = f"{len(failed):,} of {counted(len(self.jobs), 'scenario')} failed"
            trouble += f": {some_of(failed, 'scenario')}." if len(failed) <= 2 else "."
        else:
            trouble = "No scenario failed."
        return [found, trouble, *([changes_sentence(self.gains, "new improvement")] if self.gains else [])]

    def tables(self) -> list[Table]:
        """Regressions first, then improvements found tonight, then each scenario."""
        tables = [change_points_table("Improvements", self.gains)] if self.gains else []
        if self.alarms:
            table = change_points_table("Regressions", self.alarms)
            causes = dict.fromkeys(line for lines in self._causes for line in lines)
            tables.insert(0, replace(table, notes=[*causes, *table.notes]))
        return [*tables, self._jobs_table()]

    @cached_property
    def _causes(self) -> list[list[str]]:
        explained = zip(self.alarms, explain_regressions(self.alarms), strict=True)
        return [[*self._blame(point).lines, *lines] for point, lines in explained]

    def _blame(self, point: ChangePoint) -> Blame:
        return self.blamed.get(point.series.key, Blame([])) if point.state == "new" else Blame([])

    def acceptances(self) -> str:
        """The lines for the nightly file that would accept every open regression."""
        runs = dict.fromkeys(point.night.folder.name for point in self.alarms)
        return "\n".join(f"[[accept]]\n{to_toml({'run': run, 'reason': 'why this is fine'})}" for run in runs)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "name": self.definition.name,
            "started": self.started.isoformat(timespec="seconds"),
            "failed": self.failed,
            "headline": self.headline,
            "runs": [
                {
                    "scenario": j.name,
                    "hosts": j.hosts,
                    "run": j.folder and j.folder.name,
                    "failures": j.failures,
                    "undecided": j.undecided,
                }
                for j in self.jobs
            ],
            "regressions": [
                point.to_json() | {"explanation": lines} | self._blame(point).to_json()
                for point, lines in zip(self.alarms, self._causes, strict=True)
            ],
            "notes": self._notes(),
        }

    def _jobs_table(self) -> Table:
        rows: Rows = []
        for job in self.jobs:
            outcome = Cell(f"failed: {'; '.join(job.failures)}", "bad") if job.failures else Cell("ran")
            if job.undecided and not job.failures:
                outcome = Cell(f"undecided: {'; '.join(job.undecided)}", "warn")
            rows.append([job.name, outcome, tally(job.statuses), job.hosts])
        return Table("Scenarios", text_columns("scenario", "outcome", "trials", "hosts"), rows, self._notes())

    def _notes(self) -> list[str]:
        tonight = {job.folder for job in self.jobs}
        current = [series for series in self.watched if series.nights[-1].folder in tonight]
        lengths = Counter(len(series.values) for series in current)
        notes = [
            *dict.fromkeys(
                f"{series.key.scenario}: {series.title} ({series.key.hosts}) was last measured on "
                f"{series.nights[-1].started[:10]}. Its regression stays open until it is measured back at "
                "its level, or accepted."
                for series in (point.series for point in self.alarms)
                if series.nights[-1].folder not in tonight
            )
        ]
        if lengths[1]:
            notes.append(
                f"{lengths[1]} of {lengths.total()} trends start tonight. "
                "A case starts a new trend when its hosts change, or a setting that affects its traffic."
            )
        if short := sum(lengths[length] for length in range(2, SHORT_HISTORY + 1)):
            notes.append(
                f"{short} of {lengths.total()} trends have fewer than {SHORT_HISTORY} earlier runs, "
                "so drift cannot be excluded as the cause of a change in them."
            )
        notes += [
            f"{series.key.scenario}: {series.case}: {series.key.metric.name} has no value in "
            f"{series.lacking} of tonight's trials. They are counted as equal to the worst trial."
            for series in current
            if series.lacking
        ]
        pairs = (series.nights[-2:] for series in current if len(series.nights) > 1)
        notes += dict.fromkeys(
            f"Since the previous run, socklab changed from version {old.version} to {new.version}."
            for old, new in pairs
            if old.version != new.version
        )
        extended = {series.nights[-1].folder for series in self.watched}
        notes += [
            f"{job.name} measured none of the watched metrics, so a regression in it would go unnoticed."
            for job in self.jobs
            if job.folder not in extended and not job.failures
        ]
        used = {point.accepted for point in self.points}
        notes += [
            f"The [[accept]] for {acceptance.run or acceptance.date} matches no change point."
            for acceptance in self.definition.accept
            if acceptance not in used
        ]
        return [*notes, *(f"Left out of the history: {problem}" for problem in self.history.unreadable)]


def assess(definition: Definition, jobs: list[Job], started: datetime, *, stored: bool = False) -> Assessment:
    """With `stored`, nothing was run, and each job stands for its latest run in the history."""
    history = read_history(definition.out, chosen_metrics(definition.metrics))
    latest = {(night.scenario, night.hosts): night.folder for night in history.nights}
    for job in jobs if stored else []:
        job.folder = latest.get((job.name, job.hosts))
        if job.folder:
            judge_job(job, definition)
        elif job.plan:
            job.failures.append(f"{definition.out} has no run of this scenario")
    tonight = {job.folder: job for job in jobs}
    listed = {(job.name, job.hosts) for job in jobs}
    own = [
        series
        for series in history.series.values()
        if (series.key.scenario, series.key.hosts) in listed or series.nights[-1].job == definition.name
    ]
    for series in own:
        if series.latest and series.latest != series.nights[-1] and series.latest.folder in tonight:
            failures = tonight[series.latest.folder].failures
            failures += [line for line in _lost_trend(series) if line not in failures]
    # To drop, rename or move a case fixes nothing, so its regression stays open until it is accepted.
    points = find_change_points(own, definition.effect, definition.accept)
    alarming = {point.series.key for point in points if point.alarms}
    shown = [s for s in own if s.key.metric != SERVED or min(s.values) < 1]
    watched = [s for s in shown if s.key in alarming or (s.latest and s.latest.folder in tonight)]
    keys = {series.key for series in watched}
    gone = {series.key for series in own if series.latest and series.latest.folder not in tonight}
    points = [
        replace(point, found_in_last_run=False, state="open" if point.alarms else point.state)
        if point.series.key in gone
        else point
        for point in points
        if point.series.key in keys or point.accepted
    ]
    return Assessment(definition, started, jobs, history, watched, points)


def _lost_trend(series: Series) -> Iterator[str]:
    """Why tonight's run gave no point to a series. A regression can be so bad that it leaves no figure."""
    if series.unsupported:
        yield (
            f"{series.case} was measured on {series.nights[-1].started[:10]}, and is now unsupported: "
            f"{series.unsupported.rstrip('.')}. If that is to stay, take the case out of the scenario"
        )
    elif series.lacking:
        yield (
            f"{series.case}: {series.key.metric.name} has no value in {series.lacking} trials, too many "
            "for a trend. If the trials did not stall, lengthen them or watch other metrics"
        )
