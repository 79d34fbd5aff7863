"""The columns of the tables of cases. A column is left out if no case has a figure for it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from socklab.analysis.compare.changes import Change
from socklab.analysis.studies import obstacle, published, published_ratio, ratio
from socklab.analysis.summary import CaseSummary, Summary
from socklab.report.ratio_text import UNSURE, UNSURE_NOTE, change_text, ratio_text
from socklab.report.study_questions import leading_metric, measured_change
from socklab.report.table import Cell, Column, Table, outcome_cell, text_of
from socklab.report.wording import quoted
from socklab.results.metrics import METRICS, Metric
from socklab.results.units import MISSING, Scale, digits, scale_for, show

Cases = Sequence[CaseSummary]
Getter = Callable[[CaseSummary], float | None]

CASE = Column("case", text=True)

_BASELINE = "baseline"
_END_OF_CLAUSE = re.compile(r"[.;] (?![^(]*\))")
"""Outside any brackets."""
_OPERANDS_NOTE = (
    '"Ratio of" has the figures of the trials that were compared, where those are not all of them.'
)


@dataclass(frozen=True)
class Filled:
    """A column with a cell for each case, and a note to print below the table."""

    column: Column
    cells: Sequence[str | Cell]
    note: str = ""


Field = Callable[[Summary, Cases], Filled | None]


def by_workload(cases: Iterable[CaseSummary]) -> dict[str, list[CaseSummary]]:
    """A case that has not run yet has no workload, and is left out."""
    groups: dict[str, list[CaseSummary]] = {}
    for case in cases:
        if case.workload:
            groups.setdefault(case.workload, []).append(case)
    return groups


def heading_of(metric: Metric) -> str:
    """The metric's title, broken into two lines of about equal length if it has several words."""
    title = metric.title
    breaks = [f"{title[:place]}\n{title[place + 1 :]}" for place, c in enumerate(title) if c == " "]
    return min(breaks, key=lambda heading: max(map(len, heading.split("\n"))), default=title)


def computed(heading: str, get: Getter, unit: str, *, like: str = "", note: str = "") -> Field:
    """A column of numbers in one scale. With `like`, it has that metric's scale, as its neighbours do."""

    def fill(_: Summary, cases: Cases) -> Filled | None:
        values = [get(case) for case in cases]
        if all(value is None for value in values):
            return None
        if unit not in ("ns", "bps", "bytes"):
            return Filled(Column(heading), [_unscaled(value, unit) for value in values], note)
        model = [case.figure(METRICS[like].column) for case in cases] if like else []
        scale = scale_for(model if any(model) else values, unit)
        cells = [MISSING if value is None else digits(value / scale.divisor) for value in values]
        joint = " " if "\n" in heading else "\n"
        return Filled(Column(f"{heading}{joint}{scale.symbol}"), cells, note)

    return fill


def figure(name: str, heading: str = "", *, like: str = "", note: str = "") -> Field:
    """A metric's column. `heading` replaces its title where the table calls for a shorter or closer word."""
    metric = METRICS[name]
    heading = heading or heading_of(metric)
    return computed(heading, lambda case: case.figure(metric.column), metric.unit, like=like, note=note)


def unless_zero(name: str, heading: str = "") -> Field:
    """A metric's column that is left out if it is zero for every case."""
    field, column = figure(name, heading), METRICS[name].column
    return lambda summary, cases: field(summary, cases) if any(c.figure(column) for c in cases) else None


def per_second(name: str, heading: str) -> Field:
    """A count divided by the measured time, so that cases with different numbers of trials compare."""
    count, elapsed = METRICS[name].column, METRICS["elapsed"].column

    def get(case: CaseSummary) -> float | None:
        if len(case.values(count)) != len(case.values(elapsed)):
            return None  # the count and the time would be those of different trials
        per_ns = ratio(case.figure(count), case.figure(elapsed))
        return None if per_ns is None else 1e9 * per_ns

    return computed(heading, get, "per_s")


