"""What a case sends to its [server], with variables and secrets filled in. Never show or store it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.section import RestOfCase
from socklab.scenario.variables import fill_text, names_in, with_secrets
from socklab.secrecy import PASSWORD, Secrets
from socklab.settings import requests
from socklab.settings.host_and_link import spelled
from socklab.settings.programs import ServerSettings, split_address
from socklab.settings.request_entries import MOST_WRITTEN_BYTES, Request
from socklab.settings.request_fields import (
    Piece,
    RequestPattern,
    checked_fields,
    for_agent,
    pattern_of,
    without_fields,
)

_MOST_BUFFER_BYTES = 256 << 20
_OF_THE_MEASURED_REQUEST = ("content-length", "connection")


@dataclass(frozen=True)
class Requests:
    """Those of one phase, each with its weight."""

    weighted: list[tuple[float, RequestPattern]] = field(repr=False)
    named: bool = False

    @property
    def fixed(self) -> str:
        """The one request that is sent every time, or else nothing."""
        pattern = self.weighted[0][1]
        return "" if self.named or pattern.varies else for_agent(pattern.pieces[0].text)

    @property
    def mean_size(self) -> int:
        total = math.fsum(weight for weight, _ in self.weighted)
        return round(math.fsum(weight * each.mean_size for weight, each in self.weighted) / total)

    def for_agent(self) -> dict[str, Any]:
        """By the names of `Settings`."""
        fixed = self.fixed
        patterns = [{"weight": weight, "pieces": each.for_agent()} for weight, each in self.weighted]
        return {"request": fixed, "requests": [] if fixed else patterns, "size": self.mean_size}


def measured_requests(server: ServerSettings, case: RestOfCase, *, keep_alive: bool) -> Requests | None:
    """None for an echo server, which gets socklab's own messages, and beside a [client]."""
    if server.protocol in ("echo", None):
        return None
    if not server.requests:
        only = Request(server.request, server.request_file, server.headers, server.body)
        key = "server.request_file" if server.request_file else "server.request"
        return Requests([(1, _pattern(key, only, server, case, keep_alive=keep_alive))])
    weighted = []
    for number, entry in enumerate(server.requests, start=1):
        whole = requests.with_shared_headers(entry, server.headers)
        pattern = _pattern(f"server.requests[{number}]", whole, server, case, keep_alive=keep_alive)
        weighted.append((entry.weight, pattern))
        _check_written("server.requests", [pattern for _, pattern in weighted])
    return Requests(weighted, named=True)


def loading_requests(server: ServerSettings, case: RestOfCase) -> Requests | None:
    if not server.load:
        return None
    whole = requests.with_shared_headers(server.load, server.headers, _OF_THE_MEASURED_REQUEST)
    return Requests([(1, _pattern("server.load", whole, server, case, keep_alive=True))])


def first_requests(server: ServerSettings, case: RestOfCase) -> list[str]:
    """What each connection sends before it is measured."""
    patterns = []
    for each in server.on_connect:
        entry = _as_typed(Request(each) if isinstance(each, str) else each, case.secrets)
        names = names_in(*(text for _, text in entry.parts("")))
        if case.secrets and PASSWORD in names and not _hands_out_password(case):
            continue
        whole = requests.with_shared_headers(entry, server.headers, _OF_THE_MEASURED_REQUEST)
        patterns.append(_pattern("server.on_connect", whole, server, case, keep_alive=True))
        if patterns[-1].varies:
            raise BadKeyError("server.on_connect", "is the same on every connection; remove its fields")
        _check_written("server.on_connect", patterns)
    return [for_agent(pattern.pieces[0].text) for pattern in patterns]


def check_requests(server: ServerSettings, case: RestOfCase) -> None:
    """Raises BadKeyError for a mistake in any request, or if they need too much memory together."""
    measured, load = measured_requests(server, case, keep_alive=True), loading_requests(server, case)
    first = [RequestPattern([Piece(text.encode("latin-1"))]) for text in first_requests(server, case)]
    own = [pattern for phase in (measured, load) if phase for _, pattern in phase.weighted]
    _check_written("server", [*own, *first, *(first if load else ())])
    flows = case.view("sender")["flows"]
    mixes = [phase for phase in (measured, load) if phase and not phase.fixed]
    varying = [pattern.fixed_size for phase in mixes for _, pattern in phase.weighted]
    if flows != "auto" and flows * max(varying, default=0) > _MOST_BUFFER_BYTES:
        raise BadKeyError(
            "flows",
            f"each of {flows:,} flows needs a buffer for a request of {max(varying):,} bytes, and the limit "
            "for all is 256 MiB; use fewer flows or smaller requests",
        )


def _check_written(key: str, patterns: list[RequestPattern]) -> None:
    size = sum(len(piece.text) for pattern in patterns for piece in pattern.pieces)
    if size > MOST_WRITTEN_BYTES:
        raise BadKeyError(
            key, "its texts and files have more than the limit of 8 MiB; use {bytes:SIZE} for large values"
        )


def _hands_out_password(case: RestOfCase) -> bool:
    """It does not if `--set` has put a running server in the place of the one that would get it."""
    texts = [each.command for each in (case.server, case.proxy) if each]
    for asked in map(case.host_settings, case.host_roles):
        texts += [asked.setup, *map(str, asked.env.values()), *map(str, asked.vars.values())]
    return PASSWORD in names_in(*texts) or PASSWORD in case.host_settings("sender").vars


def _as_typed(entry: Request, secrets: Secrets) -> Request:
    """With the secrets that were typed into it back in their places."""
    return replace(
        entry,
        request=entry.request and secrets.restore(entry.request),
        body=entry.body and secrets.restore(entry.body),
        headers={name: secrets.restore(spelled(value)) for name, value in entry.headers.items()},
    )


def _host_header(server: ServerSettings, case: RestOfCase) -> str:
    """`tls.server_name` counts with `tls = false` too, so that a sweep of `tls` asks for one site."""
    if not (name := case.given.get("tls.server_name")):
        return server.address or "localhost"
    host = f"[{name}]" if ":" in name else str(name)
    return f"{host}:{split_address(server.address)[1]}" if server.address else host


def _pattern(
    key: str, entry: Request, server: ServerSettings, case: RestOfCase, *, keep_alive: bool
) -> RequestPattern:
    values = with_secrets(case.host_settings("sender").vars, case.secrets, without_fields)
    entry = _as_typed(entry, case.secrets)

    def fill(text: str) -> str:
        return checked_fields(fill_text(text, values))

    try:
        if server.protocol != "http" and (entry.headers or entry.body is not None):
            raise ValueError('headers and body act only with protocol = "http"; remove them')
        if entry.request_file and server.protocol != "framed":
            raise ValueError('request_file acts only with protocol = "framed"; write a request')
        if entry.request_file:
            return RequestPattern([Piece(entry.request_file.data)])
        if server.protocol == "http":
            host = _host_header(server, case)
            return pattern_of(requests.http_request(entry, fill, host=host, keep_alive=keep_alive))
        if server.protocol == "redis":
            return pattern_of(requests.redis_request(entry, fill))
        pattern = pattern_of(fill(entry.request or ""))
        if not pattern.mean_size:
            raise ValueError("a framed server needs bytes to answer; give a request or a request_file")
        return pattern
    except ValueError as problem:
        raise BadKeyError(key, problem) from None
