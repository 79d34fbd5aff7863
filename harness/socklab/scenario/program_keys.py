"""The keys of a case's [server] and [proxy], and what they resolve to."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from socklab.scenario.keys import PROGRAM_KEYS
from socklab.scenario.table import BadKeyError
from socklab.scenario.variables import fill_text
from socklab.secrecy import Secrets
from socklab.settings import requests
from socklab.settings.host import Value, spelled
from socklab.settings.programs import ProxySettings, ServerSettings
from socklab.settings.scopes import View, listed
from socklab.workloads import WORKLOADS

Given = Mapping[str, Any]

_ONLY_FOR = {
    **dict.fromkeys(("request", "on_connect"), ("http", "redis")),
    **dict.fromkeys(("headers", "body", "expect"), ("http",)),
}


def is_program_key(path: str) -> bool:
    return path.partition(".")[0] in PROGRAM_KEYS


def program_default(path: str, given: Given) -> Any:
    table, _, key = path.partition(".")
    if not key:
        return any(each.startswith(f"{table}.") for each in given)
    return PROGRAM_KEYS[table][key.partition(".")[0]].default


def _values(given: Given, table: str) -> dict[str, Any] | None:
    if not given.get(table, program_default(table, given)):
        return None
    values = {
        key: found.kind.resolve(given.get(f"{table}.{key}", found.default))
        for key, found in PROGRAM_KEYS[table].items()
    }
    if values["command"] and values["address"]:
        raise BadKeyError(f"{table}.address", f"names a running {table}, and command starts one; keep one")
    if not (values["command"] or values["address"]):
        raise BadKeyError(table, "needs a command that starts it, or the address of one that is running")
    return values


def server_settings(given: Given) -> ServerSettings | None:
    if not (values := _values(given, "server")):
        return None
    if not values["protocol"]:
        raise BadKeyError("server", 'needs a protocol; add protocol = "echo", "http" or "redis"')
    prefix = "server.headers."
    values["headers"] = {path.removeprefix(prefix): v for path, v in given.items() if path.startswith(prefix)}
    for key, protocols in _ONLY_FOR.items():
        if values["protocol"] not in protocols:
            values[key] = {"headers": {}, "on_connect": []}.get(key)
    return ServerSettings(**values)


def proxy_settings(given: Given) -> ProxySettings | None:
    values = _values(given, "proxy")
    return ProxySettings(**values) if values else None


def idle_program_keys(given: Given) -> Iterator[tuple[str, str]]:
    """The given keys that cannot act, each with the reason."""
    server, proxy = server_settings(given), proxy_settings(given)
    for path in given:
        table, key, *_ = [*path.split("."), ""]
        if server and table == "server" and server.protocol not in _ONLY_FOR.get(key, [server.protocol]):
            yield path, f"it acts only with protocol {listed(_ONLY_FOR[key])}"
        elif proxy and proxy.address and path in ("proxy.port", "proxy.cpus"):
            yield path, "it acts only on a proxy that socklab starts"


def as_typed(server: ServerSettings, secrets: Secrets) -> ServerSettings:
    """With the secrets that were typed into its requests back in their places."""
    return replace(
        server,
        request=server.request and secrets.restore(server.request),
        body=server.body and secrets.restore(server.body),
        headers={name: secrets.restore(spelled(value)) for name, value in server.headers.items()},
        on_connect=list(map(secrets.restore, server.on_connect)),
    )


def request_text(server: ServerSettings, values: Mapping[str, Value], *, keep_alive: bool) -> str:
    """Empty for an echo server, which gets socklab's own messages."""
    fill = functools.partial(fill_text, values=values)
    try:
        if server.protocol == "http":
            return requests.http_request(
                server, fill, host=server.address or "localhost", keep_alive=keep_alive
            )
        return requests.redis_request(server, fill) if server.protocol == "redis" else ""
    except ValueError as problem:
        raise BadKeyError("server.request", problem) from None


def on_connect_texts(server: ServerSettings, values: Mapping[str, Value]) -> list[str]:
    """What each connection sends before its first request."""
    try:
        return [request_text(each, values, keep_alive=True) for each in requests.on_connect_servers(server)]
    except BadKeyError as problem:
        raise BadKeyError("server.on_connect", problem.cause) from None


def check_programs(view: View, server: ServerSettings | None, proxy: ProxySettings | None) -> None:
    """`view` is the sender's."""
    table = "server" if server else "proxy"
    if server and not WORKLOADS[view["workload"]].takes_server:
        usable = listed([name for name, each in WORKLOADS.items() if each.takes_server])
        raise BadKeyError("server", f"{view['workload']} needs socklab's own receiver; use {usable}")
    if view["transport"] not in ("tcp", "udp"):
        raise BadKeyError(
            "transport", f"a {table} cannot be reached over {view['transport']}; use tcp or udp"
        )
    if server and server.protocol != "echo" and view["transport"] != "tcp":
        raise BadKeyError("transport", f"{server.protocol} runs over tcp; use that")
    for key in ("fast_path", "multicast", "timestamps"):
        if view[key]:
            raise BadKeyError(key, f"needs socklab's agents at both ends of one hop; drop it or the {table}")
    if proxy and proxy.address and not (view["port"] or (server and server.address)):
        raise BadKeyError(
            "proxy.address", "a running proxy has a fixed target; set port to that target's port"
        )


def program_columns(given: Given) -> dict[str, Any]:
    """A case that has none of these keys has none of their columns."""
    columns: dict[str, Any] = {}
    for table, found in (("server", server_settings(given)), ("proxy", proxy_settings(given))):
        own = [path for path in given if path.startswith(f"{table}.")]
        if own or table in given:
            columns[table] = found is not None
        columns |= {path.replace(".", "_"): given[path] for path in own if found and given[path] is not False}
    return columns


def program_shape(given: Given) -> dict[str, Any]:
    """Their part of the `case_id`. It is empty if none is used."""
    return {
        table: {
            key: value for key, value in asdict(found).items() if value and PROGRAM_KEYS[table][key].shapes
        }
        for table, found in (("server", server_settings(given)), ("proxy", proxy_settings(given)))
        if found
    }
