"""Plots of a figure across cases. A mark is the table's figure, and the faint dots are its trials."""

import dataclasses
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from socklab.analysis.summary import CaseSummary, of_run
from socklab.errors import InputError
from socklab.report.plots import canvas
from socklab.report.plots.canvas import COLOURS, NothingToDrawError, Request, first, key, marker, style
from socklab.report.study_questions import leading_metric
from socklab.report.wording import capital
from socklab.results.metrics import METRICS, Metric
from socklab.results.units import known, scale_for, show
from socklab.scenario.stored_keys import setting_unit

Lines = Sequence[tuple[str, list[CaseSummary]]]

#: The settings whose keys say too little on an axis.
_AXIS_NAMES = {
    "rate": "offered rate",
    "size": "message size",
    "work_ns": "work for each message",
    "depth": "messages in flight on each flow",
    "link_rtt_ns": "round-trip time of the link",
}
_MOST_VECTOR_DOTS = 1000
_TRIALS = "Faint dots are single trials."
_HOLLOW = "A hollow mark is a case with degraded or failed trials."


def sweep(request: Request, ax: Axes) -> str:
    """Lines where a number was swept, and otherwise a row for each case."""
    chosen = request.chosen(leading_metric(request.cases[0]))
    cases = [case for case in canvas.one_workload(request, ax) if case.figure(chosen.column) is not None]
    if not cases:
        raise NothingToDrawError(f"a measured {chosen.name}")
    x = _column(request.x, cases) if request.x else numeric_sweep(cases)
    if x is None:
        _rows(ax, cases, chosen)
        return f"{capital(chosen.title)} by case"
    entries = _curves(ax, _lines(ax, cases, x), x, [chosen], trials=True)
    _axes(ax, cases, x, [chosen], canvas.quantity(chosen))
    canvas.remark(ax, _TRIALS)
    canvas.legend(ax, entries)
    return f"{capital(chosen.title)} against {_axis_name(x)}"


def rate_vs_work(request: Request, ax: Axes) -> str:
    for x in ("receiver_work_ns", "work_ns", "backend_work_ns"):
        if len({case.setting(x) for case in request.cases} - {None}) > 1:
            return sweep(dataclasses.replace(request, metric=request.metric or "messages_per_s", x=x), ax)
    raise NothingToDrawError("cases that differ in work")


def latency_vs_load(request: Request, ax: Axes) -> str:
    chosen = [request.chosen(METRICS["rtt_p99"]), *([] if request.metric else [METRICS["rtt_p50"]])]
    cases = [c for c in request.cases if c.setting("rate") and c.figure(chosen[-1].column) is not None]
    if len({case.setting("rate") for case in cases}) < 2:
        raise NothingToDrawError("latency measured at two rates or more")
    entries = _curves(ax, _lines(ax, cases, "rate"), "rate", chosen, trials=False)
    _axes(
        ax, cases, "rate", chosen, canvas.quantity(chosen[0]) if request.metric else canvas.delay_name("rtt")
    )
    if not request.metric:
        entries += [(key(linestyle="-"), "p99"), (key(linestyle=":"), "p50")]
    canvas.legend(ax, entries)
    return "Latency against offered load"


def capacity(request: Request, ax: Axes) -> str:
    named = [
        (of_run(origin, search["case"]), search)
        for summary, origin in request.summaries.items()
        for search in summary.searches
        if search.get("steps")
    ]
    names, searches = zip(*first(ax, named, canvas.MOST_BARS, "a search for capacity"), strict=True)
    met: dict[str, Any] = {"marker": "o", "color": COLOURS[0], "linestyle": "none"}
    missed: dict[str, Any] = {"marker": "x", "color": COLOURS[1], "linestyle": "none"}
    for row, search in enumerate(searches):
        for step in search["steps"]:
            ax.plot(step["rate"], row, **(met if step["passed"] else missed))
        if found := search.get("capacity_per_s"):
            offset: dict[str, Any] = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center"}
            ax.annotate(show(found, "per_s"), (found, row), **offset)
    rates = [step["rate"] for search in searches for step in search["steps"]]
    canvas.unit_axis(ax.xaxis, "offered rate", "per_s", rates, log=True)
    canvas.case_axis(ax, names)
    ax.margins(x=0.12)
    canvas.legend(ax, [(key(**met), "met the budget"), (key(**missed), "broke the budget")])
    return "Search for capacity"


def numeric_sweep(cases: Sequence[CaseSummary]) -> str | None:
    """The swept setting with the most values, among those that are numbers in every case."""
    counts = {
        column: len({case.setting(column) for case in cases})
        for column in dict.fromkeys(column for case in cases for column in case.swept)
        if all(_is_number(case.setting(column)) for case in cases)
    }
    best = max(counts, key=counts.__getitem__, default=None)
    return best if best and counts[best] > 1 else None


def _is_number(value: Any) -> bool:
    return known(value) and not isinstance(value, bool)


def _column(setting: str, cases: Sequence[CaseSummary]) -> str:
    written = setting.strip().replace(".", "_")
    stem = written.lower()
    for column in (written, stem, f"{stem}_ns", f"{stem}_bps"):
        if all(_is_number(case.setting(column)) for case in cases):
            return column
    swept = ", ".join(dict.fromkeys(_setting_name(column) for case in cases for column in case.swept))
    raise InputError(f"{setting!r} is not a number in every case. This run sweeps: {swept or 'nothing'}.")


