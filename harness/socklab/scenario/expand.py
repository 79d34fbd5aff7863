"""Crosses a scenario's rows with its sweep, and gives each case its baseline."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.case import Case
from socklab.scenario.layers import overlay
from socklab.scenario.remedies import remedy
from socklab.scenario.section import Given
from socklab.secrecy import Secrets
from socklab.settings.kinds import nearest, word

MAX_CASES = 10_000
MAX_TRIALS = 1_000_000


@dataclass(frozen=True)
class Row:
    """An explicit [[case]]."""

    given: Given
    label: str | None
    references: list[dict[str, Any]]


def expand(
    shared: Given,
    rows: Sequence[Row],
    sweep: Mapping[str, list[Any]],
    exclude: Sequence[Given],
    secrets: Secrets,
) -> list[Case]:
    """The cases in the order written. A key that acts on none of the cases it was given for is refused."""
    total = math.prod(map(len, sweep.values())) * len(rows)
    if total > MAX_CASES:
        raise BadKeyError(
            "sweep", f"{total:,} cases are more than the limit of {MAX_CASES:,}; sweep fewer values"
        )
    repetitions = [layer.get("repetitions", 0) for layer in (shared, *(row.given for row in rows))]
    trials = total * max(repetitions + sweep.get("repetitions", []))
    if trials > MAX_TRIALS:
        raise BadKeyError(
            "repetitions", f"{trials:,} trials are more than the limit of {MAX_TRIALS:,}; use fewer"
        )
    cases: dict[str, Case] = {}
    idle: dict[str, tuple[Case, str]] = {}
    acting: set[str] = set()
    for number, row in enumerate(rows, start=1):
        for case in _crossed(overlay(overlay({}, shared), row.given), row, sweep, secrets):
            if any(_fits(rule, case) for rule in exclude):
                continue
            _check(case, alone=total == 1)
            if cases.setdefault(case.name, case) is not case:
                raise BadKeyError("case", f"two cases are named '{case.name}'; give each its own label")
            for path in case.given:
                place = f"case[{number}].{path}" if path in row.given else path
                if path in case.idle:
                    idle.setdefault(place, (case, path))
                elif path not in sweep or path in row.given or _differs(case, path):
                    acting.add(place)
    if not cases:
        raise BadKeyError("exclude", "drops every case; remove a rule")
    for place, (case, path) in idle.items():
        if place not in acting:
            raise BadKeyError(
                place, f"cannot act on any case that it is set for: {case.idle[path]}; {remedy(case, path)}"
            )
    return list(cases.values())


def with_baselines(cases: list[Case], baseline: str | Given | None) -> list[Case]:
    """Where `baseline` fits several cases, each case gets the one that shares its other swept values."""
    if baseline is None:
        fitting = cases[:1]
    elif isinstance(baseline, str):
        fitting = [case for case in cases if baseline in (case.label, case.name)] or [
            case for case in cases if word(baseline) in (word(case.label), word(case.name))
        ]
    else:
        fitting = [case for case in cases if _fits(baseline, case)]
    if not fitting:
        names = {case.label or case.name for case in cases[:200]}
        raise BadKeyError("baseline", f"fits no case; {nearest(str(baseline), names)}")
    places = {case.name: {"label": case.label, **case.point} for case in cases}
    first = places[fitting[0].name]
    free = sorted(
        {k for case in fitting for k in places[case.name] | first if places[case.name].get(k) != first.get(k)}
    )

    def place(case: Case) -> str:
        return repr([places[case.name].get(key) for key in free])

    by_place = {place(case): case for case in reversed(fitting)}
    return [dataclasses.replace(case, baseline=by_place.get(place(case), case).name) for case in cases]


def _crossed(below: Given, row: Row, sweep: Mapping[str, list[Any]], secrets: Secrets) -> Iterator[Case]:
    axes = {path: values for path, values in sweep.items() if path not in row.given}
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        named = point if row.label else {**row.given, **point}
        case = Case(overlay(below, point), row.label, named, secrets=secrets)
        fitting = next((each for each in row.references if _fits(each.get("when", {}), case)), {})
        yield dataclasses.replace(case, reference={k: v for k, v in fitting.items() if k != "when"})


def _fits(rule: Given, case: Case) -> bool:
    """Whether the case has the rule's label and settings. The case may be one that cannot run."""
    if "label" in rule and word(rule["label"]) != word(case.label):
        return False
    if any(case.given.get(key, value) != value for key, value in rule.items()):
        return False  # the cheap test first: this runs for every rule and case
    return all(case.value(key) == value for key, value in rule.items() if key not in ("label", "reference"))


def _differs(case: Case, path: str) -> bool:
    """A swept value that only repeats the default is no sign that the key can act."""
    return bool(case.given[path] != case.default(path))


def _check(case: Case, *, alone: bool) -> None:
    try:
        case.check()
    except BadKeyError as problem:
        if alone:
            raise
        raise BadKeyError(
            problem.key, f"in case '{case.name}', {problem.cause}, or exclude the case"
        ) from None
