"""Reads a link's rate over time: a table of times and rates, or a Mahimahi trace."""

import csv
import functools
import hashlib
import itertools
import json
import math
import re
import stat
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from socklab.settings.quantities import SECOND_NS, TIME_UNITS, parse_rate, shown

MOST_BYTES = 16 << 20
_LONGEST_LINE = 1000
_LONGEST_NS = 7 * 86400 * SECOND_NS
_LATEST_EPOCH_NS = 1e11 * SECOND_NS
"""A later date counts milliseconds or less."""
_RATES_BPS = (1, 1e13)
_MILLISECOND_NS = 1_000_000
_OPPORTUNITY_BITS = 8 * 1514
"""A line of Mahimahi's lets 1,500 bytes of IP through, and our link counts the Ethernet header too."""

_NUMBER_FIRST = re.compile(r"""(^|[,;|\t])[\s"']*[-+]?\.?\d""")
_COMMENT = re.compile(r"#(?!N/?[AV]\b|[A-Z/0]+[!?])")
"""A spreadsheet's errors, such as #DIV/0!, are cells."""
_CELL = re.compile(r"\+?(?P<number>[\d.,]*\d\.?(?:[eE][-+]?\d+)?)\s*(?P<unit>[^\d\s].*)?")
_TIME_NAME = re.compile(r"time|elapsed|offset|^t\b", re.IGNORECASE)
_PLAIN_TIME_NAME = re.compile(r"(time|stamp|elapsed|offset|start|t|[ _])*", re.IGNORECASE)
_RATE_NAME = re.compile(r"rate|bandwidth|capacity|throughput|speed|bw|bps|bit", re.IGNORECASE)
_EXAMPLE = 'write a header such as "time (s),rate (Mbit/s)", and a time and a rate on each line'


@dataclass(frozen=True)
class Trace:
    """It repeats after its last point."""

    points: bytes = field(repr=False)
    """Pairs of doubles, from zero on: a time in nanoseconds, and the bits carried by then."""
    first_bps: float
    """The rate before the trace starts."""
    mean_bps: float

    def shape(self) -> str:
        return hashlib.sha256(self.points).hexdigest()


class _Line(NamedTuple):
    number: int
    text: str

    def error(self, problem: str) -> ValueError:
        return ValueError(f"line {self.number}, {shown(self.text)}, {problem}")


def read_trace(path: str) -> Trace:
    """Raises ValueError, with the line and the remedy."""
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("is not a file; name a CSV file or a Mahimahi trace")
        if status.st_size > MOST_BYTES:
            raise ValueError(f"is larger than the limit of {MOST_BYTES >> 20} MiB; use a part of it")
        return _parse(Path(path).read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}; check the path") from None
    except ValueError as problem:
        raise ValueError(f"{path}: {problem}") from None


@functools.lru_cache(8)
def _parse(data: bytes) -> Trace:
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise ValueError("is not text; unpack it, or save it as CSV")
    header = ""
    lines: list[_Line] = []
    for line in itertools.starmap(_Line, enumerate(map(str.strip, text.splitlines()), 1)):
        if len(line.text) > _LONGEST_LINE:
            raise line.error(f"is longer than {_LONGEST_LINE:,} characters; {_EXAMPLE}")
        if not line.text.strip(',;|\t" '):
            continue
        comment = _COMMENT.match(line.text)
        if not comment and (lines or _NUMBER_FIRST.search(line.text)):
            lines.append(line)
        elif not lines and (not comment or not _RATE_NAME.search(header)):
            header = line.text.lstrip("# ")
    if not lines:
        raise ValueError(f"holds no numbers; {_EXAMPLE}")
    if lines[0].text.strip('"').isdecimal() and not _RATE_NAME.search(header):
        return _trace(list(_mahimahi_steps(lines)))
    steps = _table_steps(header, lines)
    return _trace(steps, next((rate_bps for _, rate_bps in steps if rate_bps), 0))


