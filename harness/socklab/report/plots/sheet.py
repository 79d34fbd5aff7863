"""What socklab has drawn on one `Axes`, so that a further plot on it can join the earlier ones."""

from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from socklab.analysis.summary import CaseSummary, Summary

_ATTRIBUTE = "_socklab_sheet"


class Layer(NamedTuple):
    """The chosen cases of one run."""

    summary: Summary
    cases: list[CaseSummary]


@dataclass
class Sheet:
    """The latest plot is redrawn when a run joins it. A plot of another kind or metric is `kept` below it."""

    borrowed: bool = True
    """Whether the axes are the user's, so that the space around them is not ours."""
    height: float = 0
    width: float = 0
    """In inches, if the plot needs a size of its own."""
    heading: str = ""
    plot: tuple[str | None, ...] = ()
    layers: list[Layer] = field(default_factory=list)
    artists: list[Artist] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    entries: list[tuple[Artist, str]] = field(default_factory=list)
    captions: list[Artist] = field(default_factory=list)
    """The small print and the legend."""
    next_colour: int = 0
    first_colour: int = 0
    kept_entries: list[tuple[Artist, str]] = field(default_factory=list)
    kept_remarks: list[str] = field(default_factory=list)

    def keep(self) -> None:
        """Leaves the latest plot as it is, with its colours and its legend."""
        self.kept_entries += self.entries
        self.kept_remarks += self.remarks
        self.first_colour = self.next_colour
        self.layers, self.artists, self.remarks, self.entries = [], [], [], []

    def erase(self, ax: Axes) -> None:
        """Removes the latest plot, and nothing that the user drew."""
        for artist in (*self.artists, *self.captions):
            # The user may have removed it, or replaced the legend.
            if artist in ax.get_children():
                artist.remove()
        self.artists, self.captions, self.remarks, self.entries = [], [], [], []


def sheet_of(ax: Axes) -> Sheet:
    """It is an attribute of the axes, because it refers to them and must be freed with them."""
    sheet: Sheet = vars(ax).setdefault(_ATTRIBUTE, Sheet())
    return sheet


def current_sheet(ax: Axes) -> Sheet:
    """As `sheet_of`, but a new one if the user has cleared the axes."""
    artists = sheet_of(ax).artists
    if artists and set(artists).isdisjoint(ax.get_children()):
        del vars(ax)[_ATTRIBUTE]
    return sheet_of(ax)
