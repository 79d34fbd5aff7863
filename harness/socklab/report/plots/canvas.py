"""What every plot shares: the request, colours, axes with units, and labels that stay text."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import (
    AutoLocator,
    Formatter,
    Locator,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    NullLocator,
)

from socklab.analysis.summary import ORIGIN_JOINT, CaseSummary, Summary
from socklab.errors import InputError
from socklab.report.plots.sheet import sheet_of
from socklab.report.table import printable
from socklab.report.wording import shortened
from socklab.results.metrics import METRICS, Metric, metric
from socklab.results.units import Scale, scale_for

#: Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#666666"
#: More lines than this cannot be told apart, and more bars cannot be labelled.
MOST_LINES = 14
MOST_BARS = 40

_MARKERS = "osD^vPX"
_LONGEST_LABEL = 60
_NARROW_INCHES = 4.5


class NothingToDrawError(InputError):
    """The run lacks what this kind of plot shows."""


@dataclass(frozen=True)
class Request:
    """The measured cases to draw, and the user's choice of metric and x axis, if any."""

    summaries: Mapping[Summary, str]
    """Each run, with what tells it from the others."""
    cases: Sequence[CaseSummary]
    metric: str | None = None
    x: str | None = None

    def chosen(self, otherwise: Metric) -> Metric:
        """The metric that was asked for, which may be that of a client in one of the runs."""
        declared = [each for summary in self.summaries for each in summary.run.client_metrics]
        return metric(self.metric, declared) if self.metric else otherwise


def one_workload(request: Request, ax: Axes) -> Sequence[CaseSummary]:
    """The cases of the first workload, unless a metric was named: calls and bytes cannot share an axis."""
    workload = request.cases[0].workload
    cases = [case for case in request.cases if request.metric or case.workload == workload]
    if len(cases) < len(request.cases):
        remark(ax, f"Only the {workload} cases are shown; choose others with --case.")
    return cases


