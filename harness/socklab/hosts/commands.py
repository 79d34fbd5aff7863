"""Runs commands on a Linux host, with a deadline that the host itself enforces.

A host may have neither `sleep` nor `timeout`. An idle agent serves as the timer, since it exits with
SIGALRM when its lease expires.

This supervisor is a shell script because an undo command must also run when the agent's file is gone. Only a
client, a server or a proxy has the agent's own, since counting its CPU time takes a subreaper.
"""

from __future__ import annotations

import contextlib
import re
import secrets
import shlex
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from socklab.errors import HostError, InputError
from socklab.hosts.access.process import Process
from socklab.hosts.access.shell import Shell, with_environment
from socklab.hosts.agent.frames import encode

Command = str | Sequence[str]
"""A line for `sh`, or a program and its arguments, which no shell interprets."""

NOT_FOUND = 127
"""The status with which a shell says that there is no such program."""
MAX_OUTPUT_BYTES = 1 << 20
MAX_TIMEOUT_S = 7 * 86400
GRACE_S = 30
"""How long after a deadline the controller still waits for the host's answer."""
TIMED_OUT = "timeout"

# Not every login shell can pass on a line break, so scripts arrive on stdin. This loop runs a script only
# once its last line, the name in $1, has arrived, and leaves the rest of stdin unread.
_READ_SCRIPT = (
    'while IFS= read -r line; do [ "$line" = "$1" ] && { eval "$2"; exit; }; '
    'set -- "$1" "$2$line${IFS#??}"; done; exit 1'
)

_FUNCTIONS = r"""
exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
read -r pid _ </proc/self/stat
[ "$pid" = $$ ] || { echo "/proc belongs to another PID namespace; mount it in the prefix" >&2; exit 1; }

# Kills the processes that have the command's id ($1) in their environment or its pipe as descriptor 9, and
# all their descendants. Each is stopped first, so that none can fork or lose its parent meanwhile.
# BusyBox's `grep -F` would look no further than the first NUL, and so only at the first variable.
kill_tree() {
  pids=
  while
    known=$pids
    for file in $(
      grep -lsE -e "SOCKLAB_COMMAND=$1" /proc/[0-9]*/environ
      grep -lsxE "PPid:.(none$pids)" /proc/[0-9]*/status
      for file in /proc/[0-9]*/fd/9; do [ "$file" -ef /proc/self/fd/8 ] && echo "$file"; done
    ); do
      pid=${file#/proc/}; pid=${pid%%/*}
      case "$pids|" in *"|$pid|"*) ;; *) kill -STOP "$pid"; pids="$pids|$pid" ;; esac
    done
    [ "$pids" != "$known" ]
  do :; done
  (IFS='|'; kill -KILL ${pids#?})
}

# Arguments: the command's id, the timer's frame for printf, and the command. Sets $result to its exit status
# or to "timeout". Where $attended is set, the end of stdin counts as the deadline too.
supervise() {
  command_id=$1 frame=$2; shift 2
  { result=$(exec 5>&1 2>/dev/null; : | {
    {
      (
        (printf "\n$frame")
        export "SOCKLAB_COMMAND=$command_id"
        # Does the work of env, whose command line would show the values to every user.
        case "$1 $2" in "env "[A-Za-z_]*=*)
          shift
          while case $1 in *=*) ;; *) false ;; esac; do export "$1"; shift; done
        esac
        exec "$@" </dev/null >&3 2>&4 3>&- 4>&- 5>&- 7>&-
      ) 9<&8 8<&-
      echo $? >&5
    } | {
      # The first line shows that kill_tree can find the command. The pipe ends when the command does.
      read -r _
      exec 6<&0 >/dev/null 3>&- 4>&-
      { (agent "--id=timer-${command_id#*-}"); [ $? -le 128 ] && cat; } <&6 5>&- &
      timer=$! watcher=
      if [ "$attended" ]; then { read -r _; kill -KILL $timer; } <&7 5>&- & watcher=$!; fi
      wait $timer; expired=$?
      # The first process of a container may never collect an orphan.
      [ "$watcher" ] && { kill -KILL $watcher; wait $watcher; }
      [ $expired = 0 ] || { kill_tree "$command_id"; echo timeout >&5; }
    }
  } 8<&0); } 3>&1 4>&2 7<&0
  case $result in *timeout*) result=timeout ;; esac
}
"""


