"""The keys that a case can set: the tables that hold them, and where each acts."""

import functools
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import create_model

from socklab.scenario.table import Table, field_for
from socklab.settings import host, kinds, programs, values
from socklab.settings.declaration import Setting, declared
from socklab.settings.needs import NOTHING
from socklab.settings.scopes import EVERYWHERE, Scope, workload_is
from socklab.workloads import DEFAULT_WORKLOAD, WORKLOADS

Canonical = bool | int | float | str | list[int] | list[int | str]
"""A setting's value in the one spelling that a scenario keeps."""

_WORKLOAD = Setting(
    "The pattern of traffic",
    kinds.choice(*WORKLOADS, aliases={a: name for name, each in WORKLOADS.items() for a in each.aliases}),
    DEFAULT_WORKLOAD,
    needs=NOTHING,
)

ROLE_KEYS = declared(values.RoleSettings)
HOP_KEYS = declared(values.HopSettings)
BACKEND_KEYS = declared(values.BackendSettings)
TRAFFIC_KEYS = {"workload": _WORKLOAD} | declared(values.TrafficSettings)
MEASUREMENT_KEYS = declared(values.MeasurementSettings)
BACKGROUND_KEYS = {
    "enabled": Setting(
        "Whether it runs. `background = false` is short for this", kinds.TRUTH, True, needs=NOTHING
    )
}
HOST_KEYS = declared(host.HostSettings)
LINK_KEYS = declared(host.LinkSettings)
PROGRAM_KEYS = {"server": declared(programs.ServerSettings), "proxy": declared(programs.ProxySettings)}

LOAD_KEYS = HOP_KEYS | ROLE_KEYS | TRAFFIC_KEYS
"""What a [background] can set."""
CASE_KEYS = LOAD_KEYS | MEASUREMENT_KEYS
EVERY_KEY = CASE_KEYS | BACKEND_KEYS


@functools.cache
def scope_of(key: str) -> Scope:
    """Where a key acts, from its own declaration and from those of the workloads."""
    setting = EVERY_KEY[key]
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


def _switch(table: str) -> dict[str, Setting]:
    return {
        "enabled": Setting(
            f"Whether it is used. `{table} = true` is short for this", kinds.TRUTH, True, needs=NOTHING
        )
    }


def _table(name: str, base: Any, keys: Mapping[str, Setting], place: str = "", **tables: Any) -> Any:
    fields: dict[str, Any] = {
        key: ((dict[str, host.Value] if key in host.NAMED_TABLES else Canonical) | None, field_for(each))
        for key, each in keys.items()
    }
    fields |= {key: (table | None, None) for key, table in tables.items()}
    model = create_model(name, __base__=base, __module__=__name__, **fields)
    model.place = place or Table.place
    return model


RoleTable = _table("RoleTable", Table, ROLE_KEYS)
HopTable = _table("HopTable", Table, HOP_KEYS)
HostTable = _table("HostTable", Table, HOST_KEYS)
RoleAndHostTable = _table("RoleAndHostTable", (RoleTable, HostTable), {})
LinkTable = _table("LinkTable", Table, LINK_KEYS | _switch("link"), "into [link]")
ServerTable = _table("ServerTable", Table, PROGRAM_KEYS["server"] | _switch("server"), "into [server]")
ProxyTable = _table("ProxyTable", Table, PROGRAM_KEYS["proxy"] | _switch("proxy"), "into [proxy]")
BackendTable = _table("BackendTable", (RoleAndHostTable, HopTable), BACKEND_KEYS, "into [backend]")
TrafficTable = _table(
    "TrafficTable", (RoleTable, HopTable), TRAFFIC_KEYS, sender=RoleTable, receiver=RoleTable
)
BackgroundTable = _table("BackgroundTable", TrafficTable, BACKGROUND_KEYS, "into [background]")

if TYPE_CHECKING:  # a class that is made at run time cannot be a base for mypy
    CaseTable = Table
else:
    CaseTable = _table(
        "CaseTable",
        (TrafficTable, HostTable),
        MEASUREMENT_KEYS,
        sender=RoleAndHostTable,
        receiver=RoleAndHostTable,
        backend=BackendTable,
        background=BackgroundTable,
        link=LinkTable,
        server=ServerTable,
        proxy=ProxyTable,
    )
