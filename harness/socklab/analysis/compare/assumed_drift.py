"""How far two runs of the same case may lie apart by themselves, judged from those two runs alone.

The trials of a run share the state that the machine was in. They can therefore show that a machine is
restless, but never that it is steady from one run to the next. tests/analysis/test_between_runs.py holds the
error rates that the values below give.
"""

import math
import re
from collections.abc import Sequence
from statistics import fmean

from socklab.analysis.cases import Trials
from socklab.analysis.compare.designs import Evidence
from socklab.analysis.statistics import DEVIATIONS, Estimate, logs, robust_deviation
from socklab.results.findings import codes_of
from socklab.results.metrics import Metric

# Between consecutive identical runs on shared virtual machines, a median moved by up to 14% and a p99 by up
# to 49%, and a median moved by 48% when the load changed. Both factors still let a doubled figure show.
# They are bounds on what all cases of a run share, so they do not grow with the number of comparisons.
_FACTOR, _TAIL_FACTOR = 1.5, 1.8
# A message that finds its CPU taken waits for the other program's time slice, which ends at a clock tick.
# The slowest tick of Linux is 100 Hz. Whether enough messages wait to reach a percentile is a matter of luck.
_TIME_SLICE_NS = 10e6
_TAIL_NAME = re.compile(r"p9\d|_9\d|max|tail|worst|jitter|stdd?ev|error|fail|timeout|lost|loss")
_CONTENTION = ("other_load", "steal")
_CONTENDED_SHARE = 1 / 3  # fewer such trials show as scatter between the trials


def is_tail(metric: Metric) -> bool:
    """Whether a few messages or rare events decide the figure. Such a figure varies the most."""
    if metric.histogram:
        return metric.histogram.statistic not in ("min", "p50", "mean")
    if metric.of_client:  # only its name can tell
        return bool(_TAIL_NAME.search(metric.name))
    rare_events = metric.totalled and metric.combine == "mean" and metric.direction == "lower"
    return rare_events or bool(metric.weight) or metric.extreme == "max" or metric.name.startswith("jitter")


def factor_for(metric: Metric) -> float:
    """The least factor by which runs without a history must differ to get a verdict."""
    return _TAIL_FACTOR if is_tail(metric) else _FACTOR


def assumed(evidence: Evidence, metric: Metric) -> float:
    """The margin of the log ratio between two runs that have no history."""
    return math.hypot(math.log(factor_for(metric)), _between_trials(evidence, metric))


def seen_in_tail(evidence: Evidence, metric: Metric, sides: Sequence[Trials]) -> float:
    """The margin that the two runs' own disturbances demand of a tail, however calm their history is."""
    if not (is_tail(metric) and evidence.count):
        return 0.0
    margin, lower = _between_trials(evidence, metric), min(fmean(evidence.new), fmean(evidence.old))
    if metric.unit == "ns" and lower > 0 and any(map(_contended, sides)):
        return max(margin, math.log1p(_TIME_SLICE_NS / lower))
    return margin


def _between_trials(evidence: Evidence, metric: Metric) -> float:
    """What moves a figure from one trial to the next can also last for a whole run."""
    return DEVIATIONS * math.hypot(_deviation(evidence.new, metric), _deviation(evidence.old, metric))


def _deviation(values: Sequence[float], metric: Metric) -> float:
    """Stalls are what a tail measures. For any other figure, a stalled trial must not hide a regression."""
    if len(values) < 2 or min(values) <= 0:
        return 0.0
    own = logs(values)
    return math.sqrt(Estimate.of(own).variance * len(own)) if is_tail(metric) else robust_deviation(own)


def _contended(trials: Trials) -> bool:
    busy = sum(any(code in _CONTENTION for code in codes_of(row)) for row in trials)
    return busy >= _CONTENDED_SHARE * len(trials)
