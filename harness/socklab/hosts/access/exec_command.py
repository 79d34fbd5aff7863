"""Runs commands through the inventory's `exec`, on this machine or on the SSH host beside it."""

from __future__ import annotations

import contextlib
import re
import signal
import threading
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from socklab.errors import HostError
from socklab.hosts.access.posix import quote
from socklab.hosts.access.process import LocalProcess, Process, complete
from socklab.hosts.access.shell import Connection

BOOT_ID = "/proc/sys/kernel/random/boot_id"

# Without these, srun holds output back until a line is full, and one command waits for the end of another.
_OPTIONS = {"srun": ("--unbuffered", "--overlap", "--nodes=1", "--ntasks=1", "--quiet", "--immediate=30")}

# Arguments: a format for printf, and a command. The command's input ends with those bytes.
_WITH_LAST_WORDS = (
    'exec 3<&0; { cat; printf "$0"; } <&3 2>/dev/null | "$@" 3<&- & exec >&- 2>&- 3<&- <&-; wait $!'
)
_SIGNALLED = 128
_LINGER_S = 2


class Liveness(Protocol):
    """A `Tether` stands for the connection, since an `exec` command has none that outlasts it."""

    def answers(self) -> bool: ...

    def close(self) -> None: ...


class ExecConnection:
    """Closing it also closes the SSH connection over which it runs."""

    def __init__(
        self, words: Sequence[str], over: Connection | None, scrub: Callable[[str], str] = str
    ) -> None:
        """`scrub` removes the secrets among the words from what the command says."""
        at = next((i for i, word in enumerate(words) if not re.fullmatch(r"env|-.*|\w+=.*", word)), 0)
        self.program = PurePosixPath(words[at]).name
        self.facts: dict[str, Any] = (over.facts if over else {}) | {"exec": self.program}
        self.tether: Liveness | None = None
        self._words = [*words[: at + 1], *_OPTIONS.get(self.program, ()), *words[at + 1 :]]
        self._over, self._scrub = over, scrub
        self._closed = False

    def spawn(self, command: str, *, subsystem: bool = False) -> Process:
        return self.start(["sh", "-c", command])

    def start(self, argv: Sequence[str], *, last_words: str = "", brief: bool = False) -> Process:
        """`last_words` is a format for printf, which the host reads even if the controller is killed.

        A `brief` command ends by itself once it has read its input, and leaves nothing running.
        """
        if self._closed:
            raise HostError("the host is not connected")
        wrapper = ["sh", "-c", _WITH_LAST_WORDS, last_words] if last_words else []
        process = self._start_outside([*wrapper, *self._words, *argv], brief=brief)
        process.stderr.scrub = self._scrub
        return _Executed(process, _LINGER_S if brief else 0)

    def _start_outside(self, argv: Sequence[str], *, brief: bool = False) -> Process:
        if self._over:
            return self._over.spawn(" ".join(["exec", *map(quote, argv)]))
        return LocalProcess(argv, with_children=brief)

    def outer_kernel_id(self) -> str:
        """That of the machine on which the command starts. It is empty if that machine has none."""
        if self._over:
            words = complete(self._start_outside(["cat", BOOT_ID])).output.split()
            return words[-1] if words else ""
        with contextlib.suppress(OSError):
            return Path(BOOT_ID).read_text(encoding="ascii").strip()
        return ""

    def alive(self) -> bool:
        return self.tether is not None and self.tether.answers()

    def close(self) -> None:
        self._closed = True
        try:
            if self.tether:
                self.tether.close()
        finally:
            if self._over:
                self._over.close()


class _Executed:
    """A process behind an `exec` command.

    Some such commands drop what they have not yet delivered when their input ends. So with `linger_s`, the
    input stays open for that long, or until the process has ended.
    """

    def __init__(self, process: Process, linger_s: float) -> None:
        self.stderr = process.stderr
        self._process, self._linger_s = process, linger_s
        self._ended = threading.Event()

    def read(self) -> bytes:
        return self._process.read()

    def write(self, data: bytes) -> None:
        self._process.write(data)

    def end_input(self) -> None:
        self._ended.wait(self._linger_s)
        self._process.end_input()

    def wait(self) -> int | None:
        """These commands report a signal as a shell does."""
        self._ended.set()
        status = self._process.wait()
        return _SIGNALLED - status if status and 0 < status - _SIGNALLED < signal.NSIG else status

    def kill(self) -> None:
        self._ended.set()
        self._process.kill()
