"""A shell that waits on a host, and makes one of a few prepared changes whenever it is told to.

It starts no process for a change, so that takes little more than a round trip. It ends with its input. It is
a running entry of the host's undo list, so the host kills it before it undoes anything.
"""

import contextlib
import queue
import re
import secrets
import shlex
import threading
from collections.abc import Sequence

from socklab.errors import HostError
from socklab.hosts.access.process import one_line
from socklab.hosts.commands import Scripts
from socklab.hosts.undo import LEASE_S, UndoList


class Switch:
    """Close it, whatever happens."""

    def __init__(self, scripts: Scripts, undo_list: UndoList, positions: Sequence[str], undo: str) -> None:
        """Each position is a line for `sh`. `undo` is recorded before any of them runs."""
        self._mark = secrets.token_hex(12)
        self._answers: queue.SimpleQueue[tuple[int, str] | None] = queue.SimpleQueue()
        self._lost: HostError | None = None
        choices = "".join(f"{number}) {line} ;; " for number, line in enumerate(positions))
        loop = (
            'while read -r position && [ -e "$0/open" ]; do '
            f'case $position in {choices}esac 2>&1; echo "{self._mark}=$?;"; done'
        )
        script = undo_list.resident(f"sh -c {shlex.quote(loop)}", undo)
        self._process, data = scripts.start(f"socklab-switch-{self._mark}", script)
        threading.Thread(target=self._read, name="socklab-switch", daemon=True).start()
        self._send(data)

    def request(self, position: int) -> None:
        """Does not wait, so that several hosts can switch at once. Call `confirm` next."""
        self._send(b"%d\n" % position)

    def confirm(self) -> None:
        """Returns once the host has made the change. Raises HostError."""
        if self._lost:
            raise self._lost
        try:
            answer = self._answers.get(timeout=LEASE_S)
        except queue.Empty:
            raise self._give_up(f"no answer within {LEASE_S:g} s") from None
        if answer is None:
            raise self._give_up(self._process.stderr.text() or "its shell or the connection was lost")
        status, output = answer
        if status:
            raise HostError(one_line(output))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._process.end_input()
        self._process.kill()

    def _give_up(self, why: str) -> HostError:
        """A late answer would be taken for that of the next request."""
        self._lost = HostError(why)
        self.close()
        return self._lost

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # the shell has ended, which `confirm` reports
            self._process.write(data)

    def _read(self) -> None:
        end, unread = re.compile(rf"{self._mark}=(\d+);".encode()), b""
        try:
            while piece := self._process.read():
                unread += piece
                while found := end.search(unread):
                    self._answers.put((int(found[1]), unread[: found.start()].decode(errors="replace")))
                    unread = unread[found.end() :]
        finally:
            self._answers.put(None)
            self._process.wait()
