"""Estimates how much a case varies between runs by itself, from the repeats of the older run.

Only true repeats may count. A regression that was taken for drift would widen the interval that is meant to
show it. So runs that differ on purpose, or that fall into separate levels, are never compared with each other
for this estimate.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from socklab.analysis.compare.assumed_drift import factor_for, is_tail
from socklab.analysis.compare.repeats import Chosen, Sources, choose
from socklab.analysis.differences import conditions
from socklab.analysis.history.levels import SHORT_HISTORY, reach
from socklab.analysis.history.series import History, SeriesKey, add_figures, night_of
from socklab.analysis.history.shifts import scatter_between_nights
from socklab.analysis.statistics import Estimate, Rules, differs
from socklab.results.metrics import Metric
from socklab.store import StoredRun

# tests/analysis/test_between_runs.py holds the error rates that these values give.
# The gap between two levels, in units of the distance between neighbouring runs. Chance often sets one or
# two runs apart, so those need the wider one.
_GAP, _GAP_OF_FEW, _FEW = 4.0, 8.0, 2
_REPEATED_ALPHA = 0.01  # repeats are a second test of the same difference, so they must be surer
_LEAST_FREEDOM = 2  # with one degree of freedom, Student's t is 13, and the assumed drift is narrower
# A few runs in a row often agree by luck. So a history of fewer than ten runs is filled up with assumed runs,
# which scatter as a median does on a shared virtual machine. Each counts for less than a real run.
_LONG_HISTORY, _ASSUMED_WEIGHT, _ASSUMED_SCATTER = 10, 0.4, 0.045
# Drift has outliers, which the scatter of more than five runs clips. A tail has the most, and the widest.
_CLIPPED_VARIANCE, _TAIL_VARIANCE = 1.4, 3.0


class Scatter(NamedTuple):
    """The variance of a case's log figure from run to run, and its degrees of freedom."""

    variance: float
    freedom: float


class Repeats(NamedTuple):
    """The mean log levels of the repeats of the two runs, and their difference. `runs` counts the newer."""

    runs: int
    new: float
    old: float
    shift: Estimate


class KnownDrift(NamedTuple):
    """The drift to allow for, if it is known, and the repeats that may show a difference more clearly."""

    scatter: Scatter | None = None
    repeats: Repeats | None = None
    #: The runs that these come from.
    runs: frozenset[Path] = frozenset()


class Drift:
    """What the repeats of two runs say about the difference between them."""

    def __init__(self, old: StoredRun, new: StoredRun, metrics: Sequence[Metric], sources: Sources) -> None:
        self._old, self._new = old.folder.resolve(), new.folder.resolve()
        self.chosen, own = choose(old, new, sources), night_of(self._old, old.manifest)
        self._place = own.scenario, own.hosts
        self._comparable = {n.folder for n in self.chosen.nights if n.version == own.version}
        self._comparable -= {self._new, *self.chosen.with_newer}
        # A regression that failed its test stays a regression, however often the test is run again.
        self._comparable -= {run for run, about in self.chosen.manifests.items() if "failed_against" in about}
        self._past = History()
        if len(self._comparable) >= SHORT_HISTORY:  # or else no case has enough repeats
            for night in self.chosen.nights:
                add_figures(self._past, night, metrics, medians=True)
            self.chosen.unreadable += self._past.unreadable
            self._groups = _groups(self.chosen)

    def of_case(self, old: tuple[str, int], new: tuple[str, int], metric: Metric) -> KnownDrift:
        """For one case, given by its identity in each of the two runs."""
        before, after = self._logs(old, metric), self._logs(new, metric)
        known = {folder: value for folder, value in before.items() if folder in self._comparable}
        if len(known) < SHORT_HISTORY:
            return KnownDrift()
        groups: dict[Hashable, list[float]] = {}
        for folder, value in known.items():
            groups.setdefault(self._groups[folder], []).append(value)
        scatter = scatter_within(list(groups.values()), metric)
        if scatter is None:
            return KnownDrift()
        if self._old not in known or self._new not in after:
            return KnownDrift(scatter, None, frozenset(known))
        earlier, later = self._level(known, self._old, metric), self._level(after, self._new, metric)
        if self._groups[self._old] != self._groups[self._new] and (found := self._repeated(earlier, later)):
            return KnownDrift(scatter, found, frozenset([*known, *later]))
        alone = against_latest([*earlier.values()], known[self._old], after[self._new], scatter)
        return KnownDrift(scatter, alone, frozenset(known))

    def _logs(self, identity: tuple[str, int], metric: Metric) -> dict[Path, float]:
        series = self._past.series.get(SeriesKey(*self._place, *identity, metric))
        points = series.points() if series else ()
        return {night.folder: math.log(own.value) for night, own in points if own.value > 0}

    def _repeated(self, before: dict[Path, float], after: dict[Path, float]) -> Repeats | None:
        """How the repeats of the newer run differ from those of the older, if chance cannot explain it."""
        old, new = Estimate.of([*before.values()]), Estimate.of([*after.values()])
        shift = new.minus(old)
        shared = (after[self._new] - old.mean) * shift.mean > shift.mean**2 / 2
        alike = (after[self._new] - before[self._old]) * shift.mean > 0
        certain = differs(Rules(_REPEATED_ALPHA).interval(shift))
        return Repeats(len(after), new.mean, old.mean, shift) if certain and shared and alike else None

    def _level(self, values: dict[Path, float], run: Path, metric: Metric) -> dict[Path, float]:
        own = {folder: value for folder, value in values.items() if self._groups[folder] == self._groups[run]}
        level = next(level for level in _levels([*own.values()], metric) if values[run] in level)
        return {folder: value for folder, value in own.items() if value in level}


