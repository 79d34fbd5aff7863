"""The order of the turns. In each pass, the trials of a batch have a slice each, in shuffled order."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import TypeVar

UNBROKEN_NS = 2**60
"""As the length of a slice, this lasts until the trial ends."""
_LAST_SLICE_SHARE = 0.1
"""Ending a trial takes longer than a slice, which would part the last slices. So they are kept short."""


class Allotment:
    """The measured time that one trial has had, and has still to get."""

    def __init__(self, *, ends_by_count: bool) -> None:
        self._ends_by_count = ends_by_count
        self._total_ns = 0.0
        """The trial's measured time. With `count`, it is an estimate."""
        self._slice_ns = 0.0
        self._due_ns = 0.0
        """The measured time that it has been allotted and has not yet taken."""
        self._pass: int | None = None
        self.medians_ns: dict[int, float] = {}
        """The median delay of its slice in each pass."""
        self.measured_ns = 0
        self.ended = False

    @property
    def slices_left(self) -> float:
        return self._left_ns / self._slice_ns

    @property
    def _left_ns(self) -> float:
        """Without its last slice. A trial that ends by `count` may outlast the estimate, and goes on."""
        left_ns = self._total_ns - self.measured_ns - _LAST_SLICE_SHARE * self._slice_ns
        return max(left_ns, self._slice_ns if self._ends_by_count else 0)

    def allot(self, number: int, passes: int) -> int | None:
        """Its slice in this pass, the first of `passes`, unless too little is due for one yet."""
        self._pass = number
        if passes == 0:
            return UNBROKEN_NS
        self._due_ns += max(self._left_ns - self._due_ns, 0) / passes
        if self._due_ns < (1 if passes == 1 else self._slice_ns * 2 / 3):
            return None
        slice_ns, self._due_ns = round(self._due_ns), 0
        return slice_ns

    def note_slice(self, measured_ns: int, median_ns: float) -> None:
        self.measured_ns = measured_ns
        if median_ns and self._pass is not None:
            self.medians_ns[self._pass] = median_ns


_Trial = TypeVar("_Trial", bound=Allotment)


def turns(trials: Sequence[_Trial], shuffler: random.Random) -> Iterator[tuple[_Trial, int]]:
    """Whose turn it is, and the length of its slice. Take each turn before asking for the next.

    Each pass allots every trial the same share of what it has left, so that all end together.
    """
    for number in itertools.count():
        if not (live := [each for each in trials if not each.ended]):
            return
        passes = round(max(each.slices_left for each in live))
        shuffler.shuffle(live)
        for each in live:
            if slice_ns := each.allot(number, passes):
                yield each, slice_ns
