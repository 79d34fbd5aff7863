"""The lock that keeps measurements on one machine from overlapping.

An agent holds it, so it ends with its holder: at once when the agent's input closes, and after a lease
when the controller stops answering. A run never waits while it holds a lock, so runs cannot deadlock.

Waiters are served by their tickets. A run has one ticket for all its hosts, so the oldest run is first in
every queue that it has joined. It joins that of a host when it finds the host busy, and stays until it ends.

Every host has such an agent, even if it shares its lock file with another host of the run. It then stands by
in the queue, and takes the lock over if the host that holds it is lost.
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
from socklab.hosts.agent.channel import HELLO_TIMEOUT_S, Agent, Inbox, next_frame
from socklab.hosts.concurrency import side_by_side
from socklab.hosts.host import Host
from socklab.hosts.outer_machines import outer_machines

LEASE_S = 30.0
_RENEWALS_PER_LEASE = 6


class _LockAgent:
    """One agent that asks for its machine's lock, and holds it once it has it."""

    def __init__(self, host: Host) -> None:
        self._inbox: Inbox = queue.SimpleQueue()
        self._greeted = False
        self._request = {"type": "lock", "lease_ns": int(LEASE_S * 1e9)}
        moved = host.platform == "linux" and host.temporary != "/tmp"
        if path := os.environ.get("SOCKLAB_LOCK") or (f"{host.temporary}/socklab.lock" if moved else ""):
            self._request["path"] = path
        self.path = path or ("/tmp/socklab.lock" if host.platform == "linux" else "the lock file")
        self.agent = host.start_helper("lock", self._inbox)
        self.kernel_id = host.kernel_id
        self.asked_at = 0.0
        self.ticket: int | None = None
        self.has_waited = False
        self.has_lock = False
        self.turn = threading.Lock()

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
        self.has_lock |= head["type"] == "locked"
        return None if head["type"] == "locked" else str(head.get("holder") or "another run")

    def unlock(self) -> None:
        """Keeps its place in the queue."""
        self.has_lock = False
        with contextlib.suppress(HostError):  # its end has freed the lock too
            self.agent.send({"type": "unlock"})

    def renew(self) -> None:
        with contextlib.suppress(HostError):  # `held` reports it
            if self.is_leased():
                self.asked_at = time.monotonic()
                self.agent.send({"type": "renew", "lease_ns": self._request["lease_ns"]})

    def is_leased(self) -> bool:
        return not self.agent.ended and time.monotonic() - self.asked_at < LEASE_S


