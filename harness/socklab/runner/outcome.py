"""Whether a stored run counts as a success, which decides the exit status."""

from collections import Counter

from socklab.analysis.compare.budgets import check_run
from socklab.store.stored import MEASURED, StoredRun


def failures(run: StoredRun, *, strict: bool = False) -> list[str]:
    """A line for each reason to exit with status 1."""
    statuses: Counter[str] = Counter(row["status"] for row in run.rows)
    lines = [
        f"{statuses[status]} of {statuses.total()} trials {verb}"
        for status, verb in (("failed", "failed"), ("degraded", "degraded"), ("unsupported", "unsupported"))
        if statuses[status] and (strict or status == "failed")
    ]
    if not any(statuses[status] for status in (*MEASURED, "failed")):
        lines.append("no case could run")
    lines += [str(check) for check in check_run(run) if check.broken or (strict and check.outcome != "met")]
    lines += [
        f"{found['case']}: no rate met the budget: {found['note']}"
        for found in run.manifest.get("search", [])
        if found["capacity_per_s"] is None and not found["unsupported"]
    ]
    return lines
