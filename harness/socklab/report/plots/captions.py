"""A plot's heading, small print and legend. On the user's axes, they keep within the width of those axes."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from socklab.report.plots.canvas import GREY, label
from socklab.report.plots.sheet import Sheet

#: The width of an average letter as a share of the font's size, with some to spare.
_LETTER = 0.62


def caption(ax: Axes, sheet: Sheet, heading: str) -> None:
    """Call it last."""
    remarks = list(dict.fromkeys([*sheet.kept_remarks, *sheet.remarks]))
    (_within if sheet.borrowed else _around)(ax, sheet, heading, remarks)


def legend_columns(texts: Sequence[str]) -> int:
    return max(1, min(len(texts), 4, 78 // (max(map(len, texts)) + 7)))


def _around(ax: Axes, sheet: Sheet, heading: str, remarks: list[str]) -> None:
    """The small print goes above the axes and the legend below them, where they cover no data."""
    if remarks:
        place: dict[str, Any] = {"xycoords": "axes fraction", "xytext": (0, 5), "textcoords": "offset points"}
        text = "\n".join(remarks)
        sheet.captions.append(ax.annotate(text, (0, 1), **place, va="bottom", fontsize="small", color=GREY))
    # With y, matplotlib does not measure every label again to find the title's place.
    ax.set_title(heading, loc="left", y=1, fontsize="medium", fontweight="bold", pad=7 + 11.5 * len(remarks))
    if entries := [*sheet.kept_entries, *sheet.entries]:
        texts = [label(text) for _, text in entries]
        legend = ax.legend(
            [handle for handle, _ in entries],
            texts,
            loc="upper left",
            bbox_to_anchor=(0, 0),
            bbox_transform=ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans),  # inches
            ncols=legend_columns(texts),
            frameon=False,
            fontsize="small",
            borderpad=0,
            columnspacing=1.4,
        )
        sheet.captions.append(legend)


def _within(ax: Axes, sheet: Sheet, heading: str, remarks: list[str]) -> None:
    """The heading takes the usual place of a title, so that the user's `set_title` replaces it."""
    size = float(rcParams["font.size"])
    small = 0.7 * size
    width, height = (72 * pixels / ax.figure.dpi for pixels in ax.bbox.size)  # points
    if {ax.get_title("left"), ax.get_title("center"), ax.get_title("right")} <= {"", sheet.heading}:
        sheet.heading = textwrap.fill(heading, max(12, int(width / (_LETTER * size))))
        ax.set_title(sheet.heading, fontsize=size)
    letters = max(20, int(width / (_LETTER * small)))
    lines = [line for text in remarks for line in textwrap.wrap(text, letters)]
    if lines:
        place: dict[str, Any] = {
            "xycoords": "axes fraction",
            "xytext": (3, -3),
            "textcoords": "offset points",
        }
        box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
        sheet.captions.append(
            ax.annotate("\n".join(lines), (0, 1), **place, va="top", fontsize=small, color=GREY, bbox=box)
        )
    ours = [*sheet.kept_entries, *sheet.entries]
    handles, texts = ax.get_legend_handles_labels()  # the user's own
    handles += [handle for handle, _ in ours]
    texts += [label(text, letters - 6) for _, text in ours]
    rows, below = ax.yaxis_inverted(), 0.0
    if ours:
        columns = max(1, letters // (max(map(len, texts)) + 6)) if rows else 1
        spot: Any = "lower left" if rows else "best"
        look: dict[str, Any] = {"fontsize": small, "framealpha": 0.7, "edgecolor": "none"}
        sheet.captions.append(ax.legend(handles, texts, loc=spot, ncols=columns, **look))
        below = 1.6 * small * (math.ceil(len(texts) / columns) + 0.7) / height
    # Fixed limits would grow again with each of the axes that share them.
    if ax.get_autoscaley_on() or len(ax.get_shared_y_axes().get_siblings(ax)) == 1:
        _make_room(ax, min(0.25, 1.3 * small * len(lines) / height), min(0.45, below) if rows else 0)


def _make_room(ax: Axes, above: float, below: float) -> None:
    """Widens the y axis, so that these shares of its height hold no data."""
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform(ax.get_ylim())
    whole = (top - bottom) / (1 - above - below)
    ax.set_ylim(*scale.inverted().transform([bottom - below * whole, top + above * whole]), auto=None)
