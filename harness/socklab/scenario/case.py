"""One point of a scenario, with every setting resolved."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from socklab.scenario import host_keys, program_keys
from socklab.scenario.filled_lengths import check_filled_lengths
from socklab.scenario.keys import (
    BACKEND_KEYS,
    CASE_KEYS,
    EVERY_KEY,
    HOP_KEYS,
    LOAD_KEYS,
    PROGRAM_KEYS,
    ROLE_KEYS,
    CaseTable,
)
from socklab.scenario.resolve import Resolution, default_of, resolve, view_of, wire_values, workload_in
from socklab.scenario.table import SWITCHED_TABLES, BadKeyError, flatten
from socklab.scenario.variables import fill_text, names_in, why_unnamed, with_secrets
from socklab.secrecy import MARKER, PASSWORD, Secrets, without_names
from socklab.settings import Settings
from socklab.settings.host import HostSettings, LinkSettings, Value, is_machine_wide
from socklab.settings.programs import ProxySettings, ServerSettings
from socklab.slices import policy
from socklab.workloads import DEFAULT_LOAD, WORKLOADS

_BACKGROUND = "background."
_PROBES = [name for name, each in WORKLOADS.items() if each.is_probe]
_LOADS = [name for name, each in WORKLOADS.items() if each.one_way]
_RIVALS = (("duration", "count"), ("server.command", "server.address"), ("proxy.command", "proxy.address"))
_ALWAYS_IN_ID = ("workload", "transport", "size")
_SET_ELSEWHERE = "Set it in a [[case]] where it acts, or exclude this combination."


def read_settings(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """Settings as typed, nested or dotted, as dotted keys with canonical values."""
    return flatten(CaseTable._read_table(settings))


def displaced_by(given: Mapping[str, Any]) -> set[str]:
    """These keys, and those that answer the same question as one of them, as `count` does for `duration`."""
    return {*given, *(key for keys in _RIVALS if any(given.get(each) for each in keys) for key in keys)}


def overlay(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """`above` wins, also over the keys that it displaces."""
    if "duration" in above and "count" in above:
        raise BadKeyError("count", "duration and count both end a trial; keep one")
    gone = displaced_by(above)
    return {key: value for key, value in below.items() if key in above or key not in gone} | dict(above)


def column_of(path: str) -> str:
    """The column of a row that holds a dotted key."""
    if host_keys.is_host_key(path):
        return host_keys.host_column(path)
    found = None if program_keys.is_program_key(path) else EVERY_KEY.get(path.rpartition(".")[2])
    return path.replace(".", "_") + (found.kind.suffix if found else "")


@dataclass(frozen=True)
class Case:
    """`given` and `point` (the swept keys) hold dotted keys with canonical values. Secrets are markers."""

    given: Mapping[str, Any]
    label: str | None = None
    point: Mapping[str, Any] = field(default_factory=dict)
    reference: dict[str, Any] = field(default_factory=dict)
    baseline: str | None = None
    """The name of the case that this one is compared with."""
    secrets: Secrets = field(default_factory=Secrets, compare=False, repr=False)

    @cached_property
    def name(self) -> str:
        pairs = [f"{key}={_spelled(key, value)}" for key, value in sorted(self.point.items())]
        return " ".join([self.label, *pairs] if self.label else pairs) or self.workload

    @cached_property
    def id(self) -> str:
        """A digest of what shapes the traffic. Defaults are left out, so a new setting changes no id."""
        own = self._shape() | host_keys.host_shape(self._host_keys, self.host_roles)
        own |= program_keys.program_shape(self._program_keys)
        # The length of a request varies with its secrets.
        if self.server and self.server.protocol != "echo" and MARKER.search(json.dumps(own)):
            own = {key: value for key, value in own.items() if not key.endswith(".size")}
        shape = json.dumps([own, self.background and self.background._shape()], sort_keys=True)
        return hashlib.sha256(without_names(shape).encode()).hexdigest()[:12]

    @property
    def workload(self) -> str:
        return workload_in(self.given).name

    @property
    def roles(self) -> tuple[str, ...]:
        return workload_in(self.given).roles

    @property
    def host_roles(self) -> tuple[str, ...]:
        """The roles that have a host. A proxy that socklab starts is one, and takes the top level's keys."""
        return (*self.roles, "proxy") if self.proxy and self.proxy.command else self.roles

    @cached_property
    def server(self) -> ServerSettings | None:
        return program_keys.server_settings(self._program_keys)

    @cached_property
    def proxy(self) -> ProxySettings | None:
        return program_keys.proxy_settings(self._program_keys)

    @property
    def request(self) -> str:
        """What is sent to an HTTP or a Redis server, or else empty. It has the secrets, so never show it."""
        if not self.server:
            return ""
        keep_alive = workload_in(self.given).keeps_connections
        return program_keys.request_text(*self._with_secrets(self.server), keep_alive=keep_alive)

    @property
    def on_connect(self) -> list[str]:
        """What each connection sends before its first `request`."""
        if not self.server:
            return []
        server, values = self._with_secrets(self.server)
        if self.secrets and not self._hands_out_password:
            server.on_connect = [text for text in server.on_connect if PASSWORD not in names_in(text)]
        return program_keys.on_connect_texts(server, values)

    @property
    def _hands_out_password(self) -> bool:
        """It does not if `--set` has put a running server in the place of the one that would get it."""
        texts = [each.command for each in (self.server, self.proxy) if each]
        for asked in map(self.host_settings, self.host_roles):
            texts += [asked.setup, *map(str, asked.env.values()), *map(str, asked.vars.values())]
        return PASSWORD in names_in(*texts) or PASSWORD in self.host_settings("sender").vars

    def _with_secrets(self, server: ServerSettings) -> tuple[ServerSettings, Mapping[str, Value]]:
        values = with_secrets(self.host_settings("sender").vars, self.secrets)
        return program_keys.as_typed(server, self.secrets), values

    def for_trial(self) -> "Case":
        """The case with a `{password}` of its own."""
        secrets = self.secrets.for_trial()
        return self if secrets is self.secrets else dataclasses.replace(self, secrets=secrets)

    @property
    def repetitions(self) -> int:
        return int(self._resolution.views[None]["repetitions"])

    @property
    def is_baseline(self) -> bool:
        return self.baseline == self.name

    @property
    def swept(self) -> dict[str, Any]:
        """The swept settings, by the names and values of their columns."""
        columns = self.columns()
        return {column_of(path): columns.get(column_of(path)) for path in sorted(self.point)}

    @cached_property
    def idle(self) -> dict[str, str]:
        """The given keys that cannot act on this case, each with the reason."""
        idle = self._resolution.idle | dict(host_keys.idle_host_keys(self._host_keys, self.roles))
        idle |= dict(program_keys.idle_program_keys(self._program_keys))
        if self.server and "receiver.threads" in self.given:
            idle["receiver.threads"] = "a server chooses its own threads; limit its CPUs with receiver.cpus"
        if self.background:
            inherited = self._inherited()
            idle |= {_BACKGROUND + k: why for k, why in self.background.idle.items() if k not in inherited}
        elif self.given.get("background") is not False:
            why = f"a background runs only beside {' or '.join(_PROBES)}"
            idle |= {path: why for path in self.given if path.startswith(_BACKGROUND)}
        return idle

    @property
    def warnings(self) -> list[dict[str, str]]:
        """Beyond the `idle` keys, these cover some for which a scenario is never refused."""
        unapplied = dict(self._unused_host_keys()) | dict(self._swept_in_vain())
        unapplied |= {path: (why, _SET_ELSEWHERE) for path, why in self.idle.items()}
        return [
            {
                "code": "setting_not_applied",
                "cause": f"{path} = {_spelled(path, self.given[path])} was not applied to this case: {why}",
                "remedy": remedy,
            }
            for path, (why, remedy) in unapplied.items()
        ]

    def _is_switched_off(self, path: str) -> bool:
        table, dot, _ = path.partition(".")
        return bool(dot) and table in SWITCHED_TABLES and self.given.get(table) is False

    def _swept_in_vain(self) -> Iterator[tuple[str, tuple[str, str]]]:
        """A table's fixed keys are what its switch is meant to set aside, but a swept one repeats a case."""
        for path in self.point:
            if self._is_switched_off(path) and path in self.given and self.given[path] != self.default(path):
                yield path, (f"it acts only with {path.partition('.')[0]} = true", _SET_ELSEWHERE)

    def _unused_host_keys(self) -> Iterator[tuple[str, tuple[str, str]]]:
        """Those that every role overrides, and variables that nothing names."""
        set_aside = names_in(*(value for path, value in self.given.items() if self._is_switched_off(path)))
        for path in self._host_keys:
            roles = host_keys.takers(path, self._host_keys, self.host_roles)
            if not roles:
                yield path, ("every role that it would reach has its own value", _SET_ELSEWHERE)
            elif name := host_keys.variable_of(path):
                named = names_in(*(text for role in roles for text in self._texts_with_variables(role)))
                if name not in named and (path in self.point or name not in set_aside):
                    defined = {each for role in roles for each in self.host_settings(role).vars}
                    yield path, why_unnamed(name, named - defined)

    def _texts_with_variables(self, role: str) -> list[object]:
        """Every value that a role's `vars` are put into."""
        asked = self.host_settings(role)
        texts: list[object] = [asked.setup, asked.teardown, *asked.env.values()]
        if role == "proxy":
            return [*texts, self.proxy and self.proxy.command]
        if self.server and role == "sender":
            texts += [self.server.request, self.server.body, *self.server.headers.values()]
            texts += self.server.on_connect
        if self.server and role == "receiver":
            texts.append(self.server.command)
        return [*texts, view_of(self._agent_keys, role)["preload"]]

    @cached_property
    def background(self) -> "Case | None":
        """The load beside the probe. Beside a probe that ends by `count`, it lasts until it is stopped."""
        own = self._background_settings()
        if not own and self.given.get("background") is True:
            raise BadKeyError("background", "is on, but has no settings; add a [background] table")
        if not own or self.given.get("background") is False or self.workload not in _PROBES:
            return None
        case = Case({"workload": DEFAULT_LOAD} | self._inherited() | own, secrets=self.secrets)
        if case.workload not in _LOADS:
            raise BadKeyError(
                "background.workload",
                f"{case.workload} cannot be a background load; use {' or '.join(_LOADS)}",
            )
        try:
            case.check()
        except BadKeyError as problem:
            raise BadKeyError("background", problem) from None
        return case

    def check(self) -> None:
        """Raises InputError if the settings cannot run together."""
        if self.has_host_keys or self.secrets:
            hosts = {role: self.host_settings(role) for role in self.host_roles}
            check_filled_lengths(hosts, self.server, self.proxy, self.secrets)
        _ = self.idle, self.on_connect
        if self.has_host_keys:
            self._check_host_keys()
        if self.server or self.proxy:
            program_keys.check_programs(self._resolution.views["sender"], self.server, self.proxy)
        if policy.asks_for_slices(self) and (why := policy.why_unbroken(self)):
            raise BadKeyError("slice", f'{self.value("slice")} is too short: {why}; use "auto" or false')

    def _check_host_keys(self) -> None:
        if self.link and any(each and each.address for each in (self.server, self.proxy)):
            raise BadKeyError("link", "nothing that is running already can be reached from it; use a command")
        for role in self.roles:
            asked, settings = self.host_settings(role), self.settings(role)
            if settings.preload and "LD_PRELOAD" in asked.env:
                raise BadKeyError("env.LD_PRELOAD", "preload sets this variable too; keep one")
            if not self.link:
                continue
            if role == "sender" and (settings.transport not in ("tcp", "udp") or settings.fast_path):
                path = "the fast path" if settings.fast_path else settings.transport
                raise BadKeyError("link", f"{path} would not use it; choose plain tcp or udp")
            if (asked.mtu or 0) > host_keys.MOST_LINK_MTU:
                raise BadKeyError(
                    "mtu", f"is too large for a private link; use at most {host_keys.MOST_LINK_MTU}"
                )

    @property
    def has_host_keys(self) -> bool:
        return bool(self._host_keys)

    def host_settings(self, role: str) -> HostSettings:
        return host_keys.host_settings(self._host_keys, role)

    def host_changes(self, role: str) -> dict[str, Value]:
        """The settings that a role changes on a real host, and not just inside a private link."""
        changes = self.host_settings(role).changes if self.has_host_keys else {}
        return {key: value for key, value in changes.items() if not self.link or is_machine_wide(key)}

    @property
    def runs_commands(self) -> bool:
        asked = map(self.host_settings, self.host_roles if self.has_host_keys else ())
        return any(each.setup or each.teardown for each in asked)

    @cached_property
    def link(self) -> LinkSettings | None:
        return host_keys.link_settings(self._host_keys)

    @property
    def emulates_link(self) -> bool:
        return host_keys.is_emulated(self._host_keys)

    def view(self, role: str | None = None) -> Mapping[str, Any]:
        return self._resolution.views[role]

    def resolved(self, role: str) -> dict[str, Any]:
        """Every setting of a role, by the names and in the units of `Settings`."""
        return wire_values(self._resolution.views[role])

    def settings(self, role: str) -> Settings:
        """A new copy for one trial. `threads` and `flows` are 0 until they are fitted to a host."""
        if role == "proxy":
            return self._proxy_settings()
        values = self.resolved(role)
        if self.server:
            values |= {"protocol": self.server.protocol, "request": self.request}
            values |= {"on_connect": self.on_connect, **self.server.expected_statuses}
            values["response_size"] = values["response_size"] or 0
        values |= {key: 0 for key in ("threads", "flows") if values[key] == "auto"}
        values |= {
            f"auto_{key}": key not in self.given for key in ("warmup", "timeout", "drain", "stall_timeout")
        }
        return Settings(**values, auto_duration=not self.given.keys() & {"duration", "count"})

    def _proxy_settings(self) -> Settings:
        """The hop's settings, and none of those with which an agent would be tuned."""
        assert self.proxy
        plain = Case({}).resolved("receiver")
        own = {column_of(key): plain[column_of(key)] for key in ROLE_KEYS}
        own |= {"cpus": self.proxy.cpus or self.value("cpus"), "port": self.proxy.port}
        return dataclasses.replace(self.settings("receiver"), **own)

    def columns(self) -> dict[str, Any]:
        """The case's part of a result row."""
        return dict(self._columns)

    def value(self, path: str) -> Any:
        """The canonical value of a dotted key, given or not."""
        return self.given[path] if path in self.given else self.default(path)

    def default(self, path: str) -> Any:
        """What a dotted key would be if it were not given. Works on a case that cannot run, too."""
        if host_keys.is_host_key(path):
            return host_keys.host_default(path, self._host_keys)
        if program_keys.is_program_key(path):
            return program_keys.program_default(path, self._program_keys)
        own = self._background_settings()
        if path == "background":
            return bool(own)
        if path.startswith(_BACKGROUND):
            return Case({"workload": DEFAULT_LOAD} | own).default(path.removeprefix(_BACKGROUND))
        owner, _, key = path.rpartition(".")
        rest = {k: v for k, v in self._agent_keys.items() if k != path}
        return view_of(rest, owner or None)[key]

    def replace(self, **settings: Any) -> "Case":
        """The case under the same name with other settings, written as in a scenario."""
        case = dataclasses.replace(self, given=overlay(self.given, read_settings(settings)))
        case.check()
        return case

    def at(self, **settings: Any) -> "Case":
        """As `replace`, for settings that are swept and so become part of the name."""
        return dataclasses.replace(self.replace(**settings), point={**self.point, **read_settings(settings)})

    @cached_property
    def _host_keys(self) -> dict[str, Any]:
        return {path: value for path, value in self.given.items() if host_keys.is_host_key(path)}

    @cached_property
    def _program_keys(self) -> dict[str, Any]:
        return {path: value for path, value in self.given.items() if program_keys.is_program_key(path)}

    @cached_property
    def _agent_keys(self) -> dict[str, Any]:
        own = (path for path in self.given if path.partition(".")[0] not in ("background", *PROGRAM_KEYS))
        return {path: self.given[path] for path in own if path not in self._host_keys}

    @cached_property
    def _resolution(self) -> Resolution:
        resolution = resolve(self._agent_keys, self.server)
        size = len(self.request.encode())
        for view in resolution.views.values() if size else ():
            view |= {"size": size, "response_size": None}
        for role, view in resolution.views.items() if self.has_host_keys else ():
            view["preload"] = view["preload"] and fill_text(
                view["preload"], self.host_settings(role or "").vars
            )
        return resolution

    @cached_property
    def _columns(self) -> dict[str, Any]:
        columns = {"case": self.name, "case_id": self.id} | self._setting_columns(CASE_KEYS)
        columns["background"] = self.background and self.background.workload
        if self.background:
            own = self.background._setting_columns(LOAD_KEYS)
            columns |= {f"background_{key}": value for key, value in own.items()}
        return (
            columns
            | host_keys.host_columns(self._host_keys)
            | program_keys.program_columns(self._program_keys)
        )

    def _setting_columns(self, keys: Mapping[str, object]) -> dict[str, Any]:
        shared = wire_values(self._resolution.views[None])
        columns = {column_of(key): shared[column_of(key)] for key in keys}
        for role in self.roles:
            own = [key for key in ROLE_KEYS if f"{role}.{key}" in self.given]
            values = self.resolved(role)
            for key in [*own, *HOP_KEYS, *BACKEND_KEYS] if role == "backend" else own:
                columns[column_of(f"{role}.{key}")] = values[column_of(key)]
        return columns

    def _background_settings(self) -> dict[str, Any]:
        return {k.removeprefix(_BACKGROUND): v for k, v in self.given.items() if k.startswith(_BACKGROUND)}

    def _inherited(self) -> dict[str, Any]:
        view = self._resolution.views[None]
        timing = {
            key: view[key] for key in ("warmup", "stall_timeout", "drain", "family") if key in self.given
        }
        own = self._background_settings()
        return {k: v for k, v in timing.items() if k not in own} | {"duration": view["duration"] or "86400s"}

    def _shape(self) -> dict[str, Any]:
        shape = {}
        for role in self.roles:
            view, values = self._resolution.views[role], self.resolved(role)
            for key, found in EVERY_KEY.items():
                default = default_of(key, self._resolution.views["sender"] if key == "flows" else view)
                if key in _ALWAYS_IN_ID or (found.shapes and view[key] != default):
                    shape[f"{role}.{key}"] = values[column_of(key)]
        return shape


def _spelled(path: str, value: object) -> str:
    value = host_keys.with_unit(path, value)
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, str) and not (value and value.isprintable() and value == value.strip()):
        return json.dumps(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