def words(heading: str, get: Callable[[CaseSummary], str | None], *, note: str = "") -> Field:
    def fill(_: Summary, cases: Cases) -> Filled | None:
        texts = [get(case) for case in cases]
        cells = [text or MISSING for text in texts]
        return Filled(Column(heading, text=True), cells, note) if any(texts) else None

    return fill


def headline_change(case: CaseSummary) -> Change | None:
    """The case against its baseline in the leading metric, as the answer has it."""
    return measured_change(case, leading_metric(case))


def headline_ratio(_: Summary, cases: Cases) -> Filled | None:
    """The ratios that the answer and the picture show."""
    (metric, *others) = dict.fromkeys(map(leading_metric, cases))
    # A table has several delays or metrics of a client, and the rate stands beside this.
    named = (metric.unit == "ns" or metric.of_client) and not others
    heading = f"{statistic_of(metric)}\nvs baseline" if named else "vs baseline"
    return _ratios(heading, cases, [headline_change(case) for case in cases])


def headline_operands(summary: Summary, cases: Cases) -> Filled | None:
    """The two figures of each ratio that is not the quotient of the table's own."""

    def get(case: CaseSummary) -> str | None:
        if (change := headline_change(case)) is None or change.own_figures:
            return None
        unit = change.definition.unit
        return f"{show(change.value, unit)} vs {show(change.against_value, unit)}"

    return words("ratio of", get, note=_OPERANDS_NOTE)(summary, cases)


def vs_baseline(metric: Metric, heading: str) -> Field:
    return lambda _, cases: _ratios(heading, cases, [measured_change(case, metric) for case in cases])


def statistic_of(metric: Metric) -> str:
    """The end of a delay's title, such as "p99.9"."""
    return metric.title.rpartition(" ")[2]


def _ratios(heading: str, cases: Cases, changes: Sequence[Change | None]) -> Filled | None:
    """Each case's ratio to its baseline, marked where the difference may be noise."""

    def cell(case: CaseSummary, change: Change | None) -> Cell:
        if change is None:
            return Cell(_BASELINE if case.baseline is case else MISSING, "quiet")
        if change.ci_low is None or change.ci_high is None or change.ci_low <= 1 <= change.ci_high:
            return Cell(change_text(change) + UNSURE, "quiet")
        return Cell(change_text(change))

    if not any(changes):
        return None
    cells = [*map(cell, cases, changes)]
    return Filled(Column(heading), cells, UNSURE_NOTE * any(c.text.endswith(UNSURE) for c in cells))


def published_vs_baseline(metric: Metric, key: str = "") -> Field:
    """The published ratio, which follows our own. `key` names it in a reference if the metric does not."""

    def cell(case: CaseSummary) -> str:
        if _unlike_its_row(case):
            return MISSING
        base = case.baseline.reference if case.baseline else {}
        times = published_ratio(case.reference, base, key or metric.column)
        return _BASELINE if case.baseline is case and times == 1 else ratio_text(times, metric)

    def fill(_: Summary, cases: Cases) -> Filled | None:
        texts = [cell(case) for case in cases]
        if set(texts) <= {MISSING, _BASELINE}:
            return None
        column = Column("published\nvs baseline", joined=True)
        return Filled(column, [Cell(text, "quiet") for text in texts], _sources(cases))

    return fill


def published_figure(name: str, heading: str = "") -> Field:
    """A published figure as it was printed, without digits that the source did not give."""
    metric = METRICS[name]

    def fill(_: Summary, cases: Cases) -> Filled | None:
        values = [published(case.reference, metric.column) for case in cases]
        if all(value is None for value in values):
            return None
        cells = [Cell(as_printed(value, metric), "quiet") for value in values]
        return Filled(Column(heading or heading_of(metric)), cells, _sources(cases))

    return fill


def received_share(case: CaseSummary) -> float | None:
    return ratio(case.figure("received"), case.figure("sent"))


