"""Comparisons and change points as tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from socklab.analysis.compare.changes import Change, Comparison, GroupChange, GroupDifference, RunGroup
from socklab.analysis.differences import Difference, version_note
from socklab.analysis.history import edge_levels
from socklab.analysis.history.changepoints import ChangePoint
from socklab.analysis.history.series import CAPACITY, basis_of
from socklab.report.ratio_text import INTERVAL_NOTE, interval_text, ratio_text
from socklab.report.table import Cell, Column, Row, Rows, Table, Tone, outcome_cell, text_columns
from socklab.report.wording import counted, listed
from socklab.results.metrics import Metric
from socklab.results.units import MISSING, show_mean

_MOST_DIFFERENCES = 8
_INTERVAL = Column("95% interval", joined=True)

_TO_DECIDE = (
    '"To decide" estimates the repetitions and the length of a run that would give a verdict, if the ratio '
    "and the scatter stay as they are."
)
_RUNS_TO_DECIDE = (
    '"To decide" estimates how many runs in each group would give a verdict, if the ratio and the scatter '
    "stay as they are."
)
_TYPICAL_RUN = (
    "Each run counts as one observation. Unless a note says otherwise, a figure is the geometric mean of the "
    "runs' own figures."
)


def comparison_tables(comparison: Comparison) -> list[Table]:
    """The verdicts. Between two runs, also the ratios to the baseline and what else differs."""
    rule = (
        "The intervals are widened for the number of comparisons (Bonferroni, 95%). "
        f"A difference below {100 * comparison.effect:g}% is never called better or worse."
    )
    if comparison.groups:
        return _group_tables(comparison, rule)
    notes = [rule, *comparison.notes] if comparison.changes else [*comparison.notes]
    if comparison.old is None:
        bases = list(dict.fromkeys(change.against for change in comparison.changes))
        title = f"{comparison.new.name}: each case against {bases[0] if len(bases) == 1 else 'its baseline'}"
        changes = comparison.changes
        if len(bases) > 1:
            changes = [replace(change, case=f"{change.case} against {change.against}") for change in changes]
        return [changes_table(title, changes, notes, ("baseline", "this case"), round_s=comparison.round_s)]
    for side, cases in (("older", comparison.only_old), ("newer", comparison.only_new)):
        notes += [f"Only the {side} run has: {'; '.join(cases)}"] if cases else []
    title, sides = f"{comparison.new.name} against {comparison.old.name}", ("old", "new")
    notes += comparison.failures
    tables = [
        changes_table(title, comparison.changes, notes, sides, "new vs old", round_s=comparison.round_s)
    ]
    if comparison.relative:
        title = "Each case's ratio to its baseline, which drift does not affect (for information only)"
        tables.append(changes_table(title, comparison.relative, [], sides, "new vs old", write=ratio_text))
    if comparison.differences:
        rows = [[f"{d.kind} {d.name}", *d.sides] for d in comparison.differences]
        tables.append(Table("What else differs", text_columns("", *sides), rows))
    return without_repeated_notes(tables)


def _group_tables(comparison: Comparison, rule: str) -> list[Table]:
    """A table of verdicts for each group after the first, and one of what else differs between the groups."""
    first, *others = comparison.groups
    changes = [change for change in comparison.changes if isinstance(change, GroupChange)]
    if len({change.scenario for change in changes}) > 1:
        changes = [replace(change, case=f"{change.scenario}: {change.case}") for change in changes]

    def named(group: RunGroup) -> str:
        return f"{comparison.by}={group.value} ({counted(len(group.runs), 'run')})"

    tables = []
    for group in others:
        own, sides = [change for change in changes if change.group == group.value], (first.value, group.value)
        tables.append(changes_table(f"{named(group)} against {named(first)}", own, [], sides, "change"))
    tables[-1].notes += [*([rule, _TYPICAL_RUN] if changes else []), *comparison.notes, *comparison.failures]
    cells: dict[str, dict[str, str]] = {}
    for each in comparison.differences:
        if isinstance(each, GroupDifference):
            old, new = each.sides
            cells.setdefault(f"{each.kind} {each.name}", {first.value: old})[each.group] = new
    if cells:
        values = [group.value for group in comparison.groups]
        rows = [[name, *(own.get(v, own[first.value]) for v in values)] for name, own in cells.items()]
        tables.append(Table("What else differs", text_columns("", *values), rows))
    return without_repeated_notes(tables)


def changes_table(
    title: str,
    changes: Sequence[Change],
    notes: Sequence[str],
    sides: Sequence[str] = (),
    ratio_heading: str = "vs baseline",
    *,
    round_s: float | None = None,
    in_words: bool = False,
    write: Callable[[float | None, Metric], str] = lambda value, metric: show_mean(value, metric.unit),
) -> Table:
    """A row for each change. With headings for its two `sides`, their figures are shown too.

    `round_s` is the time of one round, with which it says how long an inconclusive verdict would take.
    A metric has the name that `--metric` takes, or `in_words` its title.
    """
    in_runs = any(isinstance(change, GroupChange) and change.runs_needed for change in changes)
    advises = in_runs or any(change.rounds_needed for change in changes)

    def row(change: Change) -> Row:
        metric = change.definition
        return [
            change.case,
            metric.title if in_words else change.metric,
            *(write(value, metric) for value in (change.against_value, change.value) if sides),
            ratio_text(change.ratio, metric),
            interval_text(change.ratio, change.ci_low, change.ci_high),
            outcome_cell(change.verdict),
            *([_to_decide(change, round_s)] if advises else []),
        ]

    columns = [*text_columns("case", "metric"), *map(Column, (*sides, ratio_heading)), _INTERVAL]
    columns.append(Column("verdict", text=True, joined=True))
    columns += [Column("to decide", text=True)] if advises else []
    remarks = [*dict.fromkeys(f"{change.case}: {change.note}" for change in changes if change.note)]
    if any(c.ci_low is not None and c.ci_high is not None and c.ci_low < 1 < c.ci_high for c in changes):
        remarks.append(INTERVAL_NOTE)
    remarks += [_RUNS_TO_DECIDE if in_runs else _TO_DECIDE] if advises else []
    return Table(title, columns, [*map(row, changes)], [*remarks, *notes], keys=2)


def _to_decide(change: Change, round_s: float | None) -> str:
    if isinstance(change, GroupChange) and change.runs_needed:
        return f"{change.runs_needed:,} runs"
    if not change.rounds_needed:
        return MISSING if change.verdict == "inconclusive" else ""
    if not round_s:
        return f"{change.rounds_needed:,} rounds"
    seconds = math.ceil(change.rounds_needed * round_s)
    size, unit = (1, "s") if seconds < 120 else (60, "min") if seconds < 7200 else (3600, "h")
    return f"{change.rounds_needed:,} rounds, {math.ceil(seconds / size)} {unit}"


def without_repeated_notes(tables: list[Table]) -> list[Table]:
    """Keeps each note only below the first table that has it."""
    said: set[str] = set()
    for table in tables:
        table.notes = [note for note in table.notes if note not in said]
        said.update(table.notes)
    return tables


def change_points_table(title: str, points: Sequence[ChangePoint]) -> Table:
    """A row for each change point, with notes on what else changed in the same run."""
    rows: Rows = []
    notes = []
    for point in points:
        series, night, metric = point.series, point.night, point.series.key.metric
        rows.append(
            [
                f"{series.key.scenario}: {series.title}",
                metric.name,
                Cell(verdict_of(point), tone_of(point)),
                f"{show_mean(point.before, metric.unit)} → {show_mean(point.after, metric.unit)}",
                ratio_text(point.ratio.value, metric),
                interval_text(point.ratio.value, point.ratio.low, point.ratio.high),
                night.started[:10] + (f", socklab {point.versions[1]}" if point.versions else ""),
            ]
        )
        unknown = "a run was deleted or is damaged, so what changed is not known"
        changed = unknown if point.lacks_run else _listed(point.differences)
        notes.append(f"At {night.folder.name} ({night.hosts}): {changed}")
        if point.versions:
            notes.append(f"At {night.folder.name}, {version_note(*point.versions)}")
        if point.verdict == "inconclusive":
            notes.append(
                f"At {night.folder.name}, most trials became degraded, or more replies were errors or "
                "misses. That can improve a figure."
            )
        if point.accepted:
            notes.append(f"Accepted at {night.folder.name}: {point.accepted.reason}")
    notes += basis_notes([point.series.key.metric for point in points if not point.series.key.edge])
    if any(point.series.key.edge for point in points):
        notes.append(f"The trend of an edge is as bad as {edge_levels.BASIS} of a run are.")
    columns = [*text_columns("case", "metric", "verdict"), Column("before → after"), Column("change")]
    return Table(title, [*columns, _INTERVAL, Column("since")], rows, list(dict.fromkeys(notes)), keys=2)


def basis_notes(metrics: Sequence[Metric]) -> list[str]:
    """Says how a run's trials become one point in the trends of these metrics."""
    names: dict[str, list[str]] = {}
    for metric in dict.fromkeys(metrics):
        if metric is not CAPACITY:
            names.setdefault(basis_of(metric), []).append(metric.title)
    return [f"The trend of {listed(own)} follows {basis}." for basis, own in names.items()]


def tone_of(point: ChangePoint) -> Tone:
    return "bad" if point.alarms else "good" if point.verdict == "better" else "quiet"


def verdict_of(point: ChangePoint) -> str:
    return point.verdict if point.state == "improved" else f"{point.verdict}, {point.state}"


def _listed(differences: Sequence[Difference]) -> str:
    more = len(differences) - _MOST_DIFFERENCES
    parts = [*map(str, differences[:_MOST_DIFFERENCES]), *([f"and {more} more"] if more > 0 else [])]
    return "; ".join(parts) or "no tag, setting or host fact changed"
