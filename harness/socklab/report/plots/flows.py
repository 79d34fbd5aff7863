"""Each flow's rate, round trip and window over time, above the link's queue. A case has a column."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from socklab.analysis.flows.timeline import QUEUES, Floats, Timeline
from socklab.report.plots import canvas
from socklab.report.plots.canvas import GREY, Request, key, style
from socklab.report.plots.sheet import sheet_of
from socklab.results.units import show

_MOST_CASES = 4
_POINTS = 100  # a rate over less time shows little but single packets
_PANEL_INCHES, _FRAME_INCHES, _COLUMN_INCHES = 1.35, 1.6, 2.6
_GAP = 0.035  # between panels, as a share of the whole
_NO_QUEUE_NS = 1e6  # acknowledgements alone leave less
_QUEUE_LOOKS = {
    QUEUES["forward"]: {"color": GREY, "linestyle": "-", "linewidth": 1.1},
    QUEUES["reverse"]: {"color": GREY, "linestyle": ":", "linewidth": 1.3},
}


class _Panel(NamedTuple):
    name: str
    unit: str
    read: Callable[[Timeline, str], Floats]


def _rate(timeline: Timeline, label: str) -> Floats:
    if label not in timeline.flows:
        return np.full(len(timeline.begins_ns), np.nan)
    return np.where(timeline.filled(label), 8e9 * timeline.of(label, "bytes") / timeline.lengths_ns, np.nan)


def _round_trip(timeline: Timeline, label: str) -> Floats:
    """A probe's is measured, and a stream's is the kernel's estimate."""
    measured = timeline.of(label, "rtt_mean_ns")
    return measured if np.isfinite(measured).any() else timeline.of(label, "srtt_ns")


_PANELS = (
    _Panel("goodput", "bps", _rate),
    _Panel("round trip", "ns", _round_trip),
    _Panel("window", "bytes", lambda timeline, label: timeline.of(label, "cwnd_bytes")),
    _Panel("queue", "ns", lambda timeline, label: timeline.of(label, "queue_delay_ns")),
)


def flows(request: Request, ax: Axes) -> str:
    found = [(case, each) for case in request.cases if (each := case.summary.contests.get(case.name))]
    shown = canvas.first(ax, found, _MOST_CASES, "a case with a [[flow]]")
    timelines: list[Timeline] = [contest.timelines[contest.typical_trial] for _, contest in shown]
    labels = list(dict.fromkeys(label for timeline in timelines for label in timeline.flows))
    looks = {label: style(ax, place, linewidth=1.1) for place, label in enumerate(labels)}
    looks |= _QUEUE_LOOKS
    drawn = {panel: [_lines(panel, timeline) for timeline in timelines] for panel in _PANELS}
    drawn = {panel: columns for panel, columns in drawn.items() if any(columns)}
    if not drawn:
        raise canvas.NothingToDrawError("flows that were recorded over time")
    ax.set_axis_off()
    headed = len(request.cases) > 1 or len(shown[0][0].summary.cases) > 1
    top = 1 - 0.3 * headed / len(drawn)
    width, height = (1 + _GAP) / len(shown), (top + _GAP) / len(drawn)
    for row, (panel, columns) in enumerate(drawn.items()):
        greatest = max(float(y.max()) for lines in columns for _, y in lines.values())
        for column, (lines, timeline) in enumerate(zip(columns, timelines, strict=True)):
            own = ax.inset_axes(
                (column * width, top + _GAP - (row + 1) * height, width - _GAP, height - _GAP)
            )
            canvas.tidy(own)
            for label, (x, y) in lines.items():
                own.plot(x, y, **looks[label])
            if QUEUES["forward"] in lines:
                own.fill_between(*lines[QUEUES["forward"]], color=GREY, alpha=0.2, linewidth=0)
            canvas.unit_axis(own.xaxis, "time", "ns", [timeline.ends_ns[-1]])
            canvas.unit_axis(own.yaxis, panel.name, panel.unit, [greatest])
            own.set(xlim=(0, timeline.ends_ns[-1]), ylim=(0, 1.05 * greatest or 1))
            own.tick_params(labelsize="small", labelleft=not column, labelbottom=row == len(drawn) - 1)
            own.xaxis.label.set(visible=row == len(drawn) - 1, fontsize="small")
            own.yaxis.label.set(visible=not column, fontsize="small")
            if headed and not row:
                own.set_title(canvas.label(shown[column][0].title, 32), fontsize="small", loc="left")
    entries = [(key(**looks[label]), label) for label in labels]
    if any(QUEUES["reverse"] in lines for columns in drawn.values() for lines in columns):
        entries += [(key(**looks[label]), f"{direction} queue") for direction, label in QUEUES.items()]
    canvas.legend(ax, entries)
    sheet = sheet_of(ax)
    sheet.height = _FRAME_INCHES + _PANEL_INCHES * len(drawn) + 0.05 * len(labels)
    sheet.width = _COLUMN_INCHES * len(shown) + 1
    step = show(max(_joined(each) * float(each.lengths_ns[0]) for each in timelines), "ns", trim=True)
    several = any(len(contest.timelines) > 1 for _, contest in shown)
    canvas.remark(ax, "This is the round nearest to the mean. " * several + f"Each point covers {step}.")
    return "Each flow over time"


def _joined(timeline: Timeline) -> int:
    """How many intervals make a point."""
    return max(1, len(timeline.begins_ns) // _POINTS)


def _lines(panel: _Panel, timeline: Timeline) -> dict[str, tuple[Floats, Floats]]:
    """The points of each flow that has any, and of the link."""
    lines, middles = {}, timeline.begins_ns + timeline.lengths_ns / 2
    for label in (*timeline.flows, *QUEUES.values()):
        values = panel.read(timeline, label)
        known = np.flatnonzero(np.isfinite(values))
        if known.size and (label != QUEUES["reverse"] or values[known].max() > _NO_QUEUE_NS):
            _, points, counts = np.unique(known // _joined(timeline), return_inverse=True, return_counts=True)
            x, y = (np.bincount(points, each[known]) / counts for each in (middles, values))
            lines[label] = x, y
    return lines
