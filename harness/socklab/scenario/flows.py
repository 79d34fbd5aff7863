"""The flows of a case, and the keys that each is given.

A flow's keys are `flow.NAME.KEY`, where NAME is its label as a word. It is a case of its own, which takes
whatever it does not set from the top level.
"""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from socklab.errors import BadKeyError
from socklab.scenario.keys import AGENT_SECTIONS, FLOW, key_at
from socklab.scenario.section import Given
from socklab.settings.flows import FlowSettings
from socklab.settings.kinds import nearest
from socklab.settings.quantities import format_time, parse_time
from socklab.workloads import DEFAULT_LOAD

DEFAULTS = {"workload": DEFAULT_LOAD, "duration": "10s", "warmup": "0s"}
"""Flows take seconds to share a link out, and their slow start is a part of what is studied."""
_LEAST_NS = 1_000_000
_SHARED_WITH_BACKGROUND = ("duration", "warmup", "stall_timeout", "drain", "family")

_Case = TypeVar("_Case")


class FlowKeys(NamedTuple):
    prefix: str
    """What its own keys begin with."""
    values: dict[str, Any]
    """The canonical values of the keys that only a flow has."""
    own: dict[str, Any]
    inherited: dict[str, Any]
    """The keys of its agents that it sets itself, and those that it takes from the top level."""

    @property
    def agent_keys(self) -> dict[str, Any]:
        return DEFAULTS | self.inherited | self.own


@dataclass(kw_only=True)
class Flow(FlowSettings, Generic[_Case]):
    keys: FlowKeys
    case: _Case
    """The flow alone, with the time from its start to its stop as the duration."""


def keys_of_flows(given: Given) -> list[FlowKeys]:
    """Of all that are declared, in the order written. Beside them, a [background] is one more."""
    tables: dict[str, dict[str, Any]] = {}
    for path, value in given.items():
        if path.startswith("flow."):
            _, name, key = path.split(".", 2)
            tables.setdefault(name, {})[key] = value
    if not tables:
        return []
    rows = {path: key_at(path) for path in given}
    shared = {
        path: given[path] for path, key in rows.items() if key.section in AGENT_SECTIONS and not key.table
    }
    found, labels = [], [name for name, table in tables.items() if "label" in table]
    for name, table in tables.items():
        if "label" not in table:
            remedy = nearest(name, labels) if labels else "add a [[flow]] that has it"
            raise BadKeyError(f"flow.{name}", f"no flow has this label; {remedy}")
        values = {key: table.pop(key, each.default) for key, each in FLOW.settings.items()}
        # Its own `congestion` also replaces a `sender.congestion` of the top level.
        inherited = {k: v for k, v in shared.items() if k not in table and rows[k].name not in table}
        found.append(FlowKeys(f"flow.{name}.", values, table, inherited))
    load = {k.removeprefix("background."): v for k, v in given.items() if k.startswith("background.")}
    if load:
        values = {key: each.default for key, each in FLOW.settings.items()}
        values |= {"label": "background", "enabled": given.get("background", True)}
        timing = {k: v for k, v in shared.items() if k in _SHARED_WITH_BACKGROUND and k not in load}
        found.append(FlowKeys("background.", values, load, timing))
    return found


def timing_of(keys: FlowKeys) -> dict[str, str]:
    """The `duration` and the `warmup` of its agents. A flow that comes later has no warm-up."""
    whole = keys.agent_keys
    start, stop = keys.values["start"], keys.values["stop"] or whole["duration"]
    if parse_time(stop) > parse_time(whole["duration"]):
        raise BadKeyError(
            f"{keys.prefix}stop", f"{stop} is past the duration of {whole['duration']}; raise duration"
        )
    if (length_ns := parse_time(stop) - parse_time(start)) < _LEAST_NS:
        end = "stop" if keys.values["stop"] else "duration"
        raise BadKeyError(f"{keys.prefix}start", f"{start} is not before the {end} of {stop}; raise {end}")
    return {"duration": format_time(length_ns), "warmup": "0s" if parse_time(start) else whole["warmup"]}
