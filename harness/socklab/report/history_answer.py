"""The sentences that say what the change points of a history are."""

import math
from collections.abc import Sequence

from socklab.analysis.history.changepoints import ChangePoint
from socklab.report.ratio_text import interval_text, ratio_text
from socklab.report.wording import counted, quoted
from socklab.results.units import MISSING, show_mean


def history_answer(points: Sequence[ChangePoint]) -> list[str]:
    """For the report of a folder, which does not know the regressions that a nightly file accepts."""
    if not points:
        return []
    if alarms := [point for point in points if point.alarms]:
        return [changes_sentence(alarms, "open regression")]
    return [f"The history has {counted(len(points), 'change point')}, and no regression is open."]


def changes_sentence(points: Sequence[ChangePoint], noun: str) -> str:
    """Counts the change points and describes one: the largest in the metric of the first."""
    metric = points[0].series.key.metric
    point = max((point for point in points if point.series.key.metric == metric), key=_size)
    series, ratio = point.series, point.ratio
    interval = interval_text(ratio.value, ratio.low, ratio.high)
    sureness = "" if interval == MISSING else f", 95% interval {interval}"
    size = "up from zero" if ratio.value is None else ratio_text(ratio.value, metric)
    size = f"{'became' if ratio.value else 'went'} {size}"
    figures = " to ".join(show_mean(value, metric.unit) for value in (point.before, point.after))
    opening = (
        f"There is 1 {noun}:" if len(points) == 1 else f"There are {len(points):,} {noun}s; for example,"
    )
    return (
        f"{opening} {quoted(series.title)} of {quoted(series.key.scenario)} {size} in {metric.title} "
        f"on {'some nights since ' * point.recurring}{point.night.started[:10]} (from {figures}{sureness})."
    )


def _size(point: ChangePoint) -> float:
    return abs(math.log(point.ratio.value)) if point.ratio.value else math.inf
