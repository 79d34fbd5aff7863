"""What each sender of an incast delivered over time."""

import numpy as np
from matplotlib.axes import Axes

from socklab.analysis.edges.network import Link, Network
from socklab.analysis.edges.sharing import sharing
from socklab.report.plots import canvas
from socklab.report.plots.canvas import NothingToDrawError, Request, style
from socklab.report.wording import quoted
from socklab.results.trial import cell
from socklab.results.units import digits

_MOST_NAMED = 21  # so many lines differ in colour or dashes


def senders_over_time(request: Request, ax: Axes) -> str:
    """Of all the incasts that were asked for, the least fair."""
    incasts = [
        (case, found.network, links)
        for case in request.cases
        if (found := case.summary.diagnoses.get(case.name))
        for receiver in found.network.receivers
        if len(links := _with_series(found.network, receiver)) > 1
    ]
    if not incasts:
        raise NothingToDrawError("several senders on different hosts with one receiver")
    shares = [sharing(network, links) for _, network, links in incasts]
    least = min(range(len(incasts)), key=lambda place: share.fairness if (share := shares[place]) else 1)
    (case, network, links), share = incasts[least], shares[least]
    if len(incasts) > 1:
        canvas.remark(
            ax, f"This is the least fair of {len(incasts):,} incasts, in {canvas.label(quoted(case.title))}."
        )
    lengths: dict[int, int] = {}
    for row in (row for link in links for row in network.trials[link] if cell(row, "series_bytes")):
        length = len(cell(row, "series_bytes")) * cell(row, "series_interval_ns")
        lengths[row["trial"]] = max(lengths.get(row["trial"], 0), length)
    ends = dict(zip(sorted(lengths), np.cumsum([lengths[trial] for trial in sorted(lengths)]), strict=True))
    entries, greatest = [], 0.0
    for place, link in enumerate(links):
        x, y = [], []
        for row in network.trials[link]:
            if series := cell(row, "series_bytes"):
                interval_ns, begin_ns = (
                    cell(row, "series_interval_ns"),
                    ends[row["trial"]] - lengths[row["trial"]],
                )
                x += [*(begin_ns + (np.arange(len(series)) + 0.5) * interval_ns), np.nan]
                y += [*(8e9 * np.array(series, float) / interval_ns), np.nan]
        entries.append((ax.plot(x, y, **style(ax, place, linewidth=1.1, marker=".", ms=2))[0], link.sender))
        greatest = max(greatest, float(np.nanmax(y)))
    canvas.unit_axis(ax.xaxis, "measured time", "ns", [float(max(ends.values()))])
    canvas.unit_axis(ax.yaxis, "goodput", "bps", [greatest])
    ax.set(xlim=(0, None), ylim=(0, None))
    canvas.legend(ax, entries if len(entries) <= _MOST_NAMED else [])
    fair = f"The fairness (Jain) is {digits(share.fairness)}. " if share else ""
    canvas.remark(ax, fair + "The trials are drawn one after another.")
    return f"Each sender into {canvas.label(links[0].receiver)} over time"


def _with_series(network: Network, receiver: str) -> list[Link]:
    into = (link for link in network.links if link.receiver == receiver)
    return [link for link in into if any(cell(row, "series_bytes") for row in network.trials[link])]
