"""Quantities as people write them. Each parser raises ValueError with the cause and the remedy."""

import numbers
import re
import unicodedata
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

SECOND_NS = 10**9

TIME_UNITS = {
    spelling: factor
    for factor, spellings in {
        1: "ns nsec nsecs nanosecond nanoseconds",
        10**3: "us μs usec μsec usecs microsecond microseconds",
        10**6: "ms msec msecs millisecond milliseconds",
        SECOND_NS: "s sec secs second seconds",
        60 * SECOND_NS: "min mins minute minutes",
        3600 * SECOND_NS: "h hr hrs hour hours",
        86400 * SECOND_NS: "d day days",
    }.items()
    for spelling in spellings.split()
}
_PREFIXES = {"": 1} | {
    letter + binary: (1024 if binary else 1000) ** power
    for power, letter in enumerate("kmgt", start=1)
    for binary in ("", "i")
}
_PREFIX = "(?P<prefix>[kmgt]i?|)"
_PER_SECOND = "(?:/s|/sec|/second|persecond|ps)"
#: The m of "mps" is messages to sockperf, and a small m alone may also be milli or mega.
AMBIGUOUS_M = f"(?:(?i:mps)|m(?i:{_PER_SECOND}|hz|))"
_QUANTITY = re.compile(r"(?P<number>[+-]?[.,]?\d(?:[\d_.,' ]*\d)?\.?(?:[eE][+-]?\d{1,2})?)\s*(?P<unit>\D*)")
_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


class Rate(NamedTuple):
    """Messages a second, or payload bits a second."""

    per_second: float
    in_bits: bool


def shown(value: object) -> str:
    """A value as a message quotes it."""
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def split(value: object, example: str) -> tuple[Decimal, str]:
    """The number, and the unit without its spaces."""
    text = ""
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        text = unicodedata.normalize("NFKC", str(value)).strip().replace("’", "'")
    found = _QUANTITY.fullmatch(text) if len(text) <= 64 else None
    if found is None:
        raise ValueError(f"{shown(value)} is not a quantity; write one such as {example}")
    unit = "".join(found["unit"].split())
    number = _number(found["number"], unit)
    if number < 0:
        raise ValueError(f"{shown(value)} is negative; write a value such as {example}")
    return number, unit


def _number(text: str, unit: str) -> Decimal:
    if re.fullmatch(r"[+-]?\d*,\d+", text):
        whole, _, rest = text.partition(",")
        raise ValueError(
            f"'{text}{unit}' is ambiguous: write {whole or 0}.{rest}{unit} if the comma marks decimals, "
            f"or {whole}{rest}{unit} if it groups digits"
        )
    if re.fullmatch(r"[+-]?\d{1,3}([,' ])\d{3}(\1\d{3})*(\.\d+)?", text):
        text = re.sub("[,' ]", "", text)
    if not re.fullmatch(r"[+-]?[\d_]*\.?[\d_]*([eE][+-]?\d+)?", text):
        raise ValueError(f"'{text}' is not a number; write it with a decimal point and no other separator")
    return Decimal(text.replace("_", ""))


def _whole(number: Decimal, value: object, what: str) -> int:
    if number != number.to_integral_value():
        raise ValueError(f"{shown(value)} is not a whole number{what}; round it")
    return int(number)


def parse_size(value: object) -> int:
    """Bytes, from 64, "64 KiB" or "1.5kB"."""
    number, unit = split(value, '64, "1.5 kB" or "64 KiB"')
    found = re.fullmatch(f"{_PREFIX}(?P<bytes>b|bytes?|)", unit.lower())
    if found is None:
        raise ValueError(f"{shown(value)} has no unit of size; use B, kB, KiB, MB, MiB, GB or GiB")
    prefix = found["prefix"]
    if re.fullmatch("[KMGT]i?b", unit):
        raise ValueError(
            f'{shown(value)} is ambiguous, because a small b means bits: write "{number} {unit[:-1]}B" '
            f'for bytes or "{number / 8} {unit[:-1]}B" for that many bits'
        )
    if len(prefix) == 1 and not found["bytes"]:
        si, binary = ("kB" if prefix == "k" else f"{prefix.upper()}B"), f"{prefix.upper()}iB"
        raise ValueError(
            f'{shown(value)} is ambiguous: write "{number} {si}" for {number * _PREFIXES[prefix]:.0f} bytes '
            f'or "{number} {binary}" for {number * _PREFIXES[prefix + "i"]:.0f} bytes'
        )
    return _whole(number * _PREFIXES[prefix], value, " of bytes")


def parse_time(value: object, *, bare_seconds: bool = False) -> int:
    """Nanoseconds, from "200us" or "1.5 s". Without `bare_seconds` only zero may lack a unit."""
    exact = exact_time(value, bare_seconds=bare_seconds)
    if exact and not round(exact):
        raise ValueError(f"{shown(value)} is less than a nanosecond; write 0 or at least 1ns")
    return round(exact)


