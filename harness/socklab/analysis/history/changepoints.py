"""The shifts of a history, each with its verdict, what changed beside it, and whether it still alarms."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import median, median_low
from typing import Any, Literal

from socklab.analysis.differences import Difference, differences
from socklab.analysis.history import edge_levels
from socklab.analysis.history.levels import SHORT_HISTORY
from socklab.analysis.history.series import Night, Series, SeriesKey, trend_basis
from socklab.analysis.history.shifts import Shift, Suspect, find_shifts
from socklab.analysis.statistics import DEVIATIONS, MEDIAN_TO_MEAN, SMALLEST_EFFECT, Interval, Verdict
from socklab.errors import StoreError
from socklab.store.folder import read_manifest

State = Literal["new", "open", "accepted", "recovered", "improved"]


@dataclass(frozen=True)
class Acceptance:
    """A regression that somebody has accepted. A field that is None matches everything."""

    reason: str
    run: str | None = None
    date: str | None = None
    scenario: str | None = None
    case: str | None = None
    metric: str | None = None

    def covered(self, series: Series, regressions: Sequence[Shift]) -> Shift | None:
        """The one shift of the series that it means: the first to begin, or else to be found, in its run."""
        if not (
            self.scenario in (None, series.key.scenario)
            and self.case in (None, series.case, series.title, series.key.case_id)
            and self.metric in (None, series.key.metric.name, series.key.metric.column)
        ):
            return None
        places = [(shift, shift.first) for shift in regressions] + [
            (shift, shift.found) for shift in regressions
        ]
        return next((shift for shift, place in places if self._names(series.nights[place])), None)

    def _names(self, night: Night) -> bool:
        return self.run in (None, night.folder.name) and self.date in (None, night.started[:10])


@dataclass(frozen=True)
class ChangePoint:
    """`first` is the place in the series of the first run at the new level, which lasted `nights` runs."""

    series: Series
    first: int
    #: The last run at the old level. After a slow change, that is not the run before `first`.
    night_before: Night
    nights: int
    found_in_last_run: bool
    before: float
    after: float
    ratio: Interval
    verdict: Verdict
    state: State
    accepted: Acceptance | None
    differences: list[Difference]
    #: Whether a run beside the shift was deleted or is damaged, so that its differences are not known.
    lacks_run: bool
    #: The versions of socklab before and after, if that changed with the shift.
    versions: tuple[str, str] | None = None
    #: Whether the regression comes and goes. `after` is then the level of its bad nights.
    recurring: bool = False

    @property
    def night(self) -> Night:
        return self.series.nights[self.first]

    @property
    def alarms(self) -> bool:
        return self.state in ("new", "open")

    def to_json(self) -> dict[str, Any]:
        key = self.series.key
        return {
            "scenario": key.scenario,
            "hosts": key.hosts,
            "case": self.series.title,
            "metric": key.metric.name,
            "run": self.night.folder.name,
            "run_started": self.night.started,
            "nights": self.nights,
            "before": self.before,
            "after": self.after,
            "ratio": self.ratio.value,
            "ci_low": self.ratio.low,
            "ci_high": self.ratio.high,
            "verdict": self.verdict,
            "state": self.state,
            "differences": [str(difference) for difference in self.differences],
            "socklab_change": self.versions and " → ".join(self.versions),
            "basis": edge_levels.BASIS if key.edge else trend_basis(key.metric),
            "recurring": self.recurring,
        }


def find_change_points(
    watched: Sequence[Series], effect: float = SMALLEST_EFFECT, accepted: Sequence[Acceptance] = ()
) -> list[ChangePoint]:
    """The change points of every series, the latest first."""

    @cache
    def changed(old: Night, new: Night) -> list[Difference] | None:
        try:
            return differences(read_manifest(old.folder), read_manifest(new.folder))
        except StoreError:
            return None

    # A night is judged among the series that there were by then, so that a new case cannot end an old alarm.
    # The many trends of edges do not raise the threshold for those of cases.
    of_all = sorted(series.nights[0].started for series in watched)
    of_cases = sorted(series.nights[0].started for series in watched if not series.key.edge)
    points = []
    for series in watched:
        suspect, last = _suspicion(series, effect), len(series.nights) - 1
        beginnings = of_all if series.key.edge else of_cases
        shifts = find_shifts(
            series.logs,
            [each.error for each in series.figures],
            effect=max(effect, edge_levels.SMALLEST_SHIFT) if series.key.edge else effect,
            family=[bisect_right(beginnings, night.started) for night in series.nights],
            versions=[night.version for night in series.nights],
            worse=_worse(series),
            suspect=suspect,
        )
        regressions = [shift for shift in shifts if _worse(series) * (shift.after - shift.before) > 0]
        covered = {each.covered(series, regressions): each for each in reversed(accepted)}
        for shift, end in zip(shifts, [*(shift.first for shift in shifts[1:]), last + 1], strict=False):
            before, after = (
                _without(series.offset, math.exp(level)) for level in (shift.before, shift.after)
            )
            ratio = Interval.around(
                shift.after - shift.before, DEVIATIONS * MEDIAN_TO_MEAN * shift.error
            ).exp()
            fresh = shift.found == last and series.latest == series.nights[last]
            gain: Verdict = "inconclusive" if suspect(shift.first, shift.first) else "better"
            beside = changed(series.nights[shift.last_before], series.nights[shift.first])
            point = ChangePoint(
                series=series,
                first=shift.first,
                night_before=series.nights[shift.last_before],
                nights=end - shift.first,
                found_in_last_run=fresh,
                before=before,
                after=after,
                ratio=Interval(after / before if before else None) if series.offset else ratio,
                verdict="worse" if shift in regressions else gain,
                state=_state(shift, shift in covered, fresh) if shift in regressions else "improved",
                accepted=covered.get(shift),
                differences=beside or [],
                lacks_run=beside is None,
                versions=_versions(series, shift),
                recurring=shift.recurring,
            )
            points.append(point)
    return sorted(_without_echoes(points, watched), key=lambda point: point.night.started, reverse=True)


def _without_echoes(points: list[ChangePoint], watched: Sequence[Series]) -> list[ChangePoint]:
    """If most edges of a case shift with it, the case's own change point says all."""

    def event(point: ChangePoint) -> tuple[SeriesKey, Night, State]:
        return point.series.key._replace(edge=""), point.night, point.state

    edges = Counter(series.key._replace(edge="") for series in watched if series.key.edge)
    shifted = Counter(event(point) for point in points if point.series.key.edge)
    shared = {
        event(p) for p in points if not p.series.key.edge and 2 * shifted[event(p)] > edges[p.series.key]
    }
    return [point for point in points if not (point.series.key.edge and event(point) in shared)]


