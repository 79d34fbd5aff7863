"""From the keys that were given for a case to every setting of every role."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from socklab.scenario.quantities import parse_rate
from socklab.scenario.scopes import Scope, View, workload_is
from socklab.scenario.settings import EVERY_SETTING, HOP_SETTINGS, ROLE_SETTINGS, ROLES, SETTINGS
from socklab.scenario.table import BadKeyError, Derived

MAX_DATAGRAM_BYTES = 65507
MIN_FLOOD_BYTES = 24

_FIXED = {
    key: found.default for key, found in EVERY_SETTING.items() if not isinstance(found.default, Derived)
}
# In the order in which they depend on each other.
_DERIVED = ("transport", "engine", "size", "response_size", "flows", "duration")
_SHARED_WITH_BACKEND = SETTINGS.keys() - {"port"}
_TRANSPORTS = {
    "flood": ("udp",),
    "connect": ("tcp", "unix"),
    "stream": ("tcp", "unix", "shm", "rsocket", "smc"),
    "tiered": ("tcp", "unix", "shm", "rsocket", "smc"),
}


@dataclass(frozen=True)
class Resolution:
    """`views` has each role's settings, and under None those for no role in particular."""

    views: dict[str | None, dict[str, Any]]
    idle: dict[str, str]
    """The given keys that act on no role, each with the reason. They have been left out."""


def roles_of(name: str) -> tuple[str, ...]:
    """The roles that a workload has."""
    return ROLES if name == "tiered" else ROLES[:2]


def default_of(key: str, view: View) -> Any:
    default = EVERY_SETTING[key].default
    return default.value(view) if isinstance(default, Derived) else default


def resolve(given: Mapping[str, Any]) -> Resolution:
    """Raises BadKeyError for a combination that cannot run."""
    roles = roles_of(given.get("workload", "pingpong"))
    asked = {role: view_of(given, role) for role in roles}
    acting: dict[str, list[str]] = {}
    idle = {}
    for path, value in given.items():
        owner, _, key = path.rpartition(".")
        takers = [role for role in roles if _source(given, role, key) == path]
        scope: Scope = (
            workload_is("tiered") if owner == "backend" and not takers else EVERY_SETTING[key].scope
        )
        acting[path] = [role for role in takers if scope.holds(asked[role])]
        if not takers and not owner:
            idle[path] = "every role that it would reach has its own value"
        elif not acting[path] and not (takers and value == default_of(key, asked[takers[0]])):
            idle[path] = f"it acts only {scope.text}"
    kept = {path: value for path, value in given.items() if acting[path]}
    views: dict[str | None, dict[str, Any]] = {None: view_of(kept, None)}
    for role in ROLES:
        views[role] = view_of(kept, role)
        for key in ROLE_SETTINGS.keys() & kept.keys():
            if _source(kept, role, key) == key and role not in acting[key]:
                views[role][key] = default_of(key, views[role])
    for view in views.values():
        view["flows"] = kept.get("flows", views["sender"]["threads"])
    for role in roles:
        _check(views[role], given)
    return Resolution(views, idle)


def wire_values(view: View) -> dict[str, Any]:
    """A view as agents and rows get it: times in nanoseconds, and the rate in messages a second."""
    values = {
        key + found.kind.suffix: None if view[key] is None else found.kind.resolve(view[key])
        for key, found in EVERY_SETTING.items()
    }
    if view["rate"] is not None:
        values["rate"] = messages_per_second(view["rate"], view["size"])
    return values


def messages_per_second(rate: object, size: int) -> float:
    parsed = parse_rate(rate)
    return parsed.per_second / (8 * size) if parsed.in_bits else parsed.per_second


def _source(given: Mapping[str, Any], role: str | None, key: str) -> str | None:
    """The given key that a role takes a setting from."""
    if f"{role}.{key}" in given:
        return f"{role}.{key}"
    if key == "work" and role in ("sender", "backend"):
        return None
    return key if key in given and (role != "backend" or key in _SHARED_WITH_BACKEND) else None


def view_of(given: Mapping[str, Any], role: str | None) -> dict[str, Any]:
    """A role's settings as asked for, with defaults for the rest."""
    view = _FIXED | {"role": role}
    for path, value in given.items():
        key = path.rpartition(".")[2]
        if _source(given, role, key) == path or (key in HOP_SETTINGS and key not in SETTINGS):
            view[key] = value
    for key in _DERIVED:
        if key not in view:
            view[key] = default_of(key, view)
    if view["transport"] == "shm":
        view["engine"] = "ring"
    return view


def _check(view: View, given: Mapping[str, Any]) -> None:
    def refuse(key: str, cause: str) -> BadKeyError:
        return BadKeyError(_source(given, view["role"], key) or key, cause)

    name, transport = view["workload"], view["transport"]
    if transport not in _TRANSPORTS.get(name, (transport,)):
        raise refuse("transport", f"{name} cannot run over {transport}; use {' or '.join(_TRANSPORTS[name])}")
    for key in ("size", "response_size"):
        if transport == "udp" and view[key] > MAX_DATAGRAM_BYTES:
            raise refuse(
                key, f"{view[key]} B does not fit a UDP datagram; use at most {MAX_DATAGRAM_BYTES} B"
            )
    if name == "flood" and view["size"] < MIN_FLOOD_BYTES:
        raise refuse(
            "size", f"a flood's header does not fit {view['size']} B; use at least {MIN_FLOOD_BYTES} B"
        )
    if name == "paced" and view["rate"] is None:
        raise refuse("rate", 'paced needs a rate; add one such as rate = "10k/s"')
    for key, only in (("engine", "socket"), ("wait", "block")):
        if name == "connect" and view[key] != only:
            raise refuse(key, f"connect cannot run with {view[key]}; use {only}")
    if view["role"] == "sender" and "auto" != view["threads"] > view["flows"]:
        raise refuse(
            "flows", f"{view['threads']} sender threads need a flow each; raise flows or lower threads"
        )
    if view["zerocopy"] == "sendfile" and view["engine"] != "socket":
        raise refuse("zerocopy", f"sendfile needs the socket engine; use true with {view['engine']}")
    if view["skip_copy"] and view["verify"]:
        raise refuse("skip_copy", "bytes that are never copied cannot be verified; drop skip_copy or verify")
    if view["multicast"] and view["family"] == ("ipv4" if ":" in view["multicast"] else "ipv6"):
        raise refuse("multicast", f"{view['multicast']} is no {view['family']} group; change it or family")
