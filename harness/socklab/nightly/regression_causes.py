"""The first lines of the explanation of each regression."""

from collections.abc import Sequence
from functools import cache

from socklab.analysis.cases import identities
from socklab.analysis.compare.changes import Change
from socklab.analysis.compare.contrasts import change_of
from socklab.analysis.compare.verdicts import Operands, Ratio
from socklab.analysis.explain.explanations import Explainer
from socklab.analysis.history.changepoints import ChangePoint
from socklab.analysis.history.series import Night, trend_basis
from socklab.errors import StoreError
from socklab.store import StoredRun

_MOST_EXPLAINED = 20
"""When everything regresses at once, the first few tell why."""


def explain_regressions(alarms: Sequence[ChangePoint]) -> list[list[str]]:
    """For each, what was observed to differ between its first run and the last at the old level."""

    @cache
    def opened(old: Night, new: Night) -> tuple[Explainer, list[dict[tuple[str, int], str]]]:
        runs = StoredRun.open(new.folder), StoredRun.open(old.folder)
        names = [{key: case for case, key in identities(run.manifest["cases"]).items()} for run in runs]
        return Explainer(*runs), names

    def lines(point: ChangePoint) -> list[str]:
        key = point.series.key
        if key.edge:  # what is observed beside a trial is not kept for each edge
            return []
        try:
            explainer, names = opened(point.night_before, point.night)
            new, old = (each.get((key.case_id, key.occurrence), point.series.case) for each in names)
            adjacent = point.night_before == point.series.nights[point.first - 1]
            against = "the run before" if adjacent else f"the run of {point.night_before.started[:10]}"
            return explainer.of_case(new, old, [_change(point, new, old)]).first_lines(f"against {against}")
        except StoreError as problem:
            return [f"{point.series.case} could not be explained: {problem}"]

    return [lines(point) if place < _MOST_EXPLAINED else [] for place, point in enumerate(alarms)]


def _change(point: ChangePoint, case: str, against: str) -> Change:
    metric = point.series.key.metric
    ratio = Ratio(
        Operands(point.after, point.before, trend_basis(metric)), point.ratio, "worse", point.nights
    )
    return change_of(ratio, metric, case, against, [])
