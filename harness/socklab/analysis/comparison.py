"""Compares each case of a run with its baseline, or with the same case in an older run."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from socklab.analysis import history, steps
from socklab.analysis.budgets import failures
from socklab.analysis.changes import Change, Comparison
from socklab.analysis.differences import differences, host_pair
from socklab.analysis.intervals import ALPHA, SMALLEST_EFFECT, Estimate, logs
from socklab.analysis.noise import NOISE_CODES
from socklab.analysis.ratios import (
    MEASURED,
    Ratio,
    Rounds,
    Rules,
    Scatter,
    baselines,
    by_case,
    figure,
    log_ratio,
    paired_logs,
    paired_ratio,
    rounds,
    unpaired_ratio,
)
from socklab.errors import InputError
from socklab.results import StoredRun
from socklab.results.metrics import Metric, headline_metrics, metric
from socklab.results.trial import Row
from socklab.results.units import show
from socklab.scenario.quantities import parse_share

Metrics = Iterable[str | Metric] | str | None

_NOTHING_SHARED = "Nothing was compared: no case has a figure for these metrics in both runs."


class _Pair(NamedTuple):
    """The two sides of one change."""

    case: str
    against: str
    metric: Metric
    new: Rounds
    old: Rounds
    flaws: str


def compare_within(run: StoredRun, metrics: Metrics = None, effect: float = SMALLEST_EFFECT) -> Comparison:
    """Each case over the baseline. Without `metrics`, a case is judged by those of its workload."""
    chosen, cases = chosen_metrics(metrics), by_case(run.rows)
    pairs = [
        pair
        for case, baseline in baselines(run.manifest).items()
        if case != baseline
        for pair in _pairs(case, cases.get(case, []), baseline, cases.get(baseline, []), chosen)
    ]
    rules = _rules(pairs, effect, run)
    changes = [_change(pair, paired_ratio(pair.new, pair.old, pair.metric, rules)) for pair in pairs]
    notes = [] if len(run.cases) > 1 else ["This run has one case, so there is nothing to compare it with."]
    return Comparison(
        changes,
        new=run.folder,
        effect=effect,
        notes=[*notes, *_noise_notes(run.rows)],
    )


def compare_between(
    old: StoredRun, new: StoredRun, metrics: Metrics = None, effect: float = SMALLEST_EFFECT
) -> Comparison:
    """Each case of `new` over the same case of `old`, allowing for the drift that their history shows."""
    chosen, old_cases, new_cases = chosen_metrics(metrics), by_case(old.rows), by_case(new.rows)
    matches = _matches(old, new)
    pairs = [
        pair
        for case, against in matches.items()
        for pair in _pairs(case, new_cases.get(case, []), against, old_cases.get(against, []), chosen)
    ]
    rules, scatters = _rules(pairs, effect, old, new), _scatters(old, new, pairs)
    changes = [
        _change(p, unpaired_ratio([*p.new.values()], [*p.old.values()], p.metric, rules, scatters.get(p[:3])))
        for p in pairs
    ]
    notes = _drift_notes([scatters.get(p[:3]) for p in pairs if p.new and p.old])
    return Comparison(
        changes,
        new=new.folder,
        old=old.folder,
        effect=effect,
        relative=list(_relative(pairs, baselines(new.manifest), rules)),
        differences=differences(old.manifest, new.manifest),
        only_old=[case for case in old.cases if case not in matches.values()],
        only_new=[case for case in new.cases if case not in matches],
        failures=failures(new.rows) + ([] if any(change.trials for change in changes) else [_NOTHING_SHARED]),
        notes=[*_capacity_notes(old, new), *notes, *_noise_notes([*old.rows, *new.rows])],
    )


def smallest_effect(value: float | str) -> float:
    """A share as people write it: "5%" or 0.05."""
    try:
        share = parse_share(value)
    except ValueError as problem:
        raise InputError(f"effect: {problem}") from None
    if not 0 <= share <= 1:
        raise InputError(f'effect: {value!r} is not between 0% and 100%; write one such as "5%"')
    return share


def chosen_metrics(metrics: Metrics) -> list[Metric]:
    names = [metrics] if isinstance(metrics, str) else metrics or []
    return list(dict.fromkeys(name if isinstance(name, Metric) else metric(name) for name in names))


def _pairs(case: str, new: list[Row], against: str, old: list[Row], chosen: list[Metric]) -> Iterator[_Pair]:
    both = [*new, *old]
    statuses = [row["status"] for row in both]
    flaws = [f"{n} of {len(both)} trials {s}" for s in ("failed", "degraded") if (n := statuses.count(s))]
    flaws += {f"unsupported: {row.get('reason')}": 0 for row in both if row["status"] == "unsupported"}
    flaws += [] if new and old else ["never ran"]
    for one in chosen or headline_metrics(both[0]["workload"] if both else ""):
        yield _Pair(case, against, one, rounds(new, one), rounds(old, one), "; ".join(flaws))


def _rules(pairs: Sequence[_Pair], effect: float, *runs: StoredRun) -> Rules:
    """Bonferroni's correction: all the intervals of one comparison hold together, 19 times in 20."""
    family = sum(1 for pair in pairs if pair.new and pair.old)
    adaptive = any((run.manifest.get("scenario") or {}).get("precision") for run in runs)
    return Rules(ALPHA / max(family, 1), effect, adaptive)