def _trace(steps: list[tuple[int, float]], first_bps: float = 0) -> Trace:
    """Each step is the time at which it ends, and its rate."""
    points = array("d", (0, 0))
    for end_ns, rate_bps in steps:
        if end_ns > _LONGEST_NS:
            raise ValueError("lasts longer than the limit of 7 days; check the unit of its times")
        points.extend((end_ns, points[-1] + (end_ns - points[-2]) * rate_bps / SECOND_NS))
    mean_bps = points[-1] / points[-2] * SECOND_NS
    if not _RATES_BPS[0] <= mean_bps <= _RATES_BPS[1]:
        raise ValueError(f"has a mean rate of {mean_bps:g} bit/s; use 1 bit/s to 10 Tbit/s")
    return Trace(points.tobytes(), first_bps or mean_bps, mean_bps)


def _mahimahi_steps(lines: list[_Line]) -> Iterator[tuple[int, float]]:
    """Each line's packet is spread over the millisecond that ends at its time. Time 0 is the last time."""
    packets: Counter[int] = Counter()
    last_ms = 0
    for line in lines:
        if not (digits := line.text.strip('"')).isdecimal():
            raise line.error("is not a whole number of milliseconds, as each line of a Mahimahi trace is")
        if int(digits) < last_ms:
            raise line.error(f"is less than the line before it, so this is no Mahimahi trace; {_EXAMPLE}")
        last_ms = int(digits)
        packets[last_ms] += 1
    if not last_ms:
        raise ValueError("is a Mahimahi trace that lasts no time; its last line must be above 0")
    packets[last_ms] += packets.pop(0, 0)
    for before_ms, end_ms in itertools.pairwise([0, *packets]):
        if before_ms < end_ms - 1:
            yield (end_ms - 1) * _MILLISECOND_NS, 0
        yield end_ms * _MILLISECOND_NS, packets[end_ms] * _OPPORTUNITY_BITS * 1000


def _table_steps(header: str, lines: list[_Line]) -> list[tuple[int, float]]:
    """A rate holds until the next line's time, and the last one for as long as the one before it."""
    separator = next((each for each in ";\t|," if each in lines[0].text), " ")
    rows = [_cells(line.text, separator) for line in lines]
    names = _cells(header, separator)
    if len(names) < 2:  # a title
        names = ["", ""]
    at_time, at_rate = _places(names)
    for line, row in zip(lines, rows, strict=True):
        if not max(at_time, at_rate) < len(row) <= len(names):
            remedy = "with decimal commas, separate the columns by semicolons" if row[2:] else _EXAMPLE
            raise line.error(f"has {len(row)} columns, and not {len(names)}; {remedy}")
    times, rates = ([row[place] for row in rows] for place in (at_time, at_rate))
    mark = _decimal_mark([*times, *rates], separator)
    named_ns = _named_time_unit_ns(names[at_time])
    times_ns = _column(lines, times, mark, _time_unit_ns, named_ns or SECOND_NS)
    if not named_ns and times_ns[0] > _LATEST_EPOCH_NS:
        raise lines[0].error('has a time that is too large for seconds; name its unit, as in "time (ms)"')
    rates_bps = _column(lines, rates, mark, _rate_unit_bps, _unit_in(names[at_rate], _rate_unit_bps))
    starts_ns = [round(time_ns - times_ns[0]) for time_ns in times_ns]
    for line, (before_ns, start_ns) in zip(lines[1:], itertools.pairwise(starts_ns), strict=True):
        if start_ns <= before_ns:
            raise line.error(
                "is not later than the line before it; give each rate the time at which it starts"
            )
    end_ns = 2 * starts_ns[-1] - starts_ns[-2] if starts_ns[1:] else SECOND_NS
    return list(zip([*starts_ns[1:], end_ns], rates_bps, strict=True))


