"""Spells settings as TOML, for the copy of its scenario that a run keeps and for `--set`."""

import json
import re
from collections.abc import Mapping
from typing import Any

from socklab.errors import InputError
from socklab.scenario.files import parse_toml


def to_toml(data: Mapping[str, Any]) -> str:
    return "".join(f"{_key(key)} = {_value(value)}\n" for key, value in data.items())


def to_assignment(key: str, value: Any) -> str:
    """The argument of `--set` that `read_assignment` reads back."""
    bare = isinstance(value, str) and not value.startswith(_OPENERS)
    return f"{key}={value if bare else _value(value)}"


def read_assignment(text: str) -> tuple[str, Any]:
    """KEY=VALUE. A list, a table or quoted text is TOML; anything else is left for the key to read."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise InputError(f"--set {text!r}: needs a key and a value; write it as --set size=256")
    if not value.startswith(_OPENERS):
        return key, value
    try:
        return key, parse_toml(f"value = {value}")["value"]
    except ValueError as problem:
        if words := re.fullmatch(r"\[([^\[\]{}\"']*)\]", value):  # the shell has eaten the quotes
            return key, [part.strip() for part in words[1].split(",")]
        raise InputError(f"--set {key}: {problem}") from None


def read_tag(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip() or not text.isprintable():
        raise InputError(f"--tag {text!r}: needs a printable key and value; write it as --tag commit=1a2b3c")
    return key.strip(), value.strip()


_OPENERS = ("[", "{", '"', "'")


def _key(key: object) -> str:
    return str(key) if re.fullmatch(r"[A-Za-z0-9_-]+", str(key)) else _value(str(key))


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