def published_received_share(_: Summary, cases: Cases) -> Filled | None:
    """It follows our own share."""
    losses = [published(case.reference, "loss_ratio") for case in cases]
    cells = [Cell(MISSING if loss is None else f"{100 * (1 - loss):.4g}%", "quiet") for loss in losses]
    known = any(loss is not None for loss in losses)
    return Filled(Column("published\nshare", joined=True), cells, _sources(cases)) if known else None


def case_table(
    title: str, fields: Sequence[Field], summary: Summary, cases: Cases, main: bool
) -> Table | None:
    """The main table has every case, with its status. The others have only the cases with a figure."""
    shown = [case for case in cases if case.measured or not main]
    filled: list[Filled] = []
    for found in (field(summary, shown) for field in fields if shown):
        # The leading metric may be one that the table has anyway. A joined column needs one to follow.
        if found and found not in filled and (filled or not found.column.joined):
            filled.append(found)
    if not (filled or main):
        return None
    if main and (not filled or any(case.status != "ok" for case in shown)):
        filled.insert(0, Filled(Column("status", text=True), [outcome_cell(case.status) for case in shown]))
    figures = {case: [part.cells[place] for part in filled] for place, case in enumerate(shown)}
    listed = cases if main else [case for case in shown if set(map(text_of, figures[case])) != {MISSING}]
    rows = [[case.name, *(figures.get(case) or [_why_unmeasured(case)])] for case in listed]
    notes = list(dict.fromkeys(part.note for part in filled if part.note))
    notes += _published_rows(cases) if main else []
    return Table(title, [CASE, *(part.column for part in filled)], rows, notes)


def _unlike_its_row(case: CaseSummary) -> str | None:
    return obstacle(case.reference.get("unless"), case.measured)


def _published_rows(cases: Cases) -> list[str]:
    """The note that says which row of the source each case stands for."""

    def pair(case: CaseSummary) -> str:
        row, base = quoted(str(case.reference["row"])), case.reference.get("base_row")
        if cause := _unlike_its_row(case):
            return f"{quoted(case.name)} would be {row}, but {cause}"
        return f"{quoted(case.name)} is {row}" + (
            f", whose published ratio is to {quoted(str(base))}" if base else ""
        )

    pairs = [pair(case) for case in cases if case.reference.get("row")]
    rest = " The source has no row for the others." * (len(pairs) < len(cases))
    return [f"In the source, {'; '.join(pairs)}.{rest}"] if pairs else []


def _why_unmeasured(case: CaseSummary) -> Cell:
    """The status and the start of its reason. The notices have the whole reason."""
    reason = next((row["reason"] for row in case.rows if row["status"] == case.status and row["reason"]), "")
    cause = _END_OF_CLAUSE.split(reason)[0].rstrip(".")
    return Cell(f"{case.status}: {cause}" if cause else case.status, outcome_cell(case.status).tone)


def _unscaled(value: float | None, unit: str) -> str:
    if value is None:
        return MISSING
    if unit == "per_s":
        return digits(value)
    if unit == "percent":
        return f"{value:.1f}%"
    if unit == "ratio" and 0.9995 <= value < 1:
        return ">99.9%"
    return show(value, unit, Scale(0.01, "%") if unit == "ratio" else None)


def as_printed(value: float | None, metric: Metric) -> str:
    if value is None:
        return MISSING
    unit = "number" if metric.unit == "per_s" else metric.unit  # the words beside it say "/s"
    divisor, symbol = scale_for([value], unit)
    return f"{value / divisor:,.10g}{'' if symbol in ('', '%') else ' '}{symbol}"


def _sources(cases: Cases) -> str:
    sources = dict.fromkeys(str(case.reference["source"]) for case in cases if case.reference.get("source"))
    credit = f" ({'; '.join(sources)})" if sources else ""
    return f"The published figures{credit} come from other hardware, so compare only the ratios."