def against_latest(level: Sequence[float], old: float, new: float, scatter: Scatter) -> Repeats | None:
    """The newer run against the mean of the older run's latest repeats, which is surer than one of them.

    Most of that difference must also lie between the two runs, or it came before the older one.
    """
    latest = level[-SHORT_HISTORY:]
    mean = Estimate.of(latest).mean
    shift = Estimate(new - mean, scatter.variance * (1 + 1 / len(latest)), scatter.freedom)
    return Repeats(1, new, mean, shift) if (new - old) * shift.mean > shift.mean**2 / 2 else None


def scatter_within(groups: Sequence[Sequence[float]], metric: Metric) -> Scatter | None:
    """The variance of a run's log figure about its own level, pooled over the levels of all groups."""
    levels = [_levels(group, metric) for group in groups]
    parts = [scatter_between_nights(level) for of_group in levels for level in of_group]
    squares, freedom = sum(variance * count for variance, count in parts), sum(count for _, count in parts)
    if freedom < _LEAST_FREEDOM:
        return None
    # One run far from all others has not repeated, and may be drift. It counts, but is clipped.
    most = reach(math.sqrt(squares / freedom))
    for group, of_group in zip(groups, levels, strict=True):
        lone = [level[0] for level in of_group if len(level) == 1]
        if len(lone) == 1 and len(group) > 1:
            squares, freedom = squares + min(abs(lone[0] - median(group)), most) ** 2, freedom + 1
    weight = _ASSUMED_WEIGHT * max(_LONG_HISTORY - sum(map(len, groups)), 0)
    # The assumed runs never lower the scatter that was seen, and they make a tail no better known.
    variance = max(squares / freedom, (squares + weight * _ASSUMED_SCATTER**2) / (freedom + weight))
    if is_tail(metric):
        return Scatter(_TAIL_VARIANCE * variance, freedom)
    return Scatter(variance * (_CLIPPED_VARIANCE if freedom >= SHORT_HISTORY else 1), freedom + weight)


def _levels(values: Sequence[float], metric: Metric) -> list[list[float]]:
    """Splits the runs wherever a wide gap lies between their figures. Each level keeps its order in time."""
    if len(values) < 3:
        return [list(values)]
    # The distance of Rousseeuw and Croux's Qn, which stays within a level while half the runs lie elsewhere.
    distances = sorted(abs(a - b) for a, b in combinations(values, 2))
    near = distances[math.comb(len(values) // 2 + 1, 2) - 1]
    # A machine by itself can switch between states that lie half of the assumed drift apart.
    least, edges = math.log(factor_for(metric)) / 2, [-math.inf]
    for below, (low, high) in enumerate(pairwise(sorted(values)), 1):
        gap = _GAP if min(below, len(values) - below) > _FEW else _GAP_OF_FEW
        if high - low > max(gap * near, least):
            edges.append(high)
    edges.append(math.inf)
    return [[value for value in values if low <= value < high] for low, high in pairwise(edges)]


def _groups(chosen: Chosen) -> dict[Path, Hashable]:
    """Runs are repeats of each other if they share their side, version, settings, tags and host facts.

    A tag or a fact whose value no other run has, such as a build number, does not set its run apart.
    """
    about = {run: conditions(manifest) for run, manifest in chosen.manifests.items()}
    seen = Counter(condition for found in about.values() for condition in found)
    return {
        run: (
            run in chosen.with_newer,
            frozenset(c for c in found if seen[c] > 1 or c[0] in ("setting", "socklab")),
        )
        for run, found in about.items()
    }
