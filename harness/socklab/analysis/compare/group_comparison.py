"""Compares each group of runs with the first group, case by case."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from socklab.analysis import flaws
from socklab.analysis.compare.budgets import error_failures
from socklab.analysis.compare.changes import Change, Comparison, Group, GroupChange
from socklab.analysis.compare.comparison_notes import lost_capacities, noise_notes
from socklab.analysis.compare.group_cases import GroupCase, cases_of, counterparts
from socklab.analysis.compare.group_notes import group_differences, group_notes
from socklab.analysis.compare.groups import Grouping, group_runs, some
from socklab.analysis.compare.pairs import newly_unsupported, why_unjudged
from socklab.analysis.compare.run_comparison import GAPS, SERVES_LESS, Metrics, chosen_metrics, withheld
from socklab.analysis.compare.run_ratios import ratio_of_runs
from socklab.analysis.compare.verdicts import Ratio, Rules
from socklab.analysis.figures import case_figure
from socklab.analysis.shortfalls import unfinished
from socklab.analysis.statistics import ALPHA, SMALLEST_EFFECT, geometric_mean
from socklab.results.metrics import Metric
from socklab.workloads import headline_metrics


class _Pair(NamedTuple):
    """One metric of a case in a group, and of the same case in the first group."""

    group: str
    metric: Metric
    this: GroupCase
    other: GroupCase

    @property
    def runs(self) -> tuple[int, int]:
        """How many runs of each side have a value."""
        return len(self.this.values(self.metric)), len(self.other.values(self.metric))


def compare_by_tag(
    sources: Iterable[str | os.PathLike[str]],
    tag: str,
    metrics: Metrics = None,
    effect: float = SMALLEST_EFFECT,
) -> Comparison:
    """`sources` are runs and folders of runs. The first group is that of the first run."""
    chosen, grouping = chosen_metrics(metrics), group_runs(sources, tag)
    cases = {value: cases_of(runs, chosen) for value, runs in grouping.runs.items()}
    first, *others = cases
    several = len({case.scenario for own in cases.values() for case in own}) > 1

    def title(case: GroupCase) -> str:
        return f"{case.scenario}: {case.name}" if several else case.name

    pairs: list[_Pair] = []
    only_old, only_new, notes, failures = [], [], [], [*grouping.unreadable]
    unjudged = []
    for value in others:
        matches, label = counterparts(cases[value], cases[first]), grouping.label(value)
        own = [_Pair(value, m, *both) for both in matches.items() for m in chosen or _headline(*both)]
        pairs += own
        matched = set(matches.values())
        if lacking := [title(case) for case in cases[first] if case not in matched]:
            only_old += lacking
            notes.append(f"No run of {label} has: {'; '.join(lacking)}")
        if added := [title(case) for case in cases[value] if case not in matches]:
            only_new += added
            notes.append(f"No run of {grouping.label(first)} has these cases of {label}: {'; '.join(added)}")
        failures += [f"{label}: {title(case)}: {text}" for case in cases[value] for text in _failed(case)]
        failures += [f"{label}: {title(pair.this)}: {text}" for pair in own for text in _missing(pair)]
        failures += [f"{label}: {text}" for text in _lost_capacities(grouping, value, first)]
        for run in grouping.runs[value]:
            failures += [f"{label}: {text}" for text in unfinished(run, run.folder.name)]
        for side in (side for case in cases[value] for side in case.sides):
            failures += [f"{label}: {text}" for text in error_failures(side.run, side.trials)[:1]]
        unjudged += [f"{label}: {name}: only one of the groups has it" for name in (*lacking, *added)]
        for pair in (pair for pair in own if not max(pair.runs)):
            if why := why_unjudged(pair.metric, [*pair.this.trials, *pair.other.trials]):
                unjudged.append(f"{label}: {title(pair.this)}: {why}")
        if not any(min(pair.runs) for pair in own):
            failures.append(f"{label}: nothing was compared, because no case has a figure in both groups.")
    rules = Rules(ALPHA / max(sum(min(pair.runs) > 1 for pair in pairs), 1), effect)
    changes: list[Change] = [_change(pair, _judged(pair, rules), grouping) for pair in pairs]
    trials = [row for own_cases in cases.values() for case in own_cases for row in case.trials]
    return Comparison(
        changes,
        old=grouping.runs[first][0].folder,
        new=grouping.runs[others[-1]][-1].folder,
        effect=effect,
        differences=[*group_differences(grouping)],
        only_old=list(dict.fromkeys(only_old)),
        only_new=list(dict.fromkeys(only_new)),
        failures=list(dict.fromkeys(failures)),
        notes=[*_single_runs(grouping), *notes, *group_notes(grouping), *noise_notes(trials)],
        unjudged=list(dict.fromkeys(unjudged)),
        by=tag,
        groups=[Group(value, [run.folder for run in runs]) for value, runs in grouping.runs.items()],
    )


def _headline(*cases: GroupCase) -> Sequence[Metric]:
    return headline_metrics(next((row["workload"] for case in cases for row in case.trials), None))


def _judged(pair: _Pair, rules: Rules) -> Ratio:
    """The ratio, with a verdict that no failed, empty or degraded trial has made more favourable."""
    metric, cases = pair.metric, (pair.this, pair.other)
    old = pair.other.values(metric)
    ratio = ratio_of_runs(pair.this.values(metric), old, metric, rules)
    if flaws.serves_less(pair.this.trials, pair.other.trials):
        ratio = withheld(ratio, SERVES_LESS)
    if ratio.verdict != "worse" and any(side.may_flatter() for case in cases for side in case.sides):
        own, others = (case.values_not_degraded(metric) for case in cases)
        without = ratio_of_runs(own, others if len(others) > 1 else old, metric, rules)
        if without.verdict == "worse":
            return replace(without, note="the figures leave out the degraded trials")
        if without.verdict != ratio.verdict:
            ratio = withheld(ratio, "the trials that are not degraded do not show that")
    if pair.this.has_gaps(metric) or (ratio.verdict == "same" and pair.other.has_gaps(metric)):
        ratio = withheld(ratio, GAPS)
    if ratio.verdict == "better":
        after, before = (_figure_of_all_trials(case, metric) for case in cases)
        if (after < before) if metric.direction == "higher" else (after > before):
            ratio = withheld(ratio, "the figure of all trials together is worse")
    return ratio


def _figure_of_all_trials(case: GroupCase, metric: Metric) -> float:
    """The figure that a run's own table shows for the case, in the typical run."""
    sides = (side for side in case.sides if side.values(metric))
    figures = [case_figure(side.trials, metric, side.run).value or 0 for side in sides]
    return geometric_mean(figures) if min(figures) > 0 else fmean(figures)


