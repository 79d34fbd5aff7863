"""What keeps a run from passing a gate, whatever its figures are."""

from collections.abc import Collection, Sequence

from socklab.analysis import bad_trials
from socklab.analysis.cases import by_case
from socklab.results.metrics import metric
from socklab.results.trial import TrialRow, number
from socklab.store import StoredRun
from socklab.store.stored import MEASURED

ALLOW_ERRORS = 'to allow some, give `errors` a budget such as "< 100"'


def failures(rows: Sequence[TrialRow]) -> list[str]:
    """A line for each case with failed trials."""
    lines = []
    for case, trials in by_case(rows).items():
        if reasons := [row.get("reason") for row in trials if row["status"] == "failed"]:
            lines.append(f"{case}: {len(reasons)} of {len(trials)} trials failed: {reasons[0]}")
    return lines


def unfinished(run: StoredRun, name: str = "the run") -> list[str]:
    if run.manifest.get("state", "finished") == "finished":
        return []
    return [f"{name} did not finish; `socklab run --resume {run.folder}` completes it"]


def bounded_metrics(run: StoredRun, case: str) -> set[str]:
    """The metrics of the case that the scenario's budget bounds, or a `require()` that has passed."""
    names = list(run.manifest.get("budget") or {})
    for check in run.manifest.get("checks") or []:
        if not check["problems"] and check.get("case") in (None, case):
            names += check.get("budget") or {}
    return {metric(name).name for name in names}


def with_errors(trials: Sequence[TrialRow]) -> list[TrialRow]:
    return [row for row in trials if row["status"] in MEASURED and number(row, "errors")]


def error_count(trials: Sequence[TrialRow]) -> str:
    """Such as "900 of 1,000 requests ended in an error"."""
    measured = [row for row in trials if row["status"] in MEASURED]
    errors, received = (sum(number(row, name) or 0 for row in measured) for name in ("errors", "received"))
    return f"{errors:,.0f} of {errors + received:,.0f} requests ended in an error"


def harmless_in(run: StoredRun, case: str) -> Collection[str]:
    """The causes of degraded trials that do not keep this case from a verdict."""
    return bad_trials.excused(bounded_metrics(run, case) & {"errors"})
