"""A list of commands that a host runs by itself, last first, when the controller leaves or disappears.

A script on the host waits for an idle agent, which exits when its input closes or its lease expires, and
then runs the list. The list is a folder that only the user under the host's prefix can write:

    owner.ID          the script that is responsible has "undo-ID" in its argv
    open              the controller may still add entries
    since             the host's uptime when the list was made
    cwd               where the commands start
    ENTRY.undo        an undo command; the names sort in the order of the changes
    ENTRY.running     the change itself may still be running
    ENTRY.output      the undo command's text, then its output
    ENTRY.failed.N    the same, after it has failed with status N

The folder's name includes the boot id and the network and PID namespaces, since a change means nothing
outside them.
"""

from __future__ import annotations

import contextlib
import itertools
import queue
import secrets
import shlex
import threading
import time
from collections.abc import Mapping

from socklab.errors import HostError
from socklab.hosts.access.process import Process, one_line
from socklab.hosts.agent.channel import HELLO_TIMEOUT_S, Agent, Inbox, next_frame
from socklab.hosts.commands import (
    GRACE_S,
    TIMED_OUT,
    Command,
    CommandResult,
    Scripts,
    lease,
    printf_frame,
    supervised,
    to_argv,
)

RECORDS_IN = "/tmp"
LEASE_S = 20.0
"""Shorter than the lock's, so that a host starts to undo before another run can lock it."""
LOST_CONTACT = "the host lost contact with this run, and may have undone the run's changes"
_RENEWALS_PER_LEASE = 5
_POLL_S = 0.1
_RELEASE_S = 1.0

_FUNCTIONS = r"""
[ "$temporary" = /tmp ] || records_in=$temporary
read -r boot </proc/sys/kernel/random/boot_id
set -- $(ls -Lid /proc/self/ns/net /proc/self/ns/pid)
lists=$(cd -P "$records_in" && pwd)/socklab-undo.$boot-$1-$3 || exit 1

# Enters a list's folder, unless it is a link or another user could have written to it.
enter() {
  cd -P "$1" 2>/dev/null && [ "$PWD" = "$1" ] && [ -O . ] &&
    case $(ls -ld .) in d????-??-*) ;; *) false ;; esac
}

# Runs the current folder's entries, last first. An entry is removed only after it has run.
undo_all() {
  rm -f open
  unset SOCKLAB_CONNECTION # or the timers of these commands would end with the connection
  attended= entries=
  for file in *.undo; do [ -e "$file" ] && entries="${file%.undo} $entries"; done
  for entry in $entries; do [ -e "$entry.running" ] && kill_tree "$entry" 2>/dev/null; done
  for entry in $entries; do
    # A controller that was killed in `drop_last` may remove its entry only now.
    status=$({ script=$(cat "$entry.undo"); [ -e "$entry.undo" ] || script=result=0
      cd "$(cat cwd)"; eval "$script" >&2; } 2>>"$entry.output"
      echo "$result")
    [ "$status" ] || exit 1
    [ "$status" = 0 ] || mv "$entry.output" "$entry.failed.$status"
    rm -f "$entry.undo" "$entry.running" "$entry.output"
  done
}

# The owner goes first, so that a script that adds an entry too late knows to remove it.
remove_list() {
  rm -f since owner.*
  rm -f open cwd *.draft *.undo *.running *.output *.failed.*
  rmdir "$PWD" 2>/dev/null
}
"""

# Failures stay in the folder until a controller has read them.
_KEEP = r"""
trap : HUP INT TERM PIPE
cwd=$PWD
mkdir -m 700 "$lists.$list" || exit 1
(
  enter "$lists.$list" && : >open && : >"owner.$list" || exit 1
  printf %s "$cwd" >cwd && cat /proc/uptime >since || { remove_list; exit 1; }
) || exit 1
(agent "--id=undo-$list")
printf "$ended"
enter "$lists.$list" || exit 1
undo_all </dev/null >/dev/null 2>&1
for file in *.failed.*; do [ -e "$file" ] || remove_list; done
"""

_RECORD = r"""
(
  enter "$lists.$list" || exit 1
  true >"$entry.running" && printf '%s\n' "$text" >"$entry.output" &&
    printf '%s\n' "$script" >"$entry.draft" && mv "$entry.draft" "$entry.undo" && [ -e open ] && exit 0
  set -- owner.*; [ -e "$1" ] || remove_list
  exit 1
) || { echo "the undo command could not be recorded in $records_in, so nothing was changed" >&2; exit 1; }
"""

# undo_all removes `open` before it looks for running changes, so it finds every change that passes this.
_IF_OPEN = '[ -e "$0/open" ] && exec "$@"; echo "the host is already undoing its changes" >&2; exit 1'

# Takes over the lists whose script is gone, newest first. Sets $result to 1 if it must be called again.
_FINISH = r"""
trap : PIPE
result=0 found=
for folder in "$lists".$list; do
  enter "$folder" && read -r since _ <since && found="$found$since ${folder##*.}${IFS#??}"
done
for id in $(printf %s "$found" | sort -rn | grep -o '[^ ]*$'); do
  enter "$lists.$id" || continue
  set -- owner.*
  if grep -qs "undo[-]${1#owner.}" /proc/[0-9]*/cmdline; then
    [ -e open ] && [ "$list" = '*' ] && continue
    result=1; break
  fi
  mv "$1" "owner.$owner" 2>/dev/null || { result=1; break; }
  undo_all </dev/null >/dev/null 2>&1
  for file in *.failed.*; do
    [ -e "$file" ] && printf '%s %.1000s\0' "${file##*.}" "$(grep -a -m 20 '' "$file")"
  done
  remove_list
  printf 'finished\0'
done
"""


