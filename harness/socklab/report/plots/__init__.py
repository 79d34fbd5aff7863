"""Every kind of plot, by name. A kind is a function that draws on an `Axes` and returns its title."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from socklab.analysis.summary import CaseSummary, Summary
from socklab.errors import InputError, near_miss
from socklab.report.fields import by_workload
from socklab.report.plots import (
    canvas,
    captions,
    distributions,
    flames,
    flows,
    incasts,
    matrix,
    ratios,
    resources,
    stage_breakdown,
    sweeps,
    timelines,
)
from socklab.report.plots.canvas import NothingToDrawError, Request
from socklab.report.plots.encoding import encode, save
from socklab.report.plots.origins import origins
from socklab.report.plots.sheet import Layer, current_sheet, sheet_of
from socklab.store import StoredRun
from socklab.workloads import stored_workload


class Kind(NamedTuple):
    """`takes` names the options that the plot accepts, of "metric" and "x".

    A plot `of_edges` also gets the cases whose trials failed in some of their edges.
    """

    draw: Callable[[Request, Axes], str]
    takes: tuple[str, ...] = ()
    of_edges: bool = False


_MOST_TIMELINES = 8
_WIDTH = 6.4  # inches

#: By the name that a scenario's or a workload's `plots` gives.
KINDS: dict[str, Kind] = {
    "ratios": Kind(ratios.ratios, ("metric",)),
    "capacity": Kind(sweeps.capacity),
    "latency-vs-load": Kind(sweeps.latency_vs_load, ("metric",)),
    "cdf": Kind(distributions.cdf, ("metric",)),
    "tail": Kind(distributions.tail, ("metric",)),
    "histogram": Kind(distributions.histogram, ("metric",)),
    "stages": Kind(stage_breakdown.bars),
    "stage-histograms": Kind(stage_breakdown.histograms),
    "stage-tail": Kind(stage_breakdown.tail),
    "sweep": Kind(sweeps.sweep, ("metric", "x")),
    "rate-vs-work": Kind(sweeps.rate_vs_work, ("metric",)),
    "thread-shares": Kind(resources.thread_shares),
    "latency-over-time": Kind(timelines.latency_over_time),
    "throughput-over-time": Kind(timelines.throughput_over_time, ("metric",)),
    "throughput-vs-cpu": Kind(resources.throughput_vs_cpu, ("metric",)),
    "flame": Kind(flames.flame),
    "matrix": Kind(matrix.matrix, ("metric",), of_edges=True),
    "senders-over-time": Kind(incasts.senders_over_time, of_edges=True),
    "flows": Kind(flows.flows),
}


class Plot(Figure):
    """A figure that a notebook can show without pyplot and its global state."""

    def _repr_png_(self) -> bytes:
        return encode(self, "png", dpi=110)


def draw(
    summaries: Sequence[Summary],
    kind: str | None = None,
    ax: Axes | None = None,
    *,
    metric: str | None = None,
    x: str | None = None,
    cases: Sequence[str] | str | None = None,
) -> Figure:
    """One plot of these runs, and of those that the same plot on `ax` already shows.

    Without `ax` it gets a new figure, and without a kind it is the first that `run` would draw.
    """
    kind = _kind(kind, summaries[0], metric, x)
    layers = _layers(summaries, [cases] if isinstance(cases, str) else cases or [])
    figure = Plot(figsize=(_WIDTH, 4), layout="constrained") if ax is None else ax.figure.figure
    axes = figure.add_subplot() if ax is None else ax
    sheet = current_sheet(axes)
    if ax is None:
        sheet.borrowed = False
    # A run with nothing to show must neither vanish among the others nor harm what the axes hold.
    for layer in layers if len(layers) > 1 or sheet.layers else []:
        _paint(kind, [layer], Figure().add_subplot(), metric, x)
    if sheet.artists and sheet.plot != (kind, metric, x):
        sheet.keep()
    limits = (axes.get_xlim(), axes.get_ylim()) if sheet.kept_entries else None
    sheet.erase(axes)
    if sheet.layers and not sheet.kept_entries:
        canvas.reset_axes(axes)
    layers, before = _joined([*sheet.layers, *layers]), set(axes.get_children())
    heading = _paint(kind, layers, axes, metric, x)
    sheet.plot, sheet.layers = (kind, metric, x), layers
    sheet.artists = [artist for artist in axes.get_children() if artist not in before]
    if limits and not axes.yaxis_inverted():
        sheet.entries = [(handle, f"{text} ({metric or kind})") for handle, text in sheet.entries]
        for axis, old in zip((axes.xaxis, axes.yaxis), limits, strict=True):
            axis.set_view_interval(*old)  # it only widens
    captions.caption(axes, sheet, heading)
    if not sheet.borrowed:
        figure.set_size_inches(max(sheet.width, _WIDTH), sheet.height or _height(axes))
    return figure


def _kind(kind: str | None, summary: Summary, metric: str | None, x: str | None) -> str:
    if kind is None:
        kind = "sweep" if metric or x else _first_kind(summary)
    kind = kind.strip().lower().replace("_", "-")
    if kind not in KINDS:
        near = near_miss(kind, KINDS)
        hint = f"Did you mean {near}? " if near else ""
        raise InputError(f"There is no plot {kind!r}. {hint}The kinds are: {', '.join(KINDS)}.")
    for choice, value in (("metric", metric), ("x", x)):
        if value is not None and choice not in KINDS[kind].takes:
            raise InputError(f"The {kind} plot does not take --{choice}. Leave it out, or draw a sweep.")
    return kind


def _layers(summaries: Sequence[Summary], names: Sequence[str]) -> list[Layer]:
    """Each name must be that of a case in some run, and each run must have one of the cases."""
    layers = [Layer(summary, [] if names else summary.cases) for summary in summaries]
    for name in names:
        errors = []
        for summary, cases in layers:
            try:
                cases.append(summary.by_name[summary.run.case_name(name)])
            except InputError as error:
                errors.append(error)
        if len(errors) == len(layers):
            raise errors[0]
    if names and (empty := [summary for summary, cases in layers if not cases]):
        raise InputError(
            f"{empty[0].run.folder} has none of the chosen cases. Add one of its own with --case."
        )
    return layers


def _joined(layers: Sequence[Layer]) -> list[Layer]:
    """One layer for each run, with each of its cases once."""
    runs: dict[Path, Layer] = {}
    for summary, cases in layers:
        own = runs.setdefault(summary.run.folder.resolve(), Layer(summary, []))
        known = {case.name for case in own.cases}
        own.cases.extend(own.summary.by_name.get(c.name, c) for c in cases if c.name not in known)
    return list(runs.values())


def _paint(kind: str, layers: Sequence[Layer], ax: Axes, metric: str | None, x: str | None) -> str:
    """Draws the data and returns the heading. The runs take turns, so that a cut plot has them all."""
    summaries = [layer.summary for layer in layers]
    names = dict(zip(summaries, origins([summary.run for summary in summaries]), strict=True))
    columns = [
        [replace(case, origin=names[summary]) if names[summary] else case for case in cases]
        for summary, cases in layers
    ]
    chosen = [case for turn in zip_longest(*columns) for case in turn if case]
    drawn = [case for case in chosen if case.measured or (KINDS[kind].of_edges and case.has_figures)]
    request = Request(names, drawn, metric, x)
    try:
        if not request.cases:
            raise NothingToDrawError("a case with a measured trial")
        canvas.tidy(ax)
        heading = KINDS[kind].draw(request, ax)
    except NothingToDrawError as lack:
        folder = summaries[0].run.folder
        raise NothingToDrawError(f"The {kind} plot needs {lack}, which {folder} lacks.") from None
    said = any("degraded" in text for text in sheet_of(ax).remarks)
    if any(case.status != "ok" for case in request.cases) and not said:
        canvas.remark(ax, "Some trials were degraded or failed.")
    if absent := len(chosen) - len(request.cases):
        canvas.remark(ax, f"{absent} of {len(chosen)} cases could not be measured.")
    return heading


def figures(
    summary: Summary, every: bool = False, without: Sequence[str] = ()
) -> Iterator[tuple[str, Figure]]:
    """The plots of `_kinds` that have something to show, by name. Each workload gets its own."""
    groups = by_workload(summary.cases)
    for workload, cases in groups.items():
        for kind in (kind for kind in _kinds(summary, cases, every) if kind not in without):
            try:
                figure = draw(
                    [summary], kind, cases=[case.name for case in cases] if len(groups) > 1 else None
                )
            except NothingToDrawError:
                continue
            yield f"{kind}-{workload}" if len(groups) > 1 else kind, figure
            if not (every or summary.run.manifest.get("plots")):
                break


def _kinds(summary: Summary, cases: Sequence[CaseSummary], every: bool) -> list[str]:
    """The scenario's plots. With `every`, or if it names none, the workload's plots follow."""
    asked = [kind for kind in summary.run.manifest.get("plots") or [] if kind in KINDS]
    suited = list(stored_workload(cases[0].workload).plots)
    if any(case.setting("profile") for case in cases):
        suited.append("flame")
    if len(cases) > _MOST_TIMELINES:
        suited = [name for name in suited if not name.endswith("-over-time")]
    if "thread-shares" in suited and all(len(case.thread_shares()) < 2 for case in cases):
        suited.remove("thread-shares")
    if sum(bool(case.measured) for case in cases) < 2 or "rate-vs-work" in asked:
        suited = [name for name in suited if name != "sweep"]
    elif (
        "sweep" in suited and not summary.searches and sweeps.numeric_sweep([c for c in cases if c.measured])
    ):
        suited.insert(0, "sweep")
    if found := [summary.diagnoses[case.name] for case in cases if case.name in summary.diagnoses]:
        edges = ["matrix", "senders-over-time"]
        edges = edges[::-1] if all(len(each.network.receivers) == 1 for each in found) else edges
        suited = [*edges, *suited] if any(each.network.pattern for each in found) else [*suited, *edges]
    if any(case.name in summary.contests for case in cases):
        suited = ["flows", *(name for name in suited if not name.endswith("-over-time"))]
    return list(dict.fromkeys([*asked, *suited] if every or not asked else asked))


def _first_kind(summary: Summary) -> str:
    name = next((name for name, _ in figures(summary)), "sweep")
    return max((kind for kind in KINDS if name.startswith(kind)), key=len)


def save_default_plots(run: StoredRun) -> list[Path]:
    """Draws the scenario's `plots`, or the one that suits it best, into the run's folder."""
    return [save(figure, run.folder / f"{kind}.png") for kind, figure in figures(Summary(run))]


def is_wide(figure: Figure) -> bool:
    """Whether its text would be too small to read at the width of the other plots."""
    return figure.get_figwidth() > 1.25 * _WIDTH


def _height(ax: Axes) -> float:
    """The height in inches that the data, the rows of labels and the legend need."""
    legend = ax.get_legend()
    texts = [text.get_text() for text in legend.get_texts()] if legend else []
    legend_rows = math.ceil(len(texts) / captions.legend_columns(texts)) if texts else 0
    if not ax.yaxis_inverted():
        return 3.9 + 0.19 * legend_rows
    lines = max(1 + label.get_text().count("\n") for label in ax.get_yticklabels())
    return 1.5 + len(ax.get_yticks()) * (0.14 + 0.15 * lines) + 0.19 * legend_rows
