"""Logging in: through which jump hosts and with which client, and which kind of shell answers there.

The configuration and the keys choose the client. A terminal has no say, or a scheduled job would log in
differently from the user who tested it. A refused login is not tried again with the other client, unless the
server wants a password and somebody can be asked for it. A scheduled job cannot reach such a host at all.
"""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from socklab.errors import HostError
from socklab.hosts.access.posix import PosixShell
from socklab.hosts.access.shell import Connection, ForeignShell, NeedsSystemSsh, Shell
from socklab.hosts.access.ssh import mux
from socklab.hosts.access.ssh.askpass import NOBODY
from socklab.hosts.access.ssh.attempts import one_attempt
from socklab.hosts.access.ssh.config import SshConfig
from socklab.hosts.access.ssh.master import Master
from socklab.hosts.access.ssh.paramiko_login import WantsPassword
from socklab.hosts.access.ssh.paramiko_ssh import ParamikoConnection
from socklab.hosts.access.ssh.prompts import who_answers
from socklab.hosts.access.ssh.system_ssh import SystemSshConnection
from socklab.hosts.access.ssh.windows import WindowsShell
from socklab.hosts.access.step_log import step
from socklab.scenario.inventory import HostEntry

SHELLS: tuple[Callable[[Connection, HostEntry, bool], Shell], ...] = (PosixShell, WindowsShell)
"""Tried in turn with (connection, entry, traceless). One that does not fit raises ForeignShell."""

_MOST_JUMPS = 16
_WANTS_PASSWORD = "the server wants a password"
_log = logging.getLogger(__name__)

# A login that waits for its turn at the user is using up its server's LoginGraceTime.
_may_ask = threading.Semaphore(8)


class _Jump:
    """The one login at a jump host, which all hosts behind it share."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.users: set[Dialer] = set()
        self.master: Master | None = None


_jumps: dict[str, _Jump] = {}
_changing = threading.Lock()
_want_passwords: set[str] = set()
"""Logins at which paramiko is not tried again, since servers count each connection that does not log in."""


class Dialer:
    """Logs in to one host, as often as asked. Its jump hosts stay logged in until `close`."""

    def __init__(self, entry: HostEntry, ssh_config: Path | None) -> None:
        if sys.platform == "win32":
            raise HostError(
                "socklab cannot reach SSH hosts from Windows; run it in WSL, or on Linux or macOS"
            )
        self._entry: HostEntry = entry
        self._ssh_config: Path | None = ssh_config
        self._logging_in: set[Master] = set()
        self._closed: bool = False

    def log_in(self, began: float) -> Connection:
        """`began` is when the caller set out to connect its hosts, on the monotonic clock."""
        entry = self._entry
        with step(_log, f"ssh {entry.ssh}: reading the SSH configuration"):
            config = SshConfig.resolve(entry.ssh, self._ssh_config)

        def again() -> Master:
            with self._attempt(config, time.monotonic()) as via:
                return self._start_master(config, via)

        if entry.client != "paramiko" and (shared := _users_master(config)):
            _log.info("ssh %s: sharing the open ControlMaster connection", config.name)
            return SystemSshConnection(config, "a ControlMaster connection is open", shared, again)
        with self._attempt(config, began) as via:
            if entry.client == "system":
                reason = "the inventory asks for it"
            elif entry.client == "auto" and config.identity in _want_passwords:
                reason = _WANTS_PASSWORD
            else:
                try:
                    return ParamikoConnection(
                        config,
                        via,
                        lambda: self._attempt(config, time.monotonic()),
                        chosen=entry.client != "auto",
                    )
                except WantsPassword:
                    if entry.client == "paramiko":
                        raise
                    _want_passwords.add(config.identity)
                    reason = _WANTS_PASSWORD
                except NeedsSystemSsh as missing:
                    if entry.client == "paramiko":
                        raise HostError(f'{missing}; remove client = "paramiko" from the inventory') from None
                    reason = str(missing)
            _log.info("ssh %s: using the system's ssh, because %s", config.name, reason)
            return SystemSshConnection(config, reason, self._start_master(config, via), again)

    @contextlib.contextmanager
    def _attempt(self, config: SshConfig, began: float) -> Iterator[str | None]:
        via = self._jump_to(config, began)
        with one_attempt(config, began):
            if self._closed:
                raise HostError("the login was cancelled")
            yield via

    def _jump_to(self, config: SshConfig, began: float, depth: int = 0) -> str | None:
        """The control socket of the last jump host on the way, if there is one."""
        if not (hop := config.jump()):
            return None
        if depth == _MOST_JUMPS:
            raise HostError(f"the jump hosts lead in a circle; check ProxyJump for {hop.name}")
        if shared := _users_master(hop):
            return shared
        via = self._jump_to(hop, began, depth + 1)
        with _changing:
            if self._closed:
                raise HostError("the login was cancelled")
            jump = _jumps.setdefault(hop.identity, _Jump())
            jump.users.add(self)
        with jump.turn:
            if jump.master and jump.master.running():
                return jump.master.path
            if jump.master:
                jump.master.close()
            try:
                with one_attempt(hop, began):
                    jump.master = self._start_master(hop, via, jump=True)
            except HostError as error:
                raise type(error)(f"jump host {hop.name}: {error}") from None
            return jump.master.path

    def _start_master(self, config: SshConfig, via: str | None, *, jump: bool = False) -> Master:
        master = Master(config, via, jump=jump)
        self._logging_in.add(master)
        try:
            with contextlib.nullcontext() if who_answers(config) == NOBODY else _may_ask:
                if self._closed:
                    master.close()
                master.log_in()
        finally:
            self._logging_in.discard(master)
        if self._closed:
            master.close()
        return master

    def close(self) -> None:
        """Also breaks off a login that another thread is waiting for."""
        with _changing:
            self._closed = True
            masters = list(self._logging_in)
            for identity, jump in reversed(list(_jumps.items())):
                jump.users.discard(self)
                if not jump.users:
                    del _jumps[identity]
                    masters += [jump.master] if jump.master else []
        for master in masters:
            master.close()


def _users_master(config: SshConfig) -> str | None:
    """The socket of a ControlMaster that the user keeps open to this host, perhaps after a second factor."""
    path = config.get("controlpath")
    return path if path and mux.is_open(path) else None


def open_shell(connection: Connection, entry: HostEntry, *, traceless: bool) -> Shell:
    reasons = []
    for kind in SHELLS:
        try:
            return kind(connection, entry, traceless)
        except ForeignShell as error:
            reasons.append(str(error))
    raise HostError(
        f"the login works, but {'; '.join(reasons)}; the account needs a shell that runs commands"
    )
