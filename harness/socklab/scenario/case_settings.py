"""The value of every key in one case, from the keys that were given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from socklab.errors import BadKeyError
from socklab.scenario.build_table import BUILD
from socklab.scenario.client_table import CLIENT
from socklab.scenario.flows import DEFAULTS, Flow, FlowKeys, keys_of_flows, timing_of
from socklab.scenario.keys import AGENT_SECTIONS, FLOW, HOSTS, KEYS, OPTIONAL_TABLES, Key, key_at
from socklab.scenario.link_table import LINK
from socklab.scenario.program_tables import PROXY, SERVER
from socklab.scenario.request_texts import Requests, first_requests, measured_requests
from socklab.scenario.resolve import Resolution, resolve, view_of, wire_values, workload_in
from socklab.scenario.section import Given, OptionalTable, Section, Values
from socklab.scenario.tls_table import TLS
from socklab.scenario.variables import fill_text, names_in
from socklab.secrecy import Secrets
from socklab.settings.builds import CHECKOUT, BuildSettings
from socklab.settings.client import ClientSettings
from socklab.settings.declaration import entries
from socklab.settings.host_and_link import HostSettings
from socklab.settings.link import LinkSettings
from socklab.settings.programs import ProxySettings, ServerSettings
from socklab.settings.scopes import View
from socklab.settings.tls import TlsSettings
from socklab.workloads import CLIENT_WORKLOAD, DEFAULT_LOAD, WORKLOADS

BACKGROUND = "background."
PROBES = [name for name, each in WORKLOADS.items() if each.is_probe]
_LOADS = [name for name, each in WORKLOADS.items() if each.one_way]


class Assignment(NamedTuple):
    """A key's value, and the role that acts on it."""

    role: str
    key: Key
    value: Any