def _change(pair: _Pair, ratio: Ratio, grouping: Grouping) -> GroupChange:
    first, metric = next(iter(grouping.runs)), pair.metric
    notes = [ratio.note, ratio.operands.note]
    for value, case in ((pair.group, pair.this), (first, pair.other)):
        planned = sum(run.name == case.scenario for run in grouping.runs[value])
        notes += _flaws(case, metric, grouping.label(value), planned)
    # A group of one run is explained once, in the notes of the comparison.
    if min(pair.runs) == 1 and all(len(grouping.runs[value]) > 1 for value in (pair.group, first)):
        notes.append("a verdict needs figures from two runs or more in each group")
    return GroupChange(
        case=pair.this.name,
        metric=metric.name,
        ratio=ratio.interval.value,
        ci_low=ratio.interval.low,
        ci_high=ratio.interval.high,
        verdict=ratio.verdict,
        value=ratio.operands.new,
        against=pair.other.name,
        against_value=ratio.operands.old,
        trials=min(sum(map(len, case.values(metric))) for case in (pair.this, pair.other)),
        note="; ".join(filter(None, notes)),
        basis=ratio.operands.basis,
        scenario=pair.this.scenario,
        group=pair.group,
        against_group=first,
        runs=pair.runs[0],
        against_runs=pair.runs[1],
        runs_needed=ratio.rounds_needed,
    )


def _flaws(case: GroupCase, metric: Metric, label: str, planned: int) -> Iterator[str]:
    """Names the runs that have bad trials, and says how many of the group's runs gave a figure."""
    flawed = [side for side in case.sides if not side.flawless(metric)]
    picked = {
        "failed": [flaws.with_status(side.trials, "failed") for side in flawed],
        "degraded": [flaws.with_status(side.trials, "degraded") for side in flawed],
        f"without {metric.name}": [flaws.without_value(side.trials, metric) for side in flawed],
    }
    for what, found in picked.items():
        if count := sum(map(len, found)):
            runs = some(side.run.folder.name for side, rows in zip(flawed, found, strict=True) if rows)
            yield f"{count} of {len(case.trials)} trials of {label} {what} (in {runs})"
    unsupported = (row for side in flawed for row in flaws.with_status(side.trials, "unsupported"))
    yield from dict.fromkeys(f"unsupported with {label}: {row.get('reason')}" for row in unsupported)
    if (measured := len(case.values(metric))) < planned:
        yield f"{measured} of {planned} runs of {label} gave a figure"


def _failed(case: GroupCase) -> Iterator[str]:
    if failed := flaws.with_status(case.trials, "failed"):
        yield f"{len(failed)} of {len(case.trials)} trials failed: {failed[0].get('reason')}"


def _missing(pair: _Pair) -> Iterator[str]:
    """A bad regression can leave too few samples for a figure, and must not pass for that reason."""
    this, other = pair.this.trials, pair.other.trials
    if not pair.other.values(pair.metric):
        return
    if not this:
        yield "never ran"
    if lost := newly_unsupported(this, other):
        yield lost
    new, old = (len(flaws.without_value(trials, pair.metric)) for trials in (this, other))
    if new * len(other) > old * len(this):
        yield (
            f"{pair.metric.name} has no value in {new} of {len(this)} trials, against {old} of {len(other)} "
            "in the first group. A trial that stalls or slows down can have too few samples for it."
        )


def _lost_capacities(grouping: Grouping, value: str, first: str) -> Iterator[str]:
    for run in grouping.runs[value]:
        before = (old for old in grouping.runs[first] if old.name == run.name and old.manifest.get("search"))
        for old in before:
            yield from lost_capacities(old.manifest, run.manifest, run.folder.name)


def _single_runs(grouping: Grouping) -> Iterator[str]:
    if single := [grouping.label(value) for value, runs in grouping.runs.items() if len(runs) == 1]:
        yield (
            f"There is only one run of {some(single, ' and of ')}. The trials of one run cannot show how "
            "much runs vary, so repeat it. A verdict needs two runs in each group, and five find much "
            "smaller differences."
        )