def _worse(series: Series) -> int:
    """The sign of a shift that is a regression."""
    return -1 if series.key.metric.direction == "higher" else 1


def _state(regression: Shift, accepted: bool, fresh: bool) -> State:
    """A regression alarms until it is accepted or undone, so that one missed morning does not hide it."""
    if regression.recovered:
        return "recovered"
    return "accepted" if accepted else "new" if fresh else "open"


def _suspicion(series: Series, effect: float) -> Suspect:
    """Lost messages, a missed rate, errors and misses can all lower a delay or raise a rate."""

    @cache
    def usual(first: int) -> tuple[bool, float]:
        nights = series.figures[max(first - SHORT_HISTORY, 0) : first]
        return median_low(each.degraded for each in nights), median(each.served for each in nights)

    def suspect(night: int, first: int) -> bool:
        (degraded, served), own = usual(first), series.figures[night]
        return own.degraded > degraded or own.served * (1 + effect) < served

    return suspect


def _without(offset: float, value: float) -> float:
    return 0.0 if math.isclose(value, offset) else value - offset


def _versions(series: Series, shift: Shift) -> tuple[str, str] | None:
    """A shift is placed to within a night, so a change of version one night away counts too."""
    versions = [night.version for night in series.nights[max(shift.first - 2, 0) : shift.first + 2]]
    return next(((old, new) for old, new in pairwise(versions) if old != new), None)
