"""How a file is uploaded and a process is started on each kind of host."""

from __future__ import annotations

import contextlib
import os
import platform
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from socklab.errors import HostError
from socklab.hosts.access.process import LocalProcess, Process, complete
from socklab.scenario.inventory import HostEntry


class LoginRefused(HostError):
    """A server has refused the login. Trying again could get the user locked out."""

    typed = False
    """Whether the user answered at a terminal, and so may answer differently the next time."""


def no_more_sessions(refusal: HostError) -> HostError:
    return HostError(
        "the SSH server allows no more sessions on this connection; raise MaxSessions in its sshd_config, "
        f"or put fewer roles on the host. One more login failed: {refusal}"
    )


class NeedsSystemSsh(HostError):
    """This login needs a feature that paramiko lacks. The message names it."""


class ForeignShell(HostError):
    """The host does not have this kind of shell, but may have another."""


class Connection(Protocol):
    """A logged-in SSH connection, or an `exec` command."""

    facts: dict[str, Any]

    def spawn(self, command: str, *, subsystem: bool = False) -> Process:
        """Hands a command line to the login shell, or starts the subsystem of that name."""

    def alive(self) -> bool:
        """Whether the host answers within a few seconds."""

    def close(self) -> None: ...


class Shell(Protocol):
    """This machine, a POSIX host or a Windows host. `spawn` applies the inventory's prefix."""

    platform: str
    arch: str
    """As `uname -m` spells it on Linux."""
    reached: tuple[str, ...]
    """The default data addresses."""
    temporary: str
    """The folder for the lock, the undo records and scratch files of a Linux host."""
    facts: dict[str, Any]

    def python(self, module_name: str) -> str:
        """An interpreter that may import this module file. Raises HostError with why there is none."""

    def place(self, file: Path) -> str:
        """Makes a local file available on the host, executable, and returns its path there."""

    def spawn(self, argv: Sequence[str], env: Mapping[str, str]) -> Process: ...

    def kill(self, token: str) -> None:
        """Ends the agent with this word in its argv. Raises HostError if the host is out of reach."""

    def remove_agent(self) -> None:
        """Removes the uploaded agent and its temporary folder, after a `traceless` connection."""


class LocalShell:
    """This machine."""

    temporary = "/tmp"

    def __init__(self, entry: HostEntry) -> None:
        self._entry = entry
        self.platform = platform.system().lower()
        self.arch = platform.machine()
        self.reached: tuple[str, ...] = ("127.0.0.1", "::1")
        self.facts: dict[str, Any] = {}

    def python(self, module_name: str) -> str:
        return self._entry.python or sys.executable

    def place(self, file: Path) -> str:
        return str(file)

    def _start(self, argv: Sequence[str]) -> Process:
        return hiding_secrets(LocalProcess(argv), self._entry)

    def spawn(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        if self._entry.prefix:  # sudo and its like clear the environment
            return start_with_environment(self._start, self._entry.prefix, argv, env)
        return LocalProcess(argv, {**os.environ, **env} if env else None)

    def kill(self, token: str) -> None:
        if self._entry.prefix:  # otherwise the agent was our own child, and is dead
            kill_agent(self._start, self._entry.prefix, token)

    def remove_agent(self) -> None:
        pass


def hiding_secrets(process: Process, entry: HostEntry) -> Process:
    """For a process that runs through the host's `exec` or `prefix`."""
    process.stderr.scrub = entry.secrets.scrub
    return process


def kill_agent(spawn: Callable[[list[str]], Process], prefix: Sequence[str], token: str) -> None:
    """Kills by the agent's random token: a pid may be unknown, reused, or of another pid namespace."""
    script = (  # BusyBox's `grep -F` would look no further than the first argument
        f"for f in $(grep -lsE -e {shlex.quote(token)} /proc/[0-9]*/cmdline); do "
        'p=${f%/*}; kill -9 "${p##*/}" || [ ! -d "$p" ] || exit 1; done; exit\n'
    ).encode()
    outcome = complete(spawn(["sh"]), script, timeout_s=10)
    if outcome.status == 1 and prefix:  # it runs as another user
        outcome = complete(spawn([*prefix, "sh"]), script, timeout_s=10)
    if outcome.status != 0:
        raise HostError(outcome.errors)


def start_with_environment(
    start: Callable[[list[str]], Process], prefix: Sequence[str], argv: Sequence[str], env: Mapping[str, str]
) -> Process:
    """The variables arrive as the first line of stdin, because every user can read a command line."""
    if not env:
        return start([*prefix, *argv])
    process = start([*prefix, "sh", "-c", 'IFS= read -r line && eval "$line" && exec "$@"', "sh", *argv])
    line = shlex.join(["export", *(f"{name}={value}" for name, value in env.items())])
    line = line.replace("\n", "'\"${IFS#??}\"'")  # the last character of IFS is a line break
    with contextlib.suppress(OSError):  # whoever reads the process learns why it has ended
        process.write(f"{line}\n".encode(errors="surrogateescape"))
    return process


def with_environment(argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    if not env:
        return list(argv)
    # env would take a program whose path holds "=" for one more variable.
    guard = ["sh", "-c", 'exec "$@"', "sh"] if "=" in argv[0] else []
    return ["env", *(f"{name}={value}" for name, value in env.items()), *guard, *argv]
