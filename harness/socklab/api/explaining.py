"""`Run.explain`."""

import html
from collections.abc import Iterable
from dataclasses import asdict, fields
from functools import partial
from typing import Any

import pandas as pd

from socklab.analysis.cases import baselines
from socklab.analysis.compare.run_comparison import compare_between, compare_within
from socklab.analysis.explain.explanations import CaseExplanation, Explainer
from socklab.analysis.explain.functions import FunctionChange
from socklab.errors import InputError
from socklab.report.explanation import explanation_text
from socklab.results.metrics import COSTED_ROLES, METRICS
from socklab.store import StoredRun
from socklab.store.folder import FORMAT


class Explanation:
    """What differs between each case and its baseline. It prints as text, and `.table` is a DataFrame."""

    def __init__(self, new: StoredRun, old: StoredRun | None = None, case: str | None = None) -> None:
        name = None if case is None else new.case_name(case)
        self._cases = _explained(new, old, None if name is None else {name})
        self._hosts = None if old is None else Explainer(new, old).of_hosts()
        self._tails = Explainer(new).tails(None if name is None else {name})
        if name is not None and not self._cases and (old is not None or not self._tails):
            why = "is a baseline; name a case that is compared with it"
            raise InputError(f"{name!r} {why if old is None else f'is not in the older run {old.folder}'}.")

    @property
    def table(self) -> pd.DataFrame:
        """A row for each cause, with those of a case in their order."""
        rows = [
            (case.case, case.against, cause.name, cause.value, cause.against, cause.text)
            for case in self._cases
            for cause in case.causes
        ]
        return pd.DataFrame(rows, columns=["case", "against", "name", "value", "against_value", "text"])

    @property
    def functions(self) -> pd.DataFrame:
        """A row for each function whose time differs, with those of a case in their order."""
        rows = [
            {"case": case.case, "against": case.against, **asdict(change)}
            for case in self._cases
            for change in case.functions.changes
        ]
        return pd.DataFrame(
            rows, columns=["case", "against", *(each.name for each in fields(FunctionChange))]
        )

    def to_json(self) -> dict[str, Any]:
        """What `socklab explain --json` prints."""
        explanations = [
            {
                "case": case.case,
                "against": case.against,
                "causes": [asdict(cause) for cause in case.causes],
                "functions": [asdict(change) for change in case.functions.changes],
                "settings": [{"name": s.name, "value": s.new, "against": s.old} for s in case.settings],
                "notes": [*case.notes, *case.functions.notes],
            }
            for case in self._cases
        ]
        differences = [asdict(each) for each in self._hosts or ()]
        tails = [asdict(tail) for tail in self._tails]
        return {"format": FORMAT, "explanations": explanations, "differences": differences, "tails": tails}

    def __repr__(self) -> str:
        return explanation_text(self._cases, self._hosts, self._tails)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'


def first_lines(run: StoredRun, cases: Iterable[str]) -> list[str]:
    """What tells these cases from their baselines, for a budget that they broke."""
    against = baselines(run.manifest)
    if not (wanted := {case for case in cases if against.get(case, case) != case}):
        return []
    explained = _explained(run, None, wanted)
    return [line for case in explained for line in case.first_lines(f"against {case.against}")]


def _explained(new: StoredRun, old: StoredRun | None, cases: set[str] | None) -> list[CaseExplanation]:
    """A gate may have judged the CPU time or a metric of the budget, so those get verdicts too."""
    compare = partial(compare_within, new) if old is None else partial(compare_between, old, new)
    comparison = compare()
    names = [*(new.manifest.get("budget") or ()), *(f"{role}_cpu_per_message" for role in COSTED_ROLES)]
    judged = {(change.case, change.metric) for change in comparison.changes}
    further = compare([name for name in names if name in METRICS]).changes
    further = [change for change in further if (change.case, change.metric) not in judged]
    return Explainer(new, old).of_comparison(comparison, cases, further)
