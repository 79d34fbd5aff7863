"""Reads the number at which a regular expression points, as the client printed it.

A group such as `([\\d.]+)` takes only a part of "1.2e+06", "12.3k" or "-5", and nothing of the unit, which
many tools change with the size of the number. So the group only says where the number is, and all of it is
read.
"""

import re
from collections.abc import Callable
from decimal import Decimal

from socklab.settings.printed_units import PLAIN, POWERS, PrintedUnit, printed_unit

_NEAR = 80
"""How many characters on each side of a group can belong to its number."""
_GROUPING = "'’_\u00a0\u202f\u2009"
_DIGITS = re.compile(rf"(?:(?<![.\w])\.)?\d(?:[.{_GROUPING}]?\d)*(?:\.?[eE][+-]?\d+)?", re.ASCII)
_WELL_FORMED = re.compile(
    rf"(?:\d{{0,40}}|[1-9]\d{{0,2}}([, {_GROUPING}])\d{{3}}(?:\1\d{{3}})*)(?:\.\d*)?(?:[eE][+-]?\d{{1,3}})?"
)
_IN_PARTS = re.compile(r"(?:\d{1,9}h)?(?:\d{1,9}m)?(?<=[hm])\d{1,9}(?:\.\d+)?[ms]\b", re.ASCII)
"""A time as Go and the shell's `time` print it, such as 1m2.5s."""
_AFTER = re.compile(
    rf"(?:[ \t]*(?P<times>{'|'.join(POWERS)})(?![^\W\d]|[:=]))?"
    r"(?P<gap>[ \t\u00a0\u202f]*[(\[]?)(?P<word>%|(?:[^\W\d_]+|#)?(?:(?:/| per )[^\W\d_]+)?)(?P<rest>.*)"
)
_LIKE_A_RATE = re.compile(r"/| per |^\w{1,2}ps$")
_KINDS = {
    "ns": "a time",
    "per_s": "a rate",
    "bps": "a data rate",
    "bytes": "a size",
    "percent": "a percentage",
    "number": "a plain number",
}


class UnreadableError(Exception):
    """Why a metric has no value. `quoted` is the client's own text, which may hold secrets."""

    def __init__(self, cause: str, quoted: str | None = None) -> None:
        super().__init__(cause)
        self._quoted = quoted

    def worded(self, scrub: Callable[[str], str]) -> str:
        return str(self) if self._quoted is None else f"{scrub(self._quoted).strip()[:_NEAR]!r} {self}"


def in_stored_unit(number: Decimal, unit: PrintedUnit) -> Decimal:
    base: int = unit.base or 1000
    return number * unit.factor * Decimal(base) ** unit.power


def number_in(found: re.Match[str], declared: PrintedUnit) -> Decimal:
    """In the unit in which the metric is stored. Raises UnreadableError."""
    groups = [number for number in range(1, found.re.groups + 1) if found[number]]
    with_digits = [number for number in groups if re.search("[0-9]", found[number])]
    if not with_digits:
        raise UnreadableError("is not a finite number", " ".join(found[n] for n in groups) or found[0])
    place = _Place(found, min(map(found.start, with_digits)), max(map(found.end, with_digits)))
    unit_group = next((found[n] for n in groups if n not in with_digits and printed_unit(found[n])), "")
    return place.time_in_parts(declared) or place.value(declared, unit_group)


