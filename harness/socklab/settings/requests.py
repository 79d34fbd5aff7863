"""Builds the text that is sent to an HTTP or a Redis server. A mistake raises ValueError."""

import dataclasses
import re
import shlex
from collections.abc import Callable, Iterable, Mapping

from socklab.secrecy import MARKER
from socklab.settings.host_and_link import Value, spelled
from socklab.settings.quantities import shown
from socklab.settings.request_entries import TOKEN, Request, check_header_name
from socklab.settings.request_fields import joined_fields, with_length

Fill = Callable[[str], str]
"""Puts the values of variables into a text."""

_EMPTY_LINE = r"\r?\n[ \t]*\r?\n"
_WITHOUT_ONE_REPLY = re.compile(r"[ps]?(un)?subscribe|monitor|p?sync|quit|shutdown", re.IGNORECASE)


def with_shared_headers(entry: Request, shared: Mapping[str, Value], left_out: Iterable[str] = ()) -> Request:
    """The entry with the server's headers too, except those that it has itself and those `left_out`."""
    head = re.split(_EMPTY_LINE, (entry.request or "").lstrip(), maxsplit=1)[0]
    own = {line.partition(":")[0].strip().lower() for line in head.splitlines()[1:]}
    own |= {*map(str.lower, entry.headers), *left_out}
    headers = {name: value for name, value in shared.items() if name.lower() not in own}
    return dataclasses.replace(entry, headers=headers | dict(entry.headers))


def redis_request(entry: Request, fill: Fill) -> str:
    """The words are split as a shell splits them, and a variable's value stays within its word."""
    text = "PING" if entry.request is None else joined_fields(entry.request.strip())
    try:
        words = shlex.split(text)
    except ValueError as problem:
        raise ValueError(f"{str(problem).lower()}; close each quote, as in a shell") from None
    if not words or text.count("\n") > "".join(words).count("\n"):
        raise ValueError('must be one command on one line, such as "GET key"')
    if odd := re.search(r"[^\S \t\r\n]", words[0]):
        raise ValueError(f"has the unusual space U+{ord(odd[0]):04X}; replace it by an ordinary space")
    words = list(map(fill, words))
    if _WITHOUT_ONE_REPLY.fullmatch(words[0]):
        raise ValueError(f"{words[0]} is not answered by one reply each time; choose another command")
    return f"*{len(words)}\r\n" + "".join(
        f"${length}\r\n{word}\r\n" for length, word in map(with_length, words)
    )


def http_request(entry: Request, fill: Fill, *, host: str, keep_alive: bool) -> str:
    """`request` may go on with lines of headers, an empty line and a body, as a request on the wire does."""
    head, *written_body = re.split(_EMPTY_LINE, joined_fields(entry.request or "GET /").lstrip(), maxsplit=1)
    first, *lines = re.split(r"\r?\n", head.rstrip())
    method, target = _request_line(first, fill)
    if any(written_body) and entry.body is not None:
        raise ValueError("has a body, and so has server.body; keep one")
    length, body = with_length(fill("".join(written_body) or entry.body or ""))
    headers = [*map(_header, lines), *((name, spelled(value)) for name, value in entry.headers.items())]
    headers = [(name, fill(value).strip()) for name, value in headers]
    for name, value in headers:
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise ValueError(f"the header {name} has a line break or a control character; remove it")
        if name.lower() == "transfer-encoding":
            raise ValueError("a request is sent whole, with its length; remove Transfer-Encoding")
        if name.lower() == "content-length" and not length.isdigit():
            raise ValueError("the body has fields, so socklab works out its length; remove Content-Length")
        if name.lower() == "content-length" and value != length and not MARKER.search(body):
            raise ValueError(f"the body has {length} bytes, not {value}; remove Content-Length")
    defaults = {"Host": host} | ({} if keep_alive else {"Connection": "close"})
    if body or method in ("POST", "PUT", "PATCH"):
        defaults["Content-Length"] = length
    given = {name.lower() for name, _ in headers}
    headers = [*((name, value) for name, value in defaults.items() if name.lower() not in given), *headers]
    return f"{method} {target} HTTP/1.1\r\n" + "".join(f"{n}: {v}\r\n" for n, v in headers) + f"\r\n{body}"


def _request_line(line: str, fill: Fill) -> tuple[str, str]:
    words = list(map(fill, line.split()))
    if len(words) == 3 and words[2].upper() == "HTTP/1.1":
        words.pop()
    if len(words) == 1 and words[0].startswith("/"):
        words.insert(0, "GET")
    if any(word.lower().startswith("https://") for word in words):
        raise ValueError("takes no https URL; give its path alone, and set tls = true")
    if len(words) != 2 or not re.fullmatch(TOKEN, words[0]) or not re.match(r"/|\*$|http://", words[1]):
        raise ValueError(f'{shown(line)} is not an HTTP/1.1 request; write one such as "GET /index.html"')
    if not re.fullmatch(r"[!-~]+", words[1]):
        raise ValueError(f"the path {shown(words[1])} has a space or is not ASCII; percent-encode it")
    if words[0].upper() == "CONNECT":
        raise ValueError("CONNECT opens a tunnel, and is not answered again; choose another method")
    return words[0].upper(), words[1]


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.strip().partition(":")
    if not colon:
        raise ValueError(f"{shown(line)} is not a header; write NAME: VALUE, and an empty line before a body")
    check_header_name(name.strip())
    return name.strip(), value
