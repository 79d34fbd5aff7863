"""The index of the nightly reports: a trend for each case, with its change points.

The trends are plain SVG paths, because matplotlib would take minutes to draw hundreds of them. Their labels
are HTML, so that they stay legible at any width.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from socklab.analysis.history.changepoints import ChangePoint
from socklab.analysis.history.levels import WINDOW
from socklab.analysis.history.series import Series, SeriesKey
from socklab.analysis.statistics import Interval, differs
from socklab.nightly.assessment import Assessment
from socklab.report.comparison import basis_notes, change_points_table, tone_of, verdict_of
from socklab.report.ratio_text import ratio_text
from socklab.report.table import Tone, printable
from socklab.report.templating import render_template
from socklab.results.units import show_mean

SHOWN_RUNS = 400
_SHOWN_POINTS = 200
_WIDTH, _HEIGHT = 1000, 200
_LEAST_SPAN = math.log(1.3)  # so that a flat trend looks flat


class DatedReport(NamedTuple):
    started: str
    headline: str
    failed: bool
    file: str | None


@dataclass(frozen=True)
class _Trend:
    """One card. `line`, `levels` and `last` are SVG paths."""

    case: str
    metric: str
    latest: str
    verdict: str
    tone: Tone
    line: str
    levels: str
    last: str
    marks: list[tuple[int, Tone]]
    top: str
    bottom: str
    first_day: str
    last_day: str


def index_page(night: Assessment, reports: Sequence[DatedReport]) -> str:
    """One self-contained page. Within a scenario, the trends with a regression come first.

    An edge gets a card only if it has a change point.
    """
    own: dict[SeriesKey, list[ChangePoint]] = {}
    for point in reversed(night.points):
        own.setdefault(point.series.key, []).append(point)
    groups: dict[str, list[_Trend]] = {}
    for one in (one for one in night.watched if one.key in own or not one.key.edge):
        trend = _trend(one, own.get(one.key, []), night.definition.effect)
        groups.setdefault(printable(f"{one.key.scenario} ({one.key.hosts})"), []).append(trend)
    for trends in groups.values():
        trends.sort(key=lambda trend: trend.tone != "bad")
    settled = [point for point in night.points if not point.alarms]
    earlier = change_points_table("", settled[:_SHOWN_POINTS])
    if len(settled) > _SHOWN_POINTS:
        earlier.notes.append(f"socklab.change_points() lists {len(settled) - _SHOWN_POINTS} earlier ones.")
    return render_template(
        "index.html",
        night=night,
        groups=groups,
        basis=basis_notes([one.key.metric for one in night.watched]),
        earlier=earlier,
        reports=reports,
        box=f"0 0 {_WIDTH} {_HEIGHT}",
        height=_HEIGHT,
    )


def _trend(series: Series, points: list[ChangePoint], effect: float) -> _Trend:
    values, metric = series.values, series.key.metric
    start, end = max(0, len(values) - SHOWN_RUNS), len(values) - 1
    offset, logs = series.offset, series.logs[start:]
    low, high = min(logs), max(logs)
    span = max(high - low, _LEAST_SPAN)
    top = low + span if offset else (low + high + span) / 2

    def x(place: float) -> int:
        return round(_WIDTH * max(0, place - start) / (end - start)) if end else _WIDTH

    def y(value: float) -> int:
        return round(_HEIGHT * (top - math.log(value + offset)) / span)

    edges = [start, *(point.first for point in points if point.first > start), len(values)]
    levels = [f"M{x(a - 0.5)} {y(median(values[a:b]))}H{x(min(b - 0.5, end))}" for a, b in pairwise(edges)]
    verdict, tone = _verdict(series, points, effect)
    return _Trend(
        case=printable(series.title),
        metric=metric.title,
        latest=show_mean(values[-1], metric.unit),
        verdict=verdict,
        tone=tone,
        line="M" + " ".join(f"{x(place)} {y(values[place])}" for place in range(start, len(values))),
        levels="".join(levels),
        last=f"M{x(end)} {y(values[-1])}h0",
        marks=[(x(point.first - 0.5), tone_of(point)) for point in points if point.first > start],
        top=show_mean(math.exp(top) - offset, metric.unit),
        bottom=show_mean(min(values[start:]) if offset else math.exp(top - span), metric.unit),
        first_day=series.nights[start].started[:10],
        last_day=series.nights[end].started[:10],
    )


def _change(series: Series, before: float, after: float) -> str:
    return ratio_text(after / before, series.key.metric) if before else "up from zero"


def _verdict(series: Series, points: list[ChangePoint], effect: float) -> tuple[str, Tone]:
    """If the last run differs from those before it but is not yet a change point, it is inconclusive."""
    for point in reversed(points):
        if point.alarms or point.found_in_last_run:
            cause = f", with socklab {point.versions[1]}" if point.versions else ""
            return f"{verdict_of(point)}: {_change(series, point.before, point.after)}{cause}", tone_of(point)
    if series.latest != series.nights[-1]:
        return "no figure in the last run", "warn"
    level = series.values[points[-1].first if points else 0 : -1][-WINDOW:]
    if not level:
        return "first run", "quiet"
    before, last = median(level), series.values[-1]
    if differs(Interval.around(last - before, 0), effect * min(before, last)):
        old, new = (night.version for night in series.nights[-2:])
        cause = f", the first with socklab {new}" if old != new else ""
        return f"inconclusive: {_change(series, before, last)} in the last run{cause}", "warn"
    return f"no change since {points[-1].night.started[:10]}" if points else "no change", "quiet"