@dataclass(frozen=True)
class CaseSettings:
    """`given` holds dotted keys with canonical values. Secrets are markers.

    Values are worked out on first use, and raise BadKeyError then if they contradict each other.
    """

    given: Given
    secrets: Secrets = field(default_factory=Secrets, compare=False, repr=False, kw_only=True)

    # Any key

    def value(self, path: str) -> Any:
        """The canonical value of a dotted key, given or not."""
        return self.given[path] if path in self.given else self.default(path)

    def default(self, path: str) -> Any:
        """What a dotted key would be if it were not given. Works on a case that cannot run, too."""
        key = key_at(path)
        if not key.name:
            return any(each.startswith(f"{path}.") for each in self.given)
        if key.table == "background":
            load = CaseSettings({"workload": DEFAULT_LOAD} | self._background_keys)
            return load.default(path.removeprefix(BACKGROUND))
        if key.section is FLOW:
            return key.setting.default
        if key.table == "flow":
            keys = next((each for each in self.declared_flows if path.startswith(each.prefix)), None)
            bare = path.split(".", 2)[2]
            return CaseSettings(DEFAULTS | keys.inherited).value(bare) if keys else key.setting.default
        if self.declared_flows and path in DEFAULTS:
            return DEFAULTS[path]
        if key.section in AGENT_SECTIONS:
            rest = {each: value for each, value in self.agent_keys.items() if each != path}
            return view_of(rest, key.owner or None)[key.name]
        if key.section is HOSTS and key.owner:
            return self.value(path.removeprefix(f"{key.owner}."))
        return key.setting.default

    def given_in(self, section: Section) -> dict[str, Any]:
        return {path: value for path, value in self.given.items() if key_at(path).section is section}

    def asked(self, section: Section, *owners: str) -> dict[str, Any]:
        """A section's canonical values by their bare names. A later owner wins, name by name."""
        values = {name: setting.default for name, setting in section.settings.items()}
        given = self.given_in(section)
        for owner in owners or section.owners:
            for path, value in given.items():
                key = key_at(path)
                if key.owner == owner and key.name:
                    entry = key.entry(path)
                    values[key.name] = {**(values[key.name] or {}), entry: value} if entry else value
        return values

    def assignments(self) -> Iterator[Assignment]:
        """Every value of the hosts, and of the tables that are on."""
        for role in self.host_roles if self.has_host_keys else ():
            values = self.host_settings(role)
            for name, setting in HOSTS.settings.items():
                yield Assignment(role, KEYS[name], getattr(values, setting.field(name)))
        for table, values in self.tables.items():
            for name, setting in table.settings.items():
                key = KEYS[f"{table.name}.{name}"]
                yield Assignment(setting.role, key, table.field_of(values, name))

    # The agents

    @property
    def workload(self) -> str:
        return workload_in(self.agent_keys).name

    @property
    def roles(self) -> tuple[str, ...]:
        return workload_in(self.agent_keys).roles

    @cached_property
    def agent_keys(self) -> dict[str, Any]:
        """The given keys that are for the case's own agents. A [client] is a workload of its own.

        With flows, they are those of the first that has the top level's workload, or else of the first.
        """
        if flows := [each for each in self.declared_flows if each.values["enabled"]]:
            workload = self.value("workload")
            return next(
                (each for each in flows if each.agent_keys["workload"] == workload), flows[0]
            ).agent_keys
        own = (path for path in self.given if key_at(path).section in AGENT_SECTIONS)
        keys = {path: self.given[path] for path in own if not key_at(path).table}
        return keys | {"workload": CLIENT_WORKLOAD} if self.has_client else keys

    def view(self, role: str | None = None) -> View:
        """Every setting of a role in its canonical spelling. Without a role, those that all share."""
        return self.resolution.views[role]

    def resolved(self, role: str | None) -> dict[str, Any]:
        """Every setting of a role, by the names and in the units of `Settings`."""
        if role not in self._resolved:
            self._resolved[role] = wire_values(self.view(role))
        return dict(self._resolved[role])

    @cached_property
    def _resolved(self) -> dict[str | None, dict[str, Any]]:
        """A pattern asks for each of thousands of edges."""
        return {}

    @cached_property
    def resolution(self) -> Resolution:
        resolution = resolve(self.agent_keys, self.tables)
        size = self.requests.mean_size if self.requests else 0
        for role, view in resolution.views.items():
            if size:
                view |= {"size": size, "response_size": None}
            if view["preload"]:
                view["preload"] = fill_text(view["preload"], self.host_settings(role or "").vars)
        return resolution

    # The hosts

    @property
    def host_roles(self) -> tuple[str, ...]:
        """The roles that have a host. A proxy that socklab starts is one, and takes the top level's keys."""
        return (*self.roles, "proxy") if self.proxy and self.proxy.command else self.roles

    @cached_property
    def has_host_keys(self) -> bool:
        """Whether it says anything about its hosts or its link."""
        return any(key_at(path).section in (HOSTS, LINK) for path in self.given)

    def host_settings(self, role: str) -> HostSettings:
        return HostSettings(**_fields(HOSTS, self.asked(HOSTS, "", role)))

    # The optional tables

    @property
    def tables(self) -> Mapping[OptionalTable[Any], Any]:
        """Those that are on, with their values."""
        return {table: self._built[table.name] for table in OPTIONAL_TABLES if table.name in self._built}

    def table(self, table: OptionalTable[Values]) -> Values | None:
        """None if it is off."""
        return self._built.get(table.name)

    @cached_property
    def _built(self) -> dict[str, Any]:
        built = {}
        for table in (table for table in OPTIONAL_TABLES if self.value(table.name)):
            asked = self.asked(table)
            if not table.keeps_idle_keys:
                asked |= {
                    k: each.default for k, each in table.settings.items() if not each.scope.holds(asked)
                }
            built[table.name] = table.build(_fields(table, asked), self)
        return built

    @property
    def link(self) -> LinkSettings | None:
        return self.table(LINK)

    @property
    def server(self) -> ServerSettings | None:
        return self.table(SERVER)

    @property
    def proxy(self) -> ProxySettings | None:
        return self.table(PROXY)

    @property
    def tls(self) -> TlsSettings | None:
        return self.table(TLS)

    @property
    def client(self) -> ClientSettings | None:
        return self.table(CLIENT)

    @property
    def build(self) -> BuildSettings | None:
        return self.table(BUILD)

    def uses_of_checkout(self, role: str) -> list[str]:
        """The role's commands, variables and library that name `{checkout}`."""
        texts = [self.view(role)["preload"]] if role in self.roles else []
        for own, key, value in self.assignments():
            if own == role and key.setting.filled == "command":
                texts += [text for _, text in entries(key.path, value)]
        variables = self.host_settings(role).vars
        filled = (fill_text(text, variables) for text in texts if isinstance(text, str))
        return [text for text in filled if CHECKOUT in names_in(text)]

    @cached_property
    def uses_build(self) -> bool:
        return bool(self.build) and any(map(self.uses_of_checkout, self.host_roles))

    @cached_property
    def has_client(self) -> bool:
        """Works on a case that cannot run, too."""
        return bool(self.value(CLIENT.name))

    @cached_property
    def requests(self) -> Requests | None:
        """What is sent to a server, unless it echoes. It has the secrets, so never show it."""
        keep_alive = workload_in(self.given).keeps_connections
        return measured_requests(self.server, self, keep_alive=keep_alive) if self.server else None

    @property
    def on_connect(self) -> list[str]:
        """What each connection sends before its first `request`."""
        return first_requests(self.server, self) if self.server else []

    # The flows

    @cached_property
    def declared_flows(self) -> list[FlowKeys]:
        return keys_of_flows(self.given)

    @cached_property
    def flows(self) -> list[Flow[Self]]:
        """Those that take part."""
        flows = []
        for keys in (each for each in self.declared_flows if each.values["enabled"]):
            around = {
                path: value
                for path, value in self.given.items()
                if key_at(path).section not in AGENT_SECTIONS
                and key_at(path).table not in ("flow", "background")
            }
            case = type(self)(around | keys.agent_keys | timing_of(keys), secrets=self.secrets)
            values = keys.values | {"stop": keys.values["stop"] or keys.agent_keys["duration"]}
            flows.append(Flow(**_fields(FLOW, values), keys=keys, case=case))
        return flows

    # The background

    @cached_property
    def background(self) -> Self | None:
        """The load beside the probe. Beside a probe that ends by `count`, it lasts until it is stopped."""
        own = self._background_keys
        if not own and self.given.get("background") is True:
            raise BadKeyError("background", "is on, but has no settings; add a [background] table")
        if self.declared_flows or not self.value("background") or self.workload not in PROBES:
            return None
        shared = self.view()
        timing = {
            key: shared[key] for key in ("warmup", "stall_timeout", "drain", "family") if key in self.given
        }
        timing["duration"] = shared["duration"] or "86400s"
        load = type(self)({"workload": DEFAULT_LOAD} | timing | own, secrets=self.secrets)
        if load.workload not in _LOADS:
            raise BadKeyError(
                "background.workload",
                f"{load.workload} cannot be a background load; use {' or '.join(_LOADS)}",
            )
        return load

    @property
    def _background_keys(self) -> dict[str, Any]:
        return {k.removeprefix(BACKGROUND): v for k, v in self.given.items() if k.startswith(BACKGROUND)}


def _fields(section: Section, asked: Mapping[str, Any]) -> dict[str, Any]:
    return {each.field(name): each.resolve(asked[name]) for name, each in section.settings.items()}
