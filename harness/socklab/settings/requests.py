"""Builds the text that is sent to an HTTP or a Redis server. A mistake raises ValueError."""

import dataclasses
import re
import shlex
from collections.abc import Callable

from socklab.secrecy import MARKER
from socklab.settings.host_and_link import spelled
from socklab.settings.programs import TOKEN, ServerSettings, check_header_name
from socklab.settings.quantities import shown

Fill = Callable[[str], str]
"""Puts the values of variables into a text."""

_EMPTY_LINE = r"\r?\n[ \t]*\r?\n"
_WITHOUT_ONE_REPLY = re.compile(r"[ps]?(un)?subscribe|monitor|p?sync|quit|shutdown", re.IGNORECASE)


def on_connect_servers(server: ServerSettings) -> list[ServerSettings]:
    """The server with each request of `on_connect` as its `request`.

    They share its headers, except those that they have themselves, and those about the body or the close.
    """
    found = []
    for text in server.on_connect:
        head = re.split(_EMPTY_LINE, text.lstrip(), maxsplit=1)[0]
        own = {line.partition(":")[0].strip().lower() for line in head.splitlines()[1:]}
        own |= {"content-length", "connection"}
        headers = {name: value for name, value in server.headers.items() if name.lower() not in own}
        found.append(dataclasses.replace(server, request=text, headers=headers, body=None))
    return found


def redis_request(server: ServerSettings, fill: Fill) -> str:
    """The words are split as a shell splits them, and a variable's value stays within its word."""
    text = "PING" if server.request is None else server.request.strip()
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
    return f"*{len(words)}\r\n" + "".join(f"${len(word.encode())}\r\n{word}\r\n" for word in words)


def http_request(server: ServerSettings, fill: Fill, *, host: str, keep_alive: bool) -> str:
    """`request` may go on with lines of headers, an empty line and a body, as a request on the wire does."""
    head, *written_body = re.split(_EMPTY_LINE, (server.request or "GET /").lstrip(), maxsplit=1)
    first, *lines = re.split(r"\r?\n", head.rstrip())
    method, target = _request_line(first, fill)
    if any(written_body) and server.body is not None:
        raise ValueError("has a body, and so has server.body; keep one")
    body = fill("".join(written_body) or server.body or "")
    headers = [*map(_header, lines), *((name, spelled(value)) for name, value in server.headers.items())]
    headers = [(name, fill(value).strip()) for name, value in headers]
    for name, value in headers:
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise ValueError(f"the header {name} has a line break or a control character; remove it")
        if name.lower() == "transfer-encoding":
            raise ValueError("a request is sent whole, with its length; remove Transfer-Encoding")
        if name.lower() == "content-length" and value != str(len(body.encode())) and not MARKER.search(body):
            raise ValueError(f"the body has {len(body.encode())} bytes, not {value}; remove Content-Length")
    defaults = {"Host": host} | ({} if keep_alive else {"Connection": "close"})
    if body or method in ("POST", "PUT", "PATCH"):
        defaults["Content-Length"] = str(len(body.encode()))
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
