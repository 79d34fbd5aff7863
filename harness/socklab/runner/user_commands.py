"""Runs a case's `setup` and `teardown`, and gives its agents their environment."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from socklab.hosts import Host, ports
from socklab.hosts.access.process import last_words, one_line
from socklab.hosts.commands import CommandResult
from socklab.hosts.tuning import Refused
from socklab.results.findings import Finding, failed
from socklab.results.trial import Row
from socklab.runner.host_changes import RoleHost
from socklab.scenario import Case
from socklab.scenario.variables import (
    fill_command,
    fill_text,
    names_in,
    real_command,
    real_text,
    with_supplied,
)
from socklab.secrecy import Secrets
from socklab.settings.host_and_link import Value, spelled

STORED_CHARACTERS = 16384


def with_port_chosen(case: Case, receivers: list[Host]) -> Case:
    """A command that names `{port}` runs before the receiver listens, so the port is chosen beforehand."""
    asked = [case.host_settings(role) for role in case.roles]
    texts = [
        spelled(text) for each in asked for text in (each.setup, each.teardown, *each.env.values()) if text
    ]
    if case.value("port") or not any("port" in names_in(text) for text in texts):
        return case
    others = [host for host in receivers[1:] if host.platform != "windows"]
    while True:  # the receivers of a multicast share one port
        port = ports.free_port(receivers[0])
        if not any(ports.is_listening(host, port, "udp") for host in others):
            return case.replace(port=port)


@dataclass
class _Commands:
    """Roles that ask the very same of one host share them, and they run once. Secrets are markers."""

    host: Host
    setup: str | None
    teardown: str | None
    env: dict[str, str]
    timeout_s: float
    secrets: Secrets
    stand_ins: dict[str, str] = field(default_factory=dict, compare=False)
    """What is run in the place of `setup` and `teardown`, if they or their environment have secrets."""
    records: list[Row] = field(default_factory=list, compare=False)

    def conceal(self, commands: dict[str, str], env: dict[str, str]) -> None:
        """Takes the commands and the environment with their secrets."""
        if env != self.env or any(command != getattr(self, key) for key, command in commands.items()):
            exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in env.items())
            self.stand_ins = {
                key: self.host.undoing.conceal(exports + command) for key, command in commands.items()
            }

    def start(self, line: str, what: str, *, records_teardown: bool) -> CommandResult:
        undo = self.teardown if records_teardown else None
        if undo and self.stand_ins:
            # A host keeps the output of an undo command in a file, and names the command by its start.
            undo = f"# teardown {one_line(undo)}\n{self.stand_ins['teardown']} >/dev/null 2>&1"
        env = {} if self.stand_ins else self.env
        return self.host.run(line, timeout_s=self.timeout_s, env=env, undo=undo, what=what)

    def run(self, key: str, command: str) -> list[Finding]:
        line = f"exec 2>&1; {self.stand_ins.get(key, command)}"
        result = self.start(line, f"the {key} command", records_teardown=key == "setup")
        output = result.output + result.errors  # a syntax error comes before the redirection
        cut = result.truncated or len(output) > STORED_CHARACTERS
        output = self.secrets.scrub_output(output[-2 * STORED_CHARACTERS :])
        kept = {"output": output[-STORED_CHARACTERS:], "truncated": cut}
        self.records.append({"key": key, "command": command, "status": result.status} | kept)
        if result.status == 0:
            return []
        how = f"failed with status {result.status}"
        if result.status is None:
            how = f"was killed after {self.timeout_s:g} s, which is its command_timeout"
        said = last_words(output)
        return [failed("command_failed", f"{key} on {self.host.name} {how}" + (f": {said}" if said else ""))]


class UserCommands:
    def __init__(self, case: Case, roles: list[RoleHost], supplied: Mapping[str, Mapping[str, str]]) -> None:
        self._distinct: list[_Commands] = []
        self._of_role: dict[RoleHost, _Commands] = {}
        self._begun: list[_Commands] = []
        self._env: dict[RoleHost, dict[str, str]] = {}
        for role in roles:
            asked = case.host_settings(role.role)
            if role.host.platform == "windows" and (asked.setup or asked.teardown):
                raise Refused(
                    f"commands cannot run on the Windows host {role.host.name}", "set them for a Linux role"
                )
            values: dict[str, Value] = {
                "address": role.address,
                "interface": role.interface,
                "port": case.value("port"),
            }
            values |= with_supplied(asked.vars, supplied.get(role.host.name, {}))
            setup, teardown = (text and fill_command(text, values) for text in (asked.setup, asked.teardown))
            env = {name: fill_text(spelled(value), values) for name, value in asked.env.items()}
            real = {name: real_text(spelled(each), values, case.secrets) for name, each in asked.env.items()}
            if role.host.platform == "windows" and real != env:
                raise Refused(
                    f"a secret in env would stand on a command line of the Windows host {role.host.name}",
                    "set it only for a Linux role, as in receiver.env",
                )
            self._env[role] = real
            own = _Commands(role.host, setup, teardown, env, asked.command_timeout_ns / 1e9, case.secrets)
            if own not in self._distinct:
                self._distinct.append(own)
                written = {"setup": asked.setup, "teardown": asked.teardown}
                own.conceal({k: real_command(c, values, case.secrets) for k, c in written.items() if c}, real)
            self._of_role[role] = self._distinct[self._distinct.index(own)]

    def env(self, role: RoleHost) -> dict[str, str]:
        """With its secrets."""
        return self._env[role]

    def record(self, role: RoleHost) -> list[Row]:
        return self._of_role[role].records

    def set_up(self) -> list[Finding]:
        """Stops at the first that fails. A host records the teardown first, so that it can run it alone."""
        for each in self._distinct:
            if each.teardown:
                self._begun.append(each)
            if each.setup and (failures := each.run("setup", each.setup)):
                return failures
            if each.teardown and not each.setup:
                each.start(":", "", records_teardown=True)
        return []

    def tear_down(self) -> list[Finding]:
        """Runs them from here, to have their output. If this is never reached, the host's undo list does."""
        failures = []
        for each in reversed(self._begun):
            if each.teardown and each.host.undoing.keeps_changes():
                failures += each.run("teardown", each.teardown)
                each.host.undoing.drop_last()
        return failures
