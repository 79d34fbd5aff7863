"""The settings of other people's programs in a trial: a [server] and a [proxy]."""

import functools
import ipaddress
import re
from dataclasses import dataclass
from typing import Any, Literal

from socklab.settings import kinds
from socklab.settings.declaration import setting
from socklab.settings.framing import FRAME, framing_for_agent
from socklab.settings.host_and_link import COMMAND, Value, is_off
from socklab.settings.kinds import Kind
from socklab.settings.needs import CONNECTS, NOTHING, RUNS, SENDS
from socklab.settings.quantities import shown
from socklab.settings.request_entries import FILE, HEADERS, LOAD, MIX, ON_CONNECT, TEXT, Request, RequestFile
from socklab.settings.scopes import Scope, protocol_is

USUAL_STATUSES = ("2xx", 304)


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
    if "@" in text:  # what stands before it must not be quoted
        raise ValueError("takes no user or password; give HOST:PORT, and log in with headers or on_connect")
    found = re.fullmatch(r"(\[(?P<six>[^]]+)\]|\w[\w.-]{0,252}):(?P<port>\d{1,5})", text, re.ASCII)
    if not found or not 0 < int(found["port"]) < 65536:
        raise ValueError(f'{shown(value)} is not HOST:PORT; write one such as "10.0.0.2:80" or "[::1]:80"')
    name, port = split_address(text)
    if found["six"] or re.fullmatch(r"[\d.]+", name):
        name = str(ipaddress.ip_address(name))
    return f"[{name}]:{port}" if ":" in name else f"{name.lower()}:{port}"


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


_ADDRESS = Kind("`HOST:PORT`, or `false` for none", _address, lambda value: value or None)
_HTTP, _FRAMED = protocol_is("http"), protocol_is("framed")
_WITH_REQUESTS = protocol_is("http", "redis", "framed")
_STARTED = Scope("on a proxy that socklab starts", lambda view: not view["address"])


@dataclass(kw_only=True)
class ServerSettings:
    """A server that takes the receiver's place."""

    protocol: Literal["echo", "http", "redis", "framed"] = setting(
        "What the server speaks. `echo` returns each message as it is, and `frame` describes any other",
        kinds.choice("echo", "http", "redis", "framed"),
        needs=NOTHING,
    )
    request: str | None = setting(
        "A Redis command, an HTTP method and path, or a framed server's bytes. By default `PING` or `GET /`",
        TEXT,
        scope=_WITH_REQUESTS,
        instead_of="requests",
        filled="request",
        needs=SENDS,
    )
    request_file: RequestFile | None = setting(
        "A file with the bytes of the request", FILE, scope=_FRAMED, instead_of="request", needs=SENDS
    )
    requests: list[Request] = setting(
        "A weighted mix of requests, each with its own counts and delays",
        MIX,
        scope=_WITH_REQUESTS,
        instead_of="request_file",
        filled="request",
        needs=SENDS,
    )
    load: Request | None = setting(
        "A request that is sent `count` times before the warm-up. An error fails the trial",
        LOAD,
        scope=_WITH_REQUESTS,
        filled="request",
        needs=SENDS,
    )
    frame: dict[str, Any] = setting("Where a reply ends", FRAME, scope=_FRAMED, needs=NOTHING)
    headers: dict[str, Value] = setting(
        "Further headers of every request", HEADERS, scope=_HTTP, filled="request", needs=SENDS
    )
    body: str | None = setting("The body of the request", TEXT, scope=_HTTP, filled="request", needs=SENDS)
    on_connect: list[str | Request] = setting(
        "Requests that each connection sends first, unmeasured. An error fails the trial",
        ON_CONNECT,
        scope=_WITH_REQUESTS,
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
    def framing(self) -> dict[str, Any] | None:
        """For the agent. Raises ValueError."""
        return framing_for_agent(self.frame) if self.protocol == "framed" else None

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
