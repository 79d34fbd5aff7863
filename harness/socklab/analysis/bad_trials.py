"""Finds the trials that could make a case look too good: those without a value, and degraded ones."""

from collections.abc import Collection, Iterable, Sequence

from socklab.results.findings import codes_of
from socklab.results.metrics import Metric
from socklab.results.trial import TrialRow, cell, number
from socklab.store.stored import MEASURED

#: A trial that is degraded by these alone ran with other options than were asked for, but measured in full.
HARMLESS = frozenset({"buffer_capped", "option_altered"})

#: For a cause of degraded trials, the metrics by which a budget says how much of it is acceptable.
_BOUNDED_BY = {"messages_lost": {"lost", "loss_ratio"}, "error_replies": {"errors"}}
#: The columns that `unserved` reads.
REPLY_COLUMNS = ("received", "errors", "misses", "replies")

_MOST_NAMED = 8


def excused(bounded: Iterable[str]) -> frozenset[str]:
    """The causes of degraded trials that do not count against a case whose budget bounds these metrics."""
    names = set(bounded)
    return HARMLESS | {code for code, metrics in _BOUNDED_BY.items() if metrics & names}


def unserved(trials: Sequence[TrialRow]) -> tuple[float, float]:
    """The replies that brought nothing, and all replies. A 404 or a 304 brings nothing even if expected."""
    bad = total = 0.0
    for row in (row for row in trials if row["status"] in MEASURED):
        errors, kinds = number(row, "errors") or 0, cell(row, "replies") or {}
        empty = sum(count for kind, count in kinds.items() if kind.isdecimal() and int(kind) >= 300)
        bad += max(errors, empty) + (number(row, "misses") or 0)
        total += errors + (number(row, "received") or 0)
    return bad, total


def with_status(trials: Sequence[TrialRow], status: str) -> list[TrialRow]:
    return [row for row in trials if row["status"] == status]


def without_value(trials: Sequence[TrialRow], metric: Metric) -> list[TrialRow]:
    """The measured trials that lack the metric. A trial with too few samples for it is usually a slow one."""
    return [row for row in trials if row["status"] in MEASURED and number(row, metric.column) is None]


def may_look_better(row: TrialRow, harmless: Collection[str] = HARMLESS) -> bool:
    """Whether the trial is degraded in a way that can improve a figure. Lost messages have no delay."""
    return any(code not in harmless for code in causes(row))


def causes(row: TrialRow) -> list[str]:
    """The codes of the findings that degraded the trial."""
    return codes_of(row, "degraded")


def without_degraded(trials: Sequence[TrialRow], harmless: Collection[str] = HARMLESS) -> list[TrialRow]:
    """Leaves out the trials that are degraded in a way that can improve a figure."""
    return [row for row in trials if not may_look_better(row, harmless)]


def trial_numbers(trials: Sequence[TrialRow]) -> str:
    """Names the trials by their column `trial`, as in "trials 2 and 5"."""
    numbers = [str(row.get("trial", row["repetition"])) for row in trials]
    if len(numbers) > _MOST_NAMED:
        numbers[_MOST_NAMED - 1 :] = [f"{len(numbers) - _MOST_NAMED + 1} more"]
    *others, last = numbers
    return f"trials {', '.join(others)} and {last}" if others else f"trial {last}"
