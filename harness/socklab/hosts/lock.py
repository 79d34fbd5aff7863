"""The lock that keeps measurements on one machine from overlapping.

An agent holds it, so it ends with its holder: at once when the agent's input closes, and after a lease
when the controller stops answering. A run never waits while it holds a lock, so runs cannot deadlock.

Waiters are served by their tickets. A run has one ticket for all its hosts, so the oldest run is first in
every queue that it has joined. It joins that of a host when it finds the host busy, and stays until it ends.
"""

from __future__ import annotations

import contextlib
import getpass
import logging
import os
import queue
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from socklab.errors import HostError
from socklab.hosts.access.step_log import step
from socklab.hosts.agent.channel import HELLO_TIMEOUT_S, Inbox, next_frame
from socklab.hosts.host import Host

LEASE_S = 30.0
_RENEWALS_PER_LEASE = 6


class _LockAgent:
    """One agent that asks for its machine's lock, and holds it once it has it."""

    def __init__(self, host: Host) -> None:
        self._inbox: Inbox = queue.SimpleQueue()
        self._greeted = False
        self._request = {"type": "lock", "lease_ns": int(LEASE_S * 1e9)}
        if path := os.environ.get("SOCKLAB_LOCK"):
            self._request["path"] = path
        self.path = path or ("/tmp/socklab.lock" if host.platform == "linux" else "the lock file")
        self.agent = host.start_helper("lock", self._inbox)
        self.asked_at = 0.0
        self.ticket: int | None = None
        self.has_waited = False

    def ask(self, holder: str, ticket: int | None) -> str | None:
        """Who holds the lock, or None if this agent now does. Without a ticket, the host gives one."""
        if not self._greeted:
            next_frame(self._inbox, self.agent, "hello", timeout_s=HELLO_TIMEOUT_S)
            self._greeted = True
        self.asked_at = time.monotonic()
        self.agent.send(self._request | {"holder": holder} | ({"ticket": ticket} if ticket else {}))
        head = next_frame(self._inbox, self.agent, "locked", "busy", "error").head
        if head["type"] == "error":
            raise HostError(
                f"host {self.agent.host_name} cannot be locked: {head.get('reason')}; "
                "set SOCKLAB_LOCK to a path that every user can write on every host"
            )
        self.ticket = head["ticket"]
        return None if head["type"] == "locked" else str(head.get("holder") or "another run")

    def unlock(self) -> None:
        """Keeps its place in the queue."""
        with contextlib.suppress(HostError):  # its end has freed the lock too
            self.agent.send({"type": "unlock"})

    def renew(self) -> None:
        with contextlib.suppress(HostError):  # `held` reports it
            if self.held():
                self.asked_at = time.monotonic()
                self.agent.send({"type": "renew", "lease_ns": self._request["lease_ns"]})

    def held(self) -> bool:
        return not self.agent.ended and time.monotonic() - self.asked_at < LEASE_S


