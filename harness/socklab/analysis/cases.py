"""Finds a case's trials, its values and its baseline in a run, and the same case in another run."""

from collections import Counter
from collections.abc import Iterable, Mapping

from socklab.results.manifest import CaseEntry, Manifest, SearchResult
from socklab.results.metrics import Metric
from socklab.results.trial import TrialRow, number
from socklab.store.stored import MEASURED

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


def rounds(rows: Iterable[TrialRow], metric: Metric) -> Rounds:
    """The values of one case's measured trials. What a failed trial counted is left out."""
    column = metric.column
    return {
        row["repetition"]: float(value)
        for row in rows
        if row["status"] in MEASURED and (value := number(row, column)) is not None
    }


def identities(cases: Iterable[CaseEntry | SearchResult]) -> dict[str, tuple[str, int]]:
    """What finds each case again in another run: its id, and how many cases before it have that id."""
    seen: Counter[str] = Counter()
    found = {}
    for case in cases:
        case_id = case.get("case_id", case["case"])
        found[case["case"]] = (case_id, seen[case_id])
        seen[case_id] += 1
    return found
