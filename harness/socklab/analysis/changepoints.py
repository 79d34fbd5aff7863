"""The steps of a history, each with its verdict, what changed beside it, and whether it still alarms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from socklab.analysis.differences import Difference, differences
from socklab.analysis.history import Night, Series
from socklab.analysis.intervals import SMALLEST_EFFECT, Interval, from_logs, logs
from socklab.analysis.steps import Step, find_steps
from socklab.results.folder import read_manifest

_MEDIAN_95 = 1.96 * math.sqrt(math.pi / 2)  # levels are medians, which scatter more than means

State = Literal["new", "open", "accepted", "recovered", "improved"]


@dataclass(frozen=True)
class Acceptance:
    """A regression that somebody has decided to live with. What is None narrows nothing."""

    reason: str
    run: str | None = None
    date: str | None = None
    scenario: str | None = None
    case: str | None = None
    metric: str | None = None

    def covers(self, series: Series, step: Step) -> bool:
        # A step is placed to within a night, so the night before it counts as well.
        nights = series.nights[step.first - 1 : step.found + 1]
        return (
            self.run in (None, *(night.folder.name for night in nights))
            and self.date in (None, *(night.started[:10] for night in nights))
            and self.scenario in (None, series.key.scenario)
            and self.case in (None, series.case, series.key.case_id)
            and self.metric in (None, series.key.metric.name)
        )


@dataclass(frozen=True)
class ChangePoint:
    """`first` is the place in the series of the first run at the new level, which lasted `nights` runs."""

    series: Series
    first: int
    nights: int
    found_in_last_run: bool
    before: float
    after: float
    ratio: Interval
    verdict: Literal["better", "worse"]
    state: State
    accepted: Acceptance | None
    differences: list[Difference]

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
            "case": self.series.case,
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
        }


def find_change_points(
    watched: Sequence[Series], effect: float = SMALLEST_EFFECT, accepted: Sequence[Acceptance] = ()
) -> list[ChangePoint]:
    """The change points of every series, the latest first."""

    @cache
    def changed(old: Night, new: Night) -> list[Difference]:
        return differences(read_manifest(old.folder), read_manifest(new.folder))

    points = []
    for series in watched:
        steps = find_steps(logs(series.values), series.errors, effect=effect, family=len(watched))
        ends = [*(step.first for step in steps[1:]), len(series.values)]
        for step, end, (state, by) in zip(
            steps, ends, _states(series, steps, effect, accepted), strict=False
        ):
            point = ChangePoint(
                series=series,
                first=step.first,
                nights=end - step.first,
                found_in_last_run=step.found == len(series.values) - 1,
                before=math.exp(step.before),
                after=math.exp(step.after),
                ratio=from_logs(step.after - step.before, _MEDIAN_95 * step.error),
                verdict="better" if state == "improved" else "worse",
                state=state,
                accepted=by,
                differences=changed(*series.nights[step.first - 1 : step.first + 1]),
            )
            points.append(point)
    return sorted(points, key=lambda point: point.night.started, reverse=True)


def _states(
    series: Series, steps: list[Step], effect: float, accepted: Sequence[Acceptance]
) -> Iterator[tuple[State, Acceptance | None]]:
    """A regression alarms until it is accepted or undone, so that one missed morning does not bury it."""
    bad = -1 if series.key.metric.direction == "higher" else 1
    for place, step in enumerate(steps):
        by = next((acceptance for acceptance in accepted if acceptance.covers(series, step)), None)
        if bad * (step.after - step.before) < 0:
            yield "improved", by
        elif any(bad * (later.after - step.before) < math.log1p(effect) for later in steps[place + 1 :]):
            yield "recovered", by
        elif by:
            yield "accepted", by
        else:
            yield "new" if step.found == len(series.values) - 1 else "open", None
