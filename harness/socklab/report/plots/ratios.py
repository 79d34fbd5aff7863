"""The plot of each case's ratio to its baseline, with the interval and the verdict of the tables."""

import math

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from socklab.analysis.ranking import rankings
from socklab.analysis.summary import of_run
from socklab.report.plots import canvas
from socklab.report.plots.canvas import GREY, Request, key, style
from socklab.report.ratio_chart import Mark, Span, axis_words, shown_rankings

#: The share of the axes that is kept free for the ratios in words.
_TEXT_ROOM = 0.26


def ratios(request: Request, ax: Axes) -> str:
    """x is the factor by which a case is better than its baseline, so right is better for every metric."""
    chosen = [request.chosen(request.cases[0].headline[0]).name] if request.metric else []
    found = {
        (summary.run, change.case, change.metric): (ranking, Mark.of(change))
        for summary in request.summaries
        for group in (rankings(summary, *chosen) if chosen else shown_rankings(summary))
        for ranking in group
        for change in ranking.changes
    }
    rows = [
        (case, *found[case.run, case.name, name])
        for name in dict.fromkeys(name for _, _, name in found)
        for case in request.cases
        if (case.run, case.name, name) in found
    ]
    rows = list(canvas.first(ax, rows, canvas.MOST_BARS, "a case that was compared with a baseline"))
    span = Span.of([mark for _, _, mark in rows])
    series: dict[str, int] = {}
    for row, (case, ranking, mark) in enumerate(rows):
        place = series.setdefault(of_run(case.origin, ranking.metric.title), len(series))
        colour = style(ax, place)["color"]
        low, at, high = (math.exp(min(span.high, max(span.low, x))) for x in (mark.low, mark.at, mark.high))
        ax.plot([low, high], [row, row], color=colour, linewidth=1.6)
        for end, arrow, runs_off in zip((low, high), "<>", span.runs_off(mark), strict=True):
            if runs_off:
                ax.plot(end, row, arrow, color=colour, ms=5, clip_on=False)
        ax.plot(at, row, "o", color=colour, mfc="white" if mark.change.verdict == "inconclusive" else colour)
        ax.text(1, row, mark.text, transform=ax.get_yaxis_transform(), ha="right", va="center", size="small")
    ax.axvline(1, color=GREY, linewidth=1)
    ax.set_xscale("log")
    ticks = span.ticks(28)
    ax.set_xticks([math.exp(at) for at, _ in ticks], [text for _, text in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(math.exp(span.low), math.exp(span.low + (span.high - span.low) / (1 - _TEXT_ROOM)))
    words = {axis_words(ranking.metric) for _, ranking, _ in rows}
    left, right = words.pop() if len(words) == 1 else ("worse", "better")
    ax.set_xlabel(f"← {left} than the baseline | {right} →")
    canvas.case_axis(ax, [case.title for case, _, _ in rows])
    entries: list[tuple[Artist, str]] = [
        (key(marker="o", color=style(ax, place)["color"]), name) for name, place in series.items()
    ]
    canvas.legend(ax, entries)
    canvas.remark(ax, "A line is a 95% interval. A hollow mark is inconclusive.")
    bases = {mark.change.against for _, _, mark in rows}
    return f"Against {canvas.label(bases.pop()) if len(bases) == 1 else 'the baseline of each case'}"
