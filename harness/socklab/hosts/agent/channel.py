"""The controller's end of one agent process."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from socklab.errors import HostError
from socklab.hosts.access.process import Process, describe_signal, happens_within
from socklab.hosts.agent.frames import Frame, encode, read_frames

Inbox: TypeAlias = "queue.SimpleQueue[tuple[Agent, Frame | HostError]]"

_log = logging.getLogger(__name__)

HELLO_TIMEOUT_S = 60
EXIT_TIMEOUT_S = 0.5
_LARGE_FRAME = 4096
_NOTICE_S = 0.2

_SIGALRM = 14
"""The signal's number on the agent's host. A Windows controller has no such signal."""


class AgentEnded(HostError):
    signal: int | None = None
    """The one that killed it, where that is known."""


class Agent:
    """Puts `(agent, frame)` on its inbox for every frame, and `(agent, HostError)` once, at the end.

    While a large frame is crossing a slow link, it puts a frame of the type `receiving` there now and then.

    Starting and writing happen on one thread and reading on another, so agents on many hosts start side
    by side, and no call here waits for a host that has gone silent.
    """

    def __init__(
        self,
        host_name: str,
        role: str,
        inbox: Inbox,
        spawn: Callable[[], Process],
        abandon: Callable[[Agent], None],
    ) -> None:
        self.host_name = host_name
        self.role = role
        self.sent_a_frame = False
        self._inbox = inbox
        self._abandon = abandon
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._process: Process | None = None
        self._closed = False
        self._end = ""
        self._ended = threading.Event()
        self._exited = False
        self._began = time.monotonic()
        _log.info("host %s: starting the %s agent", host_name, role)
        threading.Thread(target=self._write, args=(spawn,), name="socklab-write", daemon=True).start()

    def __repr__(self) -> str:
        return f"<{self.role} on {self.host_name}>"

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    def send(self, head: dict[str, Any], blob: bytes = b"") -> None:
        """Queues a frame. Raises HostError if the agent is known to have ended."""
        if self.ended or self._closed:
            raise HostError(self._end or f"{self.role} on {self.host_name}: the agent was closed")
        self._outbox.put(encode(head, blob))

    def wait(self, timeout_s: float) -> bool:
        """Whether the agent has ended within this time."""
        return self._ended.wait(timeout_s)

    def end_input(self) -> None:
        """Tells the agent to exit, without waiting. Call it on many agents before closing each."""
        self._outbox.put(None)

    def close(self) -> None:
        """Ends the agent's input, and kills it if it does not exit."""
        if self._closed:
            return
        self._closed = True
        self.end_input()
        if not happens_within(EXIT_TIMEOUT_S, self.wait) and self._process:
            self._process.kill()
            self._exited = False
        if self._process and not self._exited:
            self._abandon(self)

    def _write(self, spawn: Callable[[], Process]) -> None:
        try:
            self._process = process = spawn()
        except HostError as error:
            self._finish(f"the agent did not start: {error}")
            return
        threading.Thread(target=self._read, args=(process,), name="socklab-read", daemon=True).start()
        with contextlib.suppress(OSError):  # the reader says why the agent is gone
            while (data := self._outbox.get()) is not None:
                process.write(data)
        process.end_input()

    def _read(self, process: Process) -> None:
        cause, unframed, notice_at = None, 0, 0.0

        def read() -> bytes:
            nonlocal unframed, notice_at
            if self.sent_a_frame and unframed >= _LARGE_FRAME and time.monotonic() >= notice_at:
                notice_at = time.monotonic() + _NOTICE_S
                self._inbox.put((self, Frame({"type": "receiving"})))
            piece = process.read()
            unframed += len(piece)
            return piece

        try:
            for frame in read_frames(read):
                if not self.sent_a_frame:
                    self._log_news("answered")
                self.sent_a_frame, unframed, notice_at = True, 0, time.monotonic() + _NOTICE_S
                self._inbox.put((self, frame))
        except (HostError, OSError) as error:
            cause = f"reading from the agent failed: {error}"
            process.kill()
        status = process.wait()
        # Under a prefix or the system's ssh, any other status may be the wrapper's and not the agent's.
        self._exited = status == 0
        self.end_input()
        tail = process.stderr.text(0 if status == 0 else 0.5)
        self._finish(
            (cause or _describe(status)) + (f"; its last output: {tail}" if tail else ""),
            None if cause else status,
        )

    def _log_news(self, news: str) -> None:
        spent_s = time.monotonic() - self._began
        _log.info("host %s: the %s agent %s after %.3f s", self.host_name, self.role, news, spent_s)

    def _finish(self, cause: str, status: int | None = None) -> None:
        self._log_news("ended")
        self._end = f"{self.role} on {self.host_name}: {cause}"
        self._ended.set()
        error = AgentEnded(self._end)
        error.signal = -status if status and status < 0 else None
        self._inbox.put((self, error))


def _describe(status: int | None) -> str:
    if status is None:
        return "the agent was killed, or the connection to it was lost"
    if status == -_SIGALRM:
        return "the agent reached its hard deadline without progress; raise stall_timeout if it was only slow"
    if status < 0:
        return f"the agent was killed by {describe_signal(-status)}"
    return f"the agent exited with status {status}"


def next_frame(inbox: Inbox, agent: Agent, *types: str, timeout_s: float = 30) -> Frame:
    """The next frame on an inbox that only `agent` uses. Raises HostError unless it has one of the types."""
    who, wanted = f"{agent.role} on {agent.host_name}", " or ".join(types)
    try:
        _, item = inbox.get(timeout=timeout_s)
    except queue.Empty:
        raise HostError(f"{who}: the agent sent no {wanted} within {timeout_s:g} s") from None
    if isinstance(item, HostError):
        raise item
    if item.head["type"] == "receiving":
        return next_frame(inbox, agent, *types, timeout_s=timeout_s)
    if item.head["type"] not in types:
        said = "; ".join(str(value) for key, value in item.head.items() if key != "type")
        raise HostError(f"{who}: the agent sent {item.head['type']} instead of {wanted}: {said}")
    return item
