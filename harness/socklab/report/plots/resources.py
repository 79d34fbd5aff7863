"""Plots of how threads share the messages, and of CPU cost."""

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from socklab.report.plots import canvas
from socklab.report.plots.canvas import COLOURS, Request, first, key, style
from socklab.report.wording import capital
from socklab.results.metrics import metric
from socklab.workloads import stored_workload

_ROLE_MARKERS = {"sender": "^", "receiver": "o", "backend": "s", "proxy": "D"}


def thread_shares(request: Request, ax: Axes) -> str:
    found = [(case.title, shares) for case in request.cases if (shares := case.thread_shares())]
    rows = first(ax, found, canvas.MOST_BARS, "messages counted by receiving threads")
    for row, (_, shares) in enumerate(rows):
        left = 0.0
        for rank, share in enumerate(shares):
            colour = (COLOURS[0], COLOURS[5])[rank % 2]
            ax.barh(row, share, left=left, height=0.72, color=colour, edgecolor="white", linewidth=0.6)
            if share >= 0.08:
                ink = "black" if rank % 2 else "white"
                ax.text(
                    left + share / 2, row, f"{share:.0%}", ha="center", va="center", color=ink, size="small"
                )
            left += share
    ax.set(xlim=(0, 1), xlabel="share of the messages received")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    canvas.case_axis(ax, [name for name, _ in rows])
    canvas.remark(ax, "Each segment is one thread, the busiest first.")
    return "Share of each receiving thread"


def throughput_vs_cpu(request: Request, ax: Axes) -> str:
    headline, workload = request.cases[0].headline[0], stored_workload(request.cases[0].workload)
    chosen = request.chosen(headline if headline.of_client else metric(workload.throughput))
    found = []
    for case in canvas.one_workload(request, ax):
        loads = {
            role: cpu for role in _ROLE_MARKERS if (cpu := case.figure(f"{role}_cpu_percent")) is not None
        }
        if loads and (throughput := case.figure(chosen.column)) is not None:
            found.append((case.title, throughput, loads))
    points = first(ax, found, canvas.MOST_LINES, f"{chosen.name} and the CPU time of a role")
    entries: list[tuple[Artist, str]] = []
    for place, (name, throughput, loads) in enumerate(points):
        look = style(ax, place)
        ax.plot(list(loads.values()), [throughput] * len(loads), **look)
        # Roles with equal loads leave no line whose dashes would tell two cases of one colour apart.
        dashed = look["linestyle"] != "-"
        fill = "white" if dashed else look["color"]
        entries.append((key(**look, mfc=fill, marker="o" * dashed), name))
        for role, cpu in loads.items():
            ax.plot(cpu, throughput, _ROLE_MARKERS[role], color=look["color"], mfc=fill, ms=7, clip_on=False)
    throughputs = [throughput for _, throughput, _ in points]
    canvas.unit_axis(ax.yaxis, canvas.quantity(chosen), chosen.unit, throughputs)
    most = max(cpu for _, _, loads in points for cpu in loads.values())
    ax.set(xlim=(0, 1.1 * most or 1), ylim=(0, 1.1 * max(throughputs) or 1))
    ax.set_xlabel("the role's own CPU time (% of its host's CPUs)")
    roles = dict.fromkeys(role for _, _, loads in points for role in loads)
    canvas.legend(ax, [*entries, *((key(marker=_ROLE_MARKERS[role]), role) for role in roles)])
    canvas.remark(ax, f"{capital(chosen.direction)} and further left is better.")
    return f"{capital(chosen.title) if chosen.of_client else 'Throughput'} against CPU"
