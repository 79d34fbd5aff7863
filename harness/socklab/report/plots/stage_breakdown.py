"""Plots of the stages of a round trip."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from socklab.analysis import stages
from socklab.analysis.stages import PARTS, SEND_LAG, TOTAL, UNSTAMPED, Breakdown
from socklab.analysis.summary import CaseSummary
from socklab.report.plots import canvas
from socklab.report.plots.canvas import COLOURS, GREY, MOST_BARS, Request, first, label, style
from socklab.report.plots.distributions import share_below
from socklab.report.stage_tables import part_name
from socklab.results.metrics import STAGES
from socklab.results.units import digits, scale_for, show

#: Blues on the sender, and warm colours on the receiver.
_LOOKS: dict[str, dict[str, Any]] = {
    SEND_LAG: {"color": "#444444"},
    "sender_tx": {"color": COLOURS[0]},
    "receiver_rx": {"color": COLOURS[4]},
    "receiver_app": {"color": COLOURS[3]},
    "receiver_tx": {"color": COLOURS[1]},
    "sender_rx": {"color": COLOURS[5]},
    "wire": {"color": COLOURS[2]},
    UNSTAMPED: {"color": "#CCCCCC", "hatch": "///"},
}
_DARK = (SEND_LAG, "sender_tx", "receiver_tx", "wire")
_WIDE_ENOUGH = 0.075
_BINS = 240
_MOST_OVERLAID = 4


def bars(request: Request, ax: Axes) -> str:
    split = _split(request, ax, MOST_BARS)
    figures = [stages.means(found.median) for _, found in split]
    longest = max(own[TOTAL] for own in figures)
    _stack(ax, figures, [show(own[TOTAL], "ns") for own in figures], longest, "ns")
    canvas.case_axis(ax, [case.title for case, _ in split])
    canvas.unit_axis(ax.xaxis, canvas.delay_name("rtt"), "ns", [longest])
    canvas.remark(ax, "Averaged over the round trips between p45 and p55 of each trial.")
    return "The median round trip, stage by stage"


def tail(request: Request, ax: Axes) -> str:
    """In shares, because one stall makes a tail so long that the median's bar would vanish."""
    split = [pair for pair in _split(request, ax, MOST_BARS // 2) if len(pair[1].slowest)]
    names, figures = [], []
    for case, found in first(ax, split, len(split), "a trial with 100 timestamped round trips"):
        names += [f"{label(case.title, 26)}\nmedian", "slowest 1%"]
        figures += [stages.means(found.median), stages.means(found.slowest)]
    shares = [{part: own[part] / own[TOTAL] for part in own} for own in figures]
    _stack(ax, shares, [show(own[TOTAL], "ns") for own in figures], 1, "ratio")
    canvas.case_axis(ax, names)
    ax.set_yticklabels(names)
    for row in range(2, len(names), 2):
        ax.axhline(row - 0.5, color=GREY, linewidth=0.4)
    ax.set_xticks(np.linspace(0, 1, 6))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("share of the round trip")
    return "Each stage's share of the median and of the tail"


def histograms(request: Request, ax: Axes) -> str:
    """A row for each stage, on one axis of time, with the cases over each other."""
    timestamped = [case for case in request.cases if case.histogram("stage_receiver_app").count]
    cases = first(ax, timestamped, _MOST_OVERLAID, "a case with timestamps = true")
    found = {
        (row, place): one
        for row, stage in enumerate(STAGES)
        for place, case in enumerate(cases)
        if (one := case.histogram(f"stage_{stage}")).count
    }
    low = max(1, min(one.min_ns for one in found.values())) / 1.1
    high = max(low, *(one.percentile_ns(95) or one.max_ns for one in found.values())) * 1.2
    edges = np.geomspace(low, high, _BINS + 1)
    lines: dict[int, Artist] = {}
    for (row, place), one in found.items():
        shares = np.diff(share_below(one, edges))
        base = row + 0.45  # rows count downwards
        tops = base - 0.85 * shares / (shares.max() or 1)
        ax.stairs(tops, edges, baseline=base, fill=True, color=style(ax, place)["color"], alpha=0.2)
        lines[place] = ax.stairs(
            np.where(shares > 0, tops, np.nan), edges, baseline=None, **style(ax, place, linewidth=1)
        )
    for row in range(len(STAGES)):
        ax.axhline(row + 0.45, color=GREY, linewidth=0.4)
    canvas.case_axis(ax, STAGES)
    ax.set_yticklabels([f"{part_name(stage)}\n{_place(stage, cases[0])}" for stage in STAGES])
    ax.set_ylim(len(STAGES) - 0.45, -0.55)
    canvas.unit_axis(ax.xaxis, "time in the stage", "ns", [low, high], log=True)
    ax.set_xlim(low, high)
    canvas.legend(ax, [(line, cases[place].title) for place, line in sorted(lines.items())])
    canvas.remark(ax, "The axis ends at p95. Each curve is scaled to its own peak.")
    return "Distribution of each stage"


def _place(stage: str, case: CaseSummary) -> str:
    host = case.setting(f"{stage.partition('_')[0]}_host")
    return label(f"on {host}") if host else "both ways"


def _split(request: Request, ax: Axes, most: int) -> Sequence[tuple[CaseSummary, Breakdown]]:
    split = [(case, found) for case in request.cases if (found := case.stages)]
    return first(ax, split, most, "the raw samples of a case with timestamps = true")


def _stack(
    ax: Axes, figures: Sequence[Mapping[str, float]], totals: Sequence[str], longest: float, unit: str
) -> None:
    rows, lefts = np.arange(len(figures)), np.zeros(len(figures))
    entries = []
    for part in PARTS:
        widths = np.array([own[part] for own in figures])
        if not widths.any():
            continue
        drawn = ax.barh(rows, widths, 0.7, lefts, edgecolor="white", linewidth=0.5, **_LOOKS[part])
        entries.append((drawn[0], part_name(part)))
        for row in np.flatnonzero(widths > _WIDE_ENOUGH * longest).tolist():
            text = f"{widths[row]:.0%}" if unit == "ratio" else _bare(widths[row], longest)
            colour = "white" if part in _DARK else "black"
            middle = lefts[row] + widths[row] / 2
            ax.text(middle, row, text, ha="center", va="center", fontsize="x-small", color=colour)
        lefts = lefts + widths
    for row, total in enumerate(totals):
        ax.text(lefts[row] + longest / 100, row, total, va="center", fontsize="small")
    ax.set_xlim(0, longest * 1.14)
    canvas.legend(ax, entries)


def _bare(value_ns: float, longest_ns: float) -> str:
    """In the unit of the axis."""
    return digits(value_ns / scale_for([longest_ns], "ns").divisor)