def _setting_name(column: str) -> str:
    return column.removesuffix("_ns").removesuffix("_bps").replace("_", " ")


def _axis_name(column: str) -> str:
    return _AXIS_NAMES.get(column) or _setting_name(column)


def _lines(ax: Axes, cases: Sequence[CaseSummary], x: str) -> Lines:
    """Cases that differ in `x` alone are one line, named by what they share."""
    lines: dict[str, list[CaseSummary]] = {}
    for case in sorted(cases, key=lambda case: case.setting(x)):
        lines.setdefault(_without(case, x), []).append(case)
    order = dict.fromkeys(_without(case, x) for case in cases)
    return first(ax, [(name, lines[name]) for name in order], canvas.MOST_LINES, "a measured case")


def _without(case: CaseSummary, x: str) -> str:
    """A case's name is its label and then `key=value` pairs, whose values may hold spaces."""
    kept, skipping = [case.label] if case.label else [], False
    for word in case.name.removeprefix(case.label or "").split():
        if "=" in word:
            skipping = word.partition("=")[0].replace(".", " ").replace("_", " ") == _setting_name(x)
        kept += [] if skipping else [word]
    return of_run(case.origin, " ".join(kept))


def _curves(ax: Axes, lines: Lines, x: str, metrics: list[Metric], trials: bool) -> list[tuple[Artist, str]]:
    entries: list[tuple[Artist, str]] = []
    for place, (name, cases) in enumerate(lines):
        colour = style(ax, place)["color"]
        for rank, one in enumerate(metrics):
            figures = {case: y for case in cases if (y := case.figure(one.column)) is not None}
            look = style(ax, place, marker=marker(place), ms=5, **({"linestyle": ":"} if rank else {}))
            (line,) = ax.plot([case.setting(x) for case in figures], list(figures.values()), **look)
            entries += [(line, name)] if name and not rank else []
            if flawed := [(case.setting(x), y) for case, y in figures.items() if case.status != "ok"]:
                ax.plot(*zip(*flawed, strict=True), marker(place), ms=6, color=colour, mfc="white")
            if trials and (dots := [(c.setting(x), y) for c in figures for y in c.values(one.column)]):
                many = len(dots) > _MOST_VECTOR_DOTS
                ax.plot(*zip(*dots, strict=True), ".", color=colour, alpha=0.3, ms=4, rasterized=many)
    if any(case.status != "ok" for _, cases in lines for case in cases):
        canvas.remark(ax, _HOLLOW)
    return entries


def _axes(ax: Axes, cases: Sequence[CaseSummary], x: str, metrics: list[Metric], name: str) -> None:
    ys = [y for case in cases for one in metrics for y in case.values(one.column)]
    log = canvas.wide(case.figure(one.column) for case in cases for one in metrics)
    canvas.unit_axis(ax.yaxis, name, metrics[0].unit, ys, log)
    if not log:
        ax.set_ylim(bottom=0)
    xs, unit = sorted({case.setting(x) for case in cases}), setting_unit(x)
    x_name = _axis_name(x)
    positive = [value for value in xs if value > 0]
    if len(positive) < len(xs) and canvas.wide(positive):
        ax.set_xscale("symlog", linthresh=positive[0], linscale=0.4)
    canvas.unit_axis(ax.xaxis, x_name, unit, xs, canvas.wide(xs))
    places = ax.xaxis.get_transform().transform(xs)
    if all(b - a > (places[-1] - places[0]) / 9 for a, b in pairwise(places)):  # room to label each
        scale = None if unit != "ns" else scale_for(xs, unit)
        ax.set_xticks(xs, [show(value, unit, scale, trim=True) for value in xs])
        ax.xaxis.set_minor_locator(NullLocator())
        ax.set_xlabel(x_name)


def _rows(ax: Axes, cases: Sequence[CaseSummary], chosen: Metric) -> None:
    cases = first(ax, cases, canvas.MOST_BARS, "a measured case")
    figures = [case.figure(chosen.column) or 0 for case in cases]
    log = canvas.wide(figures)
    colours = canvas.row_colours(ax, cases)
    for colour in dict.fromkeys(colours):
        own = [row for row in range(len(cases)) if colours[row] == colour]
        dots = [(value, row) for row in own for value in cases[row].values(chosen.column)]
        ax.plot([value for value, _ in dots], [row for _, row in dots], ".", color=colour, alpha=0.3)
        for ok, fill in ((True, colour), (False, "white")):
            if rows := [row for row in own if (cases[row].status == "ok") is ok]:
                ax.plot([figures[row] for row in rows], rows, "D", color=colour, mfc=fill, ms=6)
    edge = ax.get_yaxis_transform()
    for row, value in enumerate(figures):
        ax.text(1, row, show(value, chosen.unit), transform=edge, ha="right", va="center", size="small")
    canvas.unit_axis(ax.xaxis, canvas.quantity(chosen), chosen.unit, figures, log)
    ax.margins(x=0.3)
    if not log:
        ax.set_xlim(0, 1.3 * max(*figures, *(v for c in cases for v in c.values(chosen.column)), 1e-9))
    canvas.case_axis(ax, [case.title for case in cases])
    canvas.remark(ax, _TRIALS)
    if any(case.status != "ok" for case in cases):
        canvas.remark(ax, _HOLLOW)
