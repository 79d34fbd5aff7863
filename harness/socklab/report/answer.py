"""The sentences that open every view of a run: what it found, what failed and what needs attention."""

import math
from collections.abc import Iterable, Sequence

from socklab.analysis.compare.bounds import BudgetCheck
from socklab.analysis.compare.changes import Change
from socklab.analysis.ranking import Ranking, gain, rankings
from socklab.analysis.statistics import SMALLEST_EFFECT
from socklab.analysis.summary import Summary
from socklab.report.edge_answer import edge_answer
from socklab.report.flow_answer import flow_answer
from socklab.report.notices import NOISE, Notice, gate_name
from socklab.report.ratio_text import VERY_WIDE, change_text, interval_text
from socklab.report.study_answer import study_answer
from socklab.report.tls_cost import tls_cost
from socklab.report.wording import capital, counted, listed, quoted, some_of
from socklab.results.manifest import SearchResult
from socklab.results.metrics import Metric
from socklab.results.units import MISSING, digits, show
from socklab.store.gates import failed_checks

_MOST_WORKLOADS = 3
_VERDICTS = {"better": "better", "worse": "worse", "same": "the same", "inconclusive": "inconclusive"}


def answer(summary: Summary, warnings: Sequence[Notice]) -> list[str]:
    """Plain text, which holds the user's labels as they are. `warnings` are those of `warnings_of`."""
    gates = _failed_gates(summary)
    found = [_capacities(summary.searches)] if summary.searches else _findings(summary)
    study = study_answer(summary)
    found = [*study.sentences, *([] if study.compares else found)]
    failures, doubts = listed(_failures(summary)), listed(_doubts(summary, warnings))
    if failures and doubts and len(found) > 1:
        trouble = [f"{failures}; {doubts}"]
    elif failures or doubts:
        measured = any(case.measured for case in summary.cases)
        trouble = [failures or (f"no trial failed, but {doubts}" if measured else doubts)]
        trouble += [f"in addition, {doubts}"] if failures and doubts else []
    else:
        broken = any(check.broken and not check.undecided for check in summary.budget_checks)
        trouble = [_all_well(summary)] if summary.run.rows and not (gates or broken) else []
    opening = [
        *edge_answer(summary),
        *flow_answer(summary),
        *_decided_budgets(summary),
        *_undecided_budgets(summary),
        *gates,
        *tls_cost(summary),
    ]
    return [f"{capital(text)}." for text in [*opening, *found, *trouble]]


def _decided_budgets(summary: Summary) -> list[str]:
    """Met budgets are no answer where the run failed a gate, or is not complete."""
    checks, manifest = summary.budget_checks, summary.run.manifest
    if broken := [check for check in checks if check.broken and not check.undecided]:
        cases = list(dict.fromkeys(check.case for check in broken))
        return [f"{_budgets_are(broken)} broken by {some_of(cases, 'case')}"]
    whole = manifest["state"] == "finished" and not failed_checks(manifest)
    return [f"{_budgets_are(checks)} met"] if whole and {c.outcome for c in checks} == {"met"} else []


def _undecided_budgets(summary: Summary) -> list[str]:
    if not (checks := [check for check in summary.budget_checks if check.undecided]):
        return []
    failing = sum(check.broken for check in checks)
    if len(checks) == 1:
        by_figure = f"it {'fails' if failing else 'passes'} by its figure alone"
    elif failing in (0, len(checks)):
        by_figure = f"the checks {'fail' if failing else 'pass'} by their figures alone"
    else:
        by_figure = (
            f"{failing:,} of those {len(checks):,} checks {'fails' if failing == 1 else 'fail'} by the figure"
        )
    cases = some_of(list(dict.fromkeys(check.case for check in checks)), "case")
    return [f"{_budgets_are(checks)} undecided for {cases}, and {by_figure}"]


