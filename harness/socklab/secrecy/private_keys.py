"""Finds private keys in PEM, which are secrets whatever they are named."""

import re

_BEGIN = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
_END = r"-----END [A-Z ]{0,20}PRIVATE KEY"

TYPED_KEY = re.compile(rf"{_BEGIN}(?>(?:\s++|\\[rn])*)((?:[\w+/=\s\\]*[\w+/=])?)(?<!\\[rn])")
"""Its group is the key between its two lines of dashes."""
_PRINTED_KEY = re.compile(
    rf"({_BEGIN})(?:(?>(?:(?!-----).){{0,16384}})(?={_END})|[\w+/=\s\\]*)|\A[\w+/=\s]+(?={_END})", re.DOTALL
)
"""A log may put a time before each line, and output that was cut may begin or end inside a key."""


def without_keys(output: str) -> str:
    return _PRINTED_KEY.sub(lambda found: f"{found[1] or ''}\n(hidden)\n", output)
