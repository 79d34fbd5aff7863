"""How the trials of a case become one figure, as the metric's row in the registry says.

A case has one figure, `case_figure`. Tables and budgets show it, and a ratio is the quotient of two of them.
The trials' own values only give its interval. A trend follows the median trial instead and says so, because
one disturbed trial must not raise a nightly alarm: see `history.series.run_level`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from socklab.analysis.cases import valued
from socklab.analysis.statistics import ALPHA, Estimate, Interval, logs, typical
from socklab.results.histogram import Histogram
from socklab.results.metrics import PERCENTILES, Metric
from socklab.results.trial import TrialRow, number
from socklab.store import StoredRun

# The words with which the output says which figure it shows.
ALL_MESSAGES = "all messages"
ALL_TRIALS = "all trials"
TYPICAL_TRIAL = "typical trial"
MEAN_TRIAL = "mean trial"
MEDIAN_TRIAL = "median trial"


@dataclass(frozen=True)
class Figure(Interval):
    """A figure of a case, with its 95% interval if it has one. `basis` says how it was made."""

    basis: str = ""


def case_value(
    trials: Sequence[TrialRow], metric: Metric, run: StoredRun | None, *, partly: bool = False
) -> Figure:
    """The figure of the case that has these trials, or `partly` these. Only `ok` and `degraded` ones count.

    A delay is read from the trials' merged histogram in `run`. If there is no such histogram, or it has too
    few messages, the figure is made from the trials' own values, and `basis` says so.
    """
    if (merged := _of_messages(trials, metric, run, partly)) is not None:
        return Figure(merged, basis=ALL_MESSAGES)
    if not (found := valued(trials, metric)):
        return Figure()
    values, weights = [value for _, value in found], weights_of([row for row, _ in found], metric)
    timed_zero = min(values) <= 0 < max(values) and metric.direction != "higher"
    mean = metric.combine == "mean" or timed_zero
    basis = ALL_TRIALS if metric.extreme or weights else MEAN_TRIAL if mean else TYPICAL_TRIAL
    return Figure(combine(values, metric, weights), basis=basis)


def case_figure(
    trials: Sequence[TrialRow], metric: Metric, run: StoredRun | None, alpha: float = ALPHA
) -> Figure:
    """`case_value` with the 95% interval that the trials' own values give. An extreme has none."""
    figure, values = case_value(trials, metric, run), [value for _, value in valued(trials, metric)]
    if figure.value is None or metric.extreme or len(values) < 2:
        return figure
    if min(values) == max(values):
        interval = Interval.around(values[0], 0)
    elif metric.combine != "mean" and min(values) > 0:
        estimate = Estimate.of(logs(values))
        interval = Interval.around(estimate.mean, estimate.margin(alpha)).exp()
    elif metric.combine != "mean" and metric.direction == "higher":
        return figure  # one rate of zero has made the figure zero
    else:
        centre = figure.value if metric.combine == "mean" else fmean(values)
        margin = Estimate.of(values).margin(alpha) or 0
        interval = Interval(
            centre, centre - (margin if min(values) < 0 else min(margin, centre)), centre + margin
        )
    return replace(figure, **vars(interval.holding(figure.value)))


def _of_messages(
    trials: Sequence[TrialRow], metric: Metric, run: StoredRun | None, partly: bool
) -> float | None:
    source = metric.histogram
    if not (source and run and trials):
        return None
    merged = run.histogram(trials[0]["case"], source.delay)
    if partly:
        parts = run.histograms(trials[0]["case"], source.delay)
        merged = Histogram.merged(parts[row["trial"]] for row in trials if row.get("trial") in parts)
    if not merged.count:
        return None
    # Cases that took turns are compared more finely than a bucket is wide.
    percentile = partial(merged.percentile_ns, interpolated=any(row.get("slice_pairs") for row in trials))
    if isinstance(source.statistic, tuple):
        low, high = map(percentile, source.statistic)
        return None if low is None or high is None else high - low
    if source.statistic in PERCENTILES:
        return percentile(PERCENTILES[source.statistic])
    # A histogram may hold only a sample of the messages, so an extreme comes from the trials' own columns.
    return merged.mean_ns if source.statistic == "mean" else None


def combine(values: Sequence[float], metric: Metric, weights: Sequence[float] | None = None) -> float:
    """One number from the values of one or more trials."""
    least, greatest = min(values), max(values)
    if metric.combine == "max":
        return greatest
    if metric.combine == "min" or least == greatest:
        return least
    if metric.combine == "mean":
        return fmean(values, weights)
    # A zero makes the geometric mean zero. That is right for a rate, but would make a time look perfect.
    return 0.0 if least <= 0 and metric.direction == "higher" else typical(values)


def weights_of(trials: Sequence[TrialRow], metric: Metric) -> list[float] | None:
    """The weight of each trial, or None if the metric has no weights or a trial lacks its own."""
    if metric.weight is None:
        return None
    weights = [number(row, metric.weight) or 0 for row in trials]
    return weights if all(weights) else None
