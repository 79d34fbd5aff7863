"""The control for slices: it finds out whether pauses change a case's rate.

Whatever works by the clock, such as a shaper, a policer or a CPU quota, saves up during a pause. Slices would
then read faster than unbroken traffic does. The machine's own speed drifts by more than that, so the control
never compares two distant moments. It multiplies two ratios, from each of which the drift has cancelled:

- The step: the rate just after a pause, over the rate just before it. This shows a limit that slows
  every message.
- The stalls: what they take from unbroken traffic, over what they take from traffic with pauses. This shows a
  limit that lets traffic run at full speed and then stops it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from socklab.measurement.tolerances import MATERIAL

TOLERANCE = 0.03
"""Slices may raise the rate by this much. It is below the 5% at which two cases are said to differ."""
_MOST_LOWERED = MATERIAL
"""Cold caches make the control's windows after a pause about 2% slower on any path."""
_PLAINLY_CHANGED = 4 * TOLERANCE
"""The noise of a shared machine stays below this, so a further attempt would only take time."""
_ATTEMPTS, _PAIRS, _BLOCKS_WITH_PAUSES = 3, 8, 5
"""Each ratio is the median of so many pairs or blocks, which one disturbance of the machine cannot move."""
SHORTEST_NS = 2_000_000
"""Of a window or a slice. A shorter one would mostly show single interrupts and wake-ups."""
FEWEST_CYCLES = 10
"""In a window or a slice. With fewer, the wait for its last replies changes the figures."""
_FEWEST_WINDOWS, MOST_WINDOWS = 8, 128
"""In a stretch. A median needs the former, and the agent keeps no more than the latter."""
_SHORTEST_STRETCH_NS = 100_000_000
"""The longest period in common use among limits that stop and go, such as a cgroup's CPU quota."""
_SAVED_SHARE = 0.25
"""A pause saves up enough to make the next window so much faster, which is plain to see and soon spent."""


class Window(NamedTuple):
    """A part of an unmeasured turn."""

    length_ns: int
    requests: int

    @property
    def rate(self) -> float:
        return self.requests / self.length_ns


Traffic = Callable[[int, int, int, int], Sequence[Window]]
"""Pauses for a time, warms up for a time, and then runs windows of a length, so many in a row."""


@dataclass(frozen=True)
class Control:
    trial_ns: float
    cycle_ns: float
    handover_ns: float
    """The pause that lies between any two turns."""
    warm_cycles: int
    """Those with which each turn begins. They spend a part of what the pause has saved."""
    in_flight: int
    """The requests of a cycle."""

    @property
    def fits(self) -> bool:
        """Whether a stretch that spends what a pause has saved is still no longer than the trial."""
        return self._spending_ns <= max(self.trial_ns, _SHORTEST_STRETCH_NS)

    def run(self, turn: Traffic) -> float:
        """The rate in slices over the unbroken rate."""
        stretch_ns = min(max(_SHORTEST_STRETCH_NS, self._spending_ns), self.trial_ns)
        window_ns = round(max(self._window_ns, stretch_ns / MOST_WINDOWS))
        count = min(max(round(stretch_ns / window_ns), _FEWEST_WINDOWS), MOST_WINDOWS)
        # The more windows a step compares, the less noise it has, but the stretch must spend what they need.
        spare_ns = TOLERANCE * count * window_ns - self._pause_ns(0, self.cycle_ns) - 2 * self.handover_ns
        compared = max(int(spare_ns / _SAVED_SHARE / window_ns), 1)
        steps: list[float] = []
        unbroken: list[float] = []
        paused: list[float] = []
        for _ in range(_ATTEMPTS):
            for pair in range(_PAIRS):
                # The first stretch follows a whole trial's traffic, which spends what a trial would spend.
                stretch = turn(0, 0 if pair else round(self.trial_ns), window_ns, count)
                cycle_ns = self.in_flight / median(each.rate for each in stretch)
                rested = turn(round(self._pause_ns(compared * window_ns, cycle_ns)), 0, window_ns, compared)
                steps.append(_joined(rested).rate / _joined(stretch[-compared:]).rate)
                unbroken.append(_slowed_by_stalls(stretch))
            ratio, stalls = median(steps), max(median(unbroken), 1)
            if is_unchanged(ratio) and not is_unchanged(max(ratio, 1) * stalls):
                for _ in range(_BLOCKS_WITH_PAUSES):
                    block = [turn(window_ns, 0, window_ns, 1)[0] for _ in range(count)]
                    paused.append(_slowed_by_stalls(block))
                ratio = max(ratio, 1) * max(stalls / median(paused), 1)
            if is_unchanged(ratio) or abs(math.log(ratio)) > _PLAINLY_CHANGED:
                break
        return ratio

    @property
    def _window_ns(self) -> float:
        return max(SHORTEST_NS, FEWEST_CYCLES * self.cycle_ns)

    @property
    def _spending_ns(self) -> float:
        """How long traffic that is too fast by the tolerance takes to spend what a pair's pauses save."""
        return (self._pause_ns(self._window_ns, self.cycle_ns) + 2 * self.handover_ns) / TOLERANCE

    def _pause_ns(self, window_ns: float, cycle_ns: float) -> float:
        return self.warm_cycles * cycle_ns + _SAVED_SHARE * window_ns


def is_unchanged(ratio: float) -> bool:
    return -_MOST_LOWERED <= ratio - 1 <= TOLERANCE


def _slowed_by_stalls(windows: Sequence[Window]) -> float:
    """The rate of the typical window over the rate of them all."""
    return median(each.rate for each in windows) / _joined(windows).rate


def _joined(windows: Sequence[Window]) -> Window:
    return Window(sum(each.length_ns for each in windows), sum(each.requests for each in windows))