class Locks:
    """The locks of one run's hosts."""

    def __init__(self, hosts: list[Host], holder: str, on_wait: Callable[[str, str], None] | None) -> None:
        self._hosts = sorted(hosts, key=lambda host: (host.kernel_id, host.name))
        printable = "".join(filter(str.isprintable, holder))[:200]
        self._holder = f"{printable} ({_user()}@{socket.gethostname()}, pid {os.getpid()})"
        self._on_wait = on_wait
        self._lockers: dict[Host, _LockAgent] = {}
        self._ticket: int | None = None
        self._complete = False
        self._reported = ("", "")

    def held(self, host: Host) -> bool:
        """Whether every lock on this host's kernel is still ours."""
        lockers = dict(self._lockers)
        near = [locker for at, locker in lockers.items() if at.kernel_id == host.kernel_id]
        # Without one of its own, it shares another machine's lock file, as over NFS.
        return self._complete and all(locker.held() for locker in near or lockers.values())

    def acquire(self) -> None:
        self._ticket = None
        first: Host | None = self._hosts[0] if self._hosts else None
        while first:
            # Two hosts may be one machine, or containers that share a kernel but no lock file. So every
            # host is asked, and this mark tells when the holder is this very attempt.
            holder = f"{self._holder} #{secrets.token_hex(4)}"
            with step(logging.getLogger(__name__), f"host {first.name}: waiting for its lock"):
                self._wait_for(first, holder)
            if first := self._try_the_rest(first, holder):
                self._step_back()
                time.sleep(random.uniform(0, 0.1))
        self._complete = True

    def _ask(self, host: Host, holder: str) -> str | None:
        while True:
            if host not in self._lockers:
                self._lockers[host] = _LockAgent(host)
            locker = self._lockers[host]
            try:
                other = locker.ask(holder, self._ticket)
            except HostError:
                if not locker.has_waited:
                    raise
                # A wait may last for hours, and outlast a connection. The ticket gets its place back.
                self._lockers.pop(host).agent.close()
                if not host.connected():
                    host.redial()
                continue
            self._ticket = locker.ticket
            locker.has_waited |= other not in (None, holder)
            return other

    def _wait_for(self, host: Host, holder: str) -> None:
        while other := self._ask(host, holder):
            self._report_wait(host.name, other.rpartition(" #")[0] or other)
            time.sleep(random.uniform(0.05, 0.2))

    def _step_back(self) -> None:
        """Gives back every lock, and leaves alone the hosts that were never busy."""
        _close([self._lockers.pop(host) for host, each in list(self._lockers.items()) if not each.has_waited])
        for locker in self._lockers.values():
            locker.unlock()

    def _report_wait(self, name: str, holder: str) -> None:
        if self._on_wait and self._reported != (name, holder):
            self._reported = (name, holder)
            self._on_wait(name, "".join(filter(str.isprintable, holder)))

    def _try_the_rest(self, first: Host, holder: str) -> Host | None:
        """Returns a host that another run holds or is due to get, if there is one."""
        self._lockers |= {host: _LockAgent(host) for host in self._hosts if host not in self._lockers}
        held = [first]
        for host in (host for host in self._hosts if host is not first):
            other = self._ask(host, holder)
            if other is None:
                held.append(host)
            elif other != holder:
                self._require_readable_mark(held, holder, other, host)
                return host
        _close([self._lockers.pop(host) for host in self._hosts if host not in held])
        return None

    def _require_readable_mark(self, held: list[Host], holder: str, other: str, busy: Host) -> None:
        """On a full disk this run cannot write its mark into the lock file, and would wait for itself."""
        for host in held:
            locker = self._lockers[host]
            if locker.ask(holder, self._ticket) == other:
                raise HostError(
                    f"the disk of host {host.name} that holds {locker.path} is full, so socklab cannot tell "
                    f"whether host {busy.name} shares that lock or is in use; free some space there, or set "
                    "SOCKLAB_LOCK to a path on another disk"
                )

    def restore(self) -> None:
        """Retakes the locks after one was lost: all of them, since no run waits while it holds one."""
        if all(map(self.held, self._hosts)):
            return
        self.release()
        for host in self._hosts:
            if not host.connected():
                host.redial()
        self.acquire()

    def release(self) -> None:
        self._complete = False
        lockers, self._lockers = self._lockers, {}
        _close(lockers.values())

    def renew_until(self, done: threading.Event) -> None:
        while not done.wait(LEASE_S / _RENEWALS_PER_LEASE):
            for locker in list(self._lockers.values()):
                locker.renew()


def _close(lockers: Iterable[_LockAgent]) -> None:
    agents = [locker.agent for locker in lockers]
    for agent in agents:
        agent.end_input()
    for agent in agents:
        agent.close()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's uid without a name
        return "unknown"


@contextlib.contextmanager
def lock_hosts(
    hosts: Mapping[str, Host] | Iterable[Host],
    holder: str,
    on_wait: Callable[[str, str], None] | None = None,
) -> Iterator[None]:
    """Holds every host's lock. `on_wait(host name, holder)` is told of each holder that it waits for."""
    members = list(dict.fromkeys(hosts.values() if isinstance(hosts, Mapping) else hosts))
    locks, done = Locks(members, holder, on_wait), threading.Event()
    renewer = threading.Thread(target=locks.renew_until, args=(done,), name="socklab-lease", daemon=True)
    renewer.start()
    try:
        locks.acquire()
        for host in members:
            host.locks = locks
        yield
    finally:
        for host in members:
            host.locks = None
        done.set()
        locks.release()
        renewer.join()
