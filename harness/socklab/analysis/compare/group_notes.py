"""What else a reader must know about groups of runs: what was left out, and what differs beside the tag."""

from collections.abc import Iterator, Sequence
from typing import Any

from socklab.analysis.compare.changes import GroupDifference
from socklab.analysis.compare.groups import Grouping, some
from socklab.analysis.differences import Kind, differences, version_note, version_of
from socklab.results.units import show
from socklab.store import StoredRun

_Conditions = dict[tuple[Kind, str], list[Any]]
_KINDS = ("tag", "setting", "host", "socklab")


def group_differences(grouping: Grouping) -> list[GroupDifference]:
    """The other tags, the settings and the host facts whose values in a group are not those of the first."""
    everyone = [run for runs in grouping.runs.values() for run in runs]
    groups = [value for value, runs in grouping.runs.items() for _ in runs]
    found = []
    for (kind, name), values in _varying(everyone).items():
        if (kind, name) == ("tag", grouping.tag):
            continue
        distinct: dict[str, dict[str, Any]] = {group: {} for group in grouping.runs}
        for group, value in zip(groups, values, strict=True):
            distinct[group].setdefault(repr(value), value)
        (_, first), *others = distinct.items()
        found += [
            GroupDifference(kind, name, _as_one(first), _as_one(own), group)
            for group, own in others
            if own.keys() != first.keys()
        ]
    return sorted(found, key=lambda each: _KINDS.index(each.kind) if each.kind in _KINDS else len(_KINDS))


def group_notes(grouping: Grouping) -> Iterator[str]:
    if grouping.untagged:
        yield f"Left out because they have no tag {grouping.tag}: {_named(grouping.untagged)}."
    if grouping.copies:
        yield f"Left out because they are copies of other runs: {some(r.folder for r in grouping.copies)}."
    for value, runs in grouping.runs.items():
        if unfinished := [run for run in runs if run.manifest["state"] != "finished"]:
            yield f"These runs of {grouping.label(value)} did not finish: {_named(unfinished)}."
        if names := _differing_among(runs):
            yield (
                f"The runs of {grouping.label(value)} are taken as repeats, but they differ in {some(names)}."
            )
    yield from _version_notes(grouping)
    yield from _order_notes(grouping)
    yield from _capacity_notes(grouping)


def _named(runs: Sequence[StoredRun]) -> str:
    return some(run.folder.name for run in runs)


def _varying(runs: Sequence[StoredRun]) -> _Conditions:
    """Each run's value of whatever is not the same in all."""
    found: _Conditions = {}
    for place, run in enumerate(runs):
        for each in differences(runs[0].manifest, run.manifest):
            found.setdefault((each.kind, each.name), [each.old] * len(runs))[place] = each.new
    return found


def _as_one(values: dict[str, Any]) -> Any:
    if len(values) == 1:
        return next(iter(values.values()))
    return f"varies: {some(('(none)' if value is None else value for value in values.values()), '; ')}"


def _differing_among(runs: Sequence[StoredRun]) -> list[str]:
    """Other tags, such as a build number, are expected to differ between the repeats of a scenario."""
    scenarios = dict.fromkeys(run.name for run in runs)
    found = (key for name in scenarios for key in _varying([run for run in runs if run.name == name]))
    return list(dict.fromkeys(f"{kind} {name}" for kind, name in found if kind != "tag"))


def _version_notes(grouping: Grouping) -> Iterator[str]:
    versions = [sorted({version_of(run.manifest) for run in runs}) for runs in grouping.runs.values()]
    first, *others = dict.fromkeys(map(" and ".join, versions))
    yield from (version_note(first, other) for other in others)


def _order_notes(grouping: Grouping) -> Iterator[str]:
    times = {value: [run.manifest["started"] for run in runs] for value, runs in grouping.runs.items()}
    (first, before), *others = times.items()
    apart = [
        grouping.label(value)
        for value, own in others
        if min(len(own), len(before)) > 1 and (min(own) > max(before) or max(own) < min(before))
    ]
    if apart:
        yield (
            f"The runs of {some(apart)} did not alternate with those of {grouping.label(first)}, so a "
            "lasting change of the machine between them would look like an effect of the tag. To rule that "
            "out, measure the earlier group again."
        )


def _capacity_notes(grouping: Grouping) -> Iterator[str]:
    found: dict[tuple[str, str], dict[str, list[str]]] = {}
    for value, runs in grouping.runs.items():
        for run in runs:
            for search in run.manifest.get("search") or []:
                rates = found.setdefault((run.name, search["case"]), {}).setdefault(value, [])
                rates.append(show(search["capacity_per_s"], "per_s"))
    for (scenario, case), groups in found.items():
        each = "; ".join(f"{', '.join(rates)} with {grouping.label(v)}" for v, rates in groups.items())
        yield f"Capacity of {case} in each run of {scenario}: {each}. Capacities get no verdict."
