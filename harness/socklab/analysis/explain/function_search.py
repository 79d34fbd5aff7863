"""Finds the functions of one role whose time differs between two cases.

A difference shows in a function, in all its callers and in all its callees. So the search takes the function
that sets it apart most sharply, removes that function's stacks from both cases, and looks again.

A machine that runs slower adds to every function. The functions that kept their proportions therefore serve
as a control for each trial's speed, and a function must differ both as measured and at equal speed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from socklab.analysis.compare.designs import by_round, by_trial
from socklab.analysis.explain.stack_times import (
    KERNEL,
    Floats,
    Mask,
    Part,
    StackTimes,
    is_nameless,
    weighted_quantile,
)
from socklab.analysis.statistics import Estimate, Interval, Rules, decide, differs
from socklab.measurement.tolerances import MOST, NOTICEABLE

_NEARLY_ALL = 0.85
"""Callees that hold this much of a function's difference are named in its place."""
_MOST_FUNCTIONS = 10
_DRIFT = 0.3
"""By this share a function may move against the others from run to run, with no change in its code."""
_STEADY = 0.1
"""A function is in the control if it keeps its proportion within this share, beyond its sampling error."""
_HEAVIEST = 0.02
"""No function has more say about the machine's speed than one with this share of the time."""
_FEWEST_IN_CONTROL = 30
"""Samples in each trial. Once the search has removed most stacks, the rest is too noisy to be a control."""
_MOST_FREEDOM = 4
"""Times that of the trials. They must still show that sampling is all the scatter there is."""


@dataclass(frozen=True)
class Found:
    part: Part
    stacks: Mask
    difference: Interval
    sharpness: float
    """The difference over its sampling error."""

    @property
    def ns(self) -> float:
        return self.difference.value or 0


