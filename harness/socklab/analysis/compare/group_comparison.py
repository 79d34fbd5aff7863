"""Compares each group of runs with the first group, case by case."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from socklab.analysis import bad_trials
from socklab.analysis.cases import Trials
from socklab.analysis.compare.budgets import error_failures
from socklab.analysis.compare.changes import Change, Comparison, GroupChange, RunGroup
from socklab.analysis.compare.comparison_notes import lost_capacities, noise_notes
from socklab.analysis.compare.contrasts import Contrast, change_of, flow_metrics, metrics_for
from socklab.analysis.compare.designs import Evidence, OfRuns
from socklab.analysis.compare.edge_changes import worse_places
from socklab.analysis.compare.group_cases import GroupCase, cases_of, counterparts
from socklab.analysis.compare.group_notes import group_differences, group_notes
from socklab.analysis.compare.groups import Grouping, group_runs, some
from socklab.analysis.compare.run_comparison import Metrics, chosen_metrics
from socklab.analysis.compare.verdicts import Operands, Ratio
from socklab.analysis.shortfalls import failed, unfinished
from socklab.analysis.statistics import ALPHA, SMALLEST_EFFECT, Rules, typical
from socklab.results.metrics import Metric


@dataclass(frozen=True, eq=False)
class _GroupContrast(Contrast):
    """One metric of a case in a group, and of the same case in the first group. An observation is a run."""

    group: str
    metric: Metric
    this: GroupCase
    other: GroupCase

    @property
    def runs(self) -> tuple[int, int]:
        """How many runs of each side have a value."""
        return len(self.this.values(self.metric)), len(self.other.values(self.metric))

    @property
    def trials(self) -> tuple[Trials, Trials]:
        return self.this.trials, self.other.trials

    def evidence(self, *, sound: bool = False) -> Evidence:
        new, old = (case.values(self.metric, sound=sound) for case in (self.this, self.other))
        return OfRuns.of(new, old if len(old) > 1 else self.other.values(self.metric))

    def figures(self) -> Operands:
        """The figure that a run's own table shows for the case, in the typical run of each group."""
        new, old = (case.figures(self.metric) for case in (self.this, self.other))
        mean, basis = (typical, "typical run") if Evidence(new, old).positive else (fmean, "mean run")
        return Operands(mean(new) if new else None, mean(old) if old else None, basis, own=True)


def compare_by_tag(
    sources: Iterable[str | os.PathLike[str]],
    tag: str,
    metrics: Metrics = None,
    effect: float = SMALLEST_EFFECT,
) -> Comparison:
    """`sources` are runs and folders of runs. The first group is that of the first run."""
    chosen, grouping = chosen_metrics(metrics), group_runs(sources, tag)
    cases = {value: cases_of(runs) for value, runs in grouping.runs.items()}
    first, *others = cases
    several = len({case.scenario for own in cases.values() for case in own}) > 1

    def title(case: GroupCase) -> str:
        return f"{case.scenario}: {case.name}" if several else case.name

    contrasts: list[_GroupContrast] = []
    of_edges: list[Change] = []
    only_old, only_new, notes, unjudged, failures = [], [], [], [], [*grouping.unreadable]
    for value in others:
        matches, label = counterparts(cases[value], cases[first]), grouping.label(value)
        own = [
            _GroupContrast(value, metric, this, other)
            for this, other in matches.items()
            for metric in metrics_for(chosen, this.trials, other.trials)
        ]
        own += _of_flows(matches, chosen, value)
        contrasts += own
        of_edges += _of_edges(matches, chosen, effect, value, first)
        if lacking := [title(case) for case in cases[first] if case not in matches.values()]:
            only_old += lacking
            notes.append(f"No run of {label} has: {'; '.join(lacking)}")
        if added := [title(case) for case in cases[value] if case not in matches]:
            only_new += added
            notes.append(f"No run of {grouping.label(first)} has these cases of {label}: {'; '.join(added)}")
        failures += [f"{label}: {text}" for text in _failures(grouping, value, cases[value], own, title)]
        unjudged += [f"{label}: {name}: only one of the groups has it" for name in (*lacking, *added)]
        unjudged += [f"{label}: {title(each.this)}: {why}" for each in own if (why := each.why_unjudged())]
    rules = Rules(ALPHA / max(sum(min(each.runs) > 1 for each in contrasts), 1), effect, robust=False)
    changes: list[Change] = [_change(each, each.judged(rules), grouping) for each in contrasts]
    trials = [row for own_cases in cases.values() for case in own_cases for row in case.trials]
    return Comparison(
        [*changes, *of_edges],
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
        groups=[RunGroup(value, [run.folder for run in runs]) for value, runs in grouping.runs.items()],
    )