class Locks:
    """The locks of one run's hosts."""

    def __init__(
        self,
        hosts: list[Host],
        outer: list[Host],
        holder: str,
        on_wait: Callable[[str, str], None] | None,
        enough: int | None,
    ) -> None:
        """`outer` has the machines that are locked only for the sake of the containers on them."""
        self.members = sorted([*hosts, *outer], key=lambda host: (host.kernel_id, host.name))
        self._machine_of = {
            host: each for host in hosts for each in outer if each.kernel_id == host.kernel_id
        }
        self._outer, self._retaking_machine = outer, threading.Lock()
        self._enough = enough
        printable = "".join(filter(str.isprintable, holder))[:200]
        self._holder = f"{printable} ({_user()}@{socket.gethostname()}, pid {os.getpid()})"
        self._on_wait = on_wait
        self._lockers: dict[Host, _LockAgent] = {}
        self._ticket: int | None = None
        self._mark = ""
        self._holders: list[_LockAgent] = []
        """Every agent that has had a lock since `acquire`, even one that has ended."""
        self._complete = False
        self._reported = ("", "")

    @property
    def _hosts(self) -> list[Host]:
        return [host for host in self.members if not host.absent]

    def held(self, host: Host) -> bool:
        """Whether this host's lock is still ours. A host that stands by may take it over for that."""
        locker = self._lockers.get(host)
        if not (self._complete and locker and locker.is_leased()):
            return False
        if host in self._machine_of and not self.held(self._machine_of[host]):
            return False
        if locker.has_lock or all(each.is_leased() for each in self._holders):
            return True
        try:
            return self._take(locker) is None
        except HostError:
            return False

    def has_lapsed(self, host: Host) -> bool:
        """Whether the host's own agent has ended, or that of its machine. It asks nobody."""
        locker, machine = self._lockers.get(host), self._machine_of.get(host)
        return not (locker and locker.is_leased()) or bool(machine and self.has_lapsed(machine))

    def retake(self, host: Host) -> None:
        """Locks one host again, and raises HostError if it is in use, since a holder must not wait."""
        if machine := self._machine_of.get(host):
            with self._retaking_machine:
                if not machine.connected():
                    machine.redial()
                self.retake(machine)
                machine.absent = None
        if self.held(host):
            return
        self.give_back(host)
        self._lockers[host] = locker = _LockAgent(host)
        if other := self._take(locker):
            self.give_back(host)
            raise HostError(f"host {host.name} is in use by {_without_mark(other)}")

    def give_back(self, host: Host) -> None:
        if locker := self._lockers.pop(host, None):
            locker.agent.close()

    def _take(self, locker: _LockAgent) -> str | None:
        """Returns the other run that has the lock, if one does."""
        with locker.turn:
            other = locker.ask(self._mark, self._ticket)
        if other not in (None, self._mark):
            # Another of our hosts may have taken it this moment, and has written the mark once it answers.
            for each in list(self._lockers.values()):
                if each.kernel_id == locker.kernel_id:
                    with each.turn:
                        pass
            with locker.turn:
                other = locker.ask(self._mark, self._ticket)
        if other is None:
            self._holders.append(locker)
        return None if other == self._mark else other

    def acquire(self) -> None:
        self._ticket = None
        first = next(iter(self._hosts), None)
        while first:
            # Two hosts may be one machine, or containers that share a kernel but no lock file. So every
            # host is asked, and this mark tells when the holder is this very attempt.
            self._mark = f"{self._holder} #{secrets.token_hex(4)}"
            try:
                with step(logging.getLogger(__name__), f"host {first.name}: waiting for its lock"):
                    self._wait_for(first, self._mark)
            except HostError as error:
                self._do_without(first, error)
                self._step_back()
                first = next(iter(self._hosts), None)
                continue
            if first := self._try_the_rest(first, self._mark):
                self._step_back()
                time.sleep(random.uniform(0, 0.1))
        self._holders = [locker for locker in self._lockers.values() if locker.has_lock]
        self._complete = True

    def _do_without(self, host: Host, error: HostError) -> None:
        lost = [host, *(each for each, machine in self._machine_of.items() if machine is host)]
        if self._enough is None or len({*self._hosts} - {*lost, *self._outer}) < self._enough:
            raise error
        for each in lost:
            each.give_up(error)
            self.give_back(each)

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
            self._report_wait(host.name, _without_mark(other))
            time.sleep(random.uniform(0.05, 0.2))

    def _step_back(self) -> None:
        """Gives back every lock, and leaves alone the hosts that were never busy."""
        _close([self._lockers.pop(host) for host, each in list(self._lockers.items()) if not each.has_waited])
        for locker in self._lockers.values():
            locker.unlock()

    def _report_wait(self, name: str, holder: str) -> None:
        if self._on_wait and self._reported != (name, holder):
            self._reported = (name, holder)
            self._on_wait(name, holder)

    def _try_the_rest(self, first: Host, holder: str) -> Host | None:
        """Returns a host that another run holds or is due to get, if there is one."""
        self._lockers |= {host: _LockAgent(host) for host in self._hosts if host not in self._lockers}
        answers: dict[Host, str | None] = {}

        def ask(host: Host) -> None:
            answers[host] = self._ask(host, holder)

        rest = [host for host in self._hosts if host is not first]
        had_waited = {host for host, locker in self._lockers.items() if locker.has_waited}
        for host, error in side_by_side(rest, ask).items():
            self._do_without(host, error)
        doubtful = [host for host in rest if not host.absent and answers[host] not in (None, holder)]
        for host in doubtful:  # it may have read the file just before another of our hosts wrote the mark
            self._lockers[host].has_waited = host in had_waited
        for host in doubtful:
            if (other := self._ask(host, holder)) not in (None, holder):
                held = [at for at, locker in self._lockers.items() if locker.has_lock]
                self._require_readable_mark(held, holder, other, host)
                return host
        return None

    def _require_readable_mark(self, held: list[Host], holder: str, other: str | None, busy: Host) -> None:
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
    side_by_side(agents, Agent.close)  # each waits a moment for a silent host


def _without_mark(holder: str) -> str:
    return "".join(filter(str.isprintable, holder.rpartition(" #")[0] or holder))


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
    *,
    enough: int | None = None,
) -> Iterator[None]:
    """Holds every host's lock. `on_wait(host name, holder)` is told of each holder that it waits for.

    As long as `enough` hosts remain, one that cannot be locked becomes absent.
    """
    members = list(dict.fromkeys(hosts.values() if isinstance(hosts, Mapping) else hosts))
    with outer_machines(members) as outer, _holding(Locks(members, outer, holder, on_wait, enough)):
        yield


@contextlib.contextmanager
def _holding(locks: Locks) -> Iterator[None]:
    done = threading.Event()
    renewer = threading.Thread(target=locks.renew_until, args=(done,), name="socklab-lease", daemon=True)
    renewer.start()
    try:
        locks.acquire()
        for host in locks.members:
            host.locks = locks
        yield
    finally:
        for host in locks.members:
            host.locks = None
        done.set()
        locks.release()
        renewer.join()
