"""What keeps a run from passing a gate, whatever its figures are."""

from collections.abc import Sequence

from socklab.analysis import bad_trials
from socklab.analysis.cases import by_case, measured
from socklab.results.client_metrics import named
from socklab.results.metrics import TOTAL_PREFIX
from socklab.results.trial import TrialRow, number
from socklab.store import StoredRun


def failed(trials: Sequence[TrialRow]) -> str | None:
    """How many of one case's trials failed, and why."""
    found = bad_trials.with_status(trials, "failed")
    return f"{len(found)} of {len(trials)} trials failed: {found[0].get('reason')}" if found else None


def failures(rows: Sequence[TrialRow]) -> list[str]:
    """A line for each case with failed trials."""
    return [f"{case}: {text}" for case, trials in by_case(rows).items() if (text := failed(trials))]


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
    return {named(name.removeprefix(TOTAL_PREFIX)).name for name in names}


def with_errors(trials: Sequence[TrialRow]) -> list[TrialRow]:
    return [row for row in measured(trials) if number(row, "errors")]


def unbudgeted_errors(trials: Sequence[TrialRow]) -> str:
    """How many requests ended in an error, and how a budget can allow them."""
    errors, good = (
        sum(number(row, name) or 0 for row in measured(trials)) for name in ("errors", "received")
    )
    return (
        f"{errors:,.0f} of {errors + good:,.0f} requests ended in an error; "
        'to allow some, give `errors` a budget such as "< 100"'
    )