class UndoList:
    """The controller's end of one list. Making one starts the script on the host."""

    def __init__(self, host_name: str, scripts: Scripts) -> None:
        self._id = secrets.token_hex(12)
        self._numbers = itertools.count()
        self._entries: list[str] = []
        self._total_timeout_s = 0.0
        self._inbox: Inbox = queue.SimpleQueue()
        self._closing = threading.Event()
        script = _script(_KEEP, list=self._id, ended=printf_frame({"type": "undoing"}))

        def spawn() -> Process:
            process, data = scripts.start(f"socklab-undo-{self._id}", script)
            with contextlib.suppress(OSError):  # the agent's reader reports the cause
                process.write(data)
            return process

        # Agent.close() would kill the script while it undoes, so this agent only ever has its input ended.
        self._agent = Agent(host_name, "undo", self._inbox, spawn, lambda _: None)
        try:
            self._agent.send(lease(LEASE_S))
            next_frame(self._inbox, self._agent, "hello", timeout_s=HELLO_TIMEOUT_S)
            self._renew()
        except BaseException:
            self._agent.end_input()
            raise
        threading.Thread(target=self._keep_renewing, name="socklab-undo", daemon=True).start()

    def _renew(self) -> None:
        self._renewed_at = time.monotonic()
        self._agent.send(lease(LEASE_S))

    def _keep_renewing(self) -> None:
        with contextlib.suppress(HostError):  # `is_open` reports it
            while not self._closing.wait(LEASE_S / _RENEWALS_PER_LEASE) and self.is_open():
                self._renew()

    def is_open(self) -> bool:
        """False once the host may have begun to undo the changes."""
        expired = time.monotonic() - self._renewed_at >= LEASE_S
        return self._inbox.empty() and not (expired or self._closing.is_set())

    def run(
        self, scripts: Scripts, command: Command, undo: Command, env: Mapping[str, str], timeout_s: float
    ) -> CommandResult:
        """Records `undo` on the host, then runs `command`."""
        entry, record = self._new_entry(undo, env, timeout_s)
        change = f'{supervised(entry, ["sh", "-c", _IF_OPEN], timeout_s)} "$lists.$list"'
        self._entries.append(entry)
        return scripts.run(
            f"{record}attended=yes\n{change} {shlex.join(to_argv(command, env))}\n"
            # The command's end may reach the controller before the news that the host is undoing.
            '(enter "$lists.$list" && rm -f "$entry.running" && [ -e open ]) || '
            f"{{ echo {shlex.quote(LOST_CONTACT)} >&2; exit 1; }}",
            timeout_s,
        )

    def resident(self, command: str, undo: Command) -> str:
        """A script that records `undo`, and then becomes `command`, with its input and no deadline.

        The command gets the list's folder as a further word, and must find `open` there before each change.
        """
        entry, record = self._new_entry(undo, {}, GRACE_S)
        return f'{record}export SOCKLAB_COMMAND={entry}\nexec {command} "$lists.$list"'

    def _new_entry(self, undo: Command, env: Mapping[str, str], timeout_s: float) -> tuple[str, str]:
        """Its name, and the script that records it as running."""
        entry = f"{next(self._numbers):09}-{secrets.token_hex(12)}"
        text = one_line(undo if isinstance(undo, str) else shlex.join(undo))[:200]
        undoing = supervised(entry, to_argv(undo, env), timeout_s)
        self._total_timeout_s += timeout_s
        return entry, _script(_RECORD, list=self._id, entry=entry, text=text, script=undoing)

    def drop_last(self, scripts: Scripts) -> None:
        """Removes the newest entry, whose command the controller has run itself."""
        body = '(enter "$lists.$list" && [ -e open ] && rm -f "$entry.undo" "$entry.output"); result=0'
        scripts.run(_script(body, list=self._id, entry=self._entries.pop()), GRACE_S)

    def release(self) -> None:
        """Tells the host to undo the changes, without waiting."""
        self._closing.set()
        with contextlib.suppress(HostError):  # an `exec` command may not pass the end of input on
            self._agent.send(lease(_RELEASE_S))
        self._agent.end_input()

    def finish(self, scripts: Scripts) -> list[str]:
        """Waits until the host has undone the changes, and describes each undo command that failed."""
        was_open = self.is_open()
        self.release()
        if was_open:
            self._agent.wait(self._total_timeout_s + GRACE_S)
        else:  # the host may not know yet that an earlier connection is lost
            scripts.shell.kill(f"--id=undo-{self._id}")
        return finish_lists(scripts, self._total_timeout_s + GRACE_S, self._id)[1]


def finish_lists(scripts: Scripts, timeout_s: float, list_id: str = "*") -> tuple[int, list[str]]:
    """Finishes one list, or all that have no live controller. Returns their number and their failures."""
    deadline, reports = time.monotonic() + timeout_s, []
    while True:
        owner = secrets.token_hex(12)
        answer = scripts.run(_script(_FINISH, list=list_id, owner=owner), timeout_s, f"socklab-undo-{owner}")
        reports += answer.output.split("\0")[:-1]
        if answer.status == 0:
            return reports.count("finished"), [_describe(each) for each in reports if each != "finished"]
        if time.monotonic() > deadline:
            raise HostError(f"undo commands are still running after {timeout_s:g} s; try again later")
        time.sleep(_POLL_S)


def _describe(report: str) -> str:
    status, _, rest = report.partition(" ")
    command, _, output = rest.partition("\n")
    outcome = "was killed at its deadline" if status == TIMED_OUT else f"failed with status {status}"
    return f"the undo command `{command}` {outcome}" + (f" ({one_line(output)})" if output.strip() else "")


def _script(body: str, **variables: str) -> str:
    variables["records_in"] = RECORDS_IN
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items()) + _FUNCTIONS + body
