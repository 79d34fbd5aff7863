"""How a case is paired with its baseline, for verdicts, relative budgets and the rule that ends a run.

Only `against_baseline` says what a round observed, so all three rest on the same evidence.
"""

from socklab.analysis.case_figures import ALL_MESSAGES, case_value, combine
from socklab.analysis.cases import Trials, rounds
from socklab.analysis.compare.designs import Evidence, Paired, PairedSlices, by_round, by_trial
from socklab.analysis.compare.slice_pairs import paired_values
from socklab.analysis.compare.verdicts import Operands
from socklab.analysis.statistics import typical
from socklab.results.metrics import Metric
from socklab.store import StoredRun


def against_baseline(trials: Trials, baseline: Trials, metric: Metric) -> Evidence:
    """Round by round. A count with zeros does not drift by a factor, so its trials stand alone.

    The baseline's value in each round is the one that was measured beside the case's own trial.
    """
    own, old = rounds(trials, metric), rounds(baseline, metric)
    for row in trials:
        if (beside := row.get("baseline_figures")) and metric.column in beside and row["repetition"] in old:
            old[row["repetition"]] = float(beside[metric.column])
    if not (whole := by_round(own, old)).positive:
        return by_trial(own, old)
    if old and (finer := paired_values(trials, baseline[0]["case"], own, old, metric)):
        return PairedSlices(**vars(by_round(finer, old)))
    return whole


def figures_beside(trials: Trials, baseline: Trials, metric: Metric, run: StoredRun | None) -> Operands:
    """The figures of a case and of its baseline, from the time in which they were measured side by side.

    These are the cases' own figures, unless one has rounds that the other lacks, or the baseline was measured
    again in the case's batch. The machine's drift would then pass for a difference between their own.
    """
    own, first = rounds(trials, metric), rounds(baseline, metric)
    evidence, sides, note = against_baseline(trials, baseline, metric), [trials, baseline], ""
    if partly := isinstance(evidence, Paired) and own.keys() != first.keys():
        first = {each: value for each, value in first.items() if each in own}
        sides = [[row for row in side if row["repetition"] in first] for side in sides]
        note = f"the figures are of the {len(first)} rounds that measured both cases"
    new, old = (case_value(side, metric, run, partly=partly) for side in sides)
    divisor = old.value
    remeasured = sorted(first.values()) != sorted(evidence.old)
    if isinstance(evidence, PairedSlices) and new.value and (remeasured or new.basis != ALL_MESSAGES):
        # Without a histogram of its own, the baseline's figure is known best from the slices.
        divisor = new.value * typical(evidence.old) / typical(evidence.new)
    elif remeasured:
        # Only the figures of such trials are stored, so the baseline's figure moves as much as they did.
        was, beside = combine([*first.values()], metric), combine(evidence.old, metric)
        divisor = divisor / was * beside if divisor and was else beside
    return Operands(new.value, divisor, new.basis, note, own=not (partly or remeasured))
