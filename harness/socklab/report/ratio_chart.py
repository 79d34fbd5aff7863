"""The picture of a run's ratios with their intervals. HTML, the terminal and the plot all draw this model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.cells import cell_len, set_cell_size

from socklab.analysis.compare.changes import Change
from socklab.analysis.ranking import Ranking, gain, gain_bounds, rankings
from socklab.analysis.summary import Summary
from socklab.report.ratio_text import change_text, interval_text, ratio_words
from socklab.report.study_questions import leading_metric
from socklab.report.table import Tone, outcome_cell, printable, wrap
from socklab.report.wording import best_and_worst, capital, listed, quoted
from socklab.results.metrics import Metric
from socklab.results.units import MISSING

MOST_ROWS = 40
_NARROWEST_TRACK, _WIDEST_TRACK = 15, 41
_NARROWEST_NAME = 18
_LEAST_REACH = math.log(1.1)  # so that a difference of 1% looks small
_FACTORS = (1.05, 1.1, 1.2, 1.5, 2, 3, 5, *(step * 10**n for n in range(1, 7) for step in (1, 3)))


@dataclass(frozen=True)
class Mark:
    """One ratio. `at`, `low` and `high` are logarithms, turned so that more is better."""

    change: Change
    at: float
    low: float
    high: float

    @classmethod
    def of(cls, change: Change) -> "Mark":
        at = gain(change)
        return cls(change, at, *((at, at) if change.ci_low is None else gain_bounds(change)))

    @property
    def text(self) -> str:
        return change_text(self.change)

    @property
    def interval(self) -> str:
        text = interval_text(self.change.ratio, self.change.ci_low, self.change.ci_high)
        return "no interval" if text == MISSING else text

    @property
    def tone(self) -> Tone:
        return outcome_cell(self.change.verdict).tone


@dataclass(frozen=True)
class Span:
    """The range of an axis, in the logarithms of `Mark`. It always holds the baseline."""

    low: float
    high: float

    @classmethod
    def of(cls, marks: Sequence[Mark]) -> "Span":
        """One very wide interval must not squeeze all the ratios together, so it runs off the axis."""
        points = [0, *(mark.at for mark in marks if math.isfinite(mark.at))]
        reach = min(max(max(points) - min(points), math.log(3)), math.log(10))
        ends = [end for mark in marks for end in (mark.low, mark.high) if math.isfinite(end)]
        low = max(min([-_LEAST_REACH, *points, *ends]), min(points) - reach)
        high = min(max([_LEAST_REACH, *points, *ends]), max(points) + reach)
        return cls(low - (high - low) / 25, high + (high - low) / 25)

    def share(self, value: float) -> float:
        """Where a value lies, from 0 to 1."""
        return min(1, max(0, (value - self.low) / (self.high - self.low)))

    def runs_off(self, mark: Mark) -> tuple[bool, bool]:
        """Whether the mark's interval goes on beyond the left end of the axis, and beyond the right."""
        return mark.low < self.low, mark.high > self.high

    def ticks(self, letters: int) -> list[tuple[float, str]]:
        """Round factors on both sides of the baseline, with room between their labels.

        `letters` is how many letters fit along the axis.
        """
        ticks, last, before = [(0.0, "1×")], 0.0, "1×"
        for factor in _FACTORS:
            log, text = math.log(factor), f"{factor:,.10g}×"
            if (log - last) / (self.high - self.low) * letters >= (len(before) + len(text)) / 2 + 1:
                ticks += [(at, text) for at in (-log, log) if self.low <= at <= self.high]
                last, before = log, text
        return sorted(ticks)


@dataclass(frozen=True)
class Panel:
    """The ratios of one workload in one metric, the best first. Panels share no axis."""

    ranking: Ranking
    title: str
    marks: list[Mark]

    @cached_property
    def span(self) -> Span:
        return Span.of(self.marks)

    @property
    def words(self) -> tuple[str, str]:
        return axis_words(self.ranking.metric)

    @property
    def note(self) -> str:
        shown, total = len(self.marks), len(self.ranking.changes)
        ends = listed(best_and_worst(shown // 2))
        return f"These are {ends} of {total:,} ratios." if shown < total else ""


def axis_words(metric: Metric) -> tuple[str, str]:
    """For the left of the axis, which is worse, and for the right."""
    above, below = ratio_words(metric)
    return (below, above) if metric.direction == "higher" else (above, below)


def shown_rankings(summary: Summary) -> list[list[Ranking]]:
    """Those of each workload's headline metrics. The leading metric takes the place of the first."""
    groups = rankings(summary)
    for place, group in enumerate(groups):
        if (leading := leading_metric(group[0].cases[0])) != group[0].metric:
            group[:] = [
                *rankings(summary, leading.name)[place],
                *(r for r in group[1:] if r.metric != leading),
            ]
    return groups


def panels(summary: Summary, most: int = MOST_ROWS, *, first_metric: bool = False) -> list[Panel]:
    groups, found = shown_rankings(summary), []
    for ranking in (one for group in groups for one in group[: 1 if first_metric else None] if one.changes):
        changes, title = ranking.changes, ranking.metric.title
        if all(change.value == change.against_value == 0 for change in changes):
            continue  # such as a count of errors, whose ratios would show nothing
        bases = {change.against for change in changes}
        against = quoted(changes[0].against) if len(bases) == 1 else "each case's baseline"
        title = f"{ranking.workload}: {title}" if len(groups) > 1 else capital(title)
        shown = changes if len(changes) <= most else [*changes[: most // 2], *changes[-(most // 2) :]]
        found.append(Panel(ranking, f"{title} against {against}", [*map(Mark.of, shown)]))
    return found


def terminal_chart(summary: Summary, width: int, most: int = MOST_ROWS) -> list[str]:
    """A block for each workload's first metric. One ratio needs no picture."""
    found = panels(summary, most, first_metric=True)
    return [block for panel in found if len(panel.marks) > 1 and (block := _block(panel, width))]


def _block(panel: Panel, width: int) -> str:
    names = [printable(mark.change.case) for mark in panel.marks]
    longest, text_width = max(map(cell_len, names)), max(len(mark.text) for mark in panel.marks)
    free = width - text_width - len("inconclusive") - 8
    name_width = min(longest, free - _NARROWEST_TRACK)  # a longer name wraps
    if name_width < min(longest, _NARROWEST_NAME):
        return ""
    room = min(free - name_width, _WIDEST_TRACK)
    lines = wrap(f"{panel.title} (|), with 95% intervals; right is {panel.words[1]}", width)
    for name, mark in zip(names, panel.marks, strict=True):
        low, at, high, base = (
            round(panel.span.share(value) * (room - 1)) for value in (mark.low, mark.at, mark.high, 0)
        )
        track = ["-" if low <= place <= high else " " for place in range(room)]
        for end, arrow, runs_off in zip((0, -1), "<>", panel.span.runs_off(mark), strict=True):
            track[end] = arrow if runs_off else track[end]
        track[base] = "|"
        track[at] = "o"
        figures = f"{mark.text:>{text_width}}  {mark.change.verdict}"
        first, *rest = wrap(name, name_width, "  ")
        lines.append(f"  {set_cell_size(first, name_width)}  {''.join(track)}  {figures}")
        lines += [f"  {line}" for line in rest]
    return "\n".join([*lines, *(wrap(panel.note, width) if panel.note else [])])