def _cells(text: str, separator: str) -> list[str]:
    if separator == " ":  # a unit stays with its number or its name
        return re.split(r"\s+(?=[-+.\d])" if _NUMBER_FIRST.match(text) else r"\s+(?![\s(\[])", text)
    cells = next(csv.reader([text.rstrip(f"{separator} ")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip().strip("'") for cell in cells]


def _places(names: list[str]) -> tuple[int, int]:
    """Of the time and of the rate."""
    rates = [place for place, name in enumerate(names) if _RATE_NAME.search(name)]
    if len(names) == 2:
        return (1, 0) if rates == [0] else (0, 1)
    times = [place for place, name in enumerate(names) if _TIME_NAME.search(name) and place not in rates]
    if len(times) != 1 or len(rates) != 1:
        raise ValueError(f"has the columns {shown(names)}; keep one of times and one of rates")
    return times[0], rates[0]


def _decimal_mark(cells: list[str], separator: str) -> str:
    """Empty if every mark could also group thousands."""
    for mark in ".,":
        grouping = re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+(?![\d.,eE])")
        if any(mark in cell and not grouping.match(cell) for cell in cells):
            return mark
    return "" if separator == ";" else "."


def _column(
    lines: list[_Line], cells: list[str], mark: str, unit_of: Callable[[str], float], bare: float
) -> list[float]:
    """`bare` is the unit of a number that has none of its own."""
    values = []
    for line, cell in zip(lines, cells, strict=True):
        if not (found := _CELL.fullmatch(cell)):
            raise line.error(f"has {shown(cell)} in the place of a number that is 0 or more")
        if set(found["number"]) & set(".,") - {mark} or found["number"].count(mark or ".") > 1:
            raise line.error(
                f"has {shown(cell)}, which may have decimals or grouped digits; "
                "write every number with the same decimal mark, and group no digits"
            )
        if not (unit := unit_of(found["unit"]) if found["unit"] else bare):
            raise line.error(f"has {shown(cell)}, whose unit is missing or not known; {_EXAMPLE}")
        values.append(float(found["number"].replace(",", ".")) * unit)
        if not math.isfinite(values[-1]):
            raise line.error(f"has {shown(cell)}, which is too large")
    return values


def _named_time_unit_ns(name: str) -> float:
    """It is 0 for a name that says no more than "time"."""
    if re.search("duration|length|interval|delta", name, re.IGNORECASE):
        raise ValueError(f"has the column {shown(name)}; give each rate the time at which it starts")
    if not (unit_ns := _unit_in(name, _time_unit_ns)) and not _PLAIN_TIME_NAME.fullmatch(name):
        raise ValueError(f"has the column {shown(name)}, which names no known unit of time; {_EXAMPLE}")
    return unit_ns


def _unit_in(name: str, unit_of: Callable[[str], float]) -> float:
    """As in "time_ms" or "rate [Mbit/s]". It is 0 if the name has none."""
    if re.search(r"[(\[][^)\]]*\d", name) or any(map(unit_of, re.findall(r"\d[\s_]*([a-zA-Z/]+)", name))):
        raise ValueError(f"has the column {shown(name)}, whose unit has a factor; {_EXAMPLE}")
    words = re.findall(r"(?:[^\W\d_]|/)+", re.sub(r"(?i)[\s_]+per[\s_]+|(?<=bit)_(?=s\b)", "/", name))
    words += re.findall(r"(?<=[a-z]{2})[A-Z][A-Za-z/]*", name)  # as in "timeMs"
    return next(filter(None, map(unit_of, words)), 0)


@functools.lru_cache(64)
def _time_unit_ns(unit: str) -> float:
    unit = unit.casefold()
    return TIME_UNITS.get(unit) or TIME_UNITS.get(f"{unit.removesuffix('s')}second", 0)  # as in "millis"


@functools.lru_cache(64)
def _rate_unit_bps(unit: str) -> float:
    try:
        rate = parse_rate(f"1 {unit}")
    except ValueError:
        return 0
    return rate.per_second if rate.in_bits else 0
