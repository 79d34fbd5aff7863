"""Finds the secrets that are typed into a text, by the names that stand beside them.

A value that is wrongly taken for a secret is still sent as it was written. It is only not shown.
"""

import re
from collections.abc import Iterator
from typing import Literal

Span = tuple[int, int]
Syntax = Literal["shell", "request", "prose"]

_HINT = re.compile(r"pass|pwd|token|secret|key|auth|cookie|credential", re.IGNORECASE)
_SECRET_WORD = re.compile(
    r"(?:token|password|passwd|passphrase|secret|credential|cookie|authorization|_pwd|auth$"
    r"|(?:api|access|private|secret)_?key|(?<!by)(?<!com)pass)(?=s?(?:[_\d]|$))"
)
_NGINX_TARGET = re.compile(r"(?:proxy|fastcgi|scgi|uwsgi|grpc|memcached)_pass")
_ABOUT_A_SECRET = re.compile(
    r"^(?:no|ask)_|_(?:file|path|dir|stdin|url|name|type|len|length|size|count|rate|limit|ttl|timeout|through)$"
)
_SWITCH = re.compile(r"true|false|on|off|yes|no|none|null|-?\d{0,3}", re.IGNORECASE)
_SCHEME = re.compile(r"(?:basic|bearer|digest|negotiate|token)[ \t]+", re.IGNORECASE)

_NAME = re.compile(r"(?<![\w-])[\w-]{3,80}(?![\w-])")
_SEPARATOR = re.compile(r"""(?P<quote>\\?["'])?(?:[ \t]*(?P<sign>=>?|:)[ \t]*|[ \t]+)|(?P<tag>>)""")
_QUOTED = r"""\\"(?P<a>(?:[^"\\\n]|\\[^"\n])*+)\\"|"(?P<b>(?:[^"\\\n]|\\.)*+)"|'(?P<single>[^'\n]*+)'"""
_WORD = re.compile(rf"""{_QUOTED}|(?P<c>(?:\\[^"\n]|[^\s"'&;|<>()`\\])++)""")
_FIELD = re.compile(rf"""{_QUOTED}|(?P<c>[^\s&"]++)""")
_JSON_VALUE = re.compile(rf"{_QUOTED}|(?P<c>\d++)")
_ELEMENT = re.compile(r"(?P<c>[^<\n]++)")
_REST_OF_LINE = re.compile(rf"{_QUOTED}|(?P<c>[^\r\n]++)")
_REST_OF_COMMAND = re.compile(rf"""{_QUOTED}|(?P<c>[^\r\n"';&|<>]++)""")
_REST_OF_QUOTE = {quote: re.compile(rf"(?P<c>[^\r\n{quote}]++)") for quote in "\"'"}
_DIRECTIVES = ("requirepass", "masterauth", "authorization")

_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,256}+:([^\s/?#\"']{1,4096})@")
_ARGUMENTS = r"[^\n;&|]{0,512}?[ \t]"
_BEFORE_A_WORD = {
    "request": re.compile(r"(?i)(?:^\s*|^\s*(?:hello|migrate)\b[^\n]{0,512}?[ \t])auth2?[ \t]+(?P<user>)"),
    "shell": re.compile(
        rf"\b(?:redis|valkey)-(?:cli|benchmark)\b{_ARGUMENTS}(?:-a|(?i:auth)(?P<user>))[ \t]+"
        rf"|\bcurl\b{_ARGUMENTS}(?:-u|--user)[ \t]+|\bsshpass[ \t]+-p[ \t]*"
    ),
}
_REDIS_WORD = re.compile(rf"{_QUOTED}|(?P<c>\S++)")
_NEXT_WORD = re.compile(r"[ \t]+(?=[^\s&;|<>)]|$)")
_ACL_PASSWORD = re.compile(r"""(?i)\b(?:set)?user[ \t][^\n;|]{0,512}?\bon[ \t]+["'\\]?>([^\s"']++)""")


def _words(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def names_a_secret(name: str, value: str) -> bool:
    """A switch is no secret, and neither is a number such as that of `max_tokens`."""
    words = _words(name)
    found = list(_SECRET_WORD.finditer(words))
    if not found or _ABOUT_A_SECRET.search(words) or _NGINX_TARGET.fullmatch(name):
        return False
    if _SWITCH.fullmatch(value.strip()):
        return False
    return not re.fullmatch(r"-?[\d.]+", value.strip()) or words.endswith(found[-1][0])


def credentials(text: str, start: int, end: int) -> Span:
    """A value without the spaces around it, and without a scheme such as `Bearer`."""
    value = text[start:end]
    start, end = end - len(value.lstrip()), start + len(value.rstrip())
    scheme = _SCHEME.match(text, start, end)
    return (scheme.end() if scheme else start), end


def secrets_in(text: str, syntax: Syntax) -> Iterator[Span]:
    """The spans may overlap, and come in no order."""
    yield from (found.span(1) for found in _URL_PASSWORD.finditer(text))
    if syntax == "prose":
        return
    yield from (found.span(1) for found in _ACL_PASSWORD.finditer(text))
    word = _WORD if syntax == "shell" else _REDIS_WORD
    for before in _BEFORE_A_WORD[syntax].finditer(text):
        value = word.match(text, before.end())
        if value and before["user"] is not None and (gap := _NEXT_WORD.match(text, value.end())):
            value = word.match(text, gap.end()) or value  # the first word of two is the user's name
        if value and not _is_computed(value, syntax):
            yield value.span(value.lastgroup or 0)
    end = 0
    for name in _NAME.finditer(text) if _HINT.search(text) else ():
        if name.start() < end or not _HINT.search(name[0]) or not names_a_secret(name[0], "text"):
            continue
        value = _value_after(name, syntax)
        if value and names_a_secret(name[0], value[value.lastgroup or 0]) and not _is_computed(value, syntax):
            yield credentials(text, *value.span(value.lastgroup or 0))
            end = value.end()


def _is_computed(value: re.Match[str], syntax: Syntax) -> bool:
    """The shell takes it from a variable or from a command."""
    text = value[value.lastgroup or 0]
    quoted = value.lastgroup == "single" or value.re is _REST_OF_QUOTE["'"]
    return syntax == "shell" and not quoted and bool(re.match(r"(\w+ )?(\$[({A-Za-z_]|\$$|`)", text))


def _value_after(name: re.Match[str], syntax: Syntax) -> re.Match[str] | None:
    text, shell = name.string, syntax == "shell"
    if not (separator := _SEPARATOR.match(text, name.end())):
        return None
    lead, start = text[max(0, name.start() - 80) : name.start()].rstrip(" \t"), separator.end()
    before = lead[-1:] or "\n"
    if separator["tag"]:
        return _ELEMENT.match(text, start) if before == "<" else None
    if separator["sign"] == ":" and separator["quote"]:
        return _JSON_VALUE.match(text, start)
    if separator["sign"] == ":":  # a header, unless it is a marker or a host with its port
        if before in _REST_OF_QUOTE:
            return _REST_OF_QUOTE[before].match(text, start)
        is_header = before == "\n" or text[start - 1] != ":"
        return (_REST_OF_COMMAND if shell else _REST_OF_LINE).match(text, start) if is_header else None
    if separator["sign"]:
        return (_WORD if shell else _FIELD).match(text, start)
    is_option = name[0].startswith("-") and not text.startswith("-", start)
    opens_a_line = shell and before in "\n\"'" and name[0] != "pass" and not separator["quote"]
    if is_option or opens_a_line or name[0].lower() in _DIRECTIVES:
        return (_WORD if shell else _REDIS_WORD).match(text, start)
    return None
