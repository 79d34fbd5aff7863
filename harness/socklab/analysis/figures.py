"""How the trials of a case become one figure, as the metric's row in the registry says.

`case_figure` is the figure of a case. Tables and budgets show it. Two uses need another figure for a delay,
and name it wherever they show it:

- An interval needs one value from each trial, so intervals and verdicts use the typical trial: `of_trials`.
- One disturbed trial must not raise a nightly alarm, so a trend uses the median trial: `history.run_level`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from socklab.analysis.statistics import Estimate, Interval, geometric_mean, typical
from socklab.results import StoredRun
from socklab.results.metrics import BY_COLUMN, PERCENTILES, Metric
from socklab.results.stored import MEASURED
from socklab.results.trial import TrialRow, number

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


def case_figure(trials: Sequence[TrialRow], metric: Metric, run: StoredRun | None) -> Figure:
    """The figure of the case to which these trials belong. Only `ok` and `degraded` trials count.

    A delay is read from the case's merged histogram in `run`. If there is no such histogram, or it has too
    few messages, the figure is that of `of_trials`, and `basis` says so.
    """
    merged = of_messages(run, trials[0]["case"], metric.column) if run and trials else None
    return of_trials(trials, metric) if merged is None else Figure(merged, basis=ALL_MESSAGES)


def value_of_trials(measured: Sequence[TrialRow], metric: Metric) -> float | None:
    """The value of `of_trials`, without the work for its interval."""
    found = [(row, float(value)) for row in measured if (value := number(row, metric.column)) is not None]
    if not found:
        return None
    return combine([value for _, value in found], metric, weights_of([row for row, _ in found], metric))


def of_messages(run: StoredRun, case: str, column: str) -> float | None:
    """A metric from the merged histogram of the case's measured trials, or None if it has none."""
    source = BY_COLUMN[column].histogram
    if source is None or not (merged := run.histogram(case, source.delay)).count:
        return None
    if isinstance(source.statistic, tuple):
        low, high = map(merged.percentile_ns, source.statistic)
        return None if low is None or high is None else high - low
    if source.statistic in PERCENTILES:
        return merged.percentile_ns(PERCENTILES[source.statistic])
    # A histogram may hold only a sample of the messages, so an extreme comes from the trials' own columns.
    return merged.mean_ns if source.statistic == "mean" else None


def of_trials(trials: Sequence[TrialRow], metric: Metric) -> Figure:
    """The figure from each measured trial's own value, with its 95% interval. An extreme has no interval."""
    found = [(row, number(row, metric.column)) for row in trials if row["status"] in MEASURED]
    values = [float(value) for _, value in found if value is not None]
    if not values:
        return Figure()
    weights = weights_of([row for row, value in found if value is not None], metric)
    value = combine(values, metric, weights)
    if metric.extreme:
        return Figure(value, basis=ALL_TRIALS)
    if metric.combine == "mean":
        basis = ALL_TRIALS if weights else MEAN_TRIAL
        margin = Estimate.of(values).margin()
        if margin is None:
            return Figure(value, basis=basis)
        margin = margin if min(values) < max(values) else 0.0
        return Figure(value, max(value - margin, 0.0), value + margin, basis)
    has_zero = min(values) <= 0 < max(values)
    if has_zero and metric.direction == "higher":
        return Figure(value, basis=TYPICAL_TRIAL)
    interval = typical(values)
    return Figure(value, interval.low, interval.high, MEAN_TRIAL if has_zero else TYPICAL_TRIAL)


def combine(values: Sequence[float], metric: Metric, weights: Sequence[float] | None = None) -> float:
    """One number from the values of one or more trials."""
    least, greatest = min(values), max(values)
    if metric.combine == "max":
        return greatest
    if metric.combine == "min" or least == greatest:
        return least
    if metric.combine == "mean":
        if weights:
            return sum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)
        return fmean(values)
    if least > 0:
        return geometric_mean(values)
    # A zero makes the geometric mean zero. That is right for a rate, but would make a time look perfect.
    return 0.0 if metric.direction == "higher" else fmean(values)


def weights_of(trials: Sequence[TrialRow], metric: Metric) -> list[float] | None:
    """The weight of each trial, or None if the metric has no weights or a trial lacks its own."""
    if metric.weight is None:
        return None
    weights = [number(row, metric.weight) or 0 for row in trials]
    return weights if all(weights) else None
