"""The `case_id`. Histories depend on it, so that of a case that uses no new key must never change."""

import dataclasses
import hashlib
import json
from typing import Any

from socklab.scenario.case_settings import CaseSettings
from socklab.scenario.keys import AGENT_KEYS, HOSTS
from socklab.scenario.resolve import default_of
from socklab.secrecy import MARKER, without_names

_ALWAYS_IN_ID = ("workload", "transport", "size")


def case_id(case: CaseSettings) -> str:
    """A digest of what shapes the traffic. Defaults are left out, so a new setting changes no id."""
    own = _of_agents(case)
    for role in case.host_roles if case.given_in(HOSTS) else ():
        own |= {f"{role}.{name}": value for name, value in _shaping(case.host_settings(role)).items()}
    own |= {table.name: _shaping(values) for table, values in case.tables.items()}
    # The length of a request varies with its secrets.
    if case.requests and MARKER.search(_as_json(own)):
        own = {key: value for key, value in own.items() if not key.endswith(".size")}
    flows = [
        [flow.label, flow.start_ns, flow.keys.values["stop"], flow.rtt_ns, _of_agents(flow.case)]
        for flow in case.flows
    ]
    shape = _as_json([own, case.background and _of_agents(case.background), *flows])
    return hashlib.sha256(without_names(shape).encode()).hexdigest()[:12]


def _as_json(shape: object) -> str:
    return json.dumps(shape, sort_keys=True, default=lambda compound: compound.shape())


def _of_agents(case: CaseSettings) -> dict[str, Any]:
    shape = {}
    for role in case.roles:
        view, values = case.view(role), case.resolved(role)
        for name, setting in AGENT_KEYS.items():
            default = default_of(name, case.view("sender") if name == "flows" else view)
            if name in _ALWAYS_IN_ID or (setting.shapes and view[name] != default):
                shape[f"{role}.{name}"] = values[setting.field(name)]
    return shape


def _shaping(values: Any) -> dict[str, Any]:
    """The fields of a section's dataclass that shape the traffic. All empty values count as the same one."""
    shape = {}
    for field in dataclasses.fields(values):
        setting, value = field.metadata.get("setting"), getattr(values, field.name)
        default = setting and setting.resolve(setting.default)
        if (not setting or setting.shapes) and (value or None) != (default or None):
            shape[field.name] = value
    return shape
