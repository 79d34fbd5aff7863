"""Writes settings as TOML for a run's copy of its scenario, and handles the `--set` and `--tag` syntax."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import tomli_w
from pydantic import BaseModel

from socklab.errors import InputError
from socklab.scenario.toml_files import parse_toml
from socklab.secrecy import hide_in_line, take_out
from socklab.settings.request_fields import as_text

_TOML_START = re.compile(r"""["'\[]|\{(?!\w+(?::[^{}=]*)?\})""")
"""`{secret:NAME}`, a field and a variable begin text, and no table."""


def to_toml(data: Mapping[str, Any]) -> str:
    return tomli_w.dumps(with_toml_types(data))


def to_assignment(key: str, value: Any) -> str:
    """The argument of `--set` that `read_assignment` reads back."""
    bare = isinstance(value, str) and not _TOML_START.match(value)
    return f"{key}={value if bare else _inline(value)}"


def read_assignment(text: str) -> tuple[str, Any]:
    """Parses KEY=VALUE. A list, a table or quoted text is TOML; any other value is returned as text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        shown = text if equals else re.sub(r"(?s)(?<=[^\s:][\s:]).+", "...", text)  # it may be a secret
        raise InputError(
            f"--set {hide_in_line(shown)!r}: needs a key and a value; write it as --set size=256"
        )
    if not _TOML_START.match(value):
        return key, value
    try:
        return key, parse_toml(f"value = {value}")["value"]
    except ValueError as problem:
        if words := re.fullmatch(r"\[([^\[\]{}\"']*)\]", value):  # the shell has removed the quotes
            return key, [part.strip() for part in words[1].split(",")]
        cause = take_out({key: value, "request": value})[1].scrub(str(problem))
        raise InputError(f"--set {key}: {cause}") from None


def read_tag(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip() or not text.isprintable():
        raise InputError(f"--tag {text!r}: needs a printable key and value; write it as --tag commit=1a2b3c")
    return key.strip(), value.strip()


def _inline(value: object) -> str:
    """One value as TOML on one line."""
    # Only inside a list of lists does tomli-w write every table inline. It gives each list item a line of
    # its own, and escapes the line breaks in strings.
    text = tomli_w.dumps({"value": [[with_toml_types(value)]]})
    text = re.sub(r"(?<=\[)\n *|,\n *(?=\])", "", text)
    return re.sub(r"\n *", " ", text.strip()).removeprefix("value = [[").removesuffix("]]")


def with_toml_types(value: object) -> Any:
    """Converts what the Python API accepts and TOML lacks, such as a range or a path. None means unset."""
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if isinstance(value, bytes | bytearray | memoryview):
        return as_text(bytes(value))
    if isinstance(value, Mapping):
        return {str(key): with_toml_types(item) for key, item in value.items() if item is not None}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(with_toml_types, value))
    return value if isinstance(value, int | float) else str(value)
