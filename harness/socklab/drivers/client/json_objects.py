"""Finds the last JSON object among other text, and a value within it."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from socklab.drivers.client.numbers import UnreadableError

_START = re.compile(r'\{\s*"')
_PART = re.compile(r'"(?>(?:[^"\\\n]++|\\.)*)"?|(?P<next>(?<=[^\s,:\[])\s*\n(?=\{))|[{}]')
"""A string, the break before a line that begins another object, or a brace."""


class _Members(list[tuple[str, Any]]):
    """An object, which keeps both values of a key that it has twice."""


def last_object(streams: Sequence[str]) -> Any:
    """That of the first stream that has any, since stderr may have a log in JSON.

    If the last one is damaged, neither an earlier one nor one within it is taken for the result.
    """
    text = next(filter(None, map(_last_text, streams)), None)
    if text is None:
        raise UnreadableError("it printed no JSON object (for plain text, give the metric a regex)")
    try:
        return json.loads(
            text, object_pairs_hook=_Members, parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal
        )
    except (ValueError, ArithmeticError, RecursionError) as problem:
        raise UnreadableError(f"the last JSON object that it printed is not valid ({problem})") from None


def _last_text(text: str) -> str | None:
    begin = end = 0
    while start := _START.search(text, end):
        begin, end = start.start(), _end_of(text, start.start())
    return text[begin:end] or None


def _end_of(text: str, begin: int) -> int:
    depth = 0
    for part in _PART.finditer(text, begin):
        depth += {"{": 1, "}": -1}.get(part[0], 0)
        if not depth or part["next"]:
            return part.end()
    return len(text)


def values_at(value: Any, path: str) -> list[Any]:
    """A path is like `latency.p99` or `runs[0].mean`. A key may have dots itself, as `p99.9` has."""
    if not path:
        return [value]
    if not isinstance(value, list):
        return []
    members = value
    if not isinstance(value, _Members):
        members = [(key, each) for place, each in enumerate(value) for key in (f"{place}", f"[{place}]")]
    return [
        found
        for key, each in members
        if key and path.startswith(key) and path[len(key) : len(key) + 1] in ("", ".", "[")
        for found in values_at(each, path[len(key) :].removeprefix("."))
    ]


def kind_of(value: Any) -> str:
    if isinstance(value, list):
        return "an object" if isinstance(value, _Members) else "a list"
    return json.dumps(value)
