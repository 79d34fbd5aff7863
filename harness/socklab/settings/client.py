"""The settings of a [client]: its command, and how each of its metrics is found in what it prints."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from socklab.errors import BadKeyError
from socklab.results.client_metrics import client_metric
from socklab.results.metrics import CLIENT_PREFIX, Metric
from socklab.settings import kinds
from socklab.settings.declaration import setting
from socklab.settings.host_and_link import COMMAND, LONGEST_VALUE, Value, is_off, named_table, raw_text
from socklab.settings.needs import NOTHING, RUNS
from socklab.settings.printed_units import PLAIN, PrintedUnit, printed_unit
from socklab.settings.quantities import shown

_EXAMPLE = "metrics.rate = { better = \"higher\", regex = 'Requests/sec: +([\\d.]+)' }"


def _regex(value: object) -> str:
    try:
        groups = re.compile(text := raw_text(value, LONGEST_VALUE)).groups
    except (re.error, RecursionError, OverflowError) as problem:
        raise ValueError(f"{shown(value)} is not a regular expression ({problem}); correct it") from None
    if not groups:
        raise ValueError(f"{shown(value)} has no group; put parentheses around the number, as in ([\\d.]+)")
    return text


def _unit(value: object) -> str:
    if not printed_unit(text := kinds.text(32).parse(value)):
        raise ValueError(
            f'{shown(value)} is not a known unit; write one such as "us", "/s", "MiB/s", "Gbit/s", "B" or '
            '"%", or leave it out for a plain number'
        )
    return str(text)


def _default(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{shown(value)} is not a number from 0 up; write one without quotes")
    return value


def _unless_off(read: Callable[[object], Value]) -> Callable[[object], Value]:
    """`false` lets a [[case]] or `--set` take back what the top level has given."""
    return lambda value: False if is_off(value) else read(value)


_FIELDS: dict[str, Callable[[object], Value]] = {
    "better": kinds.choice("higher", "lower").parse,
    "unit": _unless_off(_unit),
    "regex": _unless_off(_regex),
    "json": _unless_off(kinds.text(1024).parse),
    "match": _unless_off(kinds.choice("first", "last").parse),
    "default": _unless_off(_default),
}


def _check_key(key: str) -> None:
    name, _, field = key.rpartition(".")
    if not name:
        raise ValueError(f"{shown(key)} needs a table; write one such as {_EXAMPLE}")
    if not re.fullmatch(r"\w{1,48}", name, re.ASCII):
        raise ValueError(f"{shown(name)} cannot be in the name of a column; use letters, digits and _")
    if re.fullmatch(r"command|metrics(_.*)?", name.lower()):
        raise ValueError(f"the column {CLIENT_PREFIX}{name} would hold a setting too; choose another name")
    if field not in _FIELDS:
        raise ValueError(f"{name}: {shown(field)} is not known; {kinds.nearest(field, _FIELDS)}")


_ENTRIES = named_table("metrics", "a table for each metric", _check_key, lambda value: value)


def _metrics(value: object) -> dict[str, Value]:
    """With keys such as `rate.regex`, so that each can be set and swept by itself."""
    for name, table in value.items() if isinstance(value, Mapping) else ():
        if table == {}:
            raise ValueError(f'{name} is empty; add better = "higher" or "lower"')
    read = {}
    for key, each in _ENTRIES.parse(value).items():
        try:
            read[key] = _FIELDS[key.rpartition(".")[2]](each)
        except ValueError as problem:
            raise ValueError(f"{key}: {problem}") from None
    return read


@dataclass(frozen=True)
class PrintedMetric:
    """A metric, and where it stands in the output: at a `regex`, or else at the path `json`."""

    metric: Metric
    unit: PrintedUnit
    """That of a number which is printed without one."""
    regex: str | None
    json: str
    match: str | None
    default: float | None
    """Its value, in `unit`, if the client leaves it out."""


@dataclass(kw_only=True)
class ClientSettings:
    """A program that takes the sender's place."""

    command: str | None = setting(
        "Runs on the sender's host, once for each trial", COMMAND, filled="command", needs=RUNS
    )
    metrics: dict[str, Value] = setting(
        "What it prints. Each has `better`, and may have `unit`, `regex` or `json`, `match` and `default`",
        replace(_ENTRIES, parse=_metrics),
        shapes=False,
        needs=NOTHING,
    )

    @property
    def printed(self) -> list[PrintedMetric]:
        """In the order in which they were written. Raises BadKeyError."""
        tables: dict[str, dict[str, Any]] = {}
        for key, value in self.metrics.items():
            name, _, field = key.rpartition(".")
            tables.setdefault(name, {}).update({} if value is False else {field: value})
        if not tables:
            raise BadKeyError("client", f"needs a metric to be judged by; add one such as {_EXAMPLE}")
        return [_printed(name, table) for name, table in tables.items()]


def _printed(name: str, table: Mapping[str, Any]) -> PrintedMetric:
    key = f"client.metrics.{name}"
    if "better" not in table:
        raise BadKeyError(key, 'does not say which way is better; add better = "higher" or "lower"')
    if "regex" in table and "json" in table:
        raise BadKeyError(key, "has both regex and json; keep one, or set the other to false")
    if "match" in table and "regex" not in table:
        raise BadKeyError(f"{key}.match", "acts only with regex; remove it")
    unit = printed_unit(table.get("unit", "")) or PLAIN
    metric = client_metric(CLIENT_PREFIX + name.lower(), unit.stored, table["better"])
    return PrintedMetric(
        metric, unit, table.get("regex"), table.get("json", name), table.get("match"), table.get("default")
    )
