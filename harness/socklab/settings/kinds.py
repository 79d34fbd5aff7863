"""Kinds of value. Each reads what people type into one canonical spelling, which reads back unchanged."""

import ipaddress
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from socklab.errors import near_miss
from socklab.results.metrics import Unit
from socklab.settings import quantities
from socklab.settings.quantities import shown

DEFAULT_GROUP = "239.255.77.1"
MAX_CPU_ID = 4095
_MOST_LISTED = 12


def spell_plainly(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, str) and not (value and value.isprintable() and value == value.strip()):
        return json.dumps(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Kind:
    """`parse` gives the canonical spelling; `resolve` turns that into what agents and rows get."""

    accepts: str
    parse: Callable[[Any], Any]
    resolve: Callable[[Any], Any] = lambda value: value
    unit: Unit | Literal["flag", "text"] = "text"
    """That of the resolved value. The type of its column, and how reports show it, follow from this."""
    spell: Callable[[Any], str] = spell_plainly
    """A canonical value as the name of a case has it."""
    unset: Callable[[], Any] = lambda: None
    """The resolved value of a key that is not given and has no default."""
    takes_list: bool = False
    named: bool = False
    """Whether it is a table of names of the user's choice, each of which can be set and swept by itself."""

    @property
    def suffix(self) -> str:
        """The end of the names of its field and its column, as for a metric."""
        return f"_{self.unit}" if self.unit in ("ns", "bps") else ""


def word(text: object) -> str:
    """A key or word without its case and stray spaces."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", str(text)).strip().lower())


def nearest(text: str, known: Iterable[str], otherwise: str | None = None) -> str:
    """The remedy for an unknown key or word. `otherwise` stands in for a list that is too long to give."""
    names = sorted(known)
    close = near_miss(text, names)
    if len(names) <= _MOST_LISTED:
        return (f"did you mean '{close}'? " if close else "") + f"use one of: {', '.join(names)}"
    if close:
        return f"did you mean '{close}'?"
    more = f" and {len(names) - 2 * _MOST_LISTED} more" if len(names) > 2 * _MOST_LISTED else ""
    return otherwise or f"use one of: {', '.join(names[: 2 * _MOST_LISTED])}{more}"


def _within(number: float, low: float, high: float, value: object, limits: str) -> None:
    if not low <= number <= high:
        raise ValueError(f"{shown(value)} is outside the limits; use {limits}")


def choice(*words: str, aliases: Mapping[str, str] | None = None) -> Kind:
    def parse(value: object) -> str:
        text = word(value)
        text = (aliases or {}).get(text, text)
        if text not in words:
            raise ValueError(f"{shown(value)} is not known; {nearest(text, words)}")
        return text

    return Kind(", ".join(f"`{name}`" for name in words), parse)


def count(low: int, high: int, *, auto: bool = False, power_of_two: bool = False) -> Kind:
    limits = (
        f"{'a power of two from ' if power_of_two else ''}{low:,} to {high:,}{', or `auto`' if auto else ''}"
    )

    def parse(value: object) -> int | str:
        if auto and word(value) == "auto":
            return "auto"
        number = quantities.parse_count(value)
        _within(-1 if power_of_two and number.bit_count() != 1 else number, low, high, value, limits)
        return number

    return Kind(limits, parse, unit="count")


def size(low: str, high: str) -> Kind:
    bounds = quantities.parse_size(low), quantities.parse_size(high)

    def parse(value: object) -> int:
        number = quantities.parse_size(value)
        _within(number, *bounds, value, f"{low} to {high}")
        return number

    return Kind(f"{low} to {high}", parse, unit="bytes")


def time(low: str, high: str, *, bare_seconds: bool = False) -> Kind:
    bounds = quantities.parse_time(low), quantities.parse_time(high)

    def parse(value: object) -> str:
        nanoseconds = quantities.parse_time(value, bare_seconds=bare_seconds)
        _within(nanoseconds, *bounds, value, f"{low} to {high}")
        return quantities.format_time(nanoseconds)

    return Kind(f"{low} to {high}", parse, lru_cache(quantities.parse_time), "ns")


def share(low: str, high: str) -> Kind:
    def parse(value: object) -> float:
        fraction = quantities.parse_share(value)
        _within(
            fraction, quantities.parse_share(low), quantities.parse_share(high), value, f"{low} to {high}"
        )
        return fraction

    return Kind(f"{low} to {high}", parse, unit="ratio", spell=quantities.format_share)


def text(longest: int, *, may_be_empty: bool = False) -> Kind:
    def parse(value: object) -> str:
        if isinstance(value, os.PathLike | int | float) and not isinstance(value, bool):
            value = str(value)
        if not isinstance(value, str) or not (value.strip() or may_be_empty):
            problem = "is empty" if isinstance(value, str) else "is not text"
            raise ValueError(f'{shown(value)} {problem}; give it a value in quotes, such as "tail-study"')
        line = re.sub(r"\s*\n\s*|[^\S ]", " ", value.strip())
        if len(line) > longest or re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", line):
            raise ValueError(f"{shown(value)} cannot be shown; use at most {longest} printable characters")
        return line

    return Kind("text", parse)


def _rate(value: object) -> int | float | str:
    rate = quantities.parse_rate(value)
    _within(
        rate.per_second, 0.001, 1e13 if rate.in_bits else 1e9, value, "0.001/s to 1G/s, or up to 10 Tbit/s"
    )
    return quantities.format_rate(rate)


def _bit_rate(value: object) -> int | float | str:
    if not quantities.parse_rate(value).in_bits:
        raise ValueError(f'{shown(value)} is not a bit rate; write one such as "10 Gbit/s"')
    return _rate(value)


def _cpus(value: object) -> str | list[int]:
    if word(value) in ("auto", "none"):
        return word(value)
    parts = value if isinstance(value, list | tuple | range) else str(value).split(",")
    ids: list[int] = []
    for part in parts[: MAX_CPU_ID + 2]:
        found = re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", str(part))
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
        if not first <= last <= MAX_CPU_ID:
            raise ValueError(f'{shown(value)} names no CPUs; write "auto", "none", [0, 2] or "0-3"')
        ids += range(first, last + 1)
        if len(ids) > MAX_CPU_ID + 1:
            break
    if not ids or len(set(ids)) < len(ids):
        raise ValueError(f"{shown(value)} must name at least one CPU, and each only once")
    return ids


def _zerocopy(value: object) -> bool | str:
    for way in ("sendfile", "splice"):
        if word(value) == way:
            return way
    try:
        return quantities.parse_truth(value)
    except ValueError:
        raise ValueError(f'{shown(value)} is not known; use false, true, "sendfile" or "splice"') from None


_SLICE_TIME = time("1ms", "24h")


def _slice(value: object) -> bool | str:
    if word(value) == "auto":
        return "auto"
    if re.search(r"\d", str(value)) and word(value) != "0":
        return str(_SLICE_TIME.parse(value))
    try:
        return "auto" if quantities.parse_truth(value) else False
    except ValueError:
        raise ValueError(f'{shown(value)} is not known; use "auto", false or a time such as "5ms"') from None


def _group(value: object) -> bool | str:
    try:
        return DEFAULT_GROUP if quantities.parse_truth(value) else False
    except ValueError:
        pass
    try:
        if (address := ipaddress.ip_address(str(value).strip())).is_multicast:
            return str(address)
    except ValueError:
        pass
    raise ValueError(f'{shown(value)} is not a multicast group; write true or one such as "{DEFAULT_GROUP}"')


TRUTH = Kind("`true`, `false`", quantities.parse_truth, unit="flag")
RATE = Kind("messages a second, or a bit rate of payload", _rate, unit="per_s")
BIT_RATE = Kind("a bit rate", _bit_rate, lambda value: quantities.parse_rate(value).per_second, "bps")
CPUS = Kind('`auto`, `none`, or CPU ids: `[0, 2]`, `"0-3"`', _cpus, takes_list=True)
ZEROCOPY = Kind(
    "`false`, `true`, `sendfile`, `splice`", _zerocopy, lambda v: {False: "off", True: "on"}.get(v, v)
)
SLICE = Kind(f"`auto`, `false`, or {_SLICE_TIME.accepts}", _slice, lambda value: value or "off")
GROUP = Kind(f"a group address, or `true` for {DEFAULT_GROUP}", _group, lambda value: value or None)
NAME = Kind("a name", lambda value: text(15).parse(value).lower())