def _budgets_are(checks: Sequence[BudgetCheck]) -> str:
    budgets = list(dict.fromkeys(f"{check.metric} {check.budget}" for check in checks))
    return f"the budget {budgets[0]} is" if len(budgets) == 1 else f"{len(budgets)} budgets are"


def _failed_gates(summary: Summary) -> list[str]:
    """The first problem of the first gate that failed. `status_notices` has them all."""
    checks = failed_checks(summary.run.manifest)
    if not checks:
        return []
    more = sum(len(check["problems"]) for check in checks) - 1
    text = f"the run failed {gate_name(checks[0])}: {checks[0]['problems'][0].rstrip('.')}"
    return [text + (f" (and {counted(more, 'other problem')})" if more else "")]


def _findings(summary: Summary) -> list[str]:
    groups = rankings(summary)
    if len(groups) < 2:
        return [_finding(groups[0])] if groups else [] if summary.has_figures else ["nothing was measured"]
    groups.sort(key=lambda group: (not any(map(_decided, group)), not group[0].changes))
    found = [f"for {group[0].workload}, {_finding(group)}" for group in groups[:_MOST_WORKLOADS]]
    if rest := [group[0].workload for group in groups[_MOST_WORKLOADS:]]:
        found[-1] += f"; the tables also have {listed(rest)}"
    return found


def _finding(group: Sequence[Ranking]) -> str:
    """The first headline metric decides. The others are named only where they tell another story."""
    main, others = group[0], group[1:]
    if not main.changes:
        return _figures(group)
    if main.one_baseline and main.judged("better"):
        return _leader(main, others)
    text = _doubted_gain(main) or (_no_leader(main) if main.one_baseline else _tally(main))
    for other in others:
        news = [] if main.judged("better") else other.judged("better")
        if news := news or ([] if _decided(main) else other.judged("worse")[::-1]):
            return f"{text}; in {other.metric.title}, {_against(news[0], named=not main.one_baseline)}"
    return text


def _decided(ranking: Ranking) -> bool:
    return any(change.verdict in ("better", "worse") for change in ranking.changes)


def _leader(main: Ranking, others: Sequence[Ranking]) -> str:
    leader = main.judged("better")[0]
    name, rivals = quoted(leader.case), main.rivals(leader)
    size = f"{_than(leader)} the baseline {quoted(leader.against)}"
    if rivals or len(main.cases) == 2:
        text = f"{name} is {size} in {main.metric.title} ({_sureness(leader)})"
        text += (
            f", but the intervals do not put it ahead of {some_of(rivals, 'other case')}" if rivals else ""
        )
    else:
        best = f"the best of the {len(main.cases):,} measured cases in {main.metric.title}"
        text = f"{name} is {best}: {size} ({_sureness(leader)})"
    for change in (change for other in others for change in other.judged("worse")):
        if change.case == leader.case:
            text += f"; in {change.definition.title} it is {change_text(change)} ({_sureness(change)})"
    return text


def _doubted_gain(main: Ranking) -> str | None:
    """A gain whose interval is clear of the baseline, but which bad trials keep from being called better."""
    for change in [] if _decided(main) else main.changes:
        if change.doubt and gain(change) >= math.log1p(SMALLEST_EFFECT):
            size = f"{_than(change)} {quoted(change.against)} in {main.metric.title} ({_sureness(change)})"
            return f"{quoted(change.case)} measured {size}, but is not called better, because {change.doubt}"
    return None


