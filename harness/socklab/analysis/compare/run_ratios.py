"""The ratio between two groups of runs, in which each run is one observation.

The trials of a run share whatever state the machine was in, so more trials cannot stand in for more runs.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from socklab.analysis.compare.verdicts import Operands, Ratio, Rules, log_ratio, rounds_needed, unpaired_ratio
from socklab.analysis.statistics import Estimate, geometric_mean, logs
from socklab.results.metrics import Metric

TYPICAL_RUN = "typical run"
MEAN_RUN = "mean run"

#: The values of a case's trials in each run of a group that has any.
Runs = Sequence[Sequence[float]]


def ratio_of_runs(new: Runs, old: Runs, metric: Metric, rules: Rules) -> Ratio:
    """`new` over `old`. In the result, `trials` and `rounds_needed` count runs."""
    if any(value <= 0 for run in (*new, *old) for value in run):
        return _of_means([*map(fmean, new)], [*map(fmean, old)], metric, rules)
    after, before = (geometric_mean([*map(geometric_mean, runs)]) if runs else None for runs in (new, old))
    operands = Operands(after, before, TYPICAL_RUN)
    if not (new and old):
        return Ratio(operands)
    levels, runs = (_level(new), _level(old)), min(len(new), len(old))
    ratio = log_ratio(operands, _difference(*levels, rules), runs, metric, rules)
    needed = _runs_needed(*levels, runs, rules) if ratio.verdict == "inconclusive" and runs > 1 else None
    return replace(ratio, note="", rounds_needed=needed)


def _level(runs: Runs) -> Estimate:
    """The mean log figure of the runs. They are never taken to agree better than their own trials allow."""
    own = [Estimate.of(logs(trials)) for trials in runs]
    between = Estimate.of([run.mean for run in own])
    least = fmean(run.variance for run in own) / len(own)
    return Estimate(between.mean, max(between.variance, least), between.freedom)


def _difference(new: Estimate, old: Estimate, rules: Rules) -> Estimate:
    """By Welch's test or Student's, whichever gives the wider interval.

    Welch's alone gives too many false verdicts if one group has two or three runs and the other has many.
    """
    welch = new.minus(old)
    if not welch.freedom:
        return welch
    variance = _pooled(new, old) * (1 / (new.freedom + 1) + 1 / (old.freedom + 1))
    student = Estimate(welch.mean, variance, new.freedom + old.freedom)
    return max(welch, student, key=lambda estimate: rules.margin(estimate) or 0)


def _of_one_run(level: Estimate) -> float:
    return level.variance * (level.freedom + 1)


def _pooled(*levels: Estimate) -> float:
    squares = math.fsum(_of_one_run(level) * level.freedom for level in levels)
    return squares / sum(level.freedom for level in levels)


def _runs_needed(new: Estimate, old: Estimate, runs: int, rules: Rules) -> int | None:
    """For groups of equal size."""
    after, before = (Estimate(level.mean, _of_one_run(level) / runs, runs - 1) for level in (new, old))
    equal = after.minus(before)
    variance = max(equal.variance, 2 * _pooled(new, old) / runs)
    return rounds_needed(Estimate(equal.mean, variance, equal.freedom), runs, rules)


def _of_means(new: Sequence[float], old: Sequence[float], metric: Metric, rules: Rules) -> Ratio:
    """Zero has no logarithm, so each run gives the arithmetic mean of its trials."""
    if min([*new, *old]) > 0:
        ratio = ratio_of_runs([[mean] for mean in new], [[mean] for mean in old], metric, rules)
        note = "some trials are zero, so the figure of each run is the arithmetic mean of its trials"
        return replace(ratio, operands=ratio.operands._replace(note=note))
    ratio = unpaired_ratio(new, old, metric, rules)
    note = "zero on both sides" if ratio.verdict == "same" else ""
    if ratio.verdict != "same" and ratio.trials > 1:
        difference = _difference(Estimate.of(new), Estimate.of(old), rules)
        if abs(difference.mean) <= (rules.margin(difference) or 0):
            ratio = replace(ratio, verdict="inconclusive")
    return replace(ratio, operands=ratio.operands._replace(basis=MEAN_RUN), note=note)
