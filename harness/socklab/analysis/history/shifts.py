"""Finds the shifts in one series of nightly figures, and says which regressions have ended.

The series is replayed night by night, and each decision uses only the nights up to its own. So whatever the
job reported on one night is the start of the next night's work, however long the history grows. A regression
is withdrawn or ended only on a night that is back at its level: no growth of the scatter can remove it.
Levels are medians, and all values are logs.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from statistics import fmean, median, median_high, median_low

from socklab.analysis.history.levels import (
    SHORT_HISTORY,
    WINDOW,
    best_split,
    clipped_squares,
    deviations,
    shift_error,
)
from socklab.analysis.history.recurrences import QUIET, Recurrence, find_recurrence
from socklab.analysis.statistics import SMALLEST_EFFECT, Interval, differs

# The test is repeated every night, on noise with heavy tails, so its threshold lies far beyond that of a
# single test. tests/analysis/test_simulations.py holds the error rates that these values give.
_THRESHOLD = 4.8
_NOISE = 3.0  # well below the threshold, or a shift that only just passed it would come and go
_SINGLE_NIGHT = math.log(1.2)  # one night alone is a shift only from this size on
_ERRATIC_NIGHTS = 3  # so many bad nights in a row are no accident, however they differ from each other
_BEYOND_DOUBT = math.log(2)  # a few wild nights must not excuse one that is twice as bad as all of them
_SUDDEN = 2 / 3  # of a shift, shown by its first two nights; in the middle of a drift they show half
_ENDS = (5, 10, 30)  # the nights at each end of a level: few show a fast drift, and many a small one

Suspect = Callable[[int, int], bool]
"""Whether a night (the first argument) may look too good beside those before a shift (the second)."""


@dataclass(frozen=True)
class Shift:
    """A change of level, between two positions of a series."""

    first: int  # the first night at the new level
    last_before: int  # the last night at the old level, which lies further back after a slow change
    found: int  # the night on which the evidence sufficed
    before: float
    after: float
    error: float  # the standard error of after - before
    recovered: bool = False  # for a regression: the figure has been measured back at its level
    recurring: bool = False  # only some nights are at the new level, and the others at the old


@dataclass
class _Level:
    """The nights from one shift to the next."""

    shift: Shift
    old: range  # the nights that it was set against
    earlier: list[float]  # the residuals of the levels before those nights
    known: list[float]  # the same, with those nights
    target: float  # for a regression, the level to which the figure must return
    ended_in: int | None = None  # how many shifts there were when it had returned


@dataclass
class _Replay:
    values: Sequence[float]
    errors: Sequence[float]
    smallest: float
    families: Sequence[int]
    versions: Sequence[str]
    worse: int
    suspect: Suspect
    levels: list[_Level] = field(default_factory=list)
    recurrences: list[Recurrence] = field(default_factory=list)

    @property
    def start(self) -> int:
        return self.levels[-1].shift.first if self.levels else 0

    @property
    def earlier(self) -> list[float]:
        return self.levels[-1].known if self.levels else []

    def shifts(self) -> list[Shift]:
        signed = [self.worse * value for value in self.values]
        for night in range(1, len(self.values)):
            while self.levels and self.was_noise(self.levels[-1], night):
                self.levels.pop()
            if found := self.sudden(night) or self.gradual(night):
                self.begin_level(*found)
            self.follow_regressions(night)
            self.follow_recurrences(signed, night)
        return sorted([*self.level_shifts(), *self.recurring_shifts()], key=lambda shift: shift.first)

    def level_shifts(self) -> Iterator[Shift]:
        ends = [*(level.shift.first for level in self.levels[1:]), len(self.values)]
        for level, end in zip(self.levels, ends, strict=False):
            # The first nights overstate a shift, so it is measured again with those that followed.
            new = range(level.shift.first, min(end, level.shift.first + WINDOW))
            shift = self.measure(level.old, new, level.earlier)
            if (shift.after > shift.before) != (level.shift.after > level.shift.before):
                shift = level.shift
            recovered = level.ended_in is not None
            shift = replace(level.shift, after=shift.after, error=shift.error, recovered=recovered)
            if news := self.apart_from_recurrences(shift, end):
                yield news

    def recurring_shifts(self) -> Iterator[Shift]:
        for each in self.recurrences:
            levels = (self.worse * each.before, self.worse * each.after)
            yield Shift(each.first, each.first - 1, each.found, *levels, each.error, bool(each.ended), True)

    def apart_from_recurrences(self, shift: Shift, end: int) -> Shift | None:
        """A shift during a recurrence is news only from the night on which it lasts, or goes further."""
        during = (each for each in self.recurrences if each.first <= shift.first <= (each.ended or end))
        if (known := next(during, None)) is None:
            return shift
        sign, margin = math.copysign(1, shift.after - shift.before), max(self.smallest, _NOISE * known.error)
        middle = self.worse * (known.before + known.after) / 2
        further = (known.after - known.before) / 2 + margin
        for first in range(max(shift.first, known.first + 1), end):
            offsets = [sign * (value - middle) for value in self.values[first : min(first + QUIET, end)]]
            lasts = len(offsets) == QUIET and min(offsets) > 0
            if lasts or min(offsets[0], sign * (shift.after - middle)) > further:
                moved = replace(shift, first=first, last_before=first - 1, found=max(first, shift.found))
                return shift if first == shift.first else moved
        return None

    def follow_recurrences(self, signed: Sequence[float], night: int) -> None:
        """A regression that comes and goes ends only when it has stayed away."""
        if self.recurrences and not (last := self.recurrences[-1]).ended:
            nights = range(night + 1 - QUIET, night + 1)
            quiet = [signed[each] - last.before for each in nights if not self.suspect(each, last.first)]
            gone = len(quiet) == QUIET and max(quiet) < (last.after - last.before) / 2
            last.ended = night if gone and median(quiet) < self.smallest else None
        else:
            starts = [level.shift.first for level in self.levels]
            starts += [each.ended + 1 - QUIET for each in self.recurrences if each.ended]
            found = find_recurrence(signed, self.errors, night, starts, self.smallest, self.threshold(night))
            self.recurrences += [found] if found else []

    def sudden(self, night: int) -> tuple[Shift, range] | None:
        """A shift where two levels fit the latest nights best, or else tonight."""
        begin, tonight = max(self.start, night + 1 - WINDOW), self.values[night]
        if abs(tonight - median(self.values[begin : (begin + night + 1) // 2])) < self.smallest / 2:
            return None
        best = self.best_split(night)
        # The split is found among clipped values, so it takes a small shift and a large one for one.
        apart = best < night and abs(tonight - median(self.values[best:night])) >= _SINGLE_NIGHT
        for first in (night, best) if apart else dict.fromkeys((best, night)):
            if begin > self.start and first - begin < SHORT_HISTORY:
                continue  # an outlier that is about to leave the window is no level
            if shift := self.test(range(begin, first), range(first, night + 1)):
                return shift, range(begin, first)
        return None

    def gradual(self, night: int) -> tuple[Shift, range] | None:
        """A shift from the first nights of the level to its latest, however long ago the level began.

        The nights between are left out, because a drift would make them count as scatter.
        """
        for count in _ENDS:
            old, new = range(self.start, self.start + count), range(night + 1 - count, night + 1)
            if new.start < old.stop:
                break
            if (gap := self.gap(old, new)) >= self.smallest and (shift := self.test(old, new)):
                # So few nights may scatter little by chance. The changes from night to night know better.
                nights = self.values[max(self.start, night - WINDOW) : night + 1]
                jitter = clipped_squares([b - a for a, b in pairwise(nights)]) / (2 * len(nights) - 2)
                error = math.sqrt(math.pi * jitter / count)
                if differs(Interval.around(gap, self.threshold(night) * error)):
                    return self.placed(shift, old, new), old
        return None

    def placed(self, shift: Shift, old: range, new: range) -> Shift:
        """Moves a shift that was found between the ends of a level to its own night, if it was sudden."""
        first = self.best_split(new[-1])
        shares = (self.kept_share(shift, night) for night in (first, first + 1))
        if old.stop <= first < new[-1] and min(shares) >= _SUDDEN:
            return replace(shift, first=first, last_before=first - 1)
        return shift

    def best_split(self, night: int) -> int:
        begin = max(self.start, night + 1 - WINDOW)
        return begin + best_split(self.values[begin : night + 1])

    def test(self, old: range, new: range) -> Shift | None:
        """The shift between these nights, if they confirm it."""
        alone = len(new) == 1 or (len(old) == 1 and len(new) < SHORT_HISTORY)
        if (gap := self.gap(old, new)) < max(self.smallest, _SINGLE_NIGHT if alone else 0):
            return None
        shift, threshold = self.measure(old, new, self.earlier), self.threshold(new[-1])
        if (
            self.kept_share(shift, new[-1]) < 1 / 2
            and abs(self.values[new[-1]] - shift.before) < _SINGLE_NIGHT
        ):
            return None
        shown = differs(Interval.around(gap, threshold * shift.error))
        return shift if shown or self.beyond_scatter(old, new) else None

    def beyond_scatter(self, old: range, new: range) -> bool:
        """Whether every new night is so bad that the scatter of an erratic history cannot hide it."""
        before, errors = [self.worse * self.values[night] for night in old], self.errors[old.start : old.stop]
        least, threshold = min(self.worse * self.values[night] for night in new), self.threshold(new[-1])
        of_trials = math.hypot(fmean(errors), fmean(self.errors[new.start : new.stop]))
        if least - max(before) >= max(self.smallest, _BEYOND_DOUBT, threshold * of_trials):
            return True
        if len(new) < _ERRATIC_NIGHTS or least - median(before) < max(self.smallest, _SINGLE_NIGHT):
            return False
        steady = shift_error([*self.earlier, *self.residuals(old)], errors, [0.0])
        return least - median(before) >= threshold * steady

    def begin_level(self, shift: Shift, old: range) -> None:
        target = shift.before
        if self.levels and self.is_regression(shift):
            last = self.levels[-1].shift
            if not self.is_regression(last) and self.suspect(shift.first - 1, last.first):
                target = last.before  # the gain was not real, so to lose it is no regression
        known = [*self.earlier, *self.residuals(old)][-WINDOW:]
        self.levels.append(_Level(shift, old, self.earlier, known, target))

    def was_noise(self, level: _Level, night: int) -> bool:
        """Whether tonight is back at the level before the latest shift, which no longer stands out."""
        shift = level.shift
        if self.is_regression(shift):
            same_ruler = self.versions[night] == self.versions[night - 1]
            if not (same_ruler and self.is_back(shift.before, shift, night)):
                return False
        elif self.kept_share(shift, night) >= 1 / 2:
            return False
        if night == shift.first + 1:
            return True
        new = range(max(shift.first, night + 1 - WINDOW), night + 1)
        if self.is_regression(shift) and 2 * sum(self.suspect(each, shift.first) for each in new) >= len(new):
            return False
        gap, error = self.gap(level.old, new), self.measure(level.old, new, level.earlier).error
        return gap < _NOISE * error or gap + error < self.smallest

    def follow_regressions(self, night: int) -> None:
        """A regression ends when a later level, and tonight, are both back at its own.

        It is open again if that level turns out to be worse than its first nights, or to be noise.
        """
        count, nights = len(self.levels), range(max(self.start, night + 1 - WINDOW), night + 1)
        for place, level in enumerate(self.levels):
            shift = level.shift
            if not self.is_regression(shift) or (level.ended_in or count) < count:
                continue
            if place == count - 1 and level.target == shift.before:
                level.ended_in = None
                continue
            target = level.target - self.corrections(self.levels[place + 1 :])
            if level.ended_in or self.is_back(target, shift, night):
                sound = [self.values[each] for each in nights if not self.suspect(each, shift.first)]
                back = self.worse * (median(sound) - target) < self.smallest if sound else level.ended_in
                level.ended_in = count if back else None

    def corrections(self, levels: Sequence[_Level]) -> float:
        """The gains that came with another version of socklab. They may be changes of how it measures."""
        return sum(
            shift.before - shift.after
            for shift in (level.shift for level in levels)
            if not self.is_regression(shift)
            and len(set(self.versions[max(shift.first - 2, 0) : min(shift.first + 1, shift.found) + 1])) > 1
        )

    def is_regression(self, shift: Shift) -> bool:
        return self.worse * (shift.after - shift.before) > 0

    def is_back(self, target: float, shift: Shift, night: int) -> bool:
        near = self.worse * (self.values[night] - target) < self.smallest
        return near and not self.suspect(night, shift.first)

    def kept_share(self, shift: Shift, night: int) -> float:
        """How much of the shift this night shows."""
        return (self.values[night] - shift.before) / (shift.after - shift.before)

    def threshold(self, night: int) -> float:
        return math.sqrt(_THRESHOLD**2 + 2 * math.log(self.families[night]))

    def gap(self, old: range, new: range) -> float:
        """Of two middle nights it takes the one nearer the other side, so that no outlier makes a shift."""
        before, after = self.values[old.start : old.stop], self.values[new.start : new.stop]
        return max(median_low(after) - median_high(before), median_low(before) - median_high(after))

    def measure(self, old: range, new: range, earlier: list[float]) -> Shift:
        before, after = slice(old.start, old.stop), slice(new.start, new.stop)
        residuals = [*earlier, *self.residuals(old), *self.residuals(new)][-2 * WINDOW :]
        error = shift_error(residuals, self.errors[before], self.errors[after])
        return Shift(
            new.start, old[-1], new[-1], median(self.values[before]), median(self.values[after]), error
        )

    def residuals(self, nights: range) -> list[float]:
        """Each version of socklab has its own centre: what differs between two is not drift."""
        spans = groupby(nights, self.versions.__getitem__)
        return [r for _, span in spans for r in deviations([self.values[night] for night in span])]


def find_shifts(
    values: Sequence[float],
    errors: Sequence[float] = (),
    *,
    effect: float = SMALLEST_EFFECT,
    family: int | Sequence[int] = 1,
    versions: Sequence[str] = (),
    worse: int = 1,
    suspect: Suspect = lambda night, first: False,
) -> list[Shift]:
    """The shifts in `values`, whose standard errors from their own trials are `errors`.

    `family` is the number of series that are watched together, or that number on each night, and `versions`
    are those of socklab on each night. A shift that rests on the last night alone is listed too; it is gone
    again if the next night is back at the old level. `worse` is the sign of a regression, or 0 if no shift
    counts as one.
    """
    errors, versions = errors or [0.0] * len(values), versions or [""] * len(values)
    families = [family] * len(values) if isinstance(family, int) else family
    return _Replay(values, errors, math.log1p(effect), families, versions, worse, suspect).shifts()


def scatter_between_nights(values: Sequence[float]) -> tuple[float, int]:
    """The variance of a night about its level, and its degrees of freedom. Shifts do not count as scatter."""
    edges = [0, *(shift.first for shift in find_shifts(values, worse=0)), len(values)]
    residuals = [r for a, b in pairwise(edges) for r in deviations(values[a:b])]
    return (clipped_squares(residuals) / len(residuals), len(residuals)) if residuals else (0.0, 0)