def _no_leader(main: Ranking) -> str:
    base = f"the baseline {quoted(main.changes[0].against)}"
    title, worse = main.metric.title, main.judged("worse")
    if len(worse) == len(main.cases) - 1 == 1:
        return f"{quoted(worse[0].case)} is {_than(worse[0])} {base} in {title} ({_sureness(worse[0])})"
    if len(worse) == len(main.cases) - 1:
        best = f"{base} is the best of the {len(main.cases):,} measured cases in {title}"
        return f"{best}: the others range from {_sized(worse[0])} to {_sized(worse[-1])}"
    if worse:
        return f"no case is shown to be better than {base} in {title}, and {_against(worse[-1])}"
    if len(main.judged("same")) == len(main.cases) - 1:
        who = quoted(main.changes[0].case) if len(main.changes) == 1 else "every other measured case"
        return f"{who} is the same as {base} in {title}, to within {SMALLEST_EFFECT:.0%}"
    return f"no case is shown to differ from {base} in {title}{_undecided(main)}"


def _undecided(main: Ranking) -> str:
    change = max(main.judged("inconclusive"), key=lambda change: abs(gain(change)), default=None)
    if change is None:
        return ""
    seen = f": {quoted(change.case)} measured {change_text(change)}"
    if change.trials < 2:
        return f"{seen}, but one trial gives no interval"
    needed = f"; about {change.rounds_needed:,} rounds would decide it" if change.rounds_needed else ""
    return f"{seen}, which is inconclusive ({_sureness(change)}){needed}"


def _tally(main: Ranking) -> str:
    """Ratios to different baselines name no best case, so their verdicts are counted."""
    if not _decided(main) and main.judged("inconclusive"):
        return f"no case is shown to differ from its own baseline in {main.metric.title}{_undecided(main)}"
    parts: list[str] = []
    for verdict, words in _VERDICTS.items():
        if count := len(main.judged(verdict)):
            subject = f"{count:,}" if parts else counted(count, "case")
            parts.append(f"{subject} {'is' if count == 1 else 'are'} {words}")
    text = f"against their own baselines in {main.metric.title}, {listed(parts)}"
    for word, changes in (("gain", main.judged("better")), ("loss", main.judged("worse")[::-1])):
        if changes:
            return f"{text}; the largest clear {word} is that of {_sized(changes[0], named=True)}"
    return text


def _figures(group: Sequence[Ranking]) -> str:
    """For cases that have nothing to be compared with."""
    cases, metric = group[0].cases, group[0].metric
    if len(cases) == 1:
        figures = [(one.metric, cases[0].figure(one.metric.column)) for one in group]
        parts = [_figure(value, one) for one, value in figures if value is not None]
        trials = counted(len(cases[0].measured), "trial")
        return f"{quoted(cases[0].name)} measured {listed(parts) or f'no {metric.title}'} in {trials}"
    known = sorted((value, c.name) for c in cases if (value := c.figure(metric.column)) is not None)
    if not known:
        return f"no case has a figure for {metric.title}"
    ends = [f"{show(value, metric.unit)} for {quoted(name)}" for value, name in (known[0], known[-1])]
    span = f"ranges from {ends[0]} to {ends[1]}" if len(known) > 1 else f"is {ends[0]}"
    return f"no case could be compared with a baseline; {metric.title} {span}"


def _figure(value: float, metric: Metric) -> str:
    """The title of one of socklab's own rates is its unit."""
    if metric.unit == "per_s" and not metric.of_client:
        return f"{digits(value)} {metric.title}"
    return f"a {metric.title} of {show(value, metric.unit)}"


def _capacities(searches: Sequence[SearchResult]) -> str:
    found = sorted((s for s in searches if s.get("capacity_per_s")), key=lambda s: s["capacity_per_s"] or 0)
    none = some_of([search["case"] for search in searches if not search.get("capacity_per_s")], "case")
    if not found:
        return f"the search found no capacity for {none}"
    if len(found) == 1:
        text = f"the capacity of {quoted(found[0]['case'])} is {_capacity(found[0])}"
    else:
        low, high = (f"{_capacity(search)} for {quoted(search['case'])}" for search in (found[0], found[-1]))
        equal = len(set(map(_capacity, found))) == 1
        text = f"{len(found):,} cases have a capacity of {_capacity(found[0])}"
        text = text if equal else f"the capacity ranges from {low} to {high}"
    return f"{text} (a search gives no interval)" + (f", and none was found for {none}" if none else "")


