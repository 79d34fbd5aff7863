"""Runs commands on a Linux host, with a deadline that the host itself enforces.

A host may have neither `sleep` nor `timeout`. An idle agent serves as the timer, since it exits with
SIGALRM when its lease expires.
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
      [ "$watcher" ] && kill -KILL $watcher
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
    """Runs scripts through a host's prefix. They can call `agent`, `supervise` and `kill_tree`."""

    shell: Shell
    agent_argv: Sequence[str]
    concealed: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables that every script exports."""

    def start(self, name: str, script: str) -> tuple[Process, bytes]:
        """Starts `sh` with `name` in its argv. Returns it and the bytes that make it run the script."""
        text = f'agent() {{ exec {shlex.join(self.agent_argv)} "$@"; }}\n{_FUNCTIONS}\n{script}\n{name}\n'
        text = "".join(f"export {name}={shlex.quote(each)}\n" for name, each in self.concealed.items()) + text
        data = text.encode(errors="surrogateescape")
        return self.shell.spawn(["sh", "-c", _READ_SCRIPT, "socklab", name], {}), data

    def run(self, script: str, timeout_s: float, name: str = "") -> CommandResult:
        """Runs a script that sets `$result`. Raises HostError if it does not get that far in time."""
        output = _Output()
        mark = output.mark
        framed = f'echo {mark}; echo {mark} >&2\n{script}\necho "{mark}=$result;"'
        process, data = self.start(name or f"socklab-{secrets.token_hex(12)}", framed)
        reader = threading.Thread(target=output.read, args=(process, data), name="socklab-run", daemon=True)
        try:
            reader.start()
            reader.join(timeout_s + GRACE_S)
            if reader.is_alive():
                raise HostError(
                    f"no answer {GRACE_S:g} s after the command's deadline; either the connection is lost, "
                    "or the command runs as another user and cannot be killed (use prefix for sudo)"
                )
            errors = process.stderr.text().rpartition(mark)[2].strip()
        finally:
            process.end_input()
            process.kill()
            threading.Thread(target=_release, args=(reader, process), name="socklab-run", daemon=True).start()
        if output.result is None:
            raise HostError(f"the command did not finish: {errors or 'its shell or the connection was lost'}")
        status = None if output.result == TIMED_OUT else int(output.result)
        return CommandResult(status, output.kept.decode(errors="replace"), errors, output.truncated)


class _Output:
    """A script's stdout between two marks. A login shell may print before them, and a daemon after them."""

    def __init__(self) -> None:
        self.mark = secrets.token_hex(12)
        self.kept = bytearray()
        self.truncated = False
        self.result: str | None = None

    def read(self, process: Process, script: bytes) -> None:
        start, end = f"{self.mark}\n".encode(), re.compile(rf"{self.mark}=(\d+|{TIMED_OUT});".encode())
        started, margin = False, 2 * len(start)
        with contextlib.suppress(OSError, ValueError):  # the process has ended, or its input was closed
            process.write(script)
        while self.result is None and (piece := process.read()):
            self.kept += piece
            if not started:
                _, found, rest = self.kept.partition(start)
                started, self.kept = bool(found), rest if found else self.kept[-margin:]
            if last := end.search(self.kept, max(0, len(self.kept) - len(piece) - margin)):
                self.result, self.kept, margin = last[1].decode(), self.kept[: last.start()], 0
            if (excess := len(self.kept) - MAX_OUTPUT_BYTES - margin) > 0:
                self.truncated = True
                del self.kept[:excess]


def _release(reader: threading.Thread, process: Process) -> None:
    """Frees the process once nothing reads it. A daemon that holds its output open can delay that."""
    reader.join()
    process.wait()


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


def run_command(
    scripts: Scripts, command: Command, env: Mapping[str, str], timeout_s: float
) -> CommandResult:
    line = supervised(secrets.token_hex(12), to_argv(command, env), timeout_s)
    return scripts.run(f"attended=yes\n{line}", timeout_s)
