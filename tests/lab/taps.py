"""A way to act at an exact step of a real trial, and to read a row's warnings."""

import contextlib
import os
import signal
import time
import types
from pathlib import Path

from lab import wait_until
from socklab.results.findings import codes_of

UNEVEN = ("too_short", "warmup_too_short")
"""What a busy machine can make of a stream that queues or loses packets."""


class Tap:
    """Stands in for a host, and calls `hook(tap, role, head)` for each frame, on its way in either direction.

    The frame waits until the hook returns. `pids` has each role's agent, and `port` the receiver's.
    `passed_ns` has the time at which each kind of frame last passed, by role and kind.
    """

    def __init__(self, host, hook=lambda tap, role, head: None):
        self._host = host
        self._hook = hook
        self.pids = {}
        self.port = None
        self.passed_ns = {}

    def __getattr__(self, name):
        return getattr(self._host, name)

    def start_agent(self, role, inbox, env=None, argv=None):
        def hear(item):
            head = getattr(item[1], "head", {"type": "end"})
            self.passed_ns[role, head["type"]] = time.monotonic_ns()
            if head["type"] == "hello":
                self.pids[role] = head["pid"]
            elif (role, head["type"]) == ("receiver", "prepared"):
                self.port = head["endpoint"]["port"]
            try:
                self._hook(self, role, head)
            finally:
                inbox.put(item)

        def say(head):
            self._hook(self, role, head)
            self.passed_ns[role, head["type"]] = time.monotonic_ns()
            send(head)

        agent = self._host.start_agent(role, types.SimpleNamespace(put=hear), env, argv)
        send, agent.send = agent.send, say
        return agent

    @contextlib.contextmanager
    def stopped(self, role):
        """Every thread of the role's agent stands still."""
        pid = self.pids[role]
        os.kill(pid, signal.SIGSTOP)
        try:
            tasks = list(Path(f"/proc/{pid}/task").glob("*/status"))
            wait_until(lambda: all("State:\tT" in task.read_text() for task in tasks))
            yield
        finally:
            os.kill(pid, signal.SIGCONT)


def at(role, kind, action):
    """A hook that calls `action(tap)` for one kind of frame to or from one role."""
    return lambda tap, its_role, head: action(tap) if (its_role, head["type"]) == (role, kind) else None


def udp_socket_state(port):
    """The bytes queued in the loopback socket on this port, and the datagrams that it has dropped."""
    lines = (line.split() for line in Path("/proc/thread-self/net/udp").read_text().splitlines())
    fields = next(fields for fields in lines if fields[1] == f"0100007F:{port:04X}")
    return int(fields[4].partition(":")[2], 16), int(fields[-1])


def tcp_bytes_queued(port):
    """The bytes that the loopback connections to this port have not yet delivered to their readers."""
    lines = (line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines())
    queues = (fields[4].split(":") for fields in lines if f"0100007F:{port:04X}" in fields[1:3])
    return sum(int(size, 16) for pair in queues for size in pair)


def codes(row):
    return {warning["code"] for warning in row["warnings"]}


def counts(row, *columns):
    if "status" in columns:
        print(row["status"], row["reason"])  # pytest shows it if the test fails
    return tuple(row[column] for column in columns)


def went_well(row, *excused):
    """Whether the trial is ok, or is degraded only by the findings whose codes the test excuses.

    Excuse only what a busy machine can cause in that very test. Slices that are too short also break
    Little's law, so that finding goes with theirs.
    """
    causes = set(codes_of(row, "degraded"))
    if "slice_too_short" in causes:
        causes.discard("littles_law")
    return row["status"] in ("ok", "degraded") and causes <= set(excused)
