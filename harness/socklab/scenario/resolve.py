"""From the keys that were given for a case to every setting of each of its agents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.keys import AGENT_KEYS, BACKEND, PER_ROLE
from socklab.scenario.section import OptionalTable
from socklab.settings import ROLES
from socklab.settings.declaration import Derived
from socklab.settings.quantities import parse_rate
from socklab.settings.scopes import View, workload_is
from socklab.workloads import DEFAULT_WORKLOAD, EVERY_WORKLOAD, WORKLOADS, Workload

MAX_DATAGRAM_BYTES = 65507

_FIXED = {key: found.default for key, found in AGENT_KEYS.items() if not isinstance(found.default, Derived)}
_DERIVED = [key for key in AGENT_KEYS if key not in _FIXED]
_SHARED_WITH_BACKEND = AGENT_KEYS.keys() - {"port", *BACKEND.settings}
_HAS_BACKEND = workload_is(*(name for name, each in WORKLOADS.items() if "backend" in each.roles))


@dataclass(frozen=True)
class Resolution:
    """`views` has each role's settings, and under None those for no role in particular."""

    views: dict[str | None, dict[str, Any]]
    idle: dict[str, str]
    """The given keys that act on no role, each with the reason. They have been left out."""


def workload_in(given: Mapping[str, Any]) -> Workload:
    return EVERY_WORKLOAD[given.get("workload", DEFAULT_WORKLOAD)]


def default_of(key: str, view: View) -> Any:
    default = workload_in(view).defaults.get(key, AGENT_KEYS[key].default)
    return default.value(view) if isinstance(default, Derived) else default


def resolve(given: Mapping[str, Any], tables: Mapping[OptionalTable[Any], Any]) -> Resolution:
    """`tables` are those that are on. Raises BadKeyError for a combination that cannot run."""
    roles = workload_in(given).roles
    asked = {role: view_of(given, role) for role in roles}
    acting: dict[str, list[str]] = {}
    idle = {}
    for path, value in given.items():
        owner, _, key = path.rpartition(".")
        takers = [role for role in roles if _source(given, role, key) == path]
        scope = _HAS_BACKEND if owner == "backend" and not takers else AGENT_KEYS[key].scope
        acting[path] = [role for role in takers if scope.holds(asked[role])]
        why = f"it acts only {scope.text}"
        for table, values in tables.items():
            if (left := table.roles_left(values, key, acting[path])) != acting[path]:
                acting[path], why = left, f"it does not act on {table.described(values)}"
        if not takers and not owner:
            idle[path] = "every role that it would reach has its own value"
        elif not acting[path] and not (takers and value == default_of(key, asked[takers[0]])):
            idle[path] = why
    kept = {path: value for path, value in given.items() if acting[path]}
    views: dict[str | None, dict[str, Any]] = {None: view_of(kept, None)}
    for role in ROLES:
        views[role] = view_of(kept, role)
        for key in PER_ROLE.settings.keys() & kept.keys():
            if _source(kept, role, key) == key and role not in acting[key]:
                views[role][key] = default_of(key, views[role])
    for view in views.values():
        view["flows"] = kept.get("flows", views["sender"]["threads"])
    for role in roles:
        _check(views[role], given)
    return Resolution(views, idle)


def wire_values(view: View) -> dict[str, Any]:
    """A view as agents and rows get it: times in nanoseconds, and the rate in messages a second."""
    values = {found.field(key): found.resolve(view[key]) for key, found in AGENT_KEYS.items()}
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
    view = {**_FIXED, **workload_in(given).defaults, "role": role}
    for path, value in given.items():
        key = path.rpartition(".")[2]
        if _source(given, role, key) == path or key in BACKEND.settings:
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

    workload, transport = workload_in(view), view["transport"]
    if transport not in workload.transports:
        usable = " or ".join(workload.transports)
        raise refuse("transport", f"{workload.name} cannot run over {transport}; use {usable}")
    for key in ("size", "response_size"):
        if transport == "udp" and view[key] > MAX_DATAGRAM_BYTES:
            raise refuse(
                key, f"{view[key]} B does not fit a UDP datagram; use at most {MAX_DATAGRAM_BYTES} B"
            )
    for key, cause in workload.refusals(view):
        raise refuse(key, cause)
    if view["role"] == "sender" and "auto" != view["threads"] > view["flows"]:
        raise refuse(
            "flows", f"{view['threads']} sender threads need a flow each; raise flows or lower threads"
        )
    if view["zerocopy"] in ("sendfile", "splice") and view["engine"] != "socket":
        raise refuse(
            "zerocopy", f"{view['zerocopy']} needs the socket engine; use true with {view['engine']}"
        )
    if view["skip_copy"] and view["verify"]:
        raise refuse("skip_copy", "bytes that are never copied cannot be verified; drop skip_copy or verify")
    if view["multicast"] and view["family"] == ("ipv4" if ":" in view["multicast"] else "ipv6"):
        raise refuse(
            "multicast", f"{view['multicast']} is not an {view['family']} group; change it or family"
        )
