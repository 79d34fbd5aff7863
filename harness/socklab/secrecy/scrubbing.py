"""Removes known secrets from text that a program or a server wrote."""

import base64
import binascii
import contextlib
import html
import json
import re
import shlex
import string
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote

from socklab.secrecy.markers import MARKER, REMOVED

PIECE = 6
"""A program may cut what it quotes, so every piece of this length counts. Shorter ones occur by chance."""
_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        secrets = {part for secret in secrets for part in _parts(secret) if part}
        forms = {form.translate(_LOWER_CASE) for secret in secrets for form in _forms(secret)}
        self._pieces = {form[at : at + PIECE] for form in forms for at in range(len(form) - PIECE + 1)}
        short = "|".join(re.escape(secret) for secret in secrets if len(secret) < PIECE)
        # A short one counts as a word of its own, and so not within an address or a version.
        self._short = re.compile(rf"(?<![^\W_])(?<!\d\.)(?:{short})(?![^\W_]|\.\d)") if short else None

    def __call__(self, text: str) -> str:
        if not (self._pieces or self._short):
            return text
        parts, done = [], 0
        for found in re.finditer(rf"{MARKER.pattern}|{re.escape(REMOVED)}", text):
            parts += [self._scrubbed(text[done : found.start()]), found[0]]
            done = found.end()
        return "".join([*parts, self._scrubbed(text[done:])])

    def _scrubbed(self, text: str) -> str:
        lower = text.translate(_LOWER_CASE)
        starts = (at for at in range(len(text) - PIECE + 1) if lower[at : at + PIECE] in self._pieces)
        spans = [(at, at + PIECE) for at in starts]
        spans += [found.span() for found in self._short.finditer(text)] if self._short else []
        parts: list[str] = []
        done = 0
        for start, end in sorted(spans):
            if start > done or not parts:
                parts += [text[done:start], REMOVED]
            done = max(done, end)
        return "".join([*parts, text[done:]])


def _parts(secret: str) -> Iterator[str]:
    """The secret, and what a server gets by decoding it, as with `Basic` or the password of a URL."""
    yield from (secret, secret.strip(), unquote(secret), secret.rpartition(":")[2])
    if "'" in secret or '"' in secret:  # a word that the shell joins from quoted pieces
        with contextlib.suppress(ValueError):
            yield " ".join(shlex.split(secret))
    try:
        decoded = base64.b64decode(secret.removeprefix("Basic "), validate=True).decode()
    except (binascii.Error, ValueError):
        return
    if ":" in decoded and decoded.isprintable():
        yield decoded.partition(":")[2]


def _forms(secret: str) -> Iterator[str]:
    raw = secret.encode(errors="replace")
    yield from (secret, quote(raw, safe=""), quote(raw), quote_plus(raw), raw.hex())
    yield from (repr(secret)[1:-1], repr(raw)[2:-1], html.escape(secret), secret.replace("'", "'\"'\"'"))
    yield from (escaped := json.dumps(secret)[1:-1], escaped.replace("/", "\\/"))
    yield re.sub(rb"[^ -~]", b"?", raw).decode()  # as an agent quotes a reply
    yield re.sub(rb'["\\]|[^ -~]', lambda found: b"\\x%02x" % found[0][0], raw).decode()  # as nginx logs it
    for offset in range(3):  # the encoding depends on how many bytes came before
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(raw[offset:]).decode()