def _of_flows(
    matches: dict[GroupCase, GroupCase], chosen: Sequence[Metric], group: str
) -> Iterator[_GroupContrast]:
    for case, counterpart in matches.items():
        others = counterpart.flows()
        for label, this in case.flows().items():
            if other := others.get(label):
                for metric in flow_metrics(chosen, this.trials, other.trials):
                    yield _GroupContrast(group, metric, this, other)


def _of_edges(
    matches: dict[GroupCase, GroupCase], chosen: Sequence[Metric], effect: float, group: str, first: str
) -> Iterator[GroupChange]:
    repeated = {this: other for this, other in matches.items() if min(len(this.sides), len(other.sides)) > 1}
    for this, other in repeated.items():
        for change in worse_places(this.sides, other.sides, chosen, effect, len(repeated)):
            yield GroupChange(
                **vars(change),
                scenario=this.scenario,
                group=group,
                against_group=first,
                runs=len(this.sides),
                against_runs=len(other.sides),
                runs_needed=None,
            )


def _failures(
    grouping: Grouping,
    value: str,
    cases: Sequence[GroupCase],
    contrasts: Sequence[_GroupContrast],
    title: Callable[[GroupCase], str],
) -> Iterator[str]:
    """Why the group cannot be called free of regressions."""
    yield from (f"{title(case)}: {text}" for case in cases if (text := failed(case.trials)))
    for each in contrasts:
        yield from (f"{title(each.this)}: {text}" for text in each.missing("this group", "the first"))
    for run in grouping.runs[value]:
        for old in (old for old in next(iter(grouping.runs.values())) if old.name == run.name):
            yield from lost_capacities(old.manifest, run.manifest, run.folder.name)
        yield from unfinished(run, run.folder.name)
    for side in (side for case in cases for side in case.sides):
        yield from error_failures(side.run, side.trials)[:1]
    if not any(min(each.runs) for each in contrasts):
        yield "nothing was compared, because no case has a figure in both groups."


def _change(contrast: _GroupContrast, ratio: Ratio, grouping: Grouping) -> GroupChange:
    first, metric = next(iter(grouping.runs)), contrast.metric
    notes: list[str] = []
    for value, case in ((contrast.group, contrast.this), (first, contrast.other)):
        planned = sum(run.name == case.scenario for run in grouping.runs[value])
        notes += _name_bad_trials(case, metric, grouping.label(value), planned)
    # A group of one run is explained once, in the notes of the comparison.
    if min(contrast.runs) == 1 and all(len(grouping.runs[value]) > 1 for value in (contrast.group, first)):
        notes.append("a verdict needs figures from two runs or more in each group")
    ratio = ratio if ratio.count > 1 else replace(ratio, note="")
    change = change_of(ratio, metric, contrast.this.name, contrast.other.name, notes)
    trials = min(sum(map(len, case.values(metric))) for case in (contrast.this, contrast.other))
    return GroupChange(
        **vars(
            replace(change, trials=trials, rounds_needed=None, of_edges=bool(contrast.this.sides[0].flow))
        ),
        scenario=contrast.this.scenario,
        group=contrast.group,
        against_group=first,
        runs=contrast.runs[0],
        against_runs=contrast.runs[1],
        runs_needed=ratio.needed,
    )


def _name_bad_trials(case: GroupCase, metric: Metric, label: str, planned: int) -> Iterator[str]:
    """Names the runs that have bad trials, and says how many of the group's runs gave a figure."""
    picked = {
        "failed": [bad_trials.with_status(side.trials, "failed") for side in case.sides],
        "degraded": [bad_trials.with_status(side.trials, "degraded") for side in case.sides],
        f"without {metric.name}": [bad_trials.without_value(side.trials, metric) for side in case.sides],
    }
    for what, found in picked.items():
        if count := sum(map(len, found)):
            runs = some(side.run.folder.name for side, rows in zip(case.sides, found, strict=True) if rows)
            yield f"{count} of {len(case.trials)} trials of {label} {what} (in {runs})"
    unsupported = (row for side in case.sides for row in bad_trials.with_status(side.trials, "unsupported"))
    yield from dict.fromkeys(f"unsupported with {label}: {row.get('reason')}" for row in unsupported)
    if (measured := len(case.values(metric))) < planned:
        yield f"{measured} of {planned} runs of {label} gave a figure"


def _single_runs(grouping: Grouping) -> Iterator[str]:
    if single := [grouping.label(value) for value, runs in grouping.runs.items() if len(runs) == 1]:
        yield (
            f"There is only one run of {some(single, ' and of ')}. The trials of one run cannot show how "
            "much runs vary, so repeat it. A verdict needs two runs in each group, and five find much "
            "smaller differences."
        )