def _change(pair: _Pair, ratio: Ratio, figures: tuple[float, float] | None = None) -> Change:
    value, against_value = figures or (figure(pair.new), figure(pair.old))
    # Where a flaw left a side without figures, it is the whole explanation.
    notes = [pair.flaws] if pair.flaws and not ratio.trials else [ratio.note, pair.flaws]
    return Change(
        case=pair.case,
        metric=pair.metric.name,
        ratio=ratio.interval.value,
        ci_low=ratio.interval.low,
        ci_high=ratio.interval.high,
        verdict=ratio.verdict,
        value=value,
        against=pair.against,
        against_value=against_value,
        trials=ratio.trials,
        note="; ".join(filter(None, notes)),
    )


def _matches(old: StoredRun, new: StoredRun) -> dict[str, str]:
    """For each new case, the old one with its traffic, or else with its name: `--set` changes only the id."""
    old_ids, new_ids = history.identities(old.manifest["cases"]), history.identities(new.manifest["cases"])
    by_identity = {identity: case for case, identity in old_ids.items()}
    found = {case: case for case in new_ids if case in old_ids and old_ids[case][0] == new_ids[case][0]}
    taken = set(found)
    for candidates in ({c: by_identity.get(i) for c, i in new_ids.items()}, {c: c for c in new_ids}):
        for case, against in candidates.items():
            if case not in found and against in old_ids and against not in taken:
                found[case] = against
                taken.add(against)
    return {case: found[case] for case in new.cases if case in found}


def _relative(pairs: Sequence[_Pair], baseline: dict[str, str], rules: Rules) -> Iterator[Change]:
    """How each case's ratio to the baseline moved. Drift of the whole machine cannot move that."""
    known = {(pair.case, pair.metric): pair for pair in pairs}
    for pair in pairs:
        base = known.get((baseline[pair.case], pair.metric))
        if base is None or pair is base:
            continue
        new, old = paired_logs(pair.new, base.new), paired_logs(pair.old, base.old)
        if new and old:
            after, before = Estimate.of(new), Estimate.of(old)
            ratio = log_ratio(after.minus(before), min(len(new), len(old)), pair.metric, rules)
            yield _change(pair, ratio, (math.exp(after.mean), math.exp(before.mean)))


def _scatters(
    old: StoredRun, new: StoredRun, pairs: Sequence[_Pair]
) -> dict[tuple[str, str, Metric], Scatter]:
    """Learns how far each case moves between runs, from those stored beside `old` or `new`."""
    place = (old.name, host_pair(old.manifest))
    past = history.History()
    nights = {
        night.folder.name: night
        for root in sorted({old.folder.resolve().parent, new.folder.resolve().parent})
        for night in history.list_nights(root).nights
        if (night.scenario, night.hosts) == place and night.folder != new.folder.resolve()
    }
    for night in sorted(nights.values(), key=lambda night: night.started)[-steps.WINDOW :]:
        history.add_figures(past, night, list({pair.metric for pair in pairs}))
    identities, scatters = history.identities(old.manifest["cases"]), {}
    for pair in pairs:
        series = past.series.get(history.SeriesKey(*place, *identities[pair.against], pair.metric))
        if series and len(series.values) >= steps.SHORT_HISTORY:
            scatters[pair[:3]] = Scatter(*steps.scatter_between_nights(logs(series.values)))
    return scatters


def _capacity_notes(old: StoredRun, new: StoredRun) -> Iterator[str]:
    before = {search["case"]: search["capacity_per_s"] for search in old.manifest.get("search") or []}
    for search in new.manifest.get("search") or []:
        if search["case"] in before:
            rates = " → ".join(
                show(rate, "per_s") for rate in (before[search["case"]], search["capacity_per_s"])
            )
            yield f"Capacity of {search['case']}: {rates}. One search each gives no interval or verdict."


def _drift_notes(scatters: Sequence[Scatter | None]) -> list[str]:
    notes = []
    if known := [math.expm1(math.sqrt(scatter.variance)) for scatter in scatters if scatter]:
        notes.append(f"The intervals allow for the drift between earlier runs (up to {max(known):.1%}).")
    if None in scatters:
        notes.append(
            f"{'For some cases, drift' if known else 'Drift'} cannot be excluded: how far a machine moves "
            f"between runs is learnt from {steps.SHORT_HISTORY} or more earlier runs on the same hosts, in "
            "the same folder. Repeat the older run, or put both variants into one scenario."
        )
    return notes


def _noise_notes(rows: Sequence[Row]) -> Iterator[str]:
    measured = [row for row in rows if row["status"] in MEASURED]
    for code in NOISE_CODES:
        seen = [caveat for row in measured for caveat in row.get("warnings") or [] if caveat["code"] == code]
        if seen:
            where = f"Noise ({code}) in {len(seen)} of {len(measured)} trials"
            yield f"{where}; in one, {seen[0]['cause']}. Remedy: {seen[0]['remedy']}."
