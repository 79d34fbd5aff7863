"""The columns in which a row stores the keys of its case, and the way back from a column to its key."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from socklab.scenario.case_settings import CaseSettings
from socklab.scenario.keys import (
    AGENT_KEYS,
    AGENT_SECTIONS,
    BACKEND,
    CONNECTION,
    FLOW,
    HOSTS,
    KEYS,
    OPTIONAL_TABLES,
    PER_ROLE,
    column_of,
    key_at,
)
from socklab.scenario.parsing import flatten
from socklab.scenario.section import OptionalTable

KINDS_BY_COLUMN = {
    column_of(path): key.setting.kind for path, key in KEYS.items() if not key.setting.kind.named
}


def setting_columns(case: CaseSettings) -> dict[str, Any]:
    """Every row has the shared keys of the agents. A section of which nothing is given has no columns."""
    columns = _of_agents(case, "")
    columns["background"] = case.background and case.background.workload
    if case.background:
        columns |= _of_agents(case.background, "background")
    if case.flows:
        columns |= _of_flows(case)
    for path, value in case.given_in(HOSTS).items():
        columns[column_of(path)] = key_at(path).setting.resolve(value)
    for table in (table for table in OPTIONAL_TABLES if case.given_in(table)):
        columns[table.name] = table in case.tables
        if table in case.tables:
            columns |= _of_table(case, table) | table.further_columns(case.table(table))
    return columns


def _of_agents(case: CaseSettings, owner: str) -> dict[str, Any]:
    """A role has columns for what it sets itself, and the backend also for its own hop."""
    prefix, shared = f"{owner}." if owner else "", case.resolved(None)
    columns = {
        column_of(prefix + name): shared[setting.field(name)]
        for section in AGENT_SECTIONS
        if owner in section.owners
        for name, setting in section.settings.items()
    }
    for role in case.roles:
        names = [name for name in PER_ROLE.settings if f"{role}.{name}" in case.given]
        names += [*CONNECTION.settings, *BACKEND.settings] if role == "backend" else []
        values = case.resolved(role)
        columns |= {
            column_of(f"{prefix}{role}.{name}"): values[AGENT_KEYS[name].field(name)] for name in names
        }
    return columns


def _of_flows(case: CaseSettings) -> dict[str, Any]:
    """A shared column has the top level's value, or else the one that all flows have. The rest is by flow."""
    own = [_of_agents(flow.case, "") for flow in case.flows]
    differing = [name for name in _of_agents(case, "") if any(it.get(name) != own[0].get(name) for it in own)]
    columns: dict[str, Any] = dict.fromkeys(differing)
    for flow, values in reversed(list(zip(case.flows, own, strict=True))):
        acting = [path for path in flow.keys.inherited if path not in flow.case.resolution.idle]
        columns |= {column_of(path): values.get(column_of(path)) for path in acting}
        columns |= {column_of(flow.keys.prefix + path): values.get(column_of(path)) for path in flow.keys.own}
    for path, value in case.given_in(FLOW).items():
        if key_at(path).name != "label":
            columns[column_of(path)] = key_at(path).setting.resolve(value)
    for name in ("workload", "duration_ns", "warmup_ns"):
        columns[name] = case.resolved(None)[name]
    loads = (flow.case.workload for flow in case.flows if flow.label == "background")
    return columns | {"background": next(loads, None), "flow_labels": ",".join(it.label for it in case.flows)}


def _of_table(case: CaseSettings, table: OptionalTable[Any]) -> dict[str, Any]:
    if table.stores_defaults:
        values = case.table(table)
        return {column_of(f"{table.name}.{name}"): table.field_of(values, name) for name in table.settings}
    columns = {}
    for path, value in case.given_in(table).items():
        key = key_at(path)
        if key.name and (value is not False or key.setting.default):
            # A column with a unit in its name holds a number, and any other what was written.
            columns[column_of(path)] = key.setting.resolve(value) if key.setting.kind.suffix else value
    return columns


def setting_unit(name: str) -> str:
    """The unit in which to show a numeric setting, given as `work`, `receiver.work` or `work_ns`."""
    name = re.sub(r"^flow\.[^.]+\.", "flow.", name)
    for column, kind in KINDS_BY_COLUMN.items():
        if name.replace(".", "_") in (column, column.removesuffix(kind.suffix)):
            return "number" if kind.unit in ("count", "flag", "text") else kind.unit
    return "number"


def keys_by_column(scenarios: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """`scenarios` are as manifests store them. Only they know where the dots in a sysctl's name were."""
    found = {column_of(path): path for path in KEYS}
    for scenario in scenarios:
        for table in (scenario, scenario.get("sweep") or {}, *(scenario.get("case") or ())):
            for path in flatten(table):
                with contextlib.suppress(KeyError):  # a key of the whole scenario, or of a later socklab
                    found[column_of(path)] = path
    return found
