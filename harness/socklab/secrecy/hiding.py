"""Takes the secrets out of a scenario's tables."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from socklab.errors import InputError
from socklab.secrecy.finding import Span, Syntax, credentials, names_a_secret, secrets_in
from socklab.secrecy.markers import MARKER, PASSWORD, marker
from socklab.secrecy.scrubbing import PIECE
from socklab.secrecy.values import Secrets

_NAMED = re.compile(r"(?:^|\.)\W*(env|vars|headers)\W*\.(.+)", re.IGNORECASE)
_SYNTAX: dict[str, Syntax] = {
    **dict.fromkeys(("command", "setup", "teardown", "env", "vars"), "shell"),
    **dict.fromkeys(("request", "body", "on_connect", "headers"), "request"),
    **dict.fromkeys(("name", "description", "label", "baseline"), "prose"),
}
_HOLDS_SETTINGS = re.compile(r"^(?:(?:sweep|case|exclude|baseline|reference|when)\.)+")
_SUPPLIED: tuple[str, ...] = (
    "address",
    "port",
    "interface",
    "target_address",
    "target_port",
    "scratch",
    PASSWORD,
)
_SUPPLIED += ("tls", "tls_cert", "tls_key", "checkout")
_PLACE = re.compile(r"(?<!\$)\{((?:secret:)?\w+)\}")
_BESIDE_A_PLACE = re.compile(r"^[\s;:,]*(?:[A-Za-z][\w-]* +$)?|[\s;,]*(?:(?<![\w-])[\w-]+[=:])?\s*$")
_PROGRAM = re.compile(r"(?:^|&& |[;|] )(?:exec )?(?:[\w./-]{0,256}/)?([a-z]++)(?=[ -]|$)")
_MOST_REPEATED = 200
"""Only a generated body has more secrets, and searching all text for each of them would take minutes."""


def take_out(tables: Mapping[str, Any], known: Secrets | None = None) -> tuple[dict[str, Any], Secrets]:
    """The tables with a marker for each typed secret, and all the secrets that they have or name.

    Equal values get the same number, and those that are `known` keep theirs.
    """
    hider = Hider(tables, known)
    return hider.tables, hider.secrets


@contextlib.contextmanager
def errors_without_secrets(*tables: Mapping[str, Any]) -> Iterator[None]:
    """A message about a bad value quotes that value."""
    try:
        yield
    except InputError as problem:
        message = str(problem)
        with contextlib.suppress(RecursionError):  # such tables are refused before any value is read
            for each in tables:
                message = take_out(each)[1].scrub(message)
        if message == str(problem):
            raise
        raise InputError(message) from None


def hide_in_line(line: str) -> str:
    """For a line of input that could not be read."""
    key, _, value = line.partition("=")
    name = key.strip().rpartition(".")[2]
    whole = {"env": {name: value.strip()}, "command": line, "request": value.strip().lstrip("\"'")}
    return take_out(whole)[1].scrub(line)


def may_have_secrets(tables: Mapping[str, Any]) -> bool:
    """A quick test, for a history of thousands of runs."""
    return bool(re.search(r"command|setup|teardown|server|env|vars|://", str(tables)))


class Hider:
    """`tables` is the copy with markers, and `secrets` has their values."""

    def __init__(self, tables: Mapping[str, Any], known: Secrets | None = None) -> None:
        entries: list[tuple[str, str]] = []
        _mapped(tables, lambda key, text: entries.append((key, text)))
        entries = list(dict.fromkeys(entries))
        named = {name for _, text in entries for name in MARKER.findall(text)}
        self._numbers = {value: number for number, value in (known.typed if known else {}).items()}
        taken = {*named, *self._numbers.values()}
        self._free = (number for number in map(str, itertools.count(1)) if number not in taken)
        self._variables = {name for key, _ in entries for table, name in [_place_of(key)] if table == "vars"}
        self._secret_variables: set[str] = set()
        spans = {entry: self._spans(*entry) for entry in entries}
        for key, text in entries:
            table, name = _place_of(key)
            if table == "vars" and name in self._secret_variables:
                spans[key, text] = self._literal(text, credentials(text, 0, len(text)))
        self._hidden = {(key, text): self._marked(text, found) for (key, text), found in spans.items()}
        self._public = {word for entry in entries for word in _public_words(entry[0], self._hidden[entry])}
        private = (value for value in self._numbers if value not in self._public)
        repeated = sorted(itertools.islice(private, _MOST_REPEATED), key=len, reverse=True)
        self._repeated = re.compile(
            "|".join([_PLACE.pattern, *(re.escape(value) for value in repeated if len(value) >= PIECE)])
        )
        self.tables: dict[str, Any] = _mapped(tables, self._hide)
        self.secrets = Secrets(
            {number: value for value, number in self._numbers.items()},
            (name for name in named if not name.isdigit()),
            password=any(f"{{{PASSWORD}}}" in text for _, text in entries),
        )

    def hide_setting(self, text: str) -> str:
        """A setting's value as it is in `tables`, whichever key it belongs to."""
        return next((hidden for (_, typed), hidden in self._hidden.items() if typed == text != hidden), text)

    def hide_known(self, text: str) -> str:
        """Hides the secrets that were found in other text too, such as a label or the name of a case."""
        for (key, typed), hidden in self._hidden.items() if "=" in text else ():
            if typed != hidden and f"{key}=" in text:
                for spell in (str, json.dumps):
                    whole = rf"{re.escape(f'{key}={spell(typed)}')}(?!\S)"
                    text = f"{key}={spell(hidden)}".join(re.split(whole, text))
        return self._hide_repeats(text)

    def _hide_repeats(self, text: str) -> str:
        return self._repeated.sub(lambda found: found[0] if found[1] else self._marker(found[0]), text)

    def _hide(self, key: str, text: str) -> str:
        table, name = _place_of(key)
        if name and text in self._numbers and text not in self._public:
            return self._marker(text)
        if table == "baseline":
            return self.hide_known(text)
        return self._hide_repeats(self._hidden[key, text]) if table in _SYNTAX else self._hidden[key, text]

    def _spans(self, key: str, text: str) -> list[Span]:
        table, name = _place_of(key)
        if name and names_a_secret(name, text):
            return self._literal(text, credentials(text, 0, len(text)))
        found = secrets_in(text, _SYNTAX.get(table, "prose"))
        return [part for span in found for part in self._literal(text, span)]

    def _literal(self, text: str, span: Span) -> list[Span]:
        """What a secret's span has besides variables and markers. Those variables are secrets themselves."""
        places = [
            found
            for found in _PLACE.finditer(text, *span)
            if ":" in found[1] or found[1] in self._variables or found[1] in _SUPPLIED
        ]
        if not places:
            return [span]
        self._secret_variables.update(found[1] for found in places)
        edges = [span[0], *(edge for found in places for edge in found.span()), span[1]]
        parts = []
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if re.search(r"\w", rest := _BESIDE_A_PLACE.sub("", text[start:end])):
                parts.append((at := text.index(rest, start), at + len(rest)))
        return parts

    def _marked(self, text: str, spans: list[Span]) -> str:
        parts, done = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if end > (start := max(start, done)):
                parts += [text[done:start], self._marker(text[start:end])]
                done = end
        return "".join([*parts, text[done:]])

    def _marker(self, value: str) -> str:
        if value not in self._numbers:
            self._numbers[value] = next(self._free)
        return marker(self._numbers[value])


def _public_words(key: str, text: str) -> list[str]:
    """The plain words that name the scenario or a program that it runs.

    A throw-away password is often one of them, as `postgres` is. To hide it there would give it away, and
    would make the name and the ids depend on it.
    """
    if key == "name":
        return [word for word in re.split(r"[\W_]+", text) if re.fullmatch("[a-z]+", word)]
    return _PROGRAM.findall(text) if _place_of(key)[0] in ("command", "setup", "teardown") else []


def _place_of(key: str) -> tuple[str, str]:
    """The table of names and the name within it, or else the key's last word and nothing."""
    found = _NAMED.search(key)
    return (found[1].lower(), found[2]) if found else (key.rpartition(".")[2].strip().lower(), "")


def _mapped(value: Any, change: Callable[[str, str], str | None], key: str = "") -> Any:
    """A copy in which `change` has been given each text with its dotted key."""
    if isinstance(value, Mapping):
        return {name: _mapped(each, change, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(each, change, key) for each in value]
    if isinstance(value, str) or (type(value) in (int, float) and _NAMED.search(key)):
        changed = change(_HOLDS_SETTINGS.sub("", key), str(value))
        return value if changed == str(value) else changed
    return value
