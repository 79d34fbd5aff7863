"""Finds the secrets that are typed into a text, by the names that stand beside them.

A value that is wrongly taken for a secret is still sent as it was written. But it is not shown, and no longer
tells the ids of two cases apart, so names and values that are plainly settings are left alone.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Literal

from socklab.secrecy.private_keys import TYPED_KEY

Span = tuple[int, int]
Syntax = Literal["shell", "request", "prose"]

_HINT = re.compile(r"pass|pw|token|secret|key|auth|cookie|credential|jwt|bearer", re.IGNORECASE)
_SECRET_WORD = re.compile(
    r"(?:token|pass(?:word|wd|phrase|code)|secret|credential|(?<!syn)(?<!syn_)cookie|authorization"
    r"|_pwd|(?<![a-z])(?:pw|jwt|bearer)$|auth(?:entication|_header)?$"
    r"|(?:api|access|private|secret|auth|subscription|license|signing|encryption|master)_?key"
    r"|(?<!by)(?<!com)pass)(?:_?value)?(?=s?(?:[_\d]|$))"
)
_LOOSE_WORD = re.compile(r"token|passw|secret|key$")
_RANDOM = re.compile(r"(?<![\w+=-])(?=[\w+=-]*\d)(?=[\w+=-]*[A-Za-z])[\w+=-]{16}")
"""A name that only hints at a secret, such as `STRIPE_KEY` or `SECRET_URL`, is one with such a value."""
_NGINX_DIRECTIVE = re.compile(r"(?:proxy|fastcgi|scgi|uwsgi|grpc|memcached)_(?:pass(?:_\w+)?|cookie_\w+)")
_ABOUT_A_SECRET = re.compile(
    r"_(?:file|path|dir|jar|stdin|url|name|type|len|length|size|count|rate|limit|ttl|timeout|through)$"
)
_MAY_BE_A_SETTING = re.compile(
    r"^(?:max|min|num)_|_per_|(?:^|_)(?:low|high|band|first|second|single|multi|one|two)_?pass$"
    r"|_(?:mode|method|scheme|alg|algo|algorithm|encryption|format|policy|backend|store|cache|bucket|burst"
    r"|cost|rounds|bits|bytes|expiry|lifetime|interval)$"
)
"""The value decides: `TOKEN_BACKEND` may be `redis`, or the token for the backend."""
_PLAIN_VALUE = re.compile(r"[A-Z]?[a-z_-]{1,12}|[A-Z_]{1,12}|[A-Z]{2}\d{3}|[\d.]{1,9} ?[A-Za-z/%]{0,6}")
_TAKES_NO_VALUE = re.compile(r"-+(?:no|ask|with|without|enable|disable|skip)[-_]")
_SWITCH = re.compile(
    r"true|false|on|off|yes|no|none|null|enabled?|disabled?|required|optional|always|never|-?\d{0,3}"
    r"|basic|bearer|digest|jwt|oauth2?|m?tls|ldap|trust|peer|plain|md5|(?:scram-)?sha-?\d{1,3}"
    r"|[bs]crypt|argon2(?:i|d|id)?|pbkdf2",
    re.IGNORECASE,
)
"""Values that choose whether to authenticate, or how."""
_QUANTITY = re.compile(r"-?[\d.]+(?:e\d)?|[\d.]{1,6} ?(?:[kmg]i?b?|[mun]?s|[mhd%])?(?:/s)?", re.IGNORECASE)
_SCHEME = re.compile(r"(?:basic|bearer|digest|negotiate|token)[ \t]+", re.IGNORECASE)

_GAP = r"(?:[ \t]|\\\n)"
"""A command may go on in the next line."""
_NAME = re.compile(r"(?<![\w-])[\w-]{2,80}(?![\w-])")
_SEPARATOR = re.compile(
    rf"""(?P<part>"\r?\n\r?\n)|(?P<quote>\\?["'])?\]?(?:[ \t]*(?P<sign>=>?|:)[ \t]*|{_GAP}+)|(?P<tag>>)"""
)
_QUOTED = (
    r"""\\"(?P<a>(?>(?:[^"\\\n]++|\\[^"\n])*))\\"|"(?P<b>(?>(?:[^"\\\n]++|\\.)*))"|'(?P<single>[^'\n]*+)'"""
)
_BARE = r"""(?>(?:\\[^"\n]|[^\s"'&;|<>()`\\]++)+)"""
_PIECE = r"""(?:'[^'\s]*+'|"[^"\s$`]*+")"""
_JOINED = rf"{_PIECE}(?>(?:{_BARE}|{_PIECE})+)|{_BARE}{_PIECE}(?>(?:{_BARE}|{_PIECE})*)"
"""One word of the shell that is quoted piece by piece, as one with an apostrophe is."""
_WORD = re.compile(rf"(?P<joined>{_JOINED})|{_QUOTED}|(?P<c>{_BARE})")
_FIELD = re.compile(rf"""{_QUOTED}|(?P<c>[^\s&"]++)""")
_JSON_VALUE = re.compile(rf"\s*+(?:\[\s*+)?(?:{_QUOTED}|(?P<c>\d++))")
_ELEMENT = re.compile(r"(?P<c>[^<\n]++)")
_REST_OF_LINE = re.compile(rf"{_QUOTED}|(?P<c>[^\r\n]++)")
_REST_OF_STRING = re.compile(rf'{_QUOTED}|(?P<c>[^\r\n"]++)')
_REST_OF_COMMAND = re.compile(rf"""{_QUOTED}|(?P<c>[^\r\n"';&|<>]++)""")
_REST_OF_QUOTE = {quote: re.compile(rf"(?P<c>[^\r\n{quote}]++)") for quote in "\"'"}
_NEXT_OPTION = re.compile(r"-(?!(?=[\w-]*\d)(?=[\w-]*[A-Z])[\w-]{12,}(?![\w=.-]))")
"""A random token may begin with a dash too."""
_DIRECTIVES = ("requirepass", "masterauth", "authorization")

