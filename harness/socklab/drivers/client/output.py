"""Finds each declared metric in what a client has printed. Whatever could be read in two ways is refused."""

import json
import math
import re
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from socklab.drivers.client import json_objects
from socklab.drivers.client.numbers import UnreadableError, in_stored_unit, number_in
from socklab.results.findings import Finding, degraded
from socklab.results.trial import Row
from socklab.results.units import show
from socklab.settings.client import PrintedMetric
from socklab.settings.scopes import listed

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_WHOLE_TEXT = re.compile(r"\s*(.*)", re.DOTALL)
_MOST_MATCHES = 10_000
_MOST_NAMED = 3
SEARCH_S = 20.0
_QUICK_STEPS = 10**9
_SEARCH = "import json, re, sys; re.findall(*json.load(sys.stdin), re.MULTILINE)"


class Output(NamedTuple):
    """The streams are kept apart, because a log line could otherwise land in the middle of a number."""

    stdout: str
    stderr: str

    @property
    def plain(self) -> list[str]:
        """Without colours, and with one kind of line end."""
        return [re.sub(r"\r\n?", "\n", _COLOURS.sub("", text)) for text in self]


class Reading(NamedTuple):
    columns: Row
    unread: list[str]
    """For a few of the metrics that have no value: the cause, which completes "the client"."""
    doubts: list[Finding]


def read_metrics(printed: Sequence[PrintedMetric], output: Output, scrub: Callable[[str], str]) -> Reading:
    """`scrub` removes secrets from what a cause quotes."""
    streams = output.plain
    document = cache(lambda: json_objects.last_object(streams))
    columns: Row = dict.fromkeys(each.metric.column for each in printed)
    names_by_cause: dict[str, list[str]] = {}
    for each in printed:
        try:
            columns[each.metric.column] = _checked(each, _printed_value(each, streams, document))
        except UnreadableError as problem:
            names_by_cause.setdefault(problem.worded(scrub), []).append(each.metric.name)
    unread = [f"gave no value for {listed(names)}: {cause}" for cause, names in names_by_cause.items()]
    empty = [
        each for each in printed if columns[each.metric.column] == 0 and _zero_is_no_result(each, printed)
    ]
    # A rate of 0 fails every gate by itself, but a time of 0 would be the best of all.
    columns |= {each.metric.column: None for each in empty if each.metric.direction == "lower"}
    return Reading(columns, unread[:_MOST_NAMED], [*map(_measured_nothing, empty)])


def prints_a_metric(printed: Sequence[PrintedMetric], output: Output) -> bool:
    """For output that `read_metrics` could read. Defaults alone show nothing of what the client did."""
    if any(each.default is None for each in printed):
        return True
    streams = output.plain
    document = cache(lambda: json_objects.last_object(streams))
    return any(_printed_value(each, streams, document) is not None for each in printed)


def _printed_value(
    printed: PrintedMetric, streams: Sequence[str], document: Callable[[], Any]
) -> Decimal | None:
    return _at_regex(printed, printed.regex, streams) if printed.regex else _at_path(printed, document())


def _checked(printed: PrintedMetric, value: Decimal | None) -> float:
    if value is None and printed.default is not None:
        value = in_stored_unit(Decimal(str(printed.default)), printed.unit)
    if value is None and printed.regex:
        raise UnreadableError("the regex matches nothing in the output")
    if value is None:
        raise UnreadableError(f"the last JSON object that it printed has no {printed.json}")
    if not math.isfinite(float(value)):
        raise UnreadableError(f"{float(value)} is not a finite number")
    if value < 0:
        raise UnreadableError("it is negative, and so has no ratio to another figure")
    return abs(float(value))


def _at_regex(printed: PrintedMetric, regex: str, streams: Sequence[str]) -> Decimal | None:
    pattern = re.compile(regex, re.MULTILINE)
    for text in streams:
        _check_searchable(regex, text)
    values = {
        number_in(found, printed.unit): None
        for text in streams
        for found in _chosen(pattern.finditer(text), printed.match)
    }
    if len(values) > 1:
        one, other = (show(float(value), printed.metric.unit, trim=True) for value in islice(values, 2))
        remedy = "make it stricter" if printed.match else 'make it stricter, or add match = "last" or "first"'
        where = " in stdout and in stderr" if printed.match else ""
        raise UnreadableError(
            f"its regex matches different numbers{where}, such as {one} and {other} ({remedy})"
        )
    return next(iter(values), None)


def _check_searchable(regex: str, text: str) -> None:
    """An ordinary regex takes time by the square of a line's length. Only a process can be stopped."""
    if sum(len(line) ** 2 for line in text.split("\n")) < _QUICK_STEPS:
        return
    try:
        subprocess.run(
            [sys.executable, "-I", "-S", "-c", _SEARCH],
            input=json.dumps([regex, text]).encode(),
            timeout=SEARCH_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise UnreadableError(
            f"its regex takes more than {SEARCH_S:g} s on such long lines (begin it with fixed text)"
        ) from None


def _chosen(matches: Iterable[re.Match[str]], which: str | None) -> Iterable[re.Match[str]]:
    if which:
        return islice(matches, 1) if which == "first" else deque(matches, maxlen=1)
    if len(every := list(islice(matches, _MOST_MATCHES + 1))) > _MOST_MATCHES:
        raise UnreadableError(f"its regex matches more than {_MOST_MATCHES:,} times (make it stricter)")
    return every


def _at_path(printed: PrintedMetric, document: Any) -> Decimal | None:
    match json_objects.values_at(document, printed.json):
        case []:
            return None
        case [Decimal() as value]:
            return in_stored_unit(value, printed.unit) if math.isfinite(value) else value
        case [str(text)] if found := _WHOLE_TEXT.match(text):
            return number_in(found, printed.unit)
        case [other]:
            raise UnreadableError(f"{printed.json} is {json_objects.kind_of(other)}, and not a number")
    raise UnreadableError(f"the last JSON object that it printed has {printed.json} more than once")


def _zero_is_no_result(printed: PrintedMetric, every: Sequence[PrintedMetric]) -> bool:
    """wrk and h2load print zeros and exit well if no request was answered. Errors may well be zero."""
    metric = printed.metric
    is_rate = metric.direction == "higher" and (metric.unit in ("per_s", "bps") or printed is every[0])
    return (is_rate or metric.unit == "ns") and printed.default is None


def _measured_nothing(printed: PrintedMetric) -> Finding:
    return degraded(
        "metric_zero",
        f"the client printed 0 for {printed.metric.name}, so it measured nothing or printed too few digits",
        "Read its output in the column `commands` of `run.roles`. If 0 is a result, give it default = 0.",
    )
