"""What `run` and `show` print: the answer, the picture and one table, with the best case first."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from socklab.analysis.ranking import gain
from socklab.analysis.summary import CaseSummary, Summary
from socklab.report import edge_tables, flow_tables, request_tables, sections
from socklab.report.answer import answer
from socklab.report.comparison import without_repeated_notes
from socklab.report.fields import Cases, by_workload, case_table, headline_change
from socklab.report.layouts import fairness, layouts_of, saturated
from socklab.report.notices import NOISE, Notice, status_notices, warnings_of
from socklab.report.ratio_chart import terminal_chart
from socklab.report.study_answer import study_limits
from socklab.report.study_questions import leading_metric
from socklab.report.table import Table, paragraph, terminal_width, wrap
from socklab.report.wording import best_and_worst, listed

_MOST_LINES = 45
"""With the paths that `run` adds, this fills one tall window."""
_FEW_CASES = 20
"""A study of this size is read row by row, so all its cases are shown."""
_FEW_MIXES = 4
"""So many cases also get a row for each of their requests."""
_ENDS = range(_FEW_CASES // 2, 0, -1)
"""How many of the best cases, and of the worst, are tried in turn until the text fits."""

#: What a ranking does not show. The case that has the most of each keeps its row, wherever it ranks.
_TROUBLES: dict[str, Callable[[CaseSummary], float | None]] = {
    "the most errors": lambda case: case.figure("errors"),
    "the most misses": lambda case: case.figure("misses"),
    "the lowest fairness": lambda case: 1 - (fairness(case) or 1),
    "the most saturated role": lambda case: max(saturated(case).values(), default=None),
}


def short_text(summary: Summary) -> str:
    """As many of the best and the worst cases as fit. The text has no final newline."""
    width, warnings = terminal_width(), warnings_of(summary)
    opening = paragraph([*answer(summary, warnings), *study_limits(summary)])
    # The answer has said the noise.
    notices = [replace(one, kind="warning") for one in warnings if one.bears and one.code not in NOISE]
    notices = [*status_notices(summary), *notices]
    for ends in _ENDS:
        parts = [
            opening,
            *terminal_chart(summary, width, 2 * ends),
            *(table.terminal() for table in without_repeated_notes([*_tables(summary, ends)])),
            "\n".join([*_notice_lines(notices, (ends + 1) // 2, width), *wrap(_rest(summary), width)]),
        ]
        text = "\n\n".join(parts)
        if len(text.splitlines()) <= _MOST_LINES:
            break
    return text


def _tables(summary: Summary, ends: int) -> Iterable[Table]:
    """One table, unless the run has workloads whose figures differ."""
    if len(summary.searches or summary.cases) <= _FEW_CASES:
        ends = _FEW_CASES
    if summary.searches:
        yield _capacities(summary, ends)
    yield from edge_tables.first_table(summary)
    yield from flow_tables.first_tables(summary)
    for layout, cases in layouts_of(summary):
        shown, reasons = _troubled(cases) if summary.searches else _chosen(cases, ends)
        title, fields = next(iter(layout.items()))
        if shown and (table := case_table(title, fields, summary, shown, main=True)):
            if len(shown) < len(cases):
                table.notes.insert(0, f"These are {len(shown)} of {len(cases):,} cases: {listed(reasons)}.")
            yield table
            yield from request_tables.tables(summary, shown if len(shown) <= _FEW_MIXES else [])


def _capacities(summary: Summary, ends: int) -> Table:
    ranked = sorted(summary.searches, key=lambda search: -(search.get("capacity_per_s") or 0))
    if len(ranked) <= 2 * ends:
        return sections.capacity_table(ranked)
    table = sections.capacity_table([*ranked[:ends], *ranked[-ends:]])
    table.notes.insert(0, f"These are {listed(best_and_worst(ends))} of {len(ranked):,} cases.")
    return table


def _chosen(cases: Cases, ends: int) -> tuple[list[CaseSummary], list[str]]:
    """The cases that get a row, in their order, and the words for how they were chosen."""
    shown, reasons = [], best_and_worst(ends)
    for own in by_workload(case for case in cases if case.measured).values():
        ranked = sorted(own, key=_merit, reverse=True)
        kept = {*ranked[:ends], *ranked[-ends:]}
        baselines = {case.baseline for case in kept if case.baseline in own} - kept
        reasons += ["the baseline" + "s" * (len(baselines) > 1)] if baselines else []
        kept.update(filter(None, baselines))
        troubled, why = _troubled([case for case in own if case not in kept], kept)
        kept.update(troubled)
        reasons += why
        # Ratios to different baselines do not rank their cases, so each baseline's cases stay together.
        places = {baseline: place for place, baseline in enumerate(dict.fromkeys(c.baseline for c in own))}
        rows = [case for case in ranked if case in kept]
        shown += sorted(rows, key=lambda case: places[case.baseline])
    unmeasured = [case for case in cases if not case.measured][:ends]
    reasons = [*(reasons if shown else []), *([f"{len(unmeasured)} without figures"] if unmeasured else [])]
    return [*shown, *unmeasured], list(dict.fromkeys(reasons))


def _merit(case: CaseSummary) -> tuple[bool, float, float]:
    """More is better. The ratio decides, as it does in the picture, and the figure where there is none."""
    metric, change = leading_metric(case), headline_change(case)
    figure = case.figure(metric.column)
    turned = (figure or 0) * (1 if metric.direction == "higher" else -1)
    return figure is not None, gain(change) if change else 0, turned


def _troubled(cases: Cases, shown: Iterable[CaseSummary] = ()) -> tuple[list[CaseSummary], list[str]]:
    """Those of the `cases` that have more of a trouble than any that is `shown`, and the words for them."""
    found = {}
    for words, amount in _TROUBLES.items():
        worst = max([*shown, *cases], key=lambda case: amount(case) or 0, default=None)
        if worst and worst in cases and amount(worst):
            found[f"the one with {words}"] = worst
    return list(dict.fromkeys(found.values())), list(found)


def _notice_lines(notices: Sequence[Notice], most: int, width: int) -> Iterable[str]:
    """Every kind of notice is printed, and of each kind the first `most`.

    The most serious come last, so that they are still on the screen when the output ends.
    """
    for kind, found in groupby(reversed(notices), lambda notice: notice.kind):
        own = [*found][::-1]
        for notice in own[:most]:
            yield from wrap(str(notice), width, "  ")
        if len(own) > most:
            yield f"{kind}: and {len(own) - most:,} more."


def _rest(summary: Summary) -> str:
    stages = "the stages, " if any(case.setting("timestamps") for case in summary.cases) else ""
    return f"`socklab show --all RUN` prints {stages}every case, table and warning."
