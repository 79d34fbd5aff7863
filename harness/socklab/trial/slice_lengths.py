"""How long a trial's slices must be, so that slicing changes nothing. docs/slices.md gives the reasons."""

import math

from socklab.measurement.endpoints import Group
from socklab.measurement.warmup import INITIAL_WINDOW_SEGMENTS, SEGMENT_BYTES, SHORT_PATH_NS, Reports
from socklab.results.findings import Finding, degraded
from socklab.settings.quantities import format_time, parse_time
from socklab.trial.slice_control import Control
from socklab.workloads import workload_of

WARM_NS = 200_000
_WARM_CYCLES = 3

_SHORTEST_NS = 2_000_000
_CYCLES = 40
_SLICE_OVER_WARM_UP = 8
_SLICE_OVER_HANDOVER = 7
_FEWEST_SLICES = 4
_MOST_SLICES = 1000
_FEWEST_CYCLES = 10
"""With fewer, the wait for the last replies of each slice changes the figures."""
_SHORTEST_WITH_THREADS_NS = 200_000_000
"""Threads that share a CPU wait milliseconds for it, and the waits at the two ends of a slice are missed."""


class SliceLengths:
    """What is known of one trial's pace. A cycle answers each request that its loop keeps in flight."""

    def __init__(self, group: Group, shaped: bool | None) -> None:
        """`shaped` says whether the path has a shaper, if that is known."""
        self._shaped = shaped
        self._group, self._workload, settings = group, workload_of(group), group.settings
        self._threaded = next((agent for agent in group.agents if agent.threads > 1), None)
        self._traffic_ns = self._replies = 0
        self._handover_ns = math.inf
        self.asked_ns = None if settings.slice == "auto" else parse_time(settings.slice)
        self.cycle_ns = self.slice_ns = 0.0
        self.total_ns = 0.0
        """The trial's measured time. With `count`, it is an estimate."""

    @property
    def warm_cycles(self) -> int:
        """TCP may have closed its window while the trial was paused."""
        settings = self._group.settings
        segments = settings.depth * max(settings.size, settings.response_size) / SEGMENT_BYTES
        return _WARM_CYCLES + math.ceil(2 * math.log2(max(segments / INITIAL_WINDOW_SEGMENTS, 1)))

    @property
    def control(self) -> Control:
        in_flight = round(self._workload.cycle_ns(self._group.settings, 1))
        # The agent also lets the first cycle and the last one pass.
        return Control(self.total_ns, self.cycle_ns, self._handover_ns, self.warm_cycles + 2, in_flight)

    def note_turn(self, turn_ns: int, replies: int, handover_ns: float) -> None:
        """`handover_ns` is the time that it took to give the sender its turn and to hear of its end."""
        self._traffic_ns += turn_ns
        self._replies += replies
        self._handover_ns = min(self._handover_ns, handover_ns)
        settings, reply_ns = self._group.settings, self._traffic_ns / max(self._replies, 0.1)
        self.cycle_ns = self._workload.cycle_ns(settings, reply_ns)
        gap_ns = 1e9 / settings.rate if settings.rate else reply_ns
        self.total_ns = settings.count * gap_ns if settings.count else settings.duration_ns or 0
        self.slice_ns = self.asked_ns or max(
            _SHORTEST_NS,
            max(_CYCLES, _SLICE_OVER_WARM_UP * self.warm_cycles) * self.cycle_ns,
            _SLICE_OVER_HANDOVER * self._handover_ns if self._handover_ns < math.inf else 0,
            self.total_ns / _MOST_SLICES,
        )

    def worth_slicing(self, reports: Reports) -> bool:
        """Whether the trial is to be sliced, as far as its warm-up has shown."""
        group = self._group
        latest = reports[group.senders[0]][-1]
        self._traffic_ns = self._replies = 0
        self.note_turn(latest["elapsed_ns"], latest["progress"], math.inf)
        if self.asked_ns:
            return bool(group.settings.count) or self.asked_ns < self.total_ns
        if self._threaded:
            return False
        if self._shaped or (self._workload.open_loop and self._shaped is None):
            return False  # a shaper could hide an overload, and only a closed loop can run the control
        lossy = any(reports[endpoint][-1]["retransmits"] for endpoint in group.agents)
        long_path = reports.latest(group, "min_rtt_ns") >= SHORT_PATH_NS
        return not (lossy or long_path) and _FEWEST_SLICES * self.slice_ns <= self.total_ns

    def too_short(self) -> Finding | None:
        """The fault of a `slice` that holds too few cycles, or meets a known shaper or several threads."""
        if self.asked_ns and self._shaped:
            return slice_too_short(
                self.asked_ns, "a shaper on its interface saves up for a burst in each pause"
            )
        if self.asked_ns and self._threaded and self.asked_ns < _SHORTEST_WITH_THREADS_NS:
            least = format_time(_SHORTEST_WITH_THREADS_NS)
            why = f"the {self._threaded.role} has several threads, which need {least} or more to share CPUs"
            return slice_too_short(self.asked_ns, why)
        if not self.asked_ns or self.asked_ns >= _FEWEST_CYCLES * self.cycle_ns:
            return None
        each = f"{self.cycle_ns / 1e6:,.3f} ms"
        why = f"a slice needs {_FEWEST_CYCLES} round trips or more, and each takes {each}"
        return slice_too_short(self.asked_ns, why)


def slice_too_short(slice_ns: int, why: str) -> Finding:
    return degraded(
        "slice_too_short",
        f"slices of {format_time(slice_ns)} are too short for this case: {why}",
        'Leave slice at "auto", or set slice = false.',
    )
