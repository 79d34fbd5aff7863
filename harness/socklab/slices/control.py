"""The control for slices: it finds out whether pauses change a case's rate.

Whatever works by the clock, such as a shaper, a policer or a CPU quota, saves up during a pause. Slices would
then read faster than unbroken traffic does. The machine's own speed drifts by more than that, so the control
never compares two distant moments. It multiplies two ratios, from each of which the drift has cancelled:

- The step: the rate just after a pause, over the rate just before it. This shows a limit that slows
  every message. A stall of the machine lets a limit save up just as a pause does, and so hides the step.
  The steps therefore count only if they agree.
- The stalls: what they take from unbroken traffic, over what they take from traffic with pauses. This shows a
  limit that lets traffic run at full speed and then stops it. Every stall of a trial's length counts, because
  one each second is enough to set the rate. A limit stalls every attempt, and a busy machine only some, so
  the calmest attempt counts.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import NamedTuple

from socklab.measurement.tolerances import MATERIAL

TOLERANCE = 0.03
"""Slices may raise the rate by this much. It is below the 5% at which two cases are said to differ."""
_MOST_LOWERED = MATERIAL
"""Cold caches make the control's windows after a pause about 2% slower on any path."""
_PLAINLY_CHANGED = 4 * TOLERANCE
"""The noise of a shared machine stays below this, so a further attempt would only take time."""
_SIGNIFICANCE = 0.05
_ATTEMPTS, _PAIRS = 4, 8
"""The step is the median of so many pairs, which one disturbance of the machine cannot move."""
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
_MOST_STALLS_TESTED = 2
"""A limit stalls paused traffic too, unless the pauses outlast its stalls. Longer pauses cost too much."""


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
    warm_ns: int = 0
    """The least time for which each turn warms up."""

    @property
    def fits(self) -> bool:
        """Whether a stretch is no longer than the trial, and at best the pairs take no more than two."""
        longest_ns = max(self.trial_ns, _SHORTEST_STRETCH_NS)
        least_ns = self._pause_ns(self._window_ns, self.cycle_ns) / TOLERANCE
        return self._spending_ns <= longest_ns and least_ns <= max(
            2 * self.trial_ns / _PAIRS, _SHORTEST_STRETCH_NS
        )

    def run(self, turn: Traffic) -> float | None:
        """The rate in slices over the unbroken rate, or None if the steps scatter too widely to tell."""
        stretch_ns = min(max(_SHORTEST_STRETCH_NS / 2, self._spending_ns), self.trial_ns)
        window_ns = round(max(self._window_ns, stretch_ns / MOST_WINDOWS))
        count = min(max(round(stretch_ns / window_ns), _FEWEST_WINDOWS), MOST_WINDOWS)
        # The more windows a step compares, the less noise it has, but the stretch must spend what they need.
        spare_ns = TOLERANCE * count * window_ns - self._pause_ns(0, self.cycle_ns) - 2 * self.handover_ns
        compared = max(int(spare_ns / _SAVED_SHARE / window_ns), 1)
        steps: list[float] = []
        stalls = stalls_with_pauses = math.inf
        for attempt in range(_ATTEMPTS):
            # The pairs follow a whole trial's traffic, which spends what a trial would spend.
            unbroken = self._for_a_trial(lambda: turn(0, 0, window_ns, count))
            for pair in range(_PAIRS):
                if pair:
                    unbroken.append(turn(0, 0, window_ns, count))
                cycle_ns = self.in_flight / median(each.rate for each in unbroken[-1])
                rested = turn(round(self._pause_ns(compared * window_ns, cycle_ns)), 0, window_ns, compared)
                steps.append(_joined(rested).rate / _joined(unbroken[-1][-compared:]).rate)
            ratio, stalls = median(steps), min(stalls, max(_slowed_by_stalls(unbroken), 1))
            if stalls > _MOST_STALLS_TESTED:
                return stalls
            if is_unchanged(ratio) and not _are_mostly_level(steps):
                continue
            if is_unchanged(ratio) and not is_unchanged(max(ratio, 1) * stalls):
                if attempt == 0:
                    continue  # a calmer attempt takes less time than traffic with pauses
                # A limit that the unbroken traffic has used up must first be renewed.
                turn(round(max(each.length_ns for stretch in unbroken for each in stretch)), 0, window_ns, 1)
                paused = self._for_a_trial(
                    partial(_with_pauses, turn, round(stalls * window_ns), window_ns, count)
                )
                stalls_with_pauses = min(stalls_with_pauses, _slowed_by_stalls(paused))
                ratio = max(ratio, 1) * max(stalls / stalls_with_pauses, 1)
            if is_unchanged(ratio) or _is_plainly_changed(ratio):
                return ratio
        return None if is_unchanged(ratio) else ratio

    def _for_a_trial(self, run_stretch: Callable[[], Sequence[Window]]) -> list[Sequence[Window]]:
        stretches = [run_stretch()]
        while sum(_joined(each).length_ns for each in stretches) < self.trial_ns:
            stretches.append(run_stretch())
        return stretches

    @property
    def _window_ns(self) -> float:
        return max(SHORTEST_NS, FEWEST_CYCLES * self.cycle_ns, _FEWEST_WINDOWS * self.warm_ns)

    @property
    def _spending_ns(self) -> float:
        """How long traffic that is too fast by the tolerance takes to spend what a pair's pauses save."""
        return (self._pause_ns(self._window_ns, self.cycle_ns) + 2 * self.handover_ns) / TOLERANCE

    def _pause_ns(self, window_ns: float, cycle_ns: float) -> float:
        return max(self.warm_cycles * cycle_ns, self.warm_ns) + _SAVED_SHARE * window_ns


def is_unchanged(ratio: float) -> bool:
    return -_MOST_LOWERED <= ratio - 1 <= TOLERANCE


def _is_plainly_changed(ratio: float) -> bool:
    return not math.exp(-_PLAINLY_CHANGED) <= ratio <= math.exp(_PLAINLY_CHANGED)


def _are_mostly_level(steps: Sequence[float]) -> bool:
    """A sign test of whether fewer than half of the steps are plain changes, up or down."""
    changed = sum(map(_is_plainly_changed, steps))
    chance: float = sum(math.comb(len(steps), fewer) for fewer in range(changed + 1)) / 2 ** len(steps)
    return chance < _SIGNIFICANCE


def _with_pauses(turn: Traffic, pause_ns: int, window_ns: int, windows: int) -> list[Window]:
    return [turn(pause_ns, 0, window_ns, 1)[0] for _ in range(windows)]


def _slowed_by_stalls(stretches: Sequence[Sequence[Window]]) -> float:
    """The time that the requests took, over what they would have at the typical rate of their stretch."""
    typical_ns = sum(_joined(each).requests / median(window.rate for window in each) for each in stretches)
    return sum(_joined(each).length_ns for each in stretches) / typical_ns


def _joined(windows: Sequence[Window]) -> Window:
    return Window(sum(each.length_ns for each in windows), sum(each.requests for each in windows))
