"""Plots of a delay's whole distribution, from each case's merged histogram."""

import math
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import NullLocator, PercentFormatter

from socklab.analysis.summary import CaseSummary
from socklab.errors import InputError
from socklab.report.plots import canvas
from socklab.report.plots.canvas import GREY, MOST_BARS, MOST_LINES, Request, first, style
from socklab.report.ratio_text import DELAYS
from socklab.results.histogram import Histogram

Named = Sequence[tuple[CaseSummary, Histogram]]
Numbers = npt.NDArray[np.float64]

_BINS = 140
_MOST_OVERLAID = 3
_TAIL_TICKS = {2: "p50", 10: "p90", 100: "p99", 10**3: "p99.9", 10**4: "p99.99", 10**5: "p99.999"}


def histogram(request: Request, ax: Axes) -> str:
    """A few cases are overlaid. More would hide each other, so each then gets a row."""
    noun, named = _histograms(request, ax, MOST_BARS)
    low, high = _body(named, ax)
    edges = np.geomspace(low, high, _BINS + 1)
    bins = [np.diff(share_below(one, edges)) for _, one in named]
    if len(named) > _MOST_OVERLAID:
        floors = np.arange(len(bins)) + 0.4
        outlines = [_outline(edges, shares, floor) for shares, floor in zip(bins, floors, strict=True)]
        colours = canvas.row_colours(ax, [case for case, _ in named])
        ax.add_collection(PolyCollection(outlines, color=colours, linewidth=0), autolim=False)
        ax.hlines(floors, low, high, color=GREY, linewidth=0.4)
        canvas.case_axis(ax, [case.title for case, _ in named])
        canvas.remark(ax, "Each row is scaled to its own peak.")
    else:
        entries = []
        for place, ((case, _), shares) in enumerate(zip(named, bins, strict=True)):
            ax.stairs(shares, edges, fill=True, color=style(ax, place)["color"], alpha=0.12)
            entries.append((ax.stairs(shares, edges, **style(ax, place)), case.title))
        ax.set_ylabel("share of messages in each bin")
        ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        canvas.legend(ax, entries)
    canvas.unit_axis(ax.xaxis, noun, "ns", [low, high], log=True)
    ax.set_xlim(low, high)
    return f"Distribution of the {noun}"


def _outline(edges: Numbers, shares: Numbers, floor: float) -> Numbers:
    """The corners of one row's histogram, from its first filled bin to its last. Rows count downwards."""
    filled = np.flatnonzero(shares)
    begin, end = filled[0], filled[-1] + 1
    tops = floor - 0.85 * shares[begin:end] / shares.max()
    return np.column_stack([edges[begin : end + 1].repeat(2), [floor, *tops.repeat(2), floor]])


def cdf(request: Request, ax: Axes) -> str:
    noun, named = _histograms(request, ax)
    low, high = _body(named, ax)
    entries = []
    for place, (case, one) in enumerate(named):
        values, shares = one.values_ns(), np.cumsum(one.counts) / one.count
        (line,) = ax.step([values[0], *values], [0, *shares], where="post", **style(ax, place))
        entries.append((line, case.title))
    canvas.unit_axis(ax.xaxis, noun, "ns", [low, high], log=True)
    ax.set(xlim=(low, high), ylim=(0, 1.02), ylabel="share of messages at or below")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    canvas.legend(ax, entries)
    return f"Cumulative distribution of the {noun}"


def tail(request: Request, ax: Axes) -> str:
    """x is 1/(1-p), so that each further nine is as wide as the last. A line ends where its samples do."""
    noun, named = _histograms(request, ax)
    entries, drawn = [], []
    for place, (case, one) in enumerate(named):
        rarities = np.geomspace(2, max(one.count, 2), 300)
        ranks = np.ceil(one.count * (1 - 1 / rarities) - 1e-6)
        values = one.values_ns()[np.searchsorted(np.cumsum(one.counts), ranks)]
        values[-1] = one.max_ns
        entries.append((ax.plot(rarities, values, **style(ax, place))[0], case.title))
        ax.plot(rarities[-1], one.max_ns, "o", color=style(ax, place)["color"], markersize=4)
        drawn += [values[0], one.max_ns]
    ax.set_xscale("log")
    most = max(one.count for _, one in named)
    ticks = _TAIL_TICKS | {10**n: f"{n} nines" for n in range(6, 1 + int(math.log10(most)))}
    shown = {rarity: text for rarity, text in ticks.items() if rarity <= max(most, 2)}
    ax.set_xticks(list(shown), list(shown.values()))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel("percentile")
    canvas.unit_axis(ax.yaxis, noun, "ns", [min(drawn), max(drawn)], log=True)
    canvas.remark(ax, "A dot is the slowest message of its case.")
    canvas.legend(ax, entries)
    return f"Tail of the {noun}"


def share_below(one: Histogram, edges: npt.NDArray[np.floating]) -> npt.NDArray[np.float64]:
    """Interpolates within buckets, because counting whole buckets into bins would draw false spikes."""
    low, high = one.bounds_ns()
    after = np.cumsum(one.counts)
    places, counts = np.column_stack([low, high + 1]), np.column_stack([after - one.counts, after])
    return np.asarray(np.interp(edges, places.ravel(), counts.ravel()) / one.count, dtype=np.float64)


def _histograms(request: Request, ax: Axes, most: int = MOST_LINES) -> tuple[str, Named]:
    delay = (request.metric or "rtt").strip().lower()
    if delay not in DELAYS:
        raise InputError(f"{delay!r} is not a delay with a distribution. Use one of: {', '.join(DELAYS)}.")
    noun = canvas.delay_name(delay)
    named = [(case, one) for case in request.cases if (one := case.histogram(delay)).count]
    return noun, first(ax, named, most, f"a measured {noun}")


def _body(named: Named, ax: Axes) -> tuple[float, float]:
    """The range that holds nearly everything. One stall would otherwise squeeze all the rest to a line."""
    low = max(1, min(one.min_ns for _, one in named))
    high = max(one.percentile_ns(99.5) or one.max_ns for _, one in named)
    if any(one.max_ns > high * 1.1 for _, one in named):
        canvas.remark(ax, "The axis ends at p99.5; the tail plot shows the rest.")
    return low / 1.1, max(high, low) * 1.1
