"""The heat map of senders against receivers."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Patch

from socklab.analysis.edges.network import Link
from socklab.report.edge_tables import shown_metrics
from socklab.report.plots import canvas
from socklab.report.plots.canvas import NothingToDrawError, Request, key
from socklab.report.plots.sheet import sheet_of
from socklab.report.wording import capital, quoted
from socklab.results.units import digits, scale_for, show

_MOST_WITH_FIGURES = 16
_LEAST_SPAN = 2  # of the colours, so that edges which are alike look alike
_SHADES = 4


def matrix(request: Request, ax: Axes) -> str:
    """Of the first case with something odd, or else of the first. Darker is worse in every metric."""
    every = [(case, found) for case in request.cases if (found := case.summary.diagnoses.get(case.name))]
    every = [(case, found) for case, found in every if found.network.metrics]
    if not every:
        raise NothingToDrawError("a case with edges between several hosts")
    case, found = min(every, key=lambda each: not (each[1].faults or each[1].outages))
    network, metric = found.network, request.chosen(shown_metrics(found)[0])
    if not (figures := network.figures(metric)):
        raise NothingToDrawError(f"{metric.name} for each edge")
    if len(every) > 1:
        canvas.remark(ax, f"This is {canvas.label(quoted(case.title))}; choose another with --case.")
    senders, receivers = network.senders, network.receivers
    values = np.array([[figures.get(Link(s, r), np.nan) for r in receivers] for s in senders])
    higher = metric.direction == "higher"
    colours, norm = colormaps["YlOrRd_r" if higher else "YlOrRd"], _norm([*figures.values()], higher)
    corners = [np.arange(len(hosts) + 1) - 0.5 for hosts in (receivers, senders)]
    ax.pcolormesh(*corners, np.ma.masked_invalid(values), cmap=colours, norm=norm)
    scale, largest = scale_for(figures.values(), metric.unit), max(values.shape)
    failed = []
    for link, rows in network.trials.items():
        x, y = receivers.index(link.receiver), senders.index(link.sender)
        if link not in figures:
            failed += [(x, y)] if any(row["status"] == "failed" for row in rows) else []
        elif largest <= _MOST_WITH_FIGURES:
            dark = (norm(figures[link]) < 0.35) if higher else (norm(figures[link]) > 0.65)
            text, size = digits(figures[link] / scale.divisor), min(9, 95 / largest)
            ax.text(x, y, text, ha="center", va="center", fontsize=size, color="white" if dark else "black")
    shades = [float(norm.inverse(share)) for share in np.linspace(0, 1, _SHADES)]
    entries = [(Patch(color=colours(norm(value))), show(value, metric.unit)) for value in shades]
    if failed:
        ax.plot(*zip(*failed, strict=True), "x", color="black", markersize=min(7, 160 / largest))
    canvas.legend(ax, [*entries, *([(key(marker="x", color="black"), "failed")] if failed else [])])
    _host_axes(ax, senders, receivers)
    unit = f" ({scale.symbol})" if scale.symbol and largest <= _MOST_WITH_FIGURES else ""
    return f"{capital(canvas.quantity(metric))} of each edge{unit}"


def _norm(values: list[float], higher: bool) -> Normalize:
    low, high = min(values), max(values)
    if low <= 0:
        return Normalize(low, high if high > low else 1)
    return (
        LogNorm(min(low, high / _LEAST_SPAN), high) if higher else LogNorm(low, max(high, low * _LEAST_SPAN))
    )


def _host_axes(ax: Axes, senders: list[str], receivers: list[str]) -> None:
    size = min(8.5, 330 / max(len(senders), len(receivers)))
    upright = sum(len(name) + 1 for name in receivers) > 70
    ax.set_xticks(range(len(receivers)), map(canvas.label, receivers), fontsize=size, rotation=90 * upright)
    ax.set_yticks(range(len(senders)), map(canvas.label, senders), fontsize=size)
    ax.set(
        xlabel="receiver", ylabel="sender", xlim=(-0.5, len(receivers) - 0.5), ylim=(len(senders) - 0.5, -0.5)
    )
    ax.grid(False)
    ax.tick_params(length=0)
    sheet_of(ax).height = min(2.4 + 0.25 * len(senders), 7)
