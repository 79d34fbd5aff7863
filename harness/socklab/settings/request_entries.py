"""One request as a scenario gives it: an entry of `requests`, `load` or `on_connect`."""

import functools
import hashlib
import json
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from socklab.errors import BadKeyError
from socklab.settings import kinds
from socklab.settings.declaration import Compound, entries
from socklab.settings.host_and_link import Value, free_value, named_table, raw_text
from socklab.settings.kinds import Kind, nearest, word
from socklab.settings.paths import PATH, absolute_path
from socklab.settings.quantities import shown
from socklab.settings.request_fields import as_text

LONGEST_REQUEST = 1 << 20
MOST_WRITTEN_BYTES = 8 << 20
"""Of all texts and files of a case. An agent gets them in one frame, where a byte may take six characters."""
MOST_ENTRIES = 100
TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
"""An HTTP method or the name of a header."""

_MOST_BYTES_FROM_PYTHON = 256 << 10

Parsers = Mapping[str, Callable[[Any], Any]]


@dataclass(frozen=True)
class RequestFile(Compound):
    """Its bytes shape the `case_id`, and its path does not."""

    path: str

    @functools.cached_property
    def data(self) -> bytes:
        """Raises ValueError."""
        try:
            found = Path(self.path).stat()
            if not stat.S_ISREG(found.st_mode):
                raise ValueError(f"{self.path} is not a regular file; name a file with the bytes to send")
            if not 0 < found.st_size <= MOST_WRITTEN_BYTES:
                raise ValueError(f"{self.path} has {found.st_size:,} bytes; use from 1 B to 8 MiB")
            return _contents(self.path, found.st_size, found.st_ctime_ns)
        except OSError as problem:
            raise ValueError(f"{self.path} cannot be read: {problem.strerror}; check the path") from None

    def parts(self, key: str) -> list[tuple[str, Any]]:
        return [(key, self.path)]

    def shape(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


@functools.lru_cache(16)
def _contents(path: str, size: int, _changed_ns: int) -> bytes:
    """The cases of a sweep share one copy."""
    with Path(path).open("rb") as file:
        return file.read(size)


@dataclass(frozen=True)
class Request(Compound):
    request: str | None = None
    request_file: RequestFile | None = None
    headers: Mapping[str, Value] = field(default_factory=dict)
    body: str | None = None
    name: str = ""
    weight: float = 1
    count: int | None = None
    """How often the loading phase sends it."""

    def parts(self, key: str) -> list[tuple[str, Any]]:
        return [
            *entries(key, self.request),
            *entries(f"{key}.request_file", self.request_file),
            *entries(f"{key}.headers", self.headers),
            *entries(f"{key}.body", self.body),
        ]

    def shape(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value and key != "name"}


def request_text(value: object) -> str:
    if not isinstance(value, bytes | bytearray | memoryview):
        return raw_text(value, LONGEST_REQUEST)
    if len(data := bytes(value)) > _MOST_BYTES_FROM_PYTHON:
        raise ValueError(f"has {len(data):,} bytes; the limit is 256 KiB, so put them into a request_file")
    return as_text(data)


def check_header_name(name: str) -> None:
    if not re.fullmatch(TOKEN, name):
        raise ValueError(f"{shown(name)} is not the name of a header; write one such as Accept")


def read_table(value: object, parsers: Parsers, example: str) -> dict[str, Any]:
    """A small table in canonical spelling. A key such as `headers.Accept` goes into the table it names."""
    if not isinstance(value, Mapping):
        raise ValueError(f"{shown(value)} is not a table; write one such as {example}")
    table: dict[str, Any] = {}
    for written, each in value.items():
        head, dot, rest = str(written).partition(".")
        if (key := word(head)) not in parsers:
            raise BadKeyError(key[:80], f"unknown key; {nearest(key, parsers)}")
        if key in table and not (dot and isinstance(table[key], dict)):
            raise BadKeyError(key, "is given twice, in different spellings; keep one")
        try:
            if each is not None:
                table[key] = parsers[key](table.get(key, {}) | {rest: each} if dot else each)
        except ValueError as problem:
            raise BadKeyError(key, problem) from None
    return dict(sorted(table.items()))


def _weight(value: object) -> int | float:
    text = str(value).strip().removesuffix("%").strip()
    if not re.fullmatch(r"\d*\.?\d+(e-?\d+)?", text, re.ASCII) or (number := float(text)) > 1e9:
        raise ValueError(f"{shown(value)} is not a weight; write a number from 0 to 1e9, such as 90")
    return int(number) if number.is_integer() else number


HEADERS = named_table("headers", "a table of values", check_header_name, free_value)
_SENT: Parsers = {
    "request": request_text,
    "request_file": absolute_path,
    "headers": HEADERS.parse,
    "body": request_text,
}
_IN_A_MIX = {**_SENT, "name": kinds.text(60).parse, "weight": _weight}
_IN_A_LOAD = {**_SENT, "count": kinds.count(0, 10**9).parse}


def _entries(value: object, parsers: Parsers) -> Iterator[str | dict[str, Any]]:
    listed = value if isinstance(value, list | tuple) else [value]
    if len(listed) > MOST_ENTRIES:
        raise ValueError(f"has more than the limit of {MOST_ENTRIES} requests; use fewer")
    for number, each in enumerate(listed, start=1):
        if not isinstance(each, Mapping):
            if not (text := request_text(each)).strip():
                raise ValueError("has an empty request; write one, or false for none")
            yield text
            continue
        try:
            table = read_table(each, parsers, "")
        except BadKeyError as problem:
            raise BadKeyError(f"[{number}]", problem) from None
        if bool(table.get("request")) == ("request_file" in table):
            raise BadKeyError(f"[{number}]", "needs either a request or a request_file; give one")
        yield table


def _request_of(table: Mapping[str, Any]) -> Request:
    fields = dict(table)
    if path := table.get("request_file"):
        fields["request_file"] = RequestFile(path)
    return Request(**fields)


def _mix(value: object) -> bool | list[dict[str, Any]]:
    if value is False or value == "false":
        return False
    tables = [{"request": each} if isinstance(each, str) else each for each in _entries(value, _IN_A_MIX)]
    tables = [{"name": str(number), "weight": 1} | each for number, each in enumerate(tables, start=1)]
    if not any(each["weight"] for each in tables):
        raise ValueError("has no request with a weight above 0; add one, or write false for none")
    return tables


def _spell_mix(value: bool | Sequence[Mapping[str, Any]]) -> str:
    """The digest tells apart two mixes that have the same names and weights."""
    if isinstance(value, bool):
        return "false"
    texts = [{**each, "request_file": PATH.spell(each.get("request_file", ""))} for each in value]
    digest = hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()[:4]
    return ",".join(f"{each['name']}:{each['weight']}" for each in value) + f"#{digest}"


def _on_connect(value: object) -> bool | str | list[str | dict[str, Any]]:
    """One request has the same spelling with and without a list around it."""
    if value is False or value == "false":
        return False
    found = list(_entries(value, _SENT))
    return found[0] if len(found) == 1 and isinstance(found[0], str) else found or False


def _listed(value: bool | str | list[str | dict[str, Any]]) -> list[str | Request]:
    found = [value] if isinstance(value, str) else value if isinstance(value, list) else []
    return [each if isinstance(each, str) else _request_of(each) for each in found]


def _load(value: object) -> dict[str, Any]:
    return read_table(value, _IN_A_LOAD, '{ request = "SET k:{seq} v", count = 1000 }')


def _load_request(value: Mapping[str, Any]) -> Request | None:
    return None if value.get("count") == 0 else _request_of(_load(value))


TEXT = Kind("text, or bytes from Python", request_text)
FILE = Kind(PATH.accepts, PATH.parse, RequestFile, spell=PATH.spell)
MIX = Kind(
    "a list of tables with `name`, `weight`, `request` or `request_file`, `headers` and `body`",
    _mix,
    lambda value: list(map(_request_of, value or ())),
    spell=_spell_mix,
    unset=list,
    takes_list=True,
)
LOAD = Kind(
    "a table with `count`, `request` or `request_file`, `headers` and `body`",
    _load,
    _load_request,
    named=True,
)
ON_CONNECT = Kind("a request, a list of them, or `false`", _on_connect, _listed, unset=list, takes_list=True)
