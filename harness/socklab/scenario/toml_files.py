"""Reads the TOML files that people write: scenarios, inventories and nightly definitions."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from socklab.errors import InputError
from socklab.secrecy import hide_in_line

MAX_FILE_BYTES = 256 * 1024
MAX_NESTING = 16

# tomllib needs quadratic time and memory for a dotted key, so a long one is refused before parsing.
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?>(?:[^"\\\n]++|\\.)*)"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"""
)
# A string matches even if it is never closed, or each quote within it would start the scan again.
_STRING_OR_COMMENT = (
    r"""(?P<long>"{3}|'{3})[\s\S]*?(?:(?P=long)|\Z)|"(?>(?:[^"\\\n]++|\\.)*)"?|'[^'\n]*+'?|#.*"""
)
_TYPING_MISTAKE = re.compile(
    rf"(?P<keep>{_STRING_OR_COMMENT})|[“„](?P<curly>[^“”„\"\n]*+)[”“]|‘(?P<single>[^‘’'\n]*+)’"
    r"|(?P<truth>\b(?i:true|false)\b)|(?P<space>(?m:^```\w*$)|[^\S\n]|[\u200b\ufeff])"
)


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The file's tables, with keys as written. Raises InputError, which names the file and the cause."""
    try:
        return parse_toml(decode_text(_read(Path(path))))
    except ValueError as problem:
        raise InputError(f"{path}: {problem}") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Parses TOML text. Raises ValueError with the cause and the remedy."""
    try:
        if _LONG_KEY.search(text):
            raise RecursionError
        data = _parse(text)
        check_nesting(data)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_NESTING} levels deep; flatten it") from None
    return data


def check_nesting(value: object, depth: int = 0) -> None:
    """Raises RecursionError if lists and tables are nested more than MAX_NESTING levels deep."""
    if depth > MAX_NESTING:
        raise RecursionError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            check_nesting(item, depth + 1)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as problem:
        raise ValueError(f"cannot be read: {problem.strerror}; check the path") from None
    if len(raw) > MAX_FILE_BYTES:
        raise ValueError(f"larger than the limit of {MAX_FILE_BYTES // 1024} KiB; split it")
    return raw


def decode_text(raw: bytes) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with LF line ends and without a trailing Ctrl-Z."""
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as problem:
        line = raw.count(b"\n", 0, problem.start) + 1
        raise ValueError(f"line {line} is neither UTF-8 nor UTF-16 text; save the file as UTF-8") from None
    return re.sub(r"\r{1,2}\n|\r", "\n", text.rstrip("\x1a"))


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        pass
    except ValueError:
        raise ValueError("contains a number with thousands of digits; shorten it") from None
    try:
        return tomllib.loads(_TYPING_MISTAKE.sub(_correct, text))
    except tomllib.TOMLDecodeError as problem:
        raise ValueError(_explain(problem, text)) from None


def _correct(found: re.Match[str]) -> str:
    """Replaces curly quotes, `True`, unusual spaces and Markdown fences. Strings and comments stay."""
    match found.lastgroup:
        case "curly":
            return f'"{found["curly"]}"'
        case "single":
            return f"'{found['single']}'"
        case "truth":
            return found[0].lower()
        case "space":
            return " "
    return found[0]


def _explain(problem: tomllib.TOMLDecodeError, text: str) -> str:
    lines = text.rstrip("\n").split("\n")
    place = re.search(r"at line (\d+)", str(problem))
    number = min(int(place[1]), len(lines)) if place else len(lines)
    line = hide_in_line(lines[number - 1].strip())[:120]
    remedy = "write `key = value`, one to a line"
    if "overwrite" in str(problem) or "twice" in str(problem):
        remedy = "give each key and table once"
    elif "\\" in line:
        remedy = "put text that contains a backslash in 'single quotes'"
    elif bare := re.fullmatch(r"""([\w. -]+?)\s*=\s*([^"'\[{#\s][^"'#]*?)\s*(#.*)?""", line):
        remedy = f'put words and quantities in quotes: {bare[1]} = "{bare[2]}"'
    cause = str(problem).partition(" (at ")[0][:120]
    return f"line {number}, {line!r}, is not valid TOML ({cause}); {remedy}"
