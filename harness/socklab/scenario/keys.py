"""The one table of the keys that a case can set.

A row of `KEYS` says what values a dotted key takes, its default, where it acts, the permission that it needs,
its column and whether it shapes the `case_id`. Other code asks the row, and never takes a key apart.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from socklab.scenario.build_table import BUILD
from socklab.scenario.client_table import CLIENT
from socklab.scenario.link_table import LINK
from socklab.scenario.program_tables import PROXY, SERVER
from socklab.scenario.section import OptionalTable, Section
from socklab.scenario.tls_table import TLS
from socklab.settings import ROLES, agents, kinds
from socklab.settings.declaration import Setting, declared
from socklab.settings.flows import FlowSettings
from socklab.settings.host_and_link import HostSettings
from socklab.settings.needs import NOTHING
from socklab.settings.scopes import EVERYWHERE, Scope, workload_is
from socklab.workloads import DEFAULT_WORKLOAD, WORKLOADS

OPTIONAL_TABLES: tuple[OptionalTable[Any], ...] = (LINK, SERVER, PROXY, CLIENT, TLS, BUILD)


class Key(NamedTuple):
    section: Section
    owner: str
    """The table that it stands in: "", a role, or one such as "link" or "background.sender"."""
    name: str
    """Empty for the switch of a table, as in `link = false`."""
    setting: Setting

    @property
    def path(self) -> str:
        return f"{self.owner}.{self.name}".strip(".")

    @property
    def table(self) -> str:
        """The table whose switch turns it off, "flow" for a key of a flow, or ""."""
        head = self.owner.partition(".")[0]
        return head if head in (*SWITCHED_TABLES, "flow") else ""

    def entry(self, path: str) -> str:
        """The name of the user's choice that follows the key in `path`, as in `env.HOME`, or ""."""
        return path[len(self.path) + 1 :]


def _scope_in_workloads(key: str, setting: Setting) -> Scope:
    """Where a key of the agents acts, from its own declaration and from those of the workloads."""
    if not setting.by_workload:
        scope = setting.scope
        for name, workload in WORKLOADS.items():
            if key in workload.conditions:
                scope &= _only(name, workload.conditions[key])
        return scope
    takers: dict[Scope, list[str]] = {}
    for name, workload in WORKLOADS.items():
        if key in workload.settings:
            takers.setdefault(workload.conditions.get(key, EVERYWHERE), []).append(name)
    scopes = [workload_is(*names) & condition & setting.scope for condition, names in takers.items()]
    return functools.reduce(operator.or_, [*scopes, *filter(None, [setting.also])])


def _only(name: str, condition: Scope) -> Scope:
    return Scope(
        f"and in {name} only {condition.text}", lambda view: view["workload"] != name or condition.holds(view)
    )


def _of_agents(values: type) -> Mapping[str, Setting]:
    return {
        key: dataclasses.replace(setting, scope=_scope_in_workloads(key, setting))
        for key, setting in declared(values).items()
    }


_WORKLOAD = Setting(
    "The pattern of traffic",
    kinds.choice(*WORKLOADS, aliases={a: name for name, each in WORKLOADS.items() for a in each.aliases}),
    DEFAULT_WORKLOAD,
    needs=NOTHING,
)
_SWITCH = Setting("Whether the table is used", kinds.TRUTH, True, needs=NOTHING)

HOSTS = Section(
    "Hosts",
    "At the top level these apply to the host of every role, and under a role to its host. "
    "[tuning.md](tuning.md) explains them.",
    declared(HostSettings),
    ("", *ROLES),
)
CONNECTION = Section(
    "Connection",
    "A `[background]` and a `[[flow]]` take these too, and so does `[backend]`, for its own hop.",
    _of_agents(agents.HopSettings),
    ("", "backend", "background", "flow"),
)
PER_ROLE = Section(
    "Roles",
    "At the top level these apply to every role, and in `[sender]`, `[receiver]` or `[backend]` to one.",
    _of_agents(agents.RoleSettings),
    (
        "",
        *ROLES,
        "background",
        "background.sender",
        "background.receiver",
        "flow",
        "flow.sender",
        "flow.receiver",
    ),
)
TRAFFIC = Section(
    "Traffic",
    "A `[background]` and a `[[flow]]` take these too.",
    {"workload": _WORKLOAD, **_of_agents(agents.TrafficSettings)},
    ("", "background", "flow"),
)
MEASUREMENT = Section("Time and measurement", "", _of_agents(agents.MeasurementSettings), ("",))
BACKEND = Section("Only in `[backend]`", "", _of_agents(agents.BackendSettings), ("backend",))
_BACKGROUND = Section("`[background]`", "", {}, ("background",))
FLOW = Section(
    "Only in a `[[flow]]`", "[flows.md](flows.md) explains them.", declared(FlowSettings), ("flow",)
)

AGENT_SECTIONS = (CONNECTION, PER_ROLE, TRAFFIC, MEASUREMENT, BACKEND)
SECTIONS: tuple[Section, ...] = (HOSTS, *AGENT_SECTIONS, _BACKGROUND, FLOW, *OPTIONAL_TABLES)
SWITCHED_TABLES = ("background", *(table.name for table in OPTIONAL_TABLES))
"""Each may be given as `true` or `false` too."""


def _rows() -> Iterator[Key]:
    for section in SECTIONS:
        for owner in section.owners:
            yield from (Key(section, owner, name, setting) for name, setting in section.settings.items())
        if section.owners[0] in SWITCHED_TABLES:
            yield Key(section, section.owners[0], "", _SWITCH)


KEYS = {key.path: key for key in _rows()}
AGENT_KEYS = {name: setting for section in AGENT_SECTIONS for name, setting in section.settings.items()}
"""The declarations of all that an agent is told, by their bare names."""
NAMED_TABLES = tuple(dict.fromkeys(key.name for key in KEYS.values() if key.setting.kind.named))
"""Tables whose keys are names of the user's choice, which keep their case and their dots."""


@functools.lru_cache(4096)
def key_at(path: str) -> Key:
    """The row of a dotted key, which may go on with a name of the user's choice. Raises KeyError."""
    if path in KEYS:
        return KEYS[path]
    if path.startswith("flow."):  # the flow's name comes next
        name, _, rest = path.removeprefix("flow.").partition(".")
        key = KEYS[f"flow.{rest}"]
        return key._replace(owner=key.owner.replace("flow", f"flow.{name}"))
    for key in KEYS.values():
        if key.setting.kind.named and path.startswith(f"{key.path}."):
            return key
    raise KeyError(path)


def column_of(path: str) -> str:
    """The column of a row that holds a dotted key."""
    return path.replace(".", "_") + key_at(path).setting.kind.suffix


def spelled_in_names(path: str, value: Any) -> str:
    """A key's value as the name of a case, or a warning, gives it."""
    return key_at(path).setting.kind.spell(value)