def exact_time(value: object, *, bare_seconds: bool = False) -> Decimal:
    """As `parse_time`, with fractions of a nanosecond, which a cost per byte has."""
    if isinstance(value, timedelta):
        value = f"{value // timedelta(microseconds=1)}us"
    number, unit = split(value, '"200us" or "1.5s"')
    unit = unit.lower()
    if not unit and (bare_seconds or number == 0):
        unit = "s"
    if not unit:
        raise ValueError(f'{shown(value)} needs a unit: write "{number}us", "{number}ms" or "{number}s"')
    if unit == "m":
        raise ValueError(f'{shown(value)} is ambiguous: write "{number}ms" or "{number}min"')
    if unit not in TIME_UNITS:
        raise ValueError(f"{shown(value)} has no unit of time; use ns, us, ms, s, min or h")
    return number * TIME_UNITS[unit]


def parse_rate(value: object) -> Rate:
    """From 1000, "50k/s", "100Mbit/s", "100 Mbps" or "12.5 MB/s"."""
    number, unit = split(value, '1000, "50k/s" or "100 Mbit/s"')
    if re.fullmatch(AMBIGUOUS_M, unit):
        raise ValueError(
            f'{shown(value)} is ambiguous: write "{number}/s" for {number} messages a second, '
            f'"{number}M/s" for {number} million, or "{number} Mbit/s" for bits'
        )
    if found := re.fullmatch(f"{_PREFIX}(?:(?:msgs?|messages?|req|p|){_PER_SECOND}|hz|)", unit.lower()):
        return Rate(float(number * _PREFIXES[found["prefix"]]), in_bits=False)
    found = re.fullmatch(f"{_PREFIX}(?P<what>bits?|bytes?|b)(?P<per>{_PER_SECOND}|)", unit.lower())
    if found is None or not (found["per"] or found["what"].startswith("bit")):
        raise ValueError(f'{shown(value)} has no unit of rate; write "50k/s" for messages or "100 Mbit/s"')
    prefix, what = found["prefix"], found["what"]
    if what == "b" and "B" in unit:
        if found["per"] == "ps":
            raise ValueError(
                f'{shown(value)} is ambiguous: write "{number} {prefix.upper()}bit/s" for bits '
                f'or "{number} {prefix.upper()}B/s" for bytes'
            )
        what = "byte"
    return Rate(float(number * _PREFIXES[prefix] * (8 if what.startswith("byte") else 1)), in_bits=True)


def parse_count(value: object) -> int:
    """A whole number, from 1000, "1e6" or "10k"."""
    if isinstance(value, str) and re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", value.strip()):
        return int(value, 16)
    number, unit = split(value, '8 or "10k"')
    if unit.lower() not in ("", "k", "m", "g"):
        raise ValueError(f"{shown(value)} is not a count; write a whole number")
    return _whole(number * _PREFIXES[unit.lower()], value, "")


def parse_share(value: object) -> float:
    """A fraction, from "5%" or 0.05."""
    number, unit = split(value, '"5%"')
    if unit not in ("", "%"):
        raise ValueError(f'{shown(value)} is not a share; write a percentage such as "5%"')
    if not unit and number > 1:
        raise ValueError(f'{shown(value)} is more than the whole; write "{number}%" for a percentage')
    return float(number / 100 if unit else number)


def parse_truth(value: object) -> bool:
    """From true, "yes", "On" and their opposites."""
    word = str(value).strip().lower()
    if word not in _TRUTH:
        raise ValueError(f"{shown(value)} is neither true nor false; write one of those")
    return _TRUTH[word]


def format_time(nanoseconds: int) -> str:
    """The shortest exact spelling, which `parse_time` reads back."""
    unit = next(unit for unit in ("s", "ms", "us", "ns") if nanoseconds % TIME_UNITS[unit] == 0)
    return f"{nanoseconds // TIME_UNITS[unit]}{unit}"


def format_size(size: int) -> str:
    """The shortest exact spelling, which `parse_size` reads back."""
    factors = {unit: _PREFIXES[unit[:-1].lower()] for unit in ("MB", "MiB", "kB", "KiB", "B")}
    return min((f"{size // each}{unit}" for unit, each in factors.items() if size % each == 0), key=len)


def format_share(share: float) -> str:
    """A percentage, which `parse_share` reads back."""
    return f"{(Decimal(str(share)) * 100).normalize():f}%"


def format_rate(rate: Rate) -> int | float | str:
    """A bare number for messages, text for bits; `parse_rate` reads either back."""
    if not rate.in_bits:
        return int(rate.per_second) if rate.per_second.is_integer() else rate.per_second
    prefix = next((p for p in ("G", "M", "k") if rate.per_second >= _PREFIXES[p.lower()]), "")
    return f"{rate.per_second / _PREFIXES[prefix.lower()]:.15g}{prefix}bit/s"
