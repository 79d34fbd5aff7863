"""Plots over time. A case's trials are laid end to end, with a break between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from socklab.errors import InputError
from socklab.report.plots import canvas
from socklab.report.plots.canvas import NothingToDrawError, Request, key, style
from socklab.report.wording import capital
from socklab.results.metrics import METRICS
from socklab.results.units import show
from socklab.workloads import stored_workload

if TYPE_CHECKING:
    import pandas as pd  # it is slow to load, and the other plots do without it

Timelines = Sequence[tuple[str, "pd.DataFrame"]]
Entries = list[tuple[Artist, str]]
Read = Callable[["pd.DataFrame"], "pd.Series[float]"]

_POINTS, _FEWEST_POINTS = 360, 50  # of all lines together, and of each


class _Quantity(NamedTuple):
    """What can be drawn over time, and how it is computed from the intervals of a series."""

    name: str
    unit: str
    read: Read


def _of_metric(name: str, read: Read) -> _Quantity:
    return _Quantity(canvas.quantity(METRICS[name]), METRICS[name].unit, read)


_QUANTITIES = {
    "goodput": _of_metric("goodput", lambda s: 8e9 * s["bytes"] / s["interval_ns"]),
    "messages_per_s": _of_metric("messages_per_s", lambda s: 1e9 * s["all_messages"] / s["interval_ns"]),
    "retransmits": _Quantity("retransmits", "per_s", lambda s: 1e9 * s["retransmits"] / s["interval_ns"]),
    "cwnd": _Quantity("congestion window", "bytes", lambda s: s["cwnd_bytes"]),
    "srtt": _Quantity("smoothed RTT", "ns", lambda s: s["srtt_ns"]),
}


def latency_over_time(request: Request, ax: Axes) -> str:
    timelines = _timelines(request, ax, lambda series: series["rtt_mean_ns"], "round trips over time")
    entries = _lines(ax, timelines)
    for place, (_, series) in enumerate(timelines):
        colour = style(ax, place)["color"]
        ax.plot(series["x"], series["rtt_max_ns"], ".", color=colour, ms=2.5, alpha=0.45, rasterized=True)
    least, most = min(s["y"].min() for _, s in timelines), max(s["rtt_max_ns"].max() for _, s in timelines)
    canvas.unit_axis(ax.yaxis, canvas.delay_name("rtt"), "ns", [least, most], log=True)
    canvas.legend(ax, [*entries, (key(linestyle="-"), "mean"), (key(marker="."), "slowest")])
    return "Round trip over time"


def throughput_over_time(request: Request, ax: Axes) -> str:
    name = (request.metric or stored_workload(request.cases[0].workload).throughput).strip().lower()
    if name not in _QUANTITIES and not request.metric:
        raise NothingToDrawError(f"{name} over time")
    if name not in _QUANTITIES:
        raise InputError(f"{name!r} is not recorded over time. Use one of: {', '.join(_QUANTITIES)}.")
    noun, unit, read = _QUANTITIES[name]
    timelines = _timelines(
        replace(request, cases=canvas.one_workload(request, ax)), ax, read, f"{noun} over time"
    )
    entries = _lines(ax, timelines)
    canvas.unit_axis(ax.yaxis, noun, unit, [series["y"].max() for _, series in timelines])
    ax.set_ylim(bottom=0)
    canvas.legend(ax, entries)
    return f"{capital(noun)} over time"


def _with_warm_up(series: pd.DataFrame) -> pd.DataFrame:
    """Queued warm-up traffic takes its share of the path, and a rate without it would seem to ramp up."""
    if "warmup_bytes" not in series or not series["bytes"].sum():
        return series.assign(all_messages=series.get("messages"))
    warm = series["warmup_bytes"].fillna(0)
    messages = warm * series["messages"].sum() / series["bytes"].sum()
    return series.assign(bytes=series["bytes"] + warm, all_messages=series["messages"] + messages)


def _timelines(request: Request, ax: Axes, read: Read, needs: str) -> Timelines:
    optional = ["rtt_mean_ns", "rtt_max_ns", "retransmits", "cwnd_bytes", "srtt_ns"]
    found = []
    if not (cases := [case for case in request.cases if case.name not in case.summary.contests]):
        raise NothingToDrawError("a case without a [[flow]] (the plot `flows` draws those)")
    if len(cases) < len(request.cases):
        canvas.remark(ax, "The cases with flows are in the plot `flows`.")
    for case in cases:
        name, series = case.title, case.run.series(case.name)
        if "bytes_sent" in series and series["bytes_sent"].notna().any():  # this side saw no arrivals
            name = f"sent, not received: {name}"
            series = series.assign(bytes=series["bytes_sent"], messages=series["sent"])
        series = _with_warm_up(series).reindex(
            columns=["trial", "time_ns", "interval_ns", "messages", "all_messages", "bytes", *optional]
        )
        series = _coarsened(
            series[series["interval_ns"] > 0], max(_FEWEST_POINTS, _POINTS // len(request.cases))
        )
        ends = (series["time_ns"] + series["interval_ns"]).groupby(series["trial"]).max()
        begins = series["trial"].map(ends.cumsum() - ends)
        series = series.assign(x=begins + series["time_ns"] + series["interval_ns"] / 2, y=read(series))
        # An interval without a value, such as one between two replies, would break the line.
        if len(series := series[series["y"].notna()]):
            found.append((name, series))
    return canvas.first(ax, found, canvas.MOST_LINES, needs)


def _coarsened(series: pd.DataFrame, points: int) -> pd.DataFrame:
    """Joins neighbouring intervals of a trial, where there are more than a line can show."""
    if len(series) <= points:
        return series
    # Each trial is divided evenly, because a short remainder at its end would be drawn as a spike.
    trials = series.groupby("trial")
    lengths = trials["trial"].transform("size")
    parts = (lengths // math.ceil(len(series) / points)).clip(lower=1)
    steps = (trials.cumcount() * parts // lengths).rename("step")
    groups = series.assign(total_ns=series["rtt_mean_ns"] * series["messages"]).groupby(["trial", steps])
    joined = groups[["interval_ns", "messages", "all_messages", "bytes", "retransmits", "total_ns"]].sum(
        min_count=1
    )
    return (
        joined.assign(
            time_ns=groups["time_ns"].min(),
            rtt_mean_ns=joined["total_ns"] / joined["messages"],
            rtt_max_ns=groups["rtt_max_ns"].max(),
            cwnd_bytes=groups["cwnd_bytes"].mean(),
            srtt_ns=groups["srtt_ns"].mean(),
        )
        .reset_index("trial")
        .reset_index(drop=True)
    )


def _lines(ax: Axes, timelines: Timelines) -> Entries:
    entries: Entries = []
    for place, (name, series) in enumerate(timelines):
        breaks = np.flatnonzero(np.diff(series["trial"])) + 1
        x, y = (np.insert(series[column].to_numpy(dtype=float), breaks, np.nan) for column in "xy")
        look = style(ax, place, linewidth=1.2, marker="." if len(series) <= 3 * (len(breaks) + 1) else "")
        entries.append((ax.plot(x, y, **look)[0], name))
    canvas.unit_axis(ax.xaxis, "measured time", "ns", [max(series["x"].max() for _, series in timelines)])
    ax.set_xlim(left=0)
    step = show(max(series["interval_ns"].median() for _, series in timelines), "ns", trim=True)
    several = any(series["trial"].nunique() > 1 for _, series in timelines)
    canvas.remark(
        ax, f"Each point covers about {step}." + " A case's trials are drawn one after another." * several
    )
    return entries
