"""Finds a case's trials, its values and its baseline in a run, and the same case in another run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from socklab.results.manifest import CaseEntry, Manifest, SearchResult
from socklab.results.metrics import Metric
from socklab.results.trial import TrialRow, number
from socklab.store.stored import MEASURED

Trials = Sequence[TrialRow]
#: A case's value in each round that measured it.
Rounds = dict[int, float]
#: The name of the baseline of all cases, or of each.
Baseline = str | Mapping[str, str]


def baselines(manifest: Manifest) -> dict[str, str]:
    """The baseline of each case of a run. A baseline is its own."""
    cases = manifest["cases"]
    shared = manifest.get("baseline") or next((case["case"] for case in cases), "")
    return {case["case"]: case.get("baseline") or shared for case in cases}


def baseline_of(case: str, baseline: Baseline) -> str:
    return baseline if isinstance(baseline, str) else baseline.get(case, case)


def by_case(rows: Iterable[TrialRow]) -> dict[str, list[TrialRow]]:
    cases: dict[str, list[TrialRow]] = {}
    for row in rows:
        cases.setdefault(row["case"], []).append(row)
    return cases


def measured(rows: Iterable[TrialRow]) -> list[TrialRow]:
    """What a failed trial counted is no result."""
    return [row for row in rows if row["status"] in MEASURED]


def valued(rows: Iterable[TrialRow], metric: Metric) -> list[tuple[TrialRow, float]]:
    """The measured trials that have a value, each with that value."""
    return [
        (row, float(value)) for row in measured(rows) if (value := number(row, metric.column)) is not None
    ]


def rounds(rows: Iterable[TrialRow], metric: Metric) -> Rounds:
    return {row["repetition"]: value for row, value in valued(rows, metric)}


def identities(cases: Iterable[CaseEntry | SearchResult]) -> dict[str, tuple[str, int]]:
    """What finds each case again in another run: its id, and how many cases before it have that id."""
    seen: Counter[str] = Counter()
    found = {}
    for case in cases:
        case_id = case.get("case_id", case["case"])
        found[case["case"]] = (case_id, seen[case_id])
        seen[case_id] += 1
    return found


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
