"""One trial's flows on their common time axis, and the stretches in which the same flows ran."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from socklab.results.trial import Row
from socklab.settings.flows import LINK_LABEL

Floats = npt.NDArray[np.float64]

#: The label of the link's queue in each direction.
QUEUES = {"forward": LINK_LABEL, "reverse": f"{LINK_LABEL}.reverse"}
#: Flows that were due together start a little apart. Less than this is no stretch, unless a flow is as short.
_LEAST_SHARE_OF_TRIAL = 0.05


class Stretch(NamedTuple):
    """The flows that ran in all of these intervals, and nothing else did."""

    labels: tuple[str, ...]
    intervals: slice

    @property
    def length(self) -> int:
        return int(self.intervals.stop - self.intervals.start)


@dataclass(frozen=True, eq=False)
class Timeline:
    """`edges` are those of the flows, and `series` has the columns of the trial's series."""

    edges: Sequence[Row]
    series: Mapping[str, Any]

    @cached_property
    def flows(self) -> dict[str, Row]:
        """Those that were measured, by label."""
        return {edge["label"]: edge for edge in self.edges if edge.get("stop_ns") is not None}

    @cached_property
    def begins_ns(self) -> Floats:
        return np.unique(self._column("time_ns"))

    @cached_property
    def lengths_ns(self) -> Floats:
        lengths = np.zeros(len(self.begins_ns))
        lengths[self._places] = self._column("interval_ns")
        return lengths

    @cached_property
    def ends_ns(self) -> Floats:
        return self.begins_ns + self.lengths_ns

    def of(self, label: str, column: str) -> Floats:
        """A value for each interval, which is NaN where the flow has none."""
        values, own = np.full(len(self.begins_ns), np.nan), self._labels == label
        values[self._places[own]] = self._column(column)[own]
        return values

    def carried(self, stretch: Stretch, direction: str) -> Floats:
        """The bytes that each of its flows (row) carried this way in each of its intervals."""
        whole, back = (
            np.nan_to_num([self.of(label, column)[stretch.intervals] for label in stretch.labels])
            for column in ("bytes", "reverse_bytes")
        )
        return back if direction == "reverse" else whole - back

    def rates_bps(self, stretch: Stretch, direction: str) -> list[float]:
        length_ns = self.ends_ns[stretch.intervals][-1] - self.begins_ns[stretch.intervals][0]
        return [float(8e9 * own.sum() / length_ns) for own in self.carried(stretch, direction)]

    def filled(self, label: str) -> npt.NDArray[np.bool_]:
        """The intervals in which the flow ran from the beginning to the end."""
        flow = self.flows[label]
        return np.asarray((self.begins_ns >= flow["start_ns"]) & (self.ends_ns <= flow["stop_ns"]))

    def stretches(self, labels: Iterable[str]) -> list[Stretch]:
        """Among these flows, in the order of time. An interval in which one starts or stops is in none."""
        filled = {label: self.filled(label) for label in labels}
        changing = np.zeros(len(self.begins_ns), bool)
        for label, own in filled.items():
            flow = self.flows[label]
            changing |= ~own & (self.ends_ns > flow["start_ns"]) & (self.begins_ns < flow["stop_ns"])
        running = [
            None if changes else tuple(label for label, own in filled.items() if own[place])
            for place, changes in enumerate(changing)
        ]
        found, begin = [], 0
        for those, intervals in groupby(running):
            end = begin + len([*intervals])
            found += [] if those is None else [Stretch(those, slice(begin, end))]
            begin = end
        least = _LEAST_SHARE_OF_TRIAL * len(running)
        return [
            each
            for each in found
            if each.length >= min([least, *(filled[one].sum() / 2 for one in each.labels)])
        ]

    def _column(self, name: str) -> Floats:
        return np.asarray(self.series.get(name, [np.nan] * len(self._labels)), dtype=float)

    @cached_property
    def _labels(self) -> npt.NDArray[np.object_]:
        return np.asarray(self.series.get("label", []), dtype=object)

    @cached_property
    def _places(self) -> npt.NDArray[np.intp]:
        return np.searchsorted(self.begins_ns, self._column("time_ns"))


def busiest(stretches: Iterable[Stretch]) -> Stretch | None:
    """The one with the most flows, and of those the longest."""
    return max(stretches, key=lambda each: (len(each.labels), each.length), default=None)
