"""What is known about a trial besides its figures. Code decides by a finding's code and severity alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from socklab.results.trial import Severity, Status, TrialRow

STORED_FIELDS = ("severity", "code", "cause", "remedy")
NOISE_CODES = ("steal", "other_load", "cpu_throttled", "drift", "two_modes")
"""The warnings that the machine, rather than the case, affected a trial's figures."""


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    cause: str
    remedy: str = ""
    root: bool = False
    """An endpoint died or fell silent, which explains whatever its peers then report."""
    details: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """What a later check may need to know, such as an `errno` or a `signal`. It is not stored."""


def unsupported(cause: str, remedy: str) -> Finding:
    return Finding("unsupported", "unsupported", cause, remedy)


def failed(code: str, cause: str, remedy: str = "", *, root: bool = False) -> Finding:
    return Finding("failed", code, cause, remedy, root)


def degraded(code: str, cause: str, remedy: str) -> Finding:
    return Finding("degraded", code, cause, remedy)


def hint(code: str, cause: str, remedy: str = "") -> Finding:
    return Finding("hint", code, cause, remedy)


def warning(code: str, cause: str, remedy: str) -> Finding:
    """What does not change the status, but could make a figure be misread."""
    return Finding("warning", code, cause, remedy)


def findings_of(row: TrialRow) -> list[Finding]:
    """The findings of a stored trial. Those that set its status have that status as their severity."""
    if (stored := row.get("findings")) is not None:
        return [Finding(**each) for each in stored]
    return _derived(row["status"], row.get("reason") or "", row)


def codes_of(row: TrialRow, severity: Severity | None = None) -> list[str]:
    """Each code once, of one severity or of all."""
    return list(dict.fromkeys(each.code for each in findings_of(row) if severity in (None, each.severity)))


def _derived(status: Status, reason: str, row: TrialRow) -> list[Finding]:
    """Before there was a column `findings`, a row marked what set its status only by quoting it in `reason`.

    A failure without a remedy has no entry in `warnings` at all, and so no code but its status.
    """
    warnings = [warning(**each) for each in row.get("warnings") or []]
    if status == "ok":
        return warnings
    quoted = [each for each in warnings if each.cause and each.cause in reason]
    others = [each for each in warnings if each not in quoted]
    if quoted and status != "failed":
        return [*(Finding(status, each.code, each.cause, each.remedy) for each in quoted), *others]
    code, remedy = quoted[0].code if quoted else status, " ".join(each.remedy for each in quoted)
    return [Finding(status, code, reason or "no reason was stored", remedy), *others]
