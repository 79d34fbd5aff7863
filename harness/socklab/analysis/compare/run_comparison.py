"""Compares each case of a run with its baseline, or with the same case in an older run."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from socklab.analysis import flaws
from socklab.analysis.cases import Rounds, baselines, by_case, identities, rounds
from socklab.analysis.compare.between_runs import ratio_between
from socklab.analysis.compare.budgets import error_failures
from socklab.analysis.compare.changes import Change, Comparison
from socklab.analysis.compare.comparison_notes import (
    capacity_notes,
    drift_notes,
    history_notes,
    lost_capacities,
    noise_notes,
)
from socklab.analysis.compare.drift import Drift
from socklab.analysis.compare.pairs import Pair, Side, why_unjudged
from socklab.analysis.compare.repeats import Sources, are_copies
from socklab.analysis.compare.verdicts import (
    Operands,
    Ratio,
    Rules,
    as_measured_beside,
    log_ratio,
    paired_logs,
    paired_ratio,
)
from socklab.analysis.differences import differences, version_note, version_of
from socklab.analysis.figures import case_figure
from socklab.analysis.shortfalls import failures, unfinished
from socklab.analysis.statistics import ALPHA, SMALLEST_EFFECT, Estimate
from socklab.errors import InputError
from socklab.results import StoredRun
from socklab.results.metrics import Metric, metric
from socklab.results.trial import TrialRow
from socklab.settings.quantities import parse_share
from socklab.workloads import headline_metrics

Metrics = Iterable[str | Metric] | str | None

NOTHING_SHARED = "Nothing was compared: no case has a figure for these metrics in both runs."
REMEASURED = (
    "Not all cases could take turns together, so the baseline was measured again beside each batch of them. "
    "A case is compared with the baseline's figures from its own batch."
)
GAPS = "some trials have no figure"
SERVES_LESS = "more of its replies are errors or misses"
_SAME_RUN = "The two runs are the same run, or one is a copy of the other."
_COLUMNS = ("trial", "workload", "reason", "warnings", "baseline_figures", *flaws.REPLY_COLUMNS)


def compare_within(run: StoredRun, metrics: Metrics = None, effect: float = SMALLEST_EFFECT) -> Comparison:
    """Each case over its baseline. Without `metrics`, a case is judged by those of its workload."""
    against = {case: baseline for case, baseline in baselines(run.manifest).items() if case != baseline}
    chosen = chosen_metrics(metrics)
    (rows,) = rows_to_compare([run], chosen)
    sides = sides_of(run, rows)
    pairs = _pairs(sides, sides, against, chosen)
    rules = _rules(pairs, effect, run)
    changes = [_judged(pair, partial(paired_ratio, metric=pair.metric, rules=rules)) for pair in pairs]
    notes = [] if len(run.cases) > 1 else ["This run has one case, so there is nothing to compare it with."]
    notes += [REMEASURED] if any(row.get("baseline_figures") for row in rows) else []
    notes += noise_notes(rows)
    unjudged = [*unfinished(run), *failures(rows), *error_failures(run, rows), *_unjudged(pairs)]
    return Comparison(changes, run.folder, effect, notes=notes, unjudged=unjudged, round_s=round_seconds(run))


def compare_between(
    old: StoredRun,
    new: StoredRun,
    metrics: Metrics = None,
    effect: float = SMALLEST_EFFECT,
    history: Sources = None,
) -> Comparison:
    """Each case of `new` over the same case of `old`, allowing for the drift that their `history` shows."""
    old_ids, new_ids = identities(old.manifest["cases"]), identities(new.manifest["cases"])
    matches, chosen = matching_cases(old_ids, new_ids), chosen_metrics(metrics)
    old_rows, new_rows = rows_to_compare([old, new], chosen)
    pairs = _pairs(sides_of(new, new_rows), sides_of(old, old_rows), matches, chosen)
    rules, drift = (
        _rules(pairs, effect, old, new),
        Drift(old, new, list({pair.metric for pair in pairs}), history),
    )
    allowances = [drift.allowance(old_ids[p.other.case], new_ids[p.this.case], p.metric) for p in pairs]
    changes = [
        _judged(pair, partial(ratio_between, pair=pair, rules=rules, allowance=allowance))
        for pair, allowance in zip(pairs, allowances, strict=True)
    ]
    versions = version_of(old.manifest), version_of(new.manifest)
    notes = [*capacity_notes(old.manifest, new.manifest)]
    notes += [version_note(*versions)] if versions[0] != versions[1] else []
    applied = [each for each, change in zip(allowances, changes, strict=True) if change.trials]
    learnt_from = frozenset().union(*(each.runs for each in applied))
    used = [night.folder for night in drift.chosen.nights if night.folder in learnt_from]
    same_run = [_SAME_RUN] if are_copies(old, new) else []
    notes += [*drift_notes(applied), *history_notes(used, drift.chosen), *same_run]
    missing = dict.fromkeys(filter(None, (pair.missing_in_newer_run() for pair in pairs)))
    problems = [*failures(new_rows), *error_failures(new, new_rows), *missing]
    problems += [*lost_capacities(old.manifest, new.manifest), *unfinished(new, "the newer run")]
    matched = set(matches.values())
    only_old = [case for case in old.cases if case not in matched]
    only_new = [case for case in new.cases if case not in matches]
    alone = [f"{case}: only one of the runs has it" for case in (*only_old, *only_new)]
    return Comparison(
        changes,
        new=new.folder,
        old=old.folder,
        effect=effect,
        relative=list(_relative(pairs, baselines(new.manifest), rules)),
        differences=differences(old.manifest, new.manifest),
        only_old=only_old,
        only_new=only_new,
        unjudged=[*same_run, *alone, *_unjudged(pairs)],
        history=used,
        failures=problems + ([] if any(change.trials for change in changes) else [NOTHING_SHARED]),
        notes=[*notes, *noise_notes([*old_rows, *new_rows])],
        round_s=round_seconds(new),
    )


def rows_to_compare(runs: Sequence[StoredRun], chosen: Sequence[Metric]) -> list[list[TrialRow]]:
    """The trials of each run, with the few columns that a comparison reads."""
    workloads = {name for run in runs for name in run.column("workload")}
    metrics = chosen or [each for name in workloads for each in headline_metrics(name)]
    columns = sorted({column for each in metrics for column in (each.column, each.weight) if column})
    return [run.rows_with([*_COLUMNS, *columns]) for run in runs]


def sides_of(run: StoredRun, rows: Sequence[TrialRow]) -> dict[str, Side]:
    """Every case of the run, also those that never ran or that are only named as a baseline."""
    trials, names = by_case(rows), [*run.cases, *baselines(run.manifest).values()]
    return {case: Side(run, case, trials.get(case, [])) for case in dict.fromkeys(names)}


def round_seconds(run: StoredRun) -> float | None:
    """How long one round of all cases takes, if the run recorded that."""
    walls: dict[str, list[float]] = {}
    for case, wall_ns in zip(run.column("case"), run.column("wall_ns"), strict=True):
        walls.setdefault(case, []).append(wall_ns or 0)
    return sum(map(fmean, walls.values())) / 1e9 or None


def smallest_effect(value: float | str) -> float:
    """Parses a share that is written as "5%" or as 0.05."""
    try:
        share = parse_share(value)
    except ValueError as problem:
        raise InputError(f"effect: {problem}") from None
    if not 0 <= share <= 1:
        raise InputError(f'effect: {value!r} is not between 0% and 100%; give a value such as "5%"')
    return share


def chosen_metrics(metrics: Metrics) -> list[Metric]:
    names = [metrics] if isinstance(metrics, str) else metrics or []
    return list(dict.fromkeys(name if isinstance(name, Metric) else metric(name) for name in names))


def _pairs(
    new: dict[str, Side], old: dict[str, Side], against: dict[str, str], chosen: list[Metric]
) -> list[Pair]:
    """`against` maps each case of `new` to the case of `old` that it is compared with."""
    pairs = []
    for case, other_case in against.items():
        this, other = new[case], old[other_case]
        workload = next((row["workload"] for row in [*this.trials, *other.trials]), None)
        pairs += [Pair(each, this, other) for each in chosen or headline_metrics(workload)]
    return pairs


def matching_cases(
    old_ids: dict[str, tuple[str, int]], new_ids: dict[str, tuple[str, int]]
) -> dict[str, str]:
    """For each new case, the old one with its id, or else with its name, because `--set` changes the id."""
    by_identity = {identity: case for case, identity in old_ids.items()}
    found = {case: case for case in new_ids if case in old_ids and old_ids[case][0] == new_ids[case][0]}
    taken = set(found)
    for candidates in ({c: by_identity.get(i) for c, i in new_ids.items()}, {c: c for c in new_ids}):
        for case, against in candidates.items():
            if case not in found and against in old_ids and against not in taken:
                found[case] = against
                taken.add(against)
    return {case: found[case] for case in new_ids if case in found}


def _rules(pairs: Sequence[Pair], effect: float, *runs: StoredRun) -> Rules:
    """Widens the intervals for the number of comparisons (Bonferroni, 95%)."""
    comparisons = sum(1 for pair in pairs if pair.new and pair.old)
    adaptive = any((run.manifest.get("scenario") or {}).get("precision") for run in runs)
    return Rules(ALPHA / max(comparisons, 1), effect, adaptive)


def _unjudged(pairs: Sequence[Pair]) -> list[str]:
    empty = (pair for pair in pairs if not (pair.new or pair.old))
    found = ((p.this.case, why_unjudged(p.metric, [*p.this.trials, *p.other.trials])) for p in empty)
    return list(dict.fromkeys(f"{case}: {why}" for case, why in found if why))


def _judged(pair: Pair, divide: Callable[[Rounds, Rounds], Ratio]) -> Change:
    """The change, with a verdict that no failed, empty or degraded trial has made more favourable."""
    ratio, sides = divide(pair.new, pair.old), (pair.this, pair.other)
    if flaws.serves_less(pair.this.trials, pair.other.trials):
        ratio = withheld(ratio, SERVES_LESS)
    if ratio.verdict != "worse" and any(side.may_flatter() for side in sides):
        own, others = (side.not_degraded() for side in sides)
        new, old = rounds(own, pair.metric), pair.old_beside(own, others)
        without = divide(new, old if len(old) > 1 else pair.old)
        if without.verdict == "worse":
            return _change(pair, replace(without, note="the figures leave out the degraded trials"))
        if without.verdict != ratio.verdict:
            ratio = withheld(ratio, "the trials that are not degraded do not show that")
    if pair.has_gaps(pair.this) or (ratio.verdict == "same" and pair.has_gaps(pair.other)):
        ratio = withheld(ratio, GAPS)
    if ratio.verdict == "better":
        after, before = (case_figure(side.trials, pair.metric, side.run).value or 0 for side in sides)
        if (after < before) if pair.metric.direction == "higher" else (after > before):
            ratio = withheld(ratio, "the figure of all trials together is worse")
    return _change(pair, ratio)


def withheld(ratio: Ratio, why: str) -> Ratio:
    if ratio.verdict not in ("same", "better"):
        return ratio
    word = "the same" if ratio.verdict == "same" else "better"
    return replace(ratio, verdict="inconclusive", note=f"not called {word}, because {why}")


def _change(pair: Pair, ratio: Ratio) -> Change:
    bad_trials = pair.bad_trials()
    # If bad trials left one side without any value, they are the whole explanation.
    notes = [bad_trials] if bad_trials and not ratio.trials else [ratio.note, ratio.operands.note, bad_trials]
    return Change(
        case=pair.this.case,
        metric=pair.metric.name,
        ratio=ratio.interval.value,
        ci_low=ratio.interval.low,
        ci_high=ratio.interval.high,
        verdict=ratio.verdict,
        value=ratio.operands.new,
        against=pair.other.case,
        against_value=ratio.operands.old,
        trials=ratio.trials,
        note="; ".join(filter(None, notes)),
        basis=ratio.operands.basis,
        rounds_needed=ratio.rounds_needed,
    )


def _relative(pairs: Sequence[Pair], baseline: dict[str, str], rules: Rules) -> Iterator[Change]:
    """How each case's ratio to its baseline moved. Drift of the whole machine cannot move that."""
    known = {(pair.this.case, pair.metric.name): pair for pair in pairs}
    for pair in pairs:
        base = known.get((baseline[pair.this.case], pair.metric.name))
        if base is None or pair is base:
            continue
        new = paired_logs(pair.new, as_measured_beside(pair.this.trials, base.new, pair.metric))
        old = paired_logs(pair.old, as_measured_beside(pair.other.trials, base.old, pair.metric))
        if new and old:
            after, before = Estimate.of(new), Estimate.of(old)
            operands = Operands(math.exp(after.mean), math.exp(before.mean), "ratio to baseline")
            ratio = log_ratio(operands, after.minus(before), min(len(new), len(old)), pair.metric, rules)
            if any(each.has_gaps(side) for each in (pair, base) for side in (each.this, each.other)):
                ratio = withheld(ratio, GAPS)
            yield _change(pair, ratio)
