"""The fields of a request, such as `{zipf:1000}`, and the pieces into which they cut its bytes.

Requests are never built in advance. An agent gets the pieces, and writes each field as it sends a request.
"""

import itertools
import math
import re
from dataclasses import dataclass
from typing import Any

from socklab.errors import near_miss
from socklab.settings import kinds
from socklab.settings.quantities import shown

FIELDS = ("", "seq", "uniform", "zipf", "bytes", "length")
"""In the order of `Field` in native/protocols/descriptions.hpp."""
LONGEST_REQUEST_BYTES = 16 << 20
MOST_FIELDS = 1000

_KEYS, _VALUE = kinds.count(1, 10**12), kinds.size("0 B", "16 MiB")
_EXAMPLES = {"seq": "", "uniform": ":1000", "zipf": ":1000", "bytes": ":1KiB", "hex": ":80ff"}
_FIELD = re.compile(r"\{ *(?P<name>seq|uniform|zipf|bytes|hex) *(?::(?P<argument>[^{}]*+))?\}", re.IGNORECASE)
_UNFINISHED = re.compile(r"\{ *(?P<name>uniform|zipf|bytes|hex) *:[^{}]*+(?:\{\w*\}?|\Z)", re.IGNORECASE)
_LIKE_A_FIELD = re.compile(r"\{(?P<name>[A-Za-z_]+):\d\w*\}")
_NOT_TEXT = r"[^\t\n\r -z|-~]"
_BINARY = re.compile(rf"{_NOT_TEXT}++(?>(?:.{{1,3}}?{_NOT_TEXT}++)*)".encode(), re.DOTALL)

# No text of a user can have a lone surrogate. A length comes before the text that it counts.
_LENGTH, _BEGIN, _END = "\ud800", "\ud801", "\ud802"
_TOKEN = re.compile(f"{_FIELD.pattern}|[{_LENGTH}{_BEGIN}{_END}]", re.IGNORECASE)


def as_text(data: bytes) -> str:
    """Text that stands for exactly these bytes. Words stay readable, so secrets among them are found."""
    return _BINARY.sub(lambda found: b"{hex:%b}" % found[0].hex().encode(), data).decode()


def without_fields(text: str) -> str:
    """Text that stands for this text itself, even where that looks like a field."""
    return re.sub(r"\{(?= *\w+ *[:}])", "{hex:7b}", text)


def for_agent(data: bytes) -> str:
    """JSON has no bytes, so each goes as the character with its number."""
    return data.decode("latin-1")


def checked_fields(text: str) -> str:
    """So that a field stays within one word. Raises ValueError for one that is mistyped."""
    if found := _UNFINISHED.search(text):
        raise ValueError(f"{shown(found[0])} is not a whole field; close it, and set any variable within it")
    for found in itertools.islice(_LIKE_A_FIELD.finditer(text), MOST_FIELDS):
        name = found["name"].lower()
        meant = "uniform" if name.startswith("rand") else "zipf" if name.startswith("zipf") else None
        if name not in _EXAMPLES and (meant := meant or near_miss(name, _EXAMPLES)):
            raise ValueError(f"{shown(found[0])} is not a field; did you mean {_example(meant)}?")
    return joined_fields(text)


def joined_fields(text: str) -> str:
    """As `checked_fields`, for a text whose variables are not yet filled in."""
    return _FIELD.sub(lambda found: "".join(found[0].split()), text)


def with_length(text: str) -> tuple[str, str]:
    """The number of bytes of a text, and that text. Both must go into one request, in this order."""
    if _FIELD.search(text):
        return _LENGTH, f"{_BEGIN}{text}{_END}"
    return str(len(text.encode())), text