def _capacity(search: SearchResult) -> str:
    rate = search["capacity_per_s"] or 0
    bounded = any(step["rate"] > rate and not step["passed"] for step in search.get("steps") or [])
    return f"{'' if bounded else 'at least '}{digits(rate)} messages/s"


def _than(change: Change) -> str:
    return f"{change_text(change)} {'than' if change.ratio else 'against'}"


def _against(change: Change, named: bool = False) -> str:
    size = f"{_than(change)} {quoted(change.against)}" if named else change_text(change)
    return f"{quoted(change.case)} is {size} ({_sureness(change)})"


def _sized(change: Change, named: bool = False) -> str:
    if named:
        return f"{quoted(change.case)}, {_than(change)} {quoted(change.against)} ({_sureness(change)})"
    return f"{change_text(change)} for {quoted(change.case)} ({_sureness(change)})"


def _sureness(change: Change) -> str:
    interval = interval_text(change.ratio, change.ci_low, change.ci_high)
    plain = {MISSING: "no interval", VERY_WIDE: "the 95% interval is very wide"}
    return plain.get(interval, f"95% interval {interval}")


def _failures(summary: Summary) -> Iterable[str]:
    manifest = summary.run.manifest
    if manifest.get("error"):
        yield "the run was aborted"
    elif manifest["state"] != "finished":
        yield "the run was interrupted" if manifest["state"] == "interrupted" else "the run is unfinished"
    failing = [summary.diagnoses.get(case.name) for case in summary.cases if case.statuses["failed"]]
    in_part = all(found and found.network.pattern and found.network.metrics for found in failing)
    yield from _trials(
        summary, "failed", *(["has failed edges", "have failed edges"] if in_part else ["failed"] * 2)
    )


def _doubts(summary: Summary, warnings: Sequence[Notice]) -> Iterable[str]:
    yield from _trials(summary, "degraded", "is degraded", "are degraded")
    if cases := [case.name for case in summary.cases if case.figure("errors")]:
        yield f"the server answered {some_of(cases, 'case')} with errors"
    if cases := [case.name for case in summary.cases if case.status == "unsupported"]:
        yield f"{some_of(cases, 'case')} {'is' if len(cases) == 1 else 'are'} unsupported"
    if partly := [c.name for c in summary.cases if c.statuses["unsupported"] and c.status != "unsupported"]:
        yield f"some trials of {some_of(partly, 'case')} are unsupported"
    if cases := [case.name for case in summary.cases if not case.rows]:
        yield f"{some_of(cases, 'case')} did not run"
    bearing = [notice for notice in warnings if notice.bears]
    yield from dict.fromkeys(NOISE[notice.code] for notice in bearing if notice.code in NOISE)
    if count := sum(notice.code not in NOISE for notice in bearing):
        yield f"{'a warning below bears' if count == 1 else f'{count:,} warnings below bear'} on the figures"


def _trials(summary: Summary, status: str, one: str, several: str) -> Iterable[str]:
    if cases := [case for case in summary.cases if case.statuses[status]]:
        count, total = sum(case.statuses[status] for case in cases), len(summary.run.rows)
        where = f" (in {some_of([case.name for case in cases], 'case')})" if len(summary.cases) > 1 else ""
        if count == total:
            yield f"the trial {one}" if count == 1 else f"all {count:,} trials {several}"
        else:
            yield f"{count:,} of {total:,} trials {one if count == 1 else several}{where}"


def _all_well(summary: Summary) -> str:
    count, tool = len(summary.run.rows), (summary.run.manifest.get("imported") or {}).get("tool")
    trials = ("the trial" if count == 1 else f"all {count:,} trials") + (f" from {tool}" if tool else "")
    return f"{trials} {'is' if count == 1 else 'are'} ok"
