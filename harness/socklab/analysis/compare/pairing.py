"""How a case is paired with its baseline, for verdicts, relative budgets and the rule that ends a run.

Only `_observed` says what a round observed, so all three rest on the same evidence.
"""

from socklab.analysis.case_figures import case_value, combine
from socklab.analysis.cases import Rounds, Trials, rounds
from socklab.analysis.compare.designs import Evidence, Paired, by_round, by_trial
from socklab.analysis.compare.verdicts import Operands
from socklab.results.metrics import Metric
from socklab.store import StoredRun


def against_baseline(trials: Trials, baseline: Trials, metric: Metric) -> Evidence:
    """Round by round. A count with zeros does not drift by a factor, so its trials stand alone."""
    return _observed(trials, rounds(trials, metric), rounds(baseline, metric), metric)


def figures_beside(trials: Trials, baseline: Trials, metric: Metric, run: StoredRun | None) -> Operands:
    """The figures of a case and of its baseline, from the time in which they were measured side by side.

    These are the cases' own figures, unless one has rounds that the other lacks, or the baseline was measured
    again in the case's batch. The machine's drift would then pass for a difference between their own.
    """
    own, first = rounds(trials, metric), rounds(baseline, metric)
    evidence, sides, note = _observed(trials, own, first, metric), [trials, baseline], ""
    if partly := isinstance(evidence, Paired) and own.keys() != first.keys():
        first = {each: value for each, value in first.items() if each in own}
        sides = [[row for row in side if row["repetition"] in first] for side in sides]
        note = f"the figures are of the {len(first)} rounds that measured both cases"
    new, old = (case_value(side, metric, run, partly=partly) for side in sides)
    divisor = old.value
    if remeasured := sorted(first.values()) != sorted(evidence.old):
        # Only the figures of such trials are stored, so the baseline's figure moves as much as they did.
        was, beside = combine([*first.values()], metric), combine(evidence.old, metric)
        divisor = divisor / was * beside if divisor and was else beside
    return Operands(new.value, divisor, new.basis, note, own=not (partly or remeasured))


def _observed(trials: Trials, own: Rounds, baseline: Rounds, metric: Metric) -> Evidence:
    """The baseline's value in each round is the one that was measured beside the case's own trial."""
    old = dict(baseline)
    for row in trials:
        if (beside := row.get("baseline_figures")) and metric.column in beside and row["repetition"] in old:
            old[row["repetition"]] = float(beside[metric.column])
    return paired if (paired := by_round(own, old)).positive else by_trial(own, old)
