"""The settings of other people's programs in a trial: a [server] and a [proxy]."""

import functools
import ipaddress
import re
from dataclasses import dataclass
from typing import Literal

from socklab.settings import kinds
from socklab.settings.declaration import setting
from socklab.settings.host_and_link import COMMAND, Value, free_value, is_off, named_table, raw_text
from socklab.settings.kinds import Kind
from socklab.settings.needs import CONNECTS, NOTHING, RUNS, SENDS
from socklab.settings.quantities import shown
from socklab.settings.scopes import Scope, protocol_is

LONGEST_REQUEST = 1 << 20
MOST_ON_CONNECT = 100
USUAL_STATUSES = ("2xx", 304)
TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
"""An HTTP method or the name of a header."""


def split_address(address: str) -> tuple[str, int]:
    """The host, without brackets, and the port."""
    name, _, port = address.rpartition(":")
    return name.strip("[]"), int(port)


def _address(value: object) -> bool | str:
    if is_off(value):
        return False
    text = str(value).strip()
    if re.match(r"(https|rediss)://", text, re.IGNORECASE):
        raise ValueError("takes no URL; give HOST:PORT, and set tls = true")
    found = re.fullmatch(r"(\[(?P<six>[^]]+)\]|\w[\w.-]{0,252}):(?P<port>\d{1,5})", text, re.ASCII)
    if not found or not 0 < int(found["port"]) < 65536:
        raise ValueError(f'{shown(value)} is not HOST:PORT; write one such as "10.0.0.2:80" or "[::1]:80"')
    name, port = split_address(text)
    if found["six"] or re.fullmatch(r"[\d.]+", name):
        name = str(ipaddress.ip_address(name))
    return f"[{name}]:{port}" if ":" in name else f"{name.lower()}:{port}"


def _text(value: object) -> str:
    return raw_text(value, LONGEST_REQUEST)


def _on_connect(value: object) -> bool | str | list[str]:
    """One request has the same spelling with and without a list around it."""
    if value is False or value == "false":
        return False
    entries = value if isinstance(value, list | tuple) else [value]
    if len(entries) > MOST_ON_CONNECT:
        raise ValueError(f"has more than the limit of {MOST_ON_CONNECT} requests; use fewer")
    texts = list(map(_text, entries))
    if not all(text.strip() for text in texts):
        raise ValueError("has an empty request; write one, or false for none")
    return texts[0] if len(texts) == 1 else texts or False


def _listed(value: bool | str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value if isinstance(value, list) else []


def _statuses(value: object) -> list[int | str]:
    entries = value if isinstance(value, list | tuple | range) else str(value).split(",")
    if not 0 < len(entries) <= 1000:
        raise ValueError('needs from 1 to 1,000 statuses; write a list such as [200, "3xx"]')
    words = sorted({str(entry).strip().lower() for entry in entries})
    for each in words:
        if not re.fullmatch(r"[2-9](\d\d|xx)", each, re.ASCII):
            raise ValueError(f'{shown(each)} is not a final HTTP status; write one such as 200 or "3xx"')
    return [int(each) if each.isdigit() else each for each in words]


@functools.cache
def _each_status(*named: int | str) -> list[int]:
    return [status for status in range(200, 1000) if status in named or f"{status // 100}xx" in named]


def check_header_name(name: str) -> None:
    if not re.fullmatch(TOKEN, name):
        raise ValueError(f"{shown(name)} is not the name of a header; write one such as Accept")


_ADDRESS = Kind("`HOST:PORT`, or `false` for none", _address, lambda value: value or None)
_HEADERS = named_table("headers", "a table of values", check_header_name, free_value)
_HTTP, _HTTP_OR_REDIS = protocol_is("http"), protocol_is("http", "redis")
_STARTED = Scope("on a proxy that socklab starts", lambda view: not view["address"])


@dataclass(kw_only=True)
class ServerSettings:
    """A server that takes the receiver's place."""

    protocol: Literal["echo", "http", "redis"] = setting(
        "What the server speaks. `echo` returns each message as it is, over TCP or UDP",
        kinds.choice("echo", "http", "redis"),
        needs=NOTHING,
    )
    request: str | None = setting(
        "A Redis command, or an HTTP method and path. By default `PING` or `GET /`",
        Kind("text", _text),
        scope=_HTTP_OR_REDIS,
        filled="request",
        needs=SENDS,
    )
    headers: dict[str, Value] = setting(
        "Further headers of the request", _HEADERS, scope=_HTTP, filled="request", needs=SENDS
    )
    body: str | None = setting(
        "The body of the request", Kind("text", _text), scope=_HTTP, filled="request", needs=SENDS
    )
    on_connect: list[str] = setting(
        "Requests that each connection sends first, unmeasured. An error fails the trial",
        Kind("a request, a list of them, or `false`", _on_connect, _listed, unset=list, takes_list=True),
        scope=_HTTP_OR_REDIS,
        filled="request",
        needs=SENDS,
    )
    expect: list[int | str] | None = setting(
        "The statuses that are no error. By default 2xx and 304",
        Kind('a list such as `[200, "3xx"]`', _statuses, takes_list=True),
        scope=_HTTP,
        needs=NOTHING,
    )
    command: str | None = setting(
        "Starts the server on the receiver's host, for each trial",
        COMMAND,
        filled="command",
        role="receiver",
        needs=RUNS,
    )
    address: str | None = setting(
        "A server that is running already", _ADDRESS, instead_of="command", needs=CONNECTS
    )

    @property
    def expected_statuses(self) -> dict[str, list[int]]:
        """For the agent. A login may well succeed where `expect` names only a failure of the request."""
        named = self.expect or USUAL_STATUSES
        return {"expect": _each_status(*named), "expect_on_connect": _each_status(*named, *USUAL_STATUSES)}


@dataclass(kw_only=True)
class ProxySettings:
    """A proxy between the senders and the receiver or server."""

    command: str | None = setting(
        "Starts the proxy, for each trial", COMMAND, filled="command", role="proxy", needs=RUNS
    )
    address: str | None = setting(
        "A proxy that is running already", _ADDRESS, instead_of="command", needs=CONNECTS
    )
    port: int = setting(
        "Its port. 0 takes a free one", kinds.count(0, 65535), 0, _STARTED, shapes=False, needs=NOTHING
    )
    cpus: str | list[int] | None = setting(
        "Its CPUs. By default the top level's", kinds.CPUS, scope=_STARTED, needs=NOTHING
    )