_SHORTEST_KEY = 40
"""Less than that is the word of a command that looks for keys, or a variable that stands for one."""
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,256}+:([^\s/?#\"']{1,4096})@")
_URL_TOKEN = re.compile(r"://((?=[\w-]*\d)[\w-]{16,4096})@")
_ARGUMENTS = r"(?:\\\n|[^\n;&|]){0,512}?[ \t\n]"
_BEFORE_A_WORD = {
    "request": re.compile(r"(?i)(?:^\s*|^\s*(?:hello|migrate)\b[^\n]{0,512}?[ \t])auth2?[ \t]+(?P<user>)"),
    "shell": re.compile(
        rf"\b(?:redis|valkey)-(?:cli|benchmark)\b{_ARGUMENTS}(?:-a|(?i:auth)(?P<user>)){_GAP}+"
        rf"|\bcurl\b{_ARGUMENTS}(?:-u{_GAP}*|--(?:proxy-)?user{_GAP}+|-b{_GAP}+(?=\S*=))"
        r"|\bsshpass[ \t]+-p[ \t]*"
        rf"|\b(?:mysql|mariadb)(?:admin|dump|slap)?\b{_ARGUMENTS}-p|\becho[ \t]+AUTH[ \t]+(?=\S+[ \t]*\|)"
        rf"|;(?i:pwd)=(?![/$])|[ \t]-pass(?:in|out)?[ \t]+pass:"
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
    is_path = words.endswith(("_file", "_path", "_dir")) or value.lstrip().startswith(("/", "./", "{"))
    if _LOOSE_WORD.search(words) and _RANDOM.search(value) and not is_path:
        return True
    found = list(_SECRET_WORD.finditer(words))
    if not found or _ABOUT_A_SECRET.search(words) or _NGINX_DIRECTIVE.fullmatch(name):
        return False
    if _SWITCH.fullmatch(value.strip()) or _TAKES_NO_VALUE.match(name):
        return False
    if _MAY_BE_A_SETTING.search(words) and _PLAIN_VALUE.fullmatch(value.strip()):
        return False
    return not _QUANTITY.fullmatch(value.strip()) or _ends_as_a_secret(name)


def _ends_as_a_secret(name: str) -> bool:
    """The last word says what a thing is: `api_token` is a token, and `token_server` is a server."""
    words = _words(name)
    return any(found.end() == len(words) for found in _SECRET_WORD.finditer(words))


def credentials(text: str, start: int, end: int) -> Span:
    """A value without the spaces around it, and without a scheme such as `Bearer`."""
    value = text[start:end]
    start, end = end - len(value.lstrip()), start + len(value.rstrip())
    scheme = _SCHEME.match(text, start, end)
    return (scheme.end() if scheme else start), end


def secrets_in(text: str, syntax: Syntax) -> Iterator[Span]:
    """The spans may overlap, and come in no order."""
    yield from (found.span(1) for form in (_URL_PASSWORD, _URL_TOKEN) for found in form.finditer(text))
    yield from (found.span(1) for found in TYPED_KEY.finditer(text) if len(found[1]) >= _SHORTEST_KEY)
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
        if name.start() < end or not _HINT.search(name[0]):
            continue
        value = _value_after(name, syntax)
        if value and names_a_secret(name[0], value[value.lastgroup or 0]) and not _is_computed(value, syntax):
            yield credentials(text, *value.span(value.lastgroup or 0))
            end = value.end()


def secrets_of_environment(environment: Mapping[str, str]) -> Iterator[str]:
    for name, value in environment.items():
        if names_a_secret(name, value) and not (value.startswith("/") and os.path.lexists(value)):
            yield value[slice(*credentials(value, 0, len(value)))]
        else:
            yield from (value[start:end] for start, end in secrets_in(value, "shell"))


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
    if separator["part"]:  # a field of a multipart form
        return _REST_OF_LINE.match(text, start) if lead.endswith('name="') else None
    if separator["tag"]:
        return _ELEMENT.match(text, start) if before == "<" else None
    if separator["sign"] == ":" and separator["quote"]:
        return _JSON_VALUE.match(text, start)
    if separator["sign"] == ":":  # a header, unless it is a marker or a host with its port
        if before in _REST_OF_QUOTE:
            return _REST_OF_QUOTE[before].match(text, start)
        if before == "\n":
            return (_REST_OF_COMMAND if shell else _REST_OF_LINE).match(text, start)
        if text[start - 1] == ":" and not lead.endswith((" -H", " --header")):
            return None
        return (_REST_OF_COMMAND if shell else _REST_OF_STRING).match(text, start)
    if separator["sign"]:
        return (_WORD if shell else _FIELD).match(text, start)
    is_option = name[0].startswith("-") and not _NEXT_OPTION.match(text, start)
    opens_a_line = shell and before in "\n\"'" and name[0] != "pass" and not separator["quote"]
    if is_option or (opens_a_line and _ends_as_a_secret(name[0])) or name[0].lower() in _DIRECTIVES:
        return (_WORD if shell else _REDIS_WORD).match(text, start)
    return None