class CommandResult(NamedTuple):
    status: int | None
    """The exit status as `sh` gives it, or None if the command was killed at its deadline."""
    output: str
    """The end of stdout, at most MAX_OUTPUT_BYTES of it."""
    errors: str
    """The last 2 KiB of stderr, on one line."""
    truncated: bool
    """Whether the start of stdout was dropped."""


@dataclass(frozen=True)
class Scripts:
    """Runs scripts through a host's prefix. They have `agent`, `supervise`, `kill_tree` and `$temporary`."""

    shell: Shell
    agent_argv: Sequence[str]
    concealed: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables that every script exports."""

    def start(self, name: str, script: str) -> tuple[Process, bytes]:
        """Starts `sh` with `name` in its argv. Returns it and the bytes that make it run the script."""
        text = f'agent() {{ exec {shlex.join(self.agent_argv)} "$@"; }}\n{_FUNCTIONS}\n{script}\n{name}\n'
        text = f"temporary={shlex.quote(self.shell.temporary)}\n{text}"
        text = "".join(f"export {name}={shlex.quote(each)}\n" for name, each in self.concealed.items()) + text
        data = text.encode(errors="surrogateescape")
        return self.shell.spawn(["sh", "-c", _READ_SCRIPT, "socklab", name], {}), data

    def run(self, script: str, timeout_s: float, name: str = "") -> CommandResult:
        """Runs a script that sets `$result`. Raises HostError if it does not get that far in time."""
        running = RunningCommand(self, script, name)
        try:
            if not running.wait(timeout_s + GRACE_S):
                raise HostError(
                    f"no answer {GRACE_S:g} s after the command's deadline; either the connection is lost, "
                    "or the command runs as another user and cannot be killed (use prefix for sudo)"
                )
            errors = running.errors
        finally:
            running.close(wait_s=0)
        if running.result is None:
            raise HostError(f"the command did not finish: {errors or 'its shell or the connection was lost'}")
        status = None if running.result == TIMED_OUT else int(running.result)
        return CommandResult(status, running.output, errors, running.truncated)


class RunningCommand:
    """A script that sets `$result`, and whose output is read while it runs. Close it, whatever happens.

    Its output lies between two marks, since a login shell may print before it, and a daemon after it.
    """

    def __init__(self, scripts: Scripts, script: str, name: str = "", most_bytes: int | None = None) -> None:
        """It is killed if it prints more than `most_bytes`. Without those, the end of its output is kept."""
        self.result: str | None = None
        """The exit status or TIMED_OUT. It is None while it runs, and if the connection was lost."""
        self.truncated = False
        self._most_bytes = most_bytes
        self._kept = bytearray()
        self._mark = mark = secrets.token_hex(12)
        self._ended = threading.Event()
        framed = f'echo {mark}; echo {mark} >&2\n{script}\necho "{mark}=$result;"'
        self._process, data = scripts.start(name or f"socklab-{secrets.token_hex(12)}", framed)
        try:
            threading.Thread(target=self._read, args=(data,), name="socklab-run", daemon=True).start()
        except BaseException:  # Ctrl-C, before the caller has anything to close
            self.close(wait_s=0)
            raise

    def _read(self, script: bytes) -> None:
        start, end = f"{self._mark}\n".encode(), re.compile(rf"{self._mark}=(\d+|{TIMED_OUT});".encode())
        before, margin = b"", 2 * len(start)
        try:
            with contextlib.suppress(OSError, ValueError):  # the process has ended, or its input was closed
                self._process.write(script)
            while start not in before and (piece := self._process.read()):
                before = before[-margin:] + piece
            piece = before.partition(start)[2]
            while piece or (piece := self._process.read()):
                self._kept += piece
                if last := end.search(self._kept, max(0, len(self._kept) - len(piece) - margin)):
                    result, at = last[1].decode(), last.start()
                    del self._kept[at:]
                    self._limit(0)
                    self.result = result
                    return
                self._limit(margin)
                piece = b""
        finally:
            self._ended.set()

    def _limit(self, margin: int) -> None:
        """`margin` leaves room for the part of the last mark that may have arrived."""
        if (excess := len(self._kept) - (self._most_bytes or MAX_OUTPUT_BYTES) - margin) > 0:
            del self._kept[:excess]
            if self._most_bytes and not self.truncated:
                self._process.end_input()
            self.truncated = True

    def wait(self, timeout_s: float) -> bool:
        """Whether it has ended."""
        return self._ended.wait(timeout_s)

    @property
    def output(self) -> str:
        return bytes(self._kept).decode(errors="replace")

    @property
    def errors(self) -> str:
        return self._process.stderr.text().rpartition(self._mark)[2].strip()

    def close(self, wait_s: float = 10) -> None:
        """Returns once the host has killed it, unless the host does not answer within `wait_s`."""
        try:
            self._process.end_input()
            if wait_s:  # a Ctrl-C during an earlier wait may have left the event's lock taken
                self.wait(wait_s)
        finally:
            self._process.kill()
            threading.Thread(target=self._release, name="socklab-run", daemon=True).start()

    def _release(self) -> None:
        """Frees the process once nothing reads it. A daemon that holds its output open can delay that."""
        self._ended.wait()
        self._process.wait()


def to_argv(command: Command, env: Mapping[str, str]) -> list[str]:
    """The words that run a command with these variables. Raises InputError if no process could get them."""
    argv = ["sh", "-c", "--", command] if isinstance(command, str) else list(command)
    if not argv:
        raise InputError("the command is empty; name a program")
    for name in env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise InputError(f"{name!r} is not a valid variable name; use letters, digits and underscores")
    if any("\0" in word for word in (*argv, *env.values())):
        raise InputError("a command or a variable contains a NUL character; remove it")
    return with_environment(argv, env)


def conceal(command: str) -> tuple[str, dict[str, str]]:
    """A line for `sh` that runs the command without quoting it, and the variable that it takes it from."""
    name = f"SOCKLAB_SCRIPT_{secrets.token_hex(6)}"
    return f'eval "unset {name}; ${{{name}?its secrets were not stored, so run it by hand}}"', {name: command}


def program_of(command: Command) -> str:
    """What the log may say of a command. Its arguments and its variables could be secrets."""
    return "a shell command" if isinstance(command, str) or not command else f"`{command[0]}`"


def supervised(command_id: str, argv: Sequence[str], timeout_s: float) -> str:
    """The line of a script that runs a command with a deadline."""
    if not 0 < timeout_s <= MAX_TIMEOUT_S:
        raise InputError(f"a command's timeout of {timeout_s} s is outside the limits; use up to 7 days")
    return shlex.join(["supervise", command_id, printf_frame(lease(timeout_s)), *argv])


def printf_frame(head: dict[str, Any]) -> str:
    """The format with which `printf` writes this frame."""
    return "".join(f"\\{byte:03o}" for byte in encode(head))


def lease(seconds: float) -> dict[str, Any]:
    """The frame that makes an agent exit after this time, unless another such frame follows."""
    return {"type": "renew", "lease_ns": int(seconds * 1e9)}


def attended(command: Command, env: Mapping[str, str], timeout_s: float) -> str:
    """The script of a command that is killed at its deadline, or as soon as the controller leaves."""
    return f"attended=yes\n{supervised(secrets.token_hex(12), to_argv(command, env), timeout_s)}"
