"""Ends the agents of an `exec` host when their controller ends.

An agent exits at the end of its input, but a container's runtime may keep that input open. So a script on the
host waits for one idle agent, and then kills the others that the connection has started. The idle agent exits
at the end of its input, at the last words that follow the controller's, or when its lease expires.

Only agents are killed. Commands and servers end with them, and the host undoes its changes.
"""

from __future__ import annotations

import contextlib
import queue
import secrets
import threading
from collections.abc import Sequence

from socklab.errors import HostError
from socklab.hosts.access.exec_shell import MARK, ExecShell
from socklab.hosts.access.process import Process
from socklab.hosts.agent.channel import HELLO_TIMEOUT_S, Agent, Inbox, next_frame
from socklab.hosts.commands import lease, printf_frame

LEASE_S = 20.0
"""Shorter than the lock's, so that no agent is left when another run gets the host."""
_RENEWALS_PER_LEASE = 5
_ANSWER_S = 10
_EXIT_S = 2

# Arguments: the connection's mark, and the agent. A process shows nothing while it replaces its program, so
# the search is made twice.
_KEEP = (
    'trap : HUP INT TERM PIPE; "$@"; for _ in 1 2; do '
    f'for file in $(grep -lsE "{MARK}=$0" /proc/[0-9]*/environ); do p=${{file%/*}}; '
    'grep -qsE -e "--id=.*-[0-9a-f]{24}" "$p/cmdline" && kill -KILL "${p##*/}"; done; done; exit 0'
)


class Tether:
    """Making one starts the script on the host."""

    def __init__(self, host_name: str, shell: ExecShell, prefix: Sequence[str], argv: Sequence[str]) -> None:
        self._inbox: Inbox = queue.SimpleQueue()
        self._closing = threading.Event()
        self._asking = threading.Lock()
        command = [*prefix, "sh", "-c", _KEEP, shell.mark, *argv, f"--id=tether-{secrets.token_hex(12)}"]

        def spawn() -> Process:
            return shell.connection.start(command, last_words=printf_frame(lease(0)))

        self._agent = Agent(host_name, "tether", self._inbox, spawn, lambda _: None)
        try:
            self._agent.send(lease(LEASE_S))
            hello = next_frame(self._inbox, self._agent, "hello", timeout_s=HELLO_TIMEOUT_S)
        except BaseException:
            self._agent.end_input()
            raise
        shell.tether_pid, shell.connection.tether = hello.head["pid"], self
        threading.Thread(target=self._keep_renewing, name="socklab-tether", daemon=True).start()

    def _keep_renewing(self) -> None:
        with contextlib.suppress(HostError):  # `answers` reports it
            while not self._closing.wait(LEASE_S / _RENEWALS_PER_LEASE):
                self._agent.send(lease(LEASE_S))

    def answers(self) -> bool:
        """Once it has failed to, it never does again, and the host needs a new connection."""
        with self._asking:
            try:
                if not self._closing.is_set():
                    self._agent.send({"type": "hold", "files": {}})
                    next_frame(self._inbox, self._agent, "held", timeout_s=_ANSWER_S)
            except HostError:
                self._release()
            return not self._closing.is_set()

    def _release(self) -> None:
        self._closing.set()
        self._agent.end_input()

    def close(self) -> None:
        if not self._closing.is_set():
            self._release()
            self._agent.wait(_EXIT_S)
        self._agent.close()
