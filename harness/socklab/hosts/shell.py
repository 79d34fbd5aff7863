"""The seam between a host and its operating system: placing a file, and starting a command."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from socklab.errors import HostError
from socklab.hosts.process import LocalProcess, Process, complete
from socklab.scenario.inventory import HostEntry

TOKEN = "SOCKLAB_AGENT"
"""The environment variable that tells one agent from every other process of its host."""

# The token, not the pid alone, decides: a pid may have been reused, or belong to another pid namespace.
# Without a pid (the agent never said hello), the token alone finds it.
KILL_SCRIPT = (
    'for e in /proc/${2:-[0-9]*}/environ; do if grep -qs "$1" "$e"; then '
    'p=${e%/*}; kill -9 "${p##*/}"; fi; done; true'
)


class Connection(Protocol):
    """A logged-in SSH connection."""

    facts: dict[str, Any]

    def spawn(self, command: str) -> Process:
        """Hands a command line to the login shell."""

    def alive(self) -> bool:
        """Asks the other end, with a deadline."""

    def close(self) -> None: ...


class Shell(Protocol):
    """What differs between this machine, a POSIX host and any other kind. Each applies the entry's prefix."""

    platform: str
    arch: str
    """As `uname -m` spells it on Linux."""
    reached: tuple[str, ...]
    """The default data addresses."""
    facts: dict[str, Any]

    def python(self) -> str:
        """An interpreter that may import this machine's module. Raises HostError with why there is none."""

    def place(self, file: Path) -> str:
        """Makes a local file available on the host, executable, and returns its path there."""

    def spawn(self, argv: Sequence[str], env: Mapping[str, str]) -> Process: ...

    def kill(self, token: str, pid: int | None) -> None:
        """Ends an agent that ignores the end of its input. Raises HostError if the host is out of reach."""


class LocalShell:
    """This machine."""

    def __init__(self, entry: HostEntry) -> None:
        self._entry = entry
        self.platform = platform.system().lower()
        self.arch = platform.machine()
        self.reached: tuple[str, ...] = ("127.0.0.1", "::1")
        self.facts: dict[str, Any] = {}

    def python(self) -> str:
        return self._entry.python or sys.executable

    def place(self, file: Path) -> str:
        return str(file)

    def spawn(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        if self._entry.prefix:  # sudo and its like clear the environment
            return LocalProcess([*self._entry.prefix, *with_environment(argv, env)])
        return LocalProcess(argv, {**os.environ, **env})

    def kill(self, token: str, pid: int | None) -> None:
        if self._entry.prefix:  # otherwise the agent was our own child, and is dead
            outcome = complete(self.spawn(["sh", "-c", KILL_SCRIPT, "sh", token, str(pid or "")], {}))
            if outcome.status != 0:
                raise HostError(outcome.errors)


def with_environment(argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    if not env:
        return list(argv)
    # env would take a program whose path holds "=" for one more variable.
    guard = ["sh", "-c", 'exec "$@"', "sh"] if "=" in argv[0] else []
    return ["env", *(f"{name}={value}" for name, value in env.items()), *guard, *argv]
