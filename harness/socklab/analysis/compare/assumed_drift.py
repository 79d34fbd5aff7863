"""How far two runs of the same case may lie apart by themselves, judged from those two runs alone.

The trials of a run share the state that the machine was in. They can therefore show that a machine is
restless, but never that it is steady from one run to the next. tests/analysis/test_between_runs.py holds the
error rates that the values below give.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median

from socklab.analysis.cases import Rounds
from socklab.analysis.compare.pairs import Pair, Side
from socklab.analysis.statistics import Estimate, logs
from socklab.results.metrics import Metric

# Between consecutive identical runs on shared virtual machines, a median moved by up to 14% and a p99 by up
# to 49%, and a median moved by 48% when the load changed. Both factors still let a doubled figure show.
# They are bounds on what all cases of a run share, so they do not grow with the number of comparisons.
_FACTOR, _TAIL_FACTOR = 1.5, 1.8
# A message that finds its CPU taken waits for the other program's time slice, which ends at a clock tick.
# The slowest tick of Linux is 100 Hz. Whether enough messages wait to reach a percentile is a matter of luck.
_TIME_SLICE_NS = 10e6
_CONTENTION = ("other_load", "steal")
_CONTENDED_SHARE = 1 / 3  # fewer such trials show as scatter between the trials
_DEVIATIONS = 2.0  # they hold 95% of a normal distribution
_MAD_TO_SIGMA = 1.4826


def is_tail(metric: Metric) -> bool:
    """Whether a few messages or rare events decide the figure. Such a figure varies the most."""
    if metric.histogram:
        return metric.histogram.statistic not in ("min", "p50", "mean")
    rare_events = metric.totalled and metric.combine == "mean" and metric.direction == "lower"
    return rare_events or bool(metric.weight) or metric.extreme == "max" or metric.name.startswith("jitter")


def factor_for(metric: Metric) -> float:
    """The least factor by which runs without a history must differ to get a verdict."""
    return _TAIL_FACTOR if is_tail(metric) else _FACTOR


def assumed(new: Rounds, old: Rounds, metric: Metric) -> float:
    """The margin of the log ratio between two runs that have no history."""
    return math.hypot(math.log(factor_for(metric)), _between_trials(new, old, metric))


def seen_in_tail(new: Rounds, old: Rounds, pair: Pair) -> float:
    """The margin that the two runs' own disturbances demand of a tail, however calm their history is."""
    if not (is_tail(pair.metric) and new and old):
        return 0.0
    margin, lower = _between_trials(new, old, pair.metric), min(fmean(new.values()), fmean(old.values()))
    if pair.metric.unit == "ns" and lower > 0 and (_contended(pair.this) or _contended(pair.other)):
        return max(margin, math.log1p(_TIME_SLICE_NS / lower))
    return margin


def _between_trials(new: Rounds, old: Rounds, metric: Metric) -> float:
    """What moves a figure from one trial to the next can also last for a whole run."""
    deviations = (_deviation([*side.values()], metric) for side in (new, old))
    return _DEVIATIONS * math.hypot(*deviations)


def _deviation(values: Sequence[float], metric: Metric) -> float:
    """Stalls are what a tail measures. For any other figure, a stalled trial must not hide a regression."""
    if len(values) < 2 or min(values) <= 0:
        return 0.0
    own = logs(values)
    if is_tail(metric):
        return math.sqrt(Estimate.of(own).variance * len(own))
    centre = median(own)
    return _MAD_TO_SIGMA * median(abs(value - centre) for value in own)


def _contended(side: Side) -> bool:
    busy = sum(any(each["code"] in _CONTENTION for each in row.get("warnings") or []) for row in side.trials)
    return busy >= _CONTENDED_SHARE * len(side.trials)
