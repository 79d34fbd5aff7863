"""One point of a scenario: its settings under a name, as a trial and a run use them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from socklab.errors import BadKeyError, InputError
from socklab.measurement.endpoints import Program
from socklab.scenario.case_settings import CaseSettings
from socklab.scenario.identity import case_id
from socklab.scenario.keys import PER_ROLE, column_of, spelled_in_names
from socklab.scenario.layers import overlay
from socklab.scenario.parsing import CaseTable, flatten
from socklab.scenario.request_texts import loading_requests
from socklab.scenario.stored_keys import setting_columns
from socklab.scenario.unapplied import idle_keys, warnings_of
from socklab.scenario.validation import validate
from socklab.scenario.variables import fill_text, with_supplied
from socklab.settings import Settings
from socklab.settings.declaration import entries
from socklab.settings.host_and_link import Value, is_machine_wide
from socklab.settings.programs import ServerSettings, split_address
from socklab.slices import policy
from socklab.workloads import EVERY_WORKLOAD


def read_settings(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """Settings as typed, nested or dotted, as dotted keys with canonical values."""
    return flatten(CaseTable._read_table(settings))


@dataclass(frozen=True)
class Case(CaseSettings):
    label: str | None = None
    point: Mapping[str, Any] = field(default_factory=dict)
    """The swept keys with their values."""
    reference: dict[str, Any] = field(default_factory=dict)
    baseline: str | None = None
    """The name of the case that this one is compared with."""
    seed: int = field(default=0, compare=False)
    """Decides which requests a trial draws. All cases of a round have the same."""

    @cached_property
    def name(self) -> str:
        pairs = [f"{key}={spelled_in_names(key, value)}" for key, value in sorted(self.point.items())]
        return " ".join([self.label, *pairs] if self.label else pairs) or self.workload

    @cached_property
    def id(self) -> str:
        return case_id(self)

    @property
    def is_baseline(self) -> bool:
        return self.baseline == self.name

    @property
    def repetitions(self) -> int:
        return int(self.view()["repetitions"])

    @property
    def pattern(self) -> str | None:
        return self.view()["pattern"] or None

    def columns(self) -> dict[str, Any]:
        """The case's part of a result row."""
        return {"case": self.name, "case_id": self.id} | self._setting_columns

    @cached_property
    def _setting_columns(self) -> dict[str, Any]:
        return setting_columns(self)

    @property
    def swept(self) -> dict[str, Any]:
        """The swept settings, by the names and values of their columns."""
        return {column_of(path): self._setting_columns.get(column_of(path)) for path in sorted(self.point)}

    @cached_property
    def idle(self) -> dict[str, str]:
        """The given keys that cannot act on this case, each with the reason."""
        return idle_keys(self)

    @property
    def warnings(self) -> list[dict[str, str]]:
        return warnings_of(self, self.point, self.idle)

    def check(self) -> None:
        """Raises InputError if the settings cannot run together."""
        validate(self)
        if policy.asks_for_slices(self) and (why := policy.why_unbroken(self)):
            raise BadKeyError("slice", f'{self.value("slice")} is too short: {why}; use "auto" or false')

    def replace(self, **settings: Any) -> "Case":
        """The case under the same name with other settings, written as in a scenario."""
        case = dataclasses.replace(self, given=overlay(self.given, read_settings(settings)))
        case.check()
        return case

    def at(self, **settings: Any) -> "Case":
        """As `replace`, for settings that are swept and so become part of the name."""
        return dataclasses.replace(self.replace(**settings), point={**self.point, **read_settings(settings)})

    def for_trial(self, seed: int = 0) -> "Case":
        """The case with a `{password}` of its own, and with the seed of its round."""
        fresh = dataclasses.replace(self, secrets=self.secrets.for_trial(), seed=seed)
        if self.input_files and fresh.id != self.id:
            raise InputError(
                f"case {self.name}: {self.input_files} has changed during the run; start a new run"
            )
        return fresh

    @property
    def input_files(self) -> str:
        """What it reads from files that shape its id, as in "a request_file". Empty if it reads none."""
        if self.link and any(way.trace for way in self.link.ways):
            return "a trace"
        sends_files = any(
            name.endswith(".request_file")
            for _, key, value in (self.assignments() if self.server else ())
            for name, _ in entries(key.path, value)
        )
        return "a request_file" if sends_files else ""

    def settings(self, role: str, supplied: Mapping[str, str] | None = None) -> Settings:
        """A new copy for one trial. `threads` and `flows` are 0 until they are fitted to a host."""
        if role == "proxy":
            return self._proxy_settings()
        values = self.resolved(role)
        if supplied and values["preload"]:
            values["preload"] = fill_text(values["preload"], supplied)
        if self.server:
            values |= {"protocol": self.server.protocol, "frame": self.server.framing}
            values |= self._request_settings(self.server) if self.requests else {}
            values |= {"on_connect": self.on_connect, **self.server.expected_statuses}
            values["response_size"] = values["response_size"] or 0
        values |= {key: 0 for key in ("threads", "flows") if values[key] == "auto"}
        values |= {
            f"auto_{key}": key not in self.agent_keys
            for key in ("warmup", "timeout", "drain", "stall_timeout")
        }
        values["auto_warmup"] &= not EVERY_WORKLOAD[self.workload].times_itself
        return Settings(**values, auto_duration=not self.given.keys() & {"duration", "count"})

    def stand_in(self, role: str, supplied: Mapping[str, str] | None = None) -> Program | None:
        """What plays the role, unless socklab's agent does. A client without a server has no receiver."""
        variables = with_supplied(self.host_settings(role).vars, supplied or {})
        if role == "sender":
            return Program(self.client.command, None, variables) if self.client else None
        if asked := {"receiver": self.server, "proxy": self.proxy}.get(role):
            return Program(asked.command, split_address(asked.address) if asked.address else None, variables)
        return Program(None, None, variables) if self.client else None

    def _request_settings(self, server: ServerSettings) -> dict[str, Any]:
        assert self.requests
        values = self.requests.for_agent() | {"request_seed": self.seed}
        values["request_names"] = [each.name for each in server.requests]
        if server.load and (load := loading_requests(server, self)):
            values["load"] = load.for_agent() | {"count": server.load.count}
        return values

    def _proxy_settings(self) -> Settings:
        """The hop's settings, and none of those with which an agent would be tuned."""
        assert self.proxy
        plain = Case({}).resolved("receiver")
        own = {column_of(key): plain[column_of(key)] for key in PER_ROLE.settings}
        own |= {"cpus": self.proxy.cpus or self.value("cpus"), "port": self.proxy.port}
        return dataclasses.replace(self.settings("receiver"), **own)

    def host_changes(self, role: str) -> dict[str, Value]:
        """The settings that a role changes on a real host, and not just inside a private link."""
        changes = self.host_settings(role).changes if self.has_host_keys else {}
        return {key: value for key, value in changes.items() if not self.link or is_machine_wide(key)}

    @property
    def runs_commands(self) -> bool:
        asked = map(self.host_settings, self.host_roles if self.has_host_keys else ())
        return any(each.setup or each.teardown for each in asked)

    @property
    def emulates_link(self) -> bool:
        return bool(self.link and self.link.emulated)
