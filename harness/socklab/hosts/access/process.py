"""A running command with its three streams, wherever it runs."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from socklab.errors import HostError

READ_SIZE = 1 << 18
TAIL_SIZE = 2048
_STEP_S = 0.05
SHOWN_CHARACTERS = 300
"""How much of a program's output a message quotes."""


def one_line(text: str) -> str:
    """The text with each run of white space and control characters replaced by one space."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def last_words(output: str) -> str:
    """The end of what a program printed, as a message quotes it."""
    return one_line(output[-SHOWN_CHARACTERS:])


def describe_signal(number: int) -> str:
    """A signal of a Linux host. Other systems number theirs differently, and would give the wrong name."""
    return f"signal {number}" + (f" ({signal.strsignal(number)})" if sys.platform == "linux" else "")


@contextlib.contextmanager
def deadline(seconds: float, abort: Callable[[], None]) -> Iterator[threading.Event]:
    """Calls `abort` from another thread if the block takes longer. The event is set just before that."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        abort()

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()


def happens_within(seconds: float, wait: Callable[[float], bool]) -> bool:
    """Calls `wait` in short steps, so that time in which this machine stands still costs only one of them."""
    return any(wait(_STEP_S) for _ in range(math.ceil(seconds / _STEP_S)))


class Tail:
    """Drains a stream on a thread of its own, so that its writer never blocks, and keeps the end."""

    def __init__(self, read: Callable[[], bytes], close: Callable[[], None] = lambda: None) -> None:
        self.scrub: Callable[[str], str] = str
        """Removes secrets from `text`."""
        self._kept = b""
        self._ended = threading.Event()
        threading.Thread(target=self._drain, args=(read, close), name="socklab-stderr", daemon=True).start()

    def _drain(self, read: Callable[[], bytes], close: Callable[[], None]) -> None:
        with contextlib.suppress(OSError, EOFError):
            while piece := read():
                self._kept = (self._kept + piece[-TAIL_SIZE:])[-TAIL_SIZE:]
        close()
        self._ended.set()

    def text(self, wait_s: float = 0.5) -> str:
        """The end of the stream on one line. Waits up to `wait_s` for the stream to end."""
        happens_within(wait_s, self._ended.wait)
        return one_line(self.scrub(self._kept.decode(errors="replace")))


class Process(Protocol):
    """One thread may read while another writes. Any thread may call `kill`, which unblocks both."""

    stderr: Tail

    def read(self) -> bytes:
        """The next piece of stdout, or no bytes at its end."""

    def write(self, data: bytes) -> None:
        """Raises OSError when the command no longer reads."""

    def end_input(self) -> None: ...

    def wait(self) -> int | None:
        """Call it after the last read. Frees the process, and returns its exit status if that is known."""

    def kill(self) -> None:
        """Kills a local command. For a remote one, it only closes the SSH channel."""


class LocalProcess:
    """A child process. Unless it needs the terminal, it gets its own session, so Ctrl-C does not hit it."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        terminal: bool = False,
        with_children: bool = False,
    ) -> None:
        """`with_children` makes `kill` end its whole process group, which may hold its output open."""
        self._with_children = with_children
        pipe = subprocess.PIPE
        try:
            self._child = subprocess.Popen(
                argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=not terminal
            )
        except OSError as error:
            raise HostError(f"cannot start {argv[0]}: {error.strerror}") from None
        assert self._child.stdin and self._child.stdout and self._child.stderr
        self._input, self._output, errors = self._child.stdin, self._child.stdout, self._child.stderr
        self.stderr = Tail(lambda: errors.read(READ_SIZE), errors.close)

    def read(self) -> bytes:
        return self._output.read(READ_SIZE)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._input.write(rest) :]

    def end_input(self) -> None:
        self._input.close()

    def running(self) -> bool:
        return self._child.poll() is None

    def wait(self) -> int | None:
        self._output.close()
        if not happens_within(2, self._exits):
            self.kill()
        return self._child.poll()

    def _exits(self, timeout_s: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout_s)
        return self._child.returncode is not None

    def kill(self) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # it may run as another user
            is_ours = self._child.returncode is None  # its pid is not yet free
            if sys.platform != "win32" and self._with_children and is_ours:
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.kill()
            self._child.wait(1)


class Outcome(NamedTuple):
    status: int | None
    output: str
    errors: str


def complete(process: Process, data: bytes = b"", timeout_s: float = 60, kept: int = READ_SIZE) -> Outcome:
    """Sends input to a short command and collects the end of its output. A timeout gives status None."""

    def feed() -> None:
        with contextlib.suppress(OSError):
            process.write(data)
        process.end_input()

    threading.Thread(target=feed, name="socklab-feed", daemon=True).start()
    output = b""
    try:
        with deadline(timeout_s, process.kill) as expired:
            while piece := process.read():
                output = (output + piece)[-kept:]
    except BaseException:
        process.kill()
        raise
    finally:
        status = process.wait()
    if expired.is_set():
        return Outcome(None, "", f"no answer within {timeout_s:g} s")
    return Outcome(status, output.decode(errors="replace"), process.stderr.text())
