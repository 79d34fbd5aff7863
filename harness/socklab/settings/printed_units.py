"""Units as measuring tools print them, and as a scenario declares them for a client's metric."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from socklab.results.metrics import Unit
from socklab.settings.quantities import SECOND_NS, TIME_UNITS

POWERS = {"k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "thousand": 1, "million": 2, "billion": 3}
"""Of 1,000. A small m is none of them, since it may also be milli or minutes."""

_THINGS = "req|request|op|operation|io|msg|message|call|query|queries|conn|connection|packet|pkt|txn?"
_COUNT = re.compile(rf"(?P<prefix>[kKMGT]?)(?i:(?:{_THINGS})s?|[#rqt]|)")
_SIZE = re.compile(r"(?P<prefix>[kKMGT]?)(?P<binary>i?)(?:(?P<bytes>B|(?i:bytes?))|b|(?i:bits?))")
_PER_SECOND = re.compile(r"(?P<above>[kKMGT]?(?:i?[bB]|(?i:[rqt]|io))|[kKMGT])(?i:ps)|(?P<cycles>[kKMG]?)Hz")


class PrintedUnit(NamedTuple):
    """One of it is `factor` times `base` to the `power` in the unit `stored`."""

    stored: Unit
    factor: Decimal = Decimal(1)
    power: int = 0
    base: int | None = 1000
    """None for KB, MB and GB, which are powers of 1,024 to wrk and h2load and of 1,000 to others."""


PLAIN = PrintedUnit("number")


def printed_unit(written: str) -> PrintedUnit | None:
    """None for a word that is no unit, or none that is known."""
    text = re.sub(r" *(?:/|\bper\b) *", "/", unicodedata.normalize("NFKC", written).strip())
    if found := _PER_SECOND.fullmatch(text.replace("pps", "rps")):
        text = f"{found['above'] or found['cycles']}/s"
    above, slash, below = text.partition("/")
    if text in ("%", "percent"):
        return PrintedUnit("percent")
    if not (slash and (time_ns := _time_ns(below))):
        return _amount(above) if above else None  # a time for each operation is a time
    if (amount := _amount(above) or _any_thing(above)) is None or amount.stored == "ns":
        return None
    factor = amount.factor * SECOND_NS / time_ns
    if amount.stored == "bytes":
        return amount._replace(stored="bps", factor=8 * factor)
    return amount._replace(stored="per_s", factor=factor)


def _time_ns(text: str) -> int | None:
    """A capital M is mega."""
    return None if text.startswith("M") and len(text) < 3 else TIME_UNITS.get(text.lower())


def _amount(text: str) -> PrintedUnit | None:
    if time_ns := _time_ns(text):
        return PrintedUnit("ns", Decimal(time_ns))
    if found := _SIZE.fullmatch(text):
        power = POWERS.get(found["prefix"], 0)
        base = 1024 if found["binary"] else None if found["bytes"] and power else 1000
        return PrintedUnit("bytes", Decimal(1) if found["bytes"] else Decimal(1) / 8, power, base)
    found = _COUNT.fullmatch(text)
    return PrintedUnit("number", power=POWERS.get(found["prefix"], 0)) if found else None


def _any_thing(text: str) -> PrintedUnit | None:
    """Whatever is counted, unless its first letter could be a prefix."""
    return PLAIN if re.fullmatch(r"keys|(?![kKMGT])[A-Za-z]{2,}", text) else None