def style(ax: Axes, place: int, **changes: Any) -> dict[str, Any]:
    """A line's colour and, once the colours are used up, its dash pattern."""
    sheet = sheet_of(ax)
    sheet.next_colour = max(sheet.next_colour, sheet.first_colour + place + 1)
    turn, colour = divmod(sheet.first_colour + place, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": ("-", "--", ":")[turn % 3], "linewidth": 1.6} | changes


def marker(place: int) -> str:
    return _MARKERS[place % len(_MARKERS)]


def label(text: str, width: int = 0) -> str:
    """Text that matplotlib shows as it is: it would read `$x$` as mathematics and hide `_x` from a legend."""
    parts = printable(text).split(ORIGIN_JOINT, 1)
    text = ORIGIN_JOINT.join(shortened(part, _LONGEST_LABEL) for part in parts)
    text = textwrap.fill(text, width, break_on_hyphens=False) if width else text
    return " " * text.startswith("_") + text.replace("$", r"\$")


def first(ax: Axes, items: Sequence[Any], most: int, needs: str) -> Sequence[Any]:
    """At most `most` items, with a remark if there are more. `needs` says what is missing if none."""
    if not items:
        raise NothingToDrawError(needs)
    if len(items) > most:
        remark(ax, f"The first {most} of {len(items)} are shown; choose others with --case.")
    return items[:most]


def remark(ax: Axes, text: str) -> None:
    """Adds a line of small print."""
    sheet_of(ax).remarks.append(text)


def tidy(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E3E3E3", linewidth=0.7)
    ax.set_axisbelow(True)


def reset_axes(ax: Axes) -> None:
    """Before a plot is drawn again with more cases, which can turn its lines into rows or back."""
    for axis, set_scale in ((ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale)):
        ticks = axis.get_major_formatter()
        set_scale("linear")
        if isinstance(ticks, _Ticks):
            axis.set_major_formatter(ticks)  # it keeps the unit for axes that share these ticks
    ax.yaxis.set_inverted(False)
    ax.relim()
    ax.autoscale()


def row_colours(ax: Axes, cases: Sequence[CaseSummary]) -> list[str]:
    """The colour of each case's row: one for each run, with a legend if there are several."""
    runs = dict.fromkeys(case.origin for case in cases)
    colours = {origin: style(ax, place)["color"] for place, origin in enumerate(runs)}
    legend(ax, [(key(marker="s", color=colour), origin) for origin, colour in colours.items() if origin])
    return [colours[case.origin] for case in cases]


def quantity(of: Metric) -> str:
    """A metric's title for an axis. The axis adds the unit, so the title of a rate loses its own."""
    return re.sub(r"( a second| per second|/s)$", "", of.title)


def delay_name(delay: str) -> str:
    """The title of a whole distribution, such as "round trip" for "rtt"."""
    return METRICS[f"{delay}_p50"].title.removesuffix(" p50")


def unit_axis(axis: Axis, name: str, unit: str, values: Iterable[float | None], log: bool = False) -> None:
    """Data stay in their stored unit; the ticks and the label show one that suits their size."""
    known = [value for value in values if value is not None]
    ends = [value for value in known if value > 0] or [0]
    scale = scale_for([math.sqrt(min(ends) * max(ends))] if log else [max(ends)], unit)
    earlier = axis.get_major_formatter()
    if isinstance(earlier, _Ticks) and earlier.unit == unit:
        scale = earlier.scale  # axes that share ticks must not name different units
    symbol = {"/s": "per second", "k/s": "thousands per second", "M/s": "millions per second"}
    axis.set_label_text(f"{name} ({symbol.get(scale.symbol, scale.symbol)})" if scale.symbol else name)
    if log:
        (axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale)("log")
        axis.set_major_locator(_log_ticks(axis, known))
        axis.set_minor_formatter(NullFormatter())
    if unit == "bytes":
        plain = _log_ticks(axis, known) if log else AutoLocator()
        axis.set_major_locator(_ScaledLocator(plain, scale.divisor))
    axis.set_major_formatter(_Ticks(unit, scale))


def _log_ticks(axis: Axis, values: list[float]) -> LogLocator | MaxNLocator:
    positive = [value for value in values if value > 0] or [1.0]
    span = max(positive) / min(positive)
    if span < 4:
        return MaxNLocator(6, steps=[1, 2, 5, 10])
    ax = axis.axes
    if axis is ax.xaxis:  # where labels stand side by side
        span *= 6 if ax.bbox.width < _NARROW_INCHES * ax.figure.dpi else 1
        steps = {15: (1, 2, 3, 5, 7), 180: (1, 2, 5), 1800: (1, 3)}
        return LogLocator(subs=next((own for most, own in steps.items() if span < most), (1,)), numticks=20)
    return LogLocator(subs=(1, 2, 3, 5, 7) if span < 15 else (1, 2, 5) if span < 2000 else (1,), numticks=20)


class _ScaledLocator(Locator):
    """Puts ticks at round numbers of KiB or MiB, which are not round numbers of bytes."""

    def __init__(self, plain: Locator, divisor: float) -> None:
        self.plain, self.divisor = plain, divisor

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        self.plain.set_axis(self.axis)
        low, high = (bound / self.divisor for bound in self.axis.get_view_interval())
        return [tick * self.divisor for tick in self.plain.tick_values(low, high)]

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        self.plain.set_axis(self.axis)
        return self.plain.nonsingular(v0, v1)


class _Ticks(Formatter):
    def __init__(self, unit: str, scale: Scale) -> None:
        self.unit, self.scale = unit, scale

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x / self.scale.divisor:,.9f}".rstrip("0").rstrip(".")


def wide(values: Iterable[float | None]) -> bool:
    """Whether these are positive, and so far apart that only a log axis shows them all."""
    known = [value for value in values if value is not None]
    return bool(known) and min(known) > 0 and max(known) / min(known) > 12


def case_axis(ax: Axes, names: Sequence[str]) -> None:
    """A row for each case, the first on top."""
    if sheet_of(ax).layers:
        ax.set_ylabel("")  # the plot may have had lines before a further run joined it
    ax.set_yticks(range(len(names)), [label(name, 26) for name in names], fontsize="small")
    ax.yaxis.set_minor_locator(NullLocator())
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.grid(False, axis="y")
    ax.tick_params(axis="y", length=0)


def key(**look: Any) -> Line2D:
    """A legend entry that stands for a way of drawing, not for a case."""
    look = {"color": GREY, "linestyle": "none"} | look
    return Line2D([], [], **look)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    sheet_of(ax).entries = list(entries)