@dataclass
class Piece:
    """Bytes that never change, and the field that follows them."""

    text: bytes
    field: str = ""
    number: int = 0
    """How many keys there are, how many bytes to write, or the part of a length that never changes."""
    first: int = 0
    end: int = 0
    """A length also counts the digits of the pieces from `first` to just before this one."""

    @property
    def fixed_size(self) -> int:
        return len(self.text) + (self.number if self.field == "bytes" else 0)

    @property
    def mean_digits(self) -> float:
        """A sequence has no end, so it is taken to have five digits."""
        if self.field in ("uniform", "zipf"):
            weight = float if self.field == "uniform" else _harmonic
            longer = (10**digits for digits in range(1, len(str(self.number - 1))))
            return 1 + sum(1 - weight(least) / weight(self.number) for least in longer)
        return {"seq": 5, "length": len(str(self.number))}.get(self.field, 0)


@dataclass(frozen=True)
class RequestPattern:
    """The bytes of one kind of request."""

    pieces: list[Piece]

    @property
    def varies(self) -> bool:
        return len(self.pieces) > 1

    @property
    def fixed_size(self) -> int:
        """Without the digits of its fields."""
        return sum(piece.fixed_size for piece in self.pieces)

    @property
    def mean_size(self) -> float:
        return self.fixed_size + sum(piece.mean_digits for piece in self.pieces)

    def for_agent(self) -> list[dict[str, Any]]:
        return [
            vars(piece) | {"text": for_agent(piece.text), "field": FIELDS.index(piece.field)}
            for piece in self.pieces
        ]


def pattern_of(text: str) -> RequestPattern:
    """Raises ValueError."""
    pieces, done, fields = [Piece(b"")], 0, 0
    literal = bytearray()
    size = size_before = 0
    length = pieces[0]
    for found in _TOKEN.finditer(text):
        name = (found["name"] or "").lower()
        argument = _argument(name, found) if name else 0
        added = text[done : found.start()].encode() + (argument if isinstance(argument, bytes) else b"")
        literal += added
        size, done = size + len(added), found.end()
        if found[0] == _BEGIN:
            length.first, size_before = len(pieces) - 1, size
        elif found[0] == _END:
            length.end, length.number = len(pieces) - 1, size - size_before
        elif isinstance(argument, int):
            pieces[-1:] = [Piece(bytes(literal), name or "length", argument), Piece(b"")]
            literal.clear()
            size += argument if name == "bytes" else 0
            length = length if name else pieces[-2]
            if name and (fields := fields + 1) > MOST_FIELDS:
                raise ValueError(f"has more than the limit of {MOST_FIELDS:,} fields; use fewer")
    pieces[-1].text = bytes(literal) + text[done:].encode()
    if not fields:  # its lengths counted only `{hex:...}`
        return RequestPattern(
            [Piece(b"".join(p.text + (b"%d" % p.number if p.field else b"") for p in pieces))]
        )
    if (pattern := RequestPattern(pieces)).fixed_size > LONGEST_REQUEST_BYTES:
        raise ValueError(f"has {pattern.fixed_size:,} bytes; the limit for a request is 16 MiB")
    return pattern


def _argument(name: str, found: re.Match[str]) -> int | bytes:
    argument = found["argument"]
    try:
        if (argument is None) != (name == "seq"):
            raise ValueError(f"write it as {_example(name)}")
        if name == "hex":
            if not re.fullmatch(r"(?>(?:\s*+[0-9A-Fa-f]{2})*)\s*", argument):
                raise ValueError(f"write two hexadecimal digits for each byte, as in {_example(name)}")
            return bytes.fromhex("".join(argument.split()))
        return 0 if name == "seq" else int((_VALUE if name == "bytes" else _KEYS).parse(argument))
    except ValueError as problem:
        raise ValueError(f"the field {shown(found[0])} is not valid: {problem}") from None


def _example(name: str) -> str:
    return f"{{{name}{_EXAMPLES[name]}}}"


def _harmonic(count: int) -> float:
    """The sum of 1/k up to `count`, closely enough from 10 on."""
    return math.log(count + 0.5) + 0.5772