class _Place:
    """The surroundings of a match on its line. `start` and `end` are those of the group."""

    def __init__(self, found: re.Match[str], start: int, end: int) -> None:
        text = found.string
        start += len(text[start:end]) - len(text[start:end].lstrip())
        offset = max(start - _NEAR, text.rfind("\n", max(start - _NEAR, 0), start) + 1)
        self._pattern = found.re.pattern
        self._line = text[offset:end] + text[end : end + _NEAR].partition("\n")[0]
        self._group = start - offset, end - offset
        self._match = found.start() - offset, found.end() - offset

    def _refusal(self, cause: str) -> UnreadableError:
        """Quotes whole words, so that it cuts no secret."""
        start, end = self._group
        first = self._line.rfind(" ", 0, start) + 1
        return UnreadableError(cause, self._line[first:end] + self._line[end:].partition("  ")[0])

    def time_in_parts(self, declared: PrintedUnit) -> Decimal | None:
        start, end = self._group
        whole = next((it for it in _IN_PARTS.finditer(self._line) if it.start() <= start < it.end()), None)
        if not whole:
            return None
        if declared.stored != "ns" or re.search(r"\d", self._line[whole.end() : end]):
            raise self._refusal('is a time in several parts (give the metric a unit such as "s")')
        parts = re.findall(r"([\d.]+)([hms])", whole[0])
        return 10**9 * sum((Decimal(n) * {"h": 3600, "m": 60, "s": 1}[unit] for n, unit in parts), Decimal())

    def value(self, declared: PrintedUnit, unit_group: str) -> Decimal:
        line, (first, last) = self._line, self._group
        runs = [run for run in _DIGITS.finditer(line) if run.start() < last and run.end() > first]
        start, end = runs[0].start(), runs[-1].end()
        if line[first:start] not in ("", "+", "-", "−") or line[:start].endswith(("<", "≤")):
            raise self._refusal("is not a number")
        if not _WELL_FORMED.fullmatch(line[start:end]):
            raise self._refusal("is not one number with a decimal point")
        self._check_neighbours(start, end)
        number = Decimal(re.sub(f"[, {_GROUPING}]", "", line[start:end]))
        sign = -1 if re.search(r"(?<![\w-])[-−]$", line[:start]) else 1
        return sign * in_stored_unit(number, self._unit(line[end:], declared, unit_group))

    def _check_neighbours(self, start: int, end: int) -> None:
        """Digits beyond a comma, a colon or a space may be another field, or the rest of this number.

        They are another field only if the regular expression shows that it knows of them.
        """
        before, number, after = self._line[:start], self._line[start:end], self._line[end:]
        knows_left, knows_right = self._match[0] < start, self._match[1] > end
        left, right = re.search(r"[\d.,]*\d,$", before), re.match(r",\d[\d.,]*(?<=\d)", after)
        if left or right:
            whole = (left[0] if left else "") + number + (right[0] if right else "")
            names_comma = "," in re.sub(r"\{\d*,\d*\}", "", self._pattern)
            in_prose = " " in self._line.strip() and _WELL_FORMED.fullmatch(whole)
            if in_prose or not (names_comma and (knows_right if right else knows_left)):
                raise self._refusal(
                    "has a comma between digits (if it groups thousands, write ([\\d,.]+) in the regex, and "
                    "if it parts fields, let the regex go past it)"
                )
        thousands_left = re.search(r"(?<![\w.,])\d{1,3} $", before) and re.match(r"\d{3}(?!\d)", number)
        thousands_right = re.fullmatch(r"\d{1,3}", number) and re.match(r" \d{3}(?!\d)", after)
        if (not knows_left and (thousands_left or re.search(r"\d:$", before))) or (
            not knows_right and (thousands_right or re.match(r":\d", after))
        ):
            raise self._refusal("may be one number or two (let the regex cover both parts)")

    def _unit(self, after: str, declared: PrintedUnit, unit_group: str) -> PrintedUnit:
        """The unit that is printed wins over the one that is declared, if both are of one kind."""
        found = _AFTER.match(after)
        assert found
        word, attached = found["word"], not found["gap"]
        if not attached and re.match(r" *[:=]" + (r"| +\d" if word == "min" else ""), found["rest"]):
            word = ""  # the label of the next field
        word = "min" if word == "m" and attached and declared.stored == "ns" else word
        unit = printed_unit(word) or printed_unit(unit_group)
        is_literal = bool(
            re.search(rf"\)(?:(?:\\s| )[*+?]?)*(?:\\[(\[])?{re.escape(word)}(?![?*|])", self._pattern)
        )
        if word and not printed_unit(word) and (attached or _LIKE_A_RATE.search(word)) and not is_literal:
            raise self._refusal("has a unit that is not known (if it never changes, put it after the group)")
        power = POWERS.get(found["times"], 0)
        if unit is None or unit.stored == "number":  # it counts something, or only multiplies
            power += unit.power if unit else 0
            if not power:
                return declared
            unit = declared._replace(power=0) if declared.stored in ("number", "per_s") else None
        if unit and declared == PLAIN and unit.stored != "number":
            if word and is_literal:
                return PLAIN._replace(power=power)
            if unit.stored in ("per_s", "percent") and unit.factor == 1:
                unit = unit._replace(stored="number")
        if (
            unit is None
            or unit.stored != declared.stored
            or (power and unit.stored not in ("number", "per_s"))
        ):
            kind = _KINDS[unit.stored] if unit else "a multiple of no known unit"
            raise self._refusal(f"is {kind}, and the metric's `unit` makes it {_KINDS[declared.stored]}")
        return unit._replace(power=unit.power + power, base=unit.base or self._base_of(declared))

    def _base_of(self, declared: PrintedUnit) -> int:
        """What the client means by KB is what the metric's own prefix means."""
        if not declared.power:
            raise self._refusal(
                "may count in powers of 1,000 or of 1,024 (say which by a unit with MB or with MiB)"
            )
        return declared.base or 1000
