"""Decides when a run with `precision` or a budget has repeated enough.

The rule for `precision` looks only at the widths of the intervals and never at whether a difference has
shown, so that repeating cannot turn noise into a verdict. The rule for budgets does look, and `looks` widens
their intervals for that.
"""

import math
from collections.abc import Sequence

from socklab.analysis.bad_trials import has_gaps
from socklab.analysis.cases import Baseline, baseline_of, by_case, rounds
from socklab.analysis.compare.budgets import check_budgets
from socklab.analysis.compare.designs import Paired
from socklab.analysis.compare.pairing import against_baseline
from socklab.analysis.statistics import ALPHA, Estimate, Rules, logs
from socklab.results.trial import TrialRow
from socklab.store import StoredRun
from socklab.workloads import headline_of

FEWEST_ROUNDS = 5  # fewer rounds too often agree by luck


def in_doubt(run: StoredRun, baseline: Baseline) -> set[str]:
    """The cases with a check of the run's budget that is undecided, and that more rounds can decide."""
    checks = check_budgets(run.rows, baseline, run.manifest["budget"], run)
    return {check.case for check in checks if check.wants_rounds}


def too_wide(
    rows: Sequence[TrialRow], baseline: Baseline, precision: float, alpha: float = ALPHA
) -> set[str]:
    """The cases whose ratio to the baseline is not yet known to within `precision` (0.02 is 2% either way).

    The interval is that of the rounds in `compare`, for the workload's first headline metric. Where there
    is no baseline to compare with, it is that of the case's own figure. Call this after whole rounds only.
    A case that has measured nothing does not keep the run going.
    """
    cases = by_case(rows)
    metrics = {case: headline_of(trials) for case, trials in cases.items()}
    measured = {case: own for case in cases if (own := rounds(cases[case], metrics[case][0]))}
    comparisons = sum(len(metrics[case]) for case in measured if case != baseline_of(case, baseline))
    compared = {baseline_of(case, baseline) for case in measured if case != baseline_of(case, baseline)}
    wide = set()
    for case, own in measured.items():
        against = baseline_of(case, baseline)
        if case in compared:
            continue
        evidence = against_baseline(cases[case], cases.get(against, []), metrics[case][0])
        paired = evidence.logs().differences() if case != against and isinstance(evidence, Paired) else []
        if not (values := paired or logs(value for value in own.values() if value > 0)):
            continue
        rules = Rules(alpha / comparisons if paired else ALPHA, adaptive=True)
        if len(values) < FEWEST_ROUNDS or (rules.margin(Estimate.of(values)) or 0) > math.log1p(precision):
            wide.add(case)
    return wide


def without_figures(rows: Sequence[TrialRow]) -> list[str]:
    """The cases whose interval leaves out trials, and so is not as narrow as it looks.

    More rounds cannot fix that, so these cases do not keep the run going either.
    """
    found = []
    for case, trials in by_case(rows).items():
        first = headline_of(trials)[0]
        zero = any(value <= 0 for value in rounds(trials, first).values())
        if zero or has_gaps(trials, first):
            found.append(case)
    return found
