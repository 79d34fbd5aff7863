"""Finds the trials that could make a case look too good: those without a value, and degraded ones."""

import math
from collections.abc import Collection, Iterable

from socklab.analysis.cases import Trials, measured
from socklab.analysis.statistics import Estimate, Interval, differs
from socklab.measurement.tolerances import NOTICEABLE
from socklab.results.findings import codes_of
from socklab.results.metrics import Metric
from socklab.results.trial import TrialRow, cell, number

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


def unserved(trials: Trials) -> tuple[float, float]:
    """The replies that brought nothing, and all replies. A 404 or a 304 brings nothing even if expected."""
    bad = total = 0.0
    for row in measured(trials):
        errors, kinds = number(row, "errors") or 0, cell(row, "replies") or {}
        empty = sum(count for kind, count in kinds.items() if kind.isdecimal() and int(kind) >= 300)
        bad += max(errors, empty) + (number(row, "misses") or 0)
        total += errors + (number(row, "received") or 0)
    return bad, total


def with_status(trials: Trials, status: str) -> list[TrialRow]:
    return [row for row in trials if row["status"] == status]


def without_value(trials: Trials, metric: Metric) -> list[TrialRow]:
    """The measured trials that lack the metric. A trial with too few samples for it is usually a slow one."""
    return [row for row in measured(trials) if number(row, metric.column) is None]


def may_look_better(row: TrialRow, harmless: Collection[str] = HARMLESS) -> bool:
    """Whether the trial is degraded in a way that can improve a figure. Lost messages have no delay."""
    return any(code not in harmless for code in codes_of(row, "degraded"))


def has_gaps(trials: Trials, metric: Metric) -> bool:
    """Whether a trial failed or lacks the metric."""
    return bool(with_status(trials, "failed") or without_value(trials, metric))


def serves_less(trials: Trials, others: Trials) -> bool:
    """Whether a greater share of these trials' replies are errors or misses, which cost a server less."""
    bad, total = unserved(trials)
    other_bad, other_total = unserved(others) if bad and total else (0, 0)
    if not other_total:
        return False
    both, other_share = min((bad + other_bad) / (total + other_total), 1), other_bad / other_total
    more = Estimate(bad / total - other_share, both * (1 - both) * (1 / total + 1 / other_total), math.inf)
    smallest = NOTICEABLE * (1 - other_share)
    return more.mean > 0 and differs(Interval.around(more.mean, more.margin()), smallest)


def trial_numbers(trials: Trials) -> str:
    """Names the trials by their column `trial`, as in "trials 2 and 5"."""
    numbers = [str(row.get("trial", row["repetition"])) for row in trials]
    if len(numbers) > _MOST_NAMED:
        numbers[_MOST_NAMED - 1 :] = [f"{len(numbers) - _MOST_NAMED + 1} more"]
    *others, last = numbers
    return f"trials {', '.join(others)} and {last}" if others else f"trial {last}"
