"""Compares each case of a run with its baseline, or with the same case in an older run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import truediv
from statistics import fmean

from socklab.analysis.bad_trials import has_gaps
from socklab.analysis.cases import baselines, by_case, identities, matching_cases, rounds
from socklab.analysis.compare.between_runs import RunContrast
from socklab.analysis.compare.budgets import error_failures
from socklab.analysis.compare.changes import Change, Comparison
from socklab.analysis.compare.comparison_notes import (
    capacity_notes,
    drift_notes,
    history_notes,
    lost_capacities,
    noise_notes,
)
from socklab.analysis.compare.contrasts import (
    GAPS,
    BaselineContrast,
    CaseContrast,
    Side,
    flow_metrics,
    metrics_for,
    sides_of,
)
from socklab.analysis.compare.designs import Evidence, Paired
from socklab.analysis.compare.drift import Drift, KnownDrift
from socklab.analysis.compare.edge_changes import worse_places
from socklab.analysis.compare.looks import verdict_alpha
from socklab.analysis.compare.repeats import Sources, are_copies
from socklab.analysis.compare.verdicts import Operands, of_figures, ratio_of
from socklab.analysis.differences import differences, version_note, version_of
from socklab.analysis.shortfalls import failures, unfinished
from socklab.analysis.statistics import SMALLEST_EFFECT, Interval, Rules
from socklab.errors import InputError
from socklab.results.client_metrics import named
from socklab.results.metrics import Metric
from socklab.results.trial import number
from socklab.settings.quantities import parse_share
from socklab.store import StoredRun

Metrics = Iterable[str | Metric] | str | None

NOTHING_SHARED = "Nothing was compared: no case has a figure for these metrics in both runs."
REMEASURED = (
    "Not all cases could take turns together, so the baseline was measured again beside each batch of them. "
    "A case is compared with the baseline's figures from its own batch."
)
_SAME_RUN = "The two runs are the same run, or one is a copy of the other."


def compare_within(
    run: StoredRun, metrics: Metrics = None, effect: float = SMALLEST_EFFECT, *, edges: bool = True
) -> Comparison:
    """Each case over its baseline. Without `metrics`, a case is judged by those of its workload.

    With `edges`, a host or a link that is worse than in the baseline gets a change of its own, and so
    does each flow.
    """
    metrics = chosen_metrics(metrics)
    against = {case: baseline for case, baseline in baselines(run.manifest).items() if case != baseline}
    rows, sides = run.rows, sides_of(run)
    contrasts = [BaselineContrast(*each) for each in _matched(sides, sides, against, metrics)]
    rules = _rules(contrasts, effect, run)
    changes = [each.change(each.judged(rules)) for each in contrasts]
    if edges:
        flows = [BaselineContrast(*each) for each in _matched_flows(contrasts, metrics)]
        changes += [*_of_edges(contrasts, metrics, effect), *_of_flows(flows, effect, run)]
    notes = [] if len(run.cases) > 1 else ["This run has one case, so there is nothing to compare it with."]
    notes += [REMEASURED] if any(row.get("baseline_figures") for row in rows) else []
    notes += noise_notes(rows)
    unjudged = [*unfinished(run), *failures(rows), *error_failures(run, rows), *_unjudged(contrasts)]
    return Comparison(changes, run.folder, effect, notes=notes, unjudged=unjudged, round_s=round_seconds(run))


def compare_between(
    old: StoredRun,
    new: StoredRun,
    metrics: Metrics = None,
    effect: float = SMALLEST_EFFECT,
    history: Sources = None,
) -> Comparison:
    """Each case of `new` over the same case of `old`, allowing for the drift that their `history` shows."""
    metrics = chosen_metrics(metrics)
    old_ids, new_ids = identities(old.manifest["cases"]), identities(new.manifest["cases"])
    matches, old_rows, new_rows = matching_cases(old_ids, new_ids), old.rows, new.rows
    sides = [*_matched(sides_of(new), sides_of(old), matches, metrics)]
    drift = Drift(old, new, list({each for each, _, _ in sides}), history)
    contrasts = [
        RunContrast(each, this, other, drift.of_case(old_ids[other.case], new_ids[this.case], each))
        for each, this, other in sides
    ]
    rules = _rules(contrasts, effect, old, new)
    changes = [each.change(each.judged(rules)) for each in contrasts]
    versions = version_of(old.manifest), version_of(new.manifest)
    notes = [*capacity_notes(old.manifest, new.manifest)]
    notes += [version_note(*versions)] if versions[0] != versions[1] else []
    applied = [contrast.known for contrast, change in zip(contrasts, changes, strict=True) if change.trials]
    learnt_from = frozenset().union(*(each.runs for each in applied))
    used = [night.folder for night in drift.chosen.nights if night.folder in learnt_from]
    same_run = [_SAME_RUN] if are_copies(old, new) else []
    notes += [*drift_notes(applied), *history_notes(used, drift.chosen), *same_run]
    flows = [RunContrast(*each, KnownDrift()) for each in _matched_flows(contrasts, metrics)]
    missing = dict.fromkeys(
        f"{each.this.title}: {text}"
        for each in (*contrasts, *flows)
        for text in each.missing("the newer run", "the older")
    )
    problems = [*failures(new_rows), *error_failures(new, new_rows), *missing]
    problems += [*lost_capacities(old.manifest, new.manifest), *unfinished(new, "the newer run")]
    only_old = [case for case in old.cases if case not in matches.values()]
    only_new = [case for case in new.cases if case not in matches]
    alone = [f"{case}: only one of the runs has it" for case in (*only_old, *only_new)]
    changes += [*_of_edges(contrasts, metrics, effect), *_of_flows(flows, effect, old, new)]
    return Comparison(
        changes,
        new=new.folder,
        old=old.folder,
        effect=effect,
        relative=list(_relative(contrasts, baselines(new.manifest), rules)),
        differences=differences(old.manifest, new.manifest),
        only_old=only_old,
        only_new=only_new,
        unjudged=[*same_run, *alone, *_unjudged(contrasts)],
        history=used,
        failures=problems + ([] if any(change.trials for change in changes) else [NOTHING_SHARED]),
        notes=[*notes, *noise_notes([*old_rows, *new_rows])],
        round_s=round_seconds(new),
    )


def round_seconds(run: StoredRun) -> float | None:
    """How long one round of all cases takes, if the run recorded that."""
    cases = by_case(run.rows).values()
    return sum(fmean(number(row, "wall_ns") or 0 for row in trials) for trials in cases) / 1e9 or None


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
    return list(dict.fromkeys(name if isinstance(name, Metric) else named(name) for name in names))


def _matched(
    new: dict[str, Side], old: dict[str, Side], against: dict[str, str], chosen: list[Metric]
) -> Iterator[tuple[Metric, Side, Side]]:
    """`against` maps each case of `new` to the case of `old` that it is compared with."""
    for case, other_case in against.items():
        this, other = new[case], old[other_case]
        yield from ((each, this, other) for each in metrics_for(chosen, this.trials, other.trials))


def _matched_flows(
    contrasts: Sequence[CaseContrast], chosen: list[Metric]
) -> Iterator[tuple[Metric, Side, Side]]:
    """Each flow of the compared cases, with the flow of the same label on the other side."""
    for each in {each.this.case: each for each in contrasts}.values():
        others = each.other.flows()
        for label, this in each.this.flows().items():
            if other := others.get(label):
                yield from ((one, this, other) for one in flow_metrics(chosen, this.trials, other.trials))


def _of_flows(contrasts: Sequence[CaseContrast], effect: float, *runs: StoredRun) -> list[Change]:
    """Their number widens their own intervals, and not those of the cases."""
    rules = _rules(contrasts, effect, *runs)
    return [each.change(each.judged(rules)) for each in contrasts]


def _of_edges(contrasts: Sequence[CaseContrast], metrics: list[Metric], effect: float) -> list[Change]:
    cases = {each.this.case: each for each in contrasts}.values()
    return [
        change for c in cases for change in worse_places([c.this], [c.other], metrics, effect, len(cases))
    ]


def _rules(contrasts: Sequence[CaseContrast], effect: float, *runs: StoredRun) -> Rules:
    """Widens the intervals for the number of comparisons (Bonferroni, 95%)."""
    comparisons = sum(all(rounds(trials, each.metric) for trials in each.trials) for each in contrasts)
    adaptive = any((run.manifest.get("scenario") or {}).get("precision") for run in runs)
    return Rules(min(map(verdict_alpha, runs)) / max(comparisons, 1), effect, adaptive)


def _unjudged(contrasts: Sequence[CaseContrast]) -> list[str]:
    return list(
        dict.fromkeys(f"{each.this.case}: {why}" for each in contrasts if (why := each.why_unjudged()))
    )


def _relative(contrasts: Sequence[CaseContrast], baseline: dict[str, str], rules: Rules) -> Iterator[Change]:
    """How each case's ratio to its baseline moved. Drift of the whole machine cannot move that.

    An observation is the ratio in one round.
    """
    known = {(each.this.case, each.metric.name): each for each in contrasts}
    rules = replace(rules, robust=False)
    for contrast in contrasts:
        base, wanted = known.get((baseline[contrast.this.case], contrast.metric.name)), contrast.metric
        if base is None or contrast is base:
            continue
        sides = (contrast.this, base.this), (contrast.other, base.other)
        within = [BaselineContrast(wanted, *both) for both in sides]
        if (evidence := Evidence(*(_quotients(each.evidence()) for each in within))).count:
            after, before = (each.figures().with_interval(Interval()).value for each in within)
            figures = Operands(after, before, "ratio to baseline", own=True)
            ratio = of_figures(ratio_of(evidence, wanted, rules), figures, wanted, rules)
            gaps = any(has_gaps(trials, wanted) for each in within for trials in each.trials)
            yield contrast.change(ratio.doubted(GAPS) if gaps else ratio)


def _quotients(evidence: Evidence) -> list[float]:
    paired = isinstance(evidence, Paired) or len(evidence.new) == len(evidence.old) == 1
    return [*map(truediv, evidence.new, evidence.old)] if paired and evidence.positive else []
