"""Runs commands over logins of the system's `ssh`: the user's own ControlMaster, or masters of ours."""

from __future__ import annotations

import fnmatch
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from socklab.errors import HostError
from socklab.hosts.access.process import Process, complete
from socklab.hosts.access.shell import LoginRefused, no_more_sessions
from socklab.hosts.access.ssh.config import ANSWER_TIMEOUT_S, SshConfig
from socklab.hosts.access.ssh.master import Master
from socklab.hosts.access.ssh.mux import ServerRefused, Session


class SystemSshConnection:
    def __init__(
        self, config: SshConfig, reason: str, first: Master | str, log_in_again: Callable[[], Master]
    ) -> None:
        """`first` is a master that has logged in, or the control socket of the user's own."""
        self.facts: dict[str, Any] = {"ssh_client": "system", "ssh_client_reason": reason}
        self._masters = [] if isinstance(first, str) else [first]
        self._paths = [first if isinstance(first, str) else first.path]
        self._log_in_again = log_in_again
        self._refusal: LoginRefused | None = None
        self._opening = threading.Lock()
        self._closed = False
        patterns = config.options.get("sendenv", [])
        self._variables = [
            f"{name}={value}"
            for name, value in os.environ.items()
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
        ]

    def spawn(self, command: str, *, subsystem: bool = False) -> Process:
        def open_on(paths: list[str]) -> Session | None:
            for path in paths:
                try:
                    return self._open(path, command, subsystem, 4 * ANSWER_TIMEOUT_S)
                except ServerRefused:  # sshd allows MaxSessions on a connection, ten by default
                    continue
            return None

        if session := open_on(self._paths):
            return session
        # A login may cost the user a password, so sessions that are about to end get a moment first.
        time.sleep(0.2)
        with self._opening:
            if session := open_on(self._paths) or open_on([self._add_master()]):
                return session
        raise HostError("the SSH server allows no sessions; check MaxSessions in its sshd_config")

    def _open(self, path: str, command: str, subsystem: bool, timeout_s: float) -> Session:
        return Session(path, command, subsystem=subsystem, variables=self._variables, timeout_s=timeout_s)

    def _add_master(self) -> str:
        if self._closed:
            raise HostError("the SSH connection is closed")
        if not self._refusal:
            try:
                master = self._log_in_again()
            except LoginRefused as refusal:
                self._refusal = refusal
            else:
                self._masters.append(master)
                self._paths.append(master.path)
                if self._closed:
                    master.close()
                return master.path
        raise no_more_sessions(self._refusal)

    def alive(self) -> bool:
        return all(map(self._answers, list(self._paths)))

    def _answers(self, path: str) -> bool:
        try:
            session = self._open(path, "exit 0", False, ANSWER_TIMEOUT_S)
        except HostError as error:
            return isinstance(error, ServerRefused)  # a refusal is an answer too
        return complete(session, timeout_s=ANSWER_TIMEOUT_S).status == 0

    def close(self) -> None:
        self._closed = True
        for master in list(self._masters):
            master.close()
