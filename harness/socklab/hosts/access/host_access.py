"""The way into one host. Another kind of access is a `Shell`, and a branch of `Access.open`."""

from __future__ import annotations

import contextlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from socklab.errors import HostError
from socklab.hosts.access.exec_command import ExecConnection
from socklab.hosts.access.exec_shell import ExecShell
from socklab.hosts.access.shell import Connection, LocalShell, Shell
from socklab.hosts.access.step_log import step
from socklab.scenario.inventory import LOCAL, HostEntry

if TYPE_CHECKING:
    from socklab.hosts.access.ssh.login import Dialer

_log = logging.getLogger(__name__)


class Access:
    """It can be opened again after `disconnect`, and keeps its jump hosts logged in until `close`."""

    def __init__(self, name: str, entry: HostEntry, ssh_config: Path | None, *, traceless: bool) -> None:
        self.shell: Shell | None = None
        self.connection: Connection | None = None
        self.ssh_config = ssh_config
        self._name, self._entry, self._traceless = name, entry, traceless
        self._dialer: Dialer | None = None

    def open(self, began: float) -> Shell:
        entry = self._entry
        if entry.is_local:
            self.shell = LocalShell(entry)
            return self.shell
        self.connection = None if entry.ssh == LOCAL else self._log_in(began)
        with step(_log, f"host {self._name}: finding its shell and a folder for the agent"):
            if self.connection and not entry.exec:
                from socklab.hosts.access.ssh.login import open_shell

                self.shell = open_shell(self.connection, entry, traceless=self._traceless)
            else:
                self.connection = inside = ExecConnection(entry.exec, self.connection, entry.secrets.scrub)
                self.shell = ExecShell(inside, entry, self._traceless)
        return self.shell

    def _log_in(self, began: float) -> Connection:
        from socklab.hosts.access.ssh.login import Dialer  # paramiko is slow to import

        self._dialer = self._dialer or Dialer(self._entry, self.ssh_config)
        return self._dialer.log_in(began)

    @property
    def facts(self) -> dict[str, Any]:
        return (self.shell.facts if self.shell else {}) | (self.connection.facts if self.connection else {})

    def answers(self) -> bool:
        """Takes a few seconds at most."""
        connection = self.connection
        return self.shell is not None and (connection is None or connection.alive())

    def disconnect(self) -> None:
        if self._traceless and self.shell:
            with contextlib.suppress(HostError):
                self.shell.remove_agent()
        connection, self.connection, self.shell = self.connection, None, None
        if connection:
            with step(_log, f"host {self._name}: disconnecting"):
                connection.close()

    def close(self) -> None:
        self.disconnect()
        dialer, self._dialer = self._dialer, None
        if dialer:
            dialer.close()