class FunctionSearch:
    """`alpha` is how often equal cases may get any function at all."""

    def __init__(self, times: StackTimes, alpha: float, *, paired: bool) -> None:
        self._times, self._paired = times, paired
        self._sides = times.new, times.old
        # What is tested is chosen without regard to the side, so the tests left out need no share of alpha.
        self._parts = times.parts(NOTICEABLE / 2)
        self._strict = Rules(alpha / max(1, len(self._parts)))
        self._least_ns = NOTICEABLE * min(side.ns.sum(axis=0).mean() for side in self._sides)
        self._leaves = np.unique([frames[-1] for frames in times.stacks], return_inverse=True)[1]
        self._left: Mask = np.ones(len(times.stacks), dtype=bool)
        self._slowness = self._slowness_of_trials(1) or [np.ones(len(side.rounds)) for side in self._sides]

    @property
    def common_factor(self) -> Interval:
        """How many times as long the functions of the control took in the new case."""
        return Rules().interval(self._difference(*map(np.log, self._slowness))).exp()

    def by_stack(self) -> Floats:
        """Each stack's difference, at equal speed."""
        new, old = (side.ns / slow for side, slow in zip(self._sides, self._slowness, strict=True))
        return np.asarray(new.mean(axis=1) - old.mean(axis=1))

    def search(self) -> list[Found]:
        found: list[Found] = []
        while len(found) < _MOST_FUNCTIONS and (differing := list(self._differing())):
            found.append(self._deepest(max(differing, key=lambda each: each.sharpness), differing))
            self._left &= ~found[-1].stacks
            self._slowness = self._slowness_of_trials(_FEWEST_IN_CONTROL) or self._slowness
        # The first were measured against a control that still held them.
        return [self._tested(each.part, each.stacks) or each for each in found]

    def _differing(self) -> Iterator[Found]:
        """A function that only moved to another caller differs in the stacks left, but not in all."""
        by_stack = self._times.new.ns.mean(axis=1) - self._times.old.ns.mean(axis=1)
        for part, own in self._parts.items():
            left = own & self._left
            if (found := self._tested(part, left)) and by_stack[own].sum() / by_stack[left].sum() > MOST:
                yield found

    def _deepest(self, outer: Found, differing: list[Found]) -> Found:
        """The function at the end of the calls that lead to the difference."""
        by_stack = self.by_stack()
        by_stack = by_stack / (by_stack[outer.stacks].sum() or math.inf)
        inner = {
            each.part: (each, float(by_stack[each.stacks & outer.stacks].sum()))
            for each in differing
            if each.ns * outer.ns > 0
        }
        # A function with many other callers differs for other reasons too.
        inner = {part: pair for part, pair in inner.items() if pair[1] >= pair[0].ns / outer.ns / 2}
        named = {part: pair for part, pair in inner.items() if not is_nameless(part.function)}
        if whole := [each for each, share in named.values() if share >= _NEARLY_ALL]:
            stacks = np.flatnonzero(outer.stacks)
            heaviest = [self._times.stacks[place] for place in stacks[np.argsort(-by_stack[stacks])]]
            outer = max([outer, *whole], key=lambda each: _depth(each.part, heaviest))
        # Several functions of the program grew under a caller that was there before.
        own = {
            part: pair[1] for part, pair in inner.items() if part.own and not part.function.endswith(KERNEL)
        }
        choices = [part for part in own if part in named]
        before = min(side.ns[outer.stacks].sum(axis=0).mean() for side in self._sides)
        if choices and not outer.part.own and before >= self._least_ns and sum(own.values()) >= _NEARLY_ALL:
            return inner[max(choices, key=own.__getitem__)][0]
        return outer

    def _tested(self, part: Part, stacks: Mask) -> Found | None:
        new, old = (side.ns[stacks].sum(axis=0) for side in self._sides)
        if abs(new.mean() - old.mean()) < self._least_ns:
            return None
        after, before = new / self._slowness[0], old / self._slowness[1]
        drift = 0 if self._paired else _DRIFT * min(after.mean(), before.mean())
        measured = Rules().interval(self._of_times(new, old))
        scaled = Rules().interval(self._of_times(after, before), drift)
        if {decide(each, self._least_ns) for each in (measured, scaled)} not in ({"higher"}, {"lower"}):
            return None
        if not self._is_sure(after, before):
            return None
        # Cases of one run had the same machine, so what was measured stands wherever it is sure by itself.
        difference = measured if self._paired and self._is_sure(new, old) else scaled
        sharpness = abs(after.mean() - before.mean()) / math.sqrt(self._sampling_variance(after, before))
        return Found(part, stacks, difference, sharpness)

    def _is_sure(self, new: Floats, old: Floats) -> bool:
        """Among all the parts tested. The root of a count scatters alike at any size (Anscombe)."""
        offset = 3 / 8 * max(side.sample_ns for side in self._sides)
        roots = self._difference(np.sqrt(new + offset), np.sqrt(old + offset))
        known = sum(side.sample_ns / 4 / len(side.rounds) for side in self._sides)
        return differs(self._strict.interval(_with_known_variance(roots, known)))

    def _of_times(self, new: Floats, old: Floats) -> Estimate:
        return _with_known_variance(self._difference(new, old), self._sampling_variance(new, old))

    def _difference(self, new: Floats, old: Floats) -> Estimate:
        sides = zip(self._sides, (new, old), strict=True)
        rounds = [dict(zip(side.rounds, values.tolist(), strict=True)) for side, values in sides]
        return (by_round if self._paired else by_trial)(*rounds).difference(Rules())

    def _sampling_variance(self, new: Floats, old: Floats) -> float:
        """Of the difference of the means. The number of samples in a function follows Poisson's law."""
        sides = zip(self._sides, (new, old), strict=True)
        return float(sum(values.mean() * side.sample_ns / len(values) for side, values in sides))

    def _slowness_of_trials(self, fewest_samples: int) -> list[Floats] | None:
        """The control's time in each trial of each side, over its mean in the old case."""
        control = self._left & self._steady_functions()[self._leaves]
        new, old = (side.ns[control].sum(axis=0) for side in self._sides)
        samples = min(new.min() / self._times.new.sample_ns, old.min() / self._times.old.sample_ns)
        if samples < fewest_samples:
            return None
        return [new / old.mean(), old / old.mean()]

    def _steady_functions(self) -> Mask:
        """Those whose own time changed by the common factor. In doubt, that factor is the one nearest 1."""
        new, old = (np.bincount(self._leaves, side.ns.mean(axis=1) * self._left) for side in self._sides)
        if not (both := (new > 0) & (old > 0)).any():
            return both
        weights = np.minimum(np.minimum(new, old)[both], _HEAVIEST * old.sum())
        low, high = (weighted_quantile(new[both] / old[both], weights, share) for share in (0.25, 0.75))
        factor = min(max(1, low), high)
        after, before = (side.sample_ns / len(side.rounds) for side in self._sides)
        error = np.sqrt(new * after + old * before * factor**2)
        return np.asarray(abs(new - factor * old) <= 3 * error + _STEADY * new)


def _with_known_variance(estimate: Estimate, known: float) -> Estimate:
    """A few trials can agree by luck, but never truly better than their samples allow.

    That part of the variance is known, and only the rest is estimated from the trials (Satterthwaite).
    """
    variance = max(estimate.variance, known)
    estimated_share = 1 - known / variance
    return Estimate(estimate.mean, variance, estimate.freedom / max(estimated_share**2, 1 / _MOST_FREEDOM))


def _depth(part: Part, stacks: list[tuple[str, ...]]) -> tuple[bool, int]:
    """A function's own code lies deepest. Any other has its place in the first stack that holds it."""
    return part.own, next(frames.index(part.function) for frames in stacks if part.function in frames)
