"""A host as the rest of socklab sees it: its access, its agents, its facts and its commands, joined."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from socklab.errors import HostError
from socklab.hosts.access.host_access import Access
from socklab.hosts.access.shell import Shell
from socklab.hosts.access.step_log import step
from socklab.hosts.addresses import family_of, first_of, is_loopback, source_towards
from socklab.hosts.agent import launchers
from socklab.hosts.agent.channel import Agent, Inbox
from socklab.hosts.agent.host_agents import Agents
from socklab.hosts.commands import (
    Command,
    CommandResult,
    RunningCommand,
    Scripts,
    attended,
    conceal,
    program_of,
)
from socklab.hosts.facts.host_facts import cores_first, facts_request, has_undo_records, parse_facts
from socklab.hosts.network import Network
from socklab.hosts.undo import LOST_CONTACT, UndoList, finish_lists
from socklab.scenario.inventory import LOCAL, Inventory

_log = logging.getLogger(__name__)


class RunLocks(Protocol):
    """What a host needs from the locks of the run that uses it. `lock_hosts` provides them."""

    def held(self, host: Host) -> bool: ...

    def restore(self) -> None: ...


class Host:
    """A machine that runs agents. `open_hosts` makes, connects and closes them."""

    def __init__(self, name: str, inventory: Inventory, *, traceless: bool = False) -> None:
        """With `traceless`, the agent goes into a folder of its own, which `close` removes."""
        self.name = name
        self.entry = inventory.host(name)
        self.launcher = ""
        self.platform = ""
        self.kernel_id = ""
        """The boot id. Hosts with the same one share a kernel, its CPUs and its clock."""
        self.cpus: list[int] = []
        self.facts: dict[str, Any] = {}
        self.capabilities: dict[str, dict[str, Any]] = {}
        self.network: Network
        """Set by `connect`."""
        self.locks: RunLocks | None = None
        self.has_undo_records = False
        self.access = Access(name, self.entry, inventory.ssh_config, traceless=traceless)
        self.agents = Agents(name, self.access)
        self._peer: Host | None = None
        self._undo_list: UndoList | None = None
        self._concealed: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"<Host {self.name}>"

    @property
    def is_local(self) -> bool:
        return self.entry.ssh == LOCAL

    def connect(self, began: float | None = None) -> None:
        """Logs in, puts the agent in place and learns the facts.

        A login that another host has failed at since the monotonic time `began` is not tried again.
        """
        try:
            with self._step("connecting"):
                shell = self.access.open(time.monotonic() if began is None else began)
                self.network = Network(self.entry, shell.reached, self.agents.ask)
                self._choose_launcher(shell)
                if self._peer:
                    self.use_interface_towards(self._peer)
        except BaseException:
            self.access.disconnect()
            raise
        self.agents.reap()

    def _choose_launcher(self, shell: Shell) -> None:
        failures: list[str] = []
        for launcher in launchers.candidates(self.entry):
            try:
                with step(_log, f"host {self.name}: trying the {launcher} launcher"):
                    self.agents.argv = launchers.install(launcher, self.entry, shell)
                    self._ask_facts()
            except HostError as error:
                failures.append(f"{launcher}: {str(error).removeprefix(f'probe on {self.name}: ')}")
                continue
            self.launcher, self.agents.installed = launcher, True
            self.facts |= self.access.facts
            self.facts |= {"launcher": launcher, "launcher_reason": "; ".join(failures) or None}
            return
        raise HostError("no agent starts there. " + ". ".join(failures))

    def _ask_facts(self) -> None:
        address = first_of(self.network.addresses, "auto")
        hello, answer = self.agents.ask(facts_request(address))
        self.platform = hello["platform"]
        self.kernel_id = answer["kernel_id"]
        self.cpus = cores_first(answer)
        self.capabilities = answer.get("capabilities", {})
        self.has_undo_records = has_undo_records(answer)
        facts = parse_facts(hello, answer)
        self.network.remember(address or "", facts)
        self.facts = facts | {"address": address, "public_address": first_of(self.network.public, "auto")}

    def refresh_facts(self) -> None:
        """Reads the facts again, after a change of the host's settings."""
        former = self.facts
        with self._step("reading its facts again"):
            self.network.forget()
            self._ask_facts()
        self.facts = former | self.facts
        if self._peer:
            self.use_interface_towards(self._peer)

    def ssh_interface(self) -> str | None:
        """The interface that has the address at which SSH reached the host."""
        shell = self.access.shell
        if self.is_local or not (shell and shell.reached):
            return None
        return self.network.facts_at(shell.reached[0]).get("nic")

    def use_interface_towards(self, other: Host) -> None:
        """Takes the NIC facts from the interface by which this host reaches `other`, if it has a route."""
        self._peer = other
        with contextlib.suppress(HostError):  # a trial says what is wrong with the addresses
            own = self.address(family_of(other.address())) if self.entry.address else ""
            route = self.network.route(own, other.seen_by(self, other.address(), own))
            if route.get("interface_address"):
                former, facts = map(
                    self.network.facts_at, (self.network.addresses[0], route["interface_address"])
                )
                kept = {key: value for key, value in self.facts.items() if key not in former}
                self.facts = facts | kept | {"address": own or route["source"]}

    def start_agent(self, role: str, inbox: Inbox, env: Mapping[str, str] | None = None) -> Agent:
        """Starts an agent without waiting for its hello. A failure arrives on the inbox."""
        return self.agents.start(role, inbox, env or {}, self._require_lock_and_changes)

    def start_helper(self, role: str, inbox: Inbox) -> Agent:
        """Starts an agent that measures nothing, and so needs no lock."""
        return self.agents.start(role, inbox, {})

    def _require_lock_and_changes(self) -> None:
        if self.locks and not self.locks.held(self):
            raise HostError("the lock on the host was lost")
        self._require_changes_in_place()

    def run(
        self,
        command: Command,
        *,
        timeout_s: float,
        env: Mapping[str, str] | None = None,
        undo: Command | None = None,
        what: str = "",
    ) -> CommandResult:
        """Runs a command through the host's prefix, and kills its process tree at the deadline.

        A command that fails or times out is a result. HostError means that its outcome is unknown.
        Processes that a finished command leaves in the background keep running.

        `undo` is recorded on the host first, and later runs with the same `env` and `timeout_s`. It must be
        safe to run twice, or after a command that failed or never started. One thread at a time may give it.
        `what` names the command in the log.
        """
        with self._step(f"running {what or program_of(command)}"):
            scripts = self._scripts()
            if undo is None:
                return scripts.run(attended(command, env or {}, timeout_s), timeout_s)
            self._require_changes_in_place()
            self._undo_list = self._undo_list or UndoList(self.name, scripts)
            result = self._undo_list.run(scripts, command, undo, env or {}, timeout_s)
            self._require_changes_in_place()
            return result

    def start(
        self, command: Command, *, timeout_s: float, env: Mapping[str, str], most_bytes: int
    ) -> RunningCommand:
        """As `run`, but returns at once. The command is also killed if it prints more than `most_bytes`."""
        with self._step(f"starting {program_of(command)}"):
            return RunningCommand(self._scripts(), attended(command, env, timeout_s), most_bytes=most_bytes)

    def conceal(self, command: str) -> str:
        """A stand-in for a command that has secrets, which may be on a command line and in an undo record.

        The command itself is only in the memory of the host's scripts, until `undo`. Call this before the
        first undo command is recorded, or the script that runs those will not have it.
        """
        stand_in, variables = conceal(command)
        self._concealed |= variables
        return stand_in

    def undo(self) -> None:
        """Runs the recorded undo commands, last first. If some fail, the rest still run before it raises.

        The host does the same by itself when the controller disappears. After that, no agent measures
        there until this method has been called, since the changes are gone.
        """
        if self._undo_list:
            with self._step("undoing its changes"):
                failures = self._undo_list.finish(self._scripts())
                self._undo_list = None
                _require_no_failures(failures)
        self._concealed = {}

    def keeps_changes(self) -> bool:
        """Whether the host has undo commands recorded, and has not begun to run them."""
        return self._undo_list is not None and self._undo_list.is_open()

    def drop_last_undo(self) -> None:
        """Takes the newest undo command off the host's list."""
        if self._undo_list:
            with self._step("dropping an undo command"):
                self._undo_list.drop_last(self._scripts())

    def finish_undoing(self) -> None:
        """Waits for a host that began to undo its changes when it lost contact, and reads its facts again."""
        if self._undo_list and not self.keeps_changes():
            self.undo()
            self.refresh_facts()

    def undo_abandoned(self, timeout_s: float = 120) -> int:
        """Finishes the undo lists that dead controllers left on the host, and returns their number.

        Call it with the host locked, before reading its settings. It waits for a host that is still undoing.
        """
        if self.platform == "windows":
            return 0
        with self._step("undoing what earlier runs have left"):
            count, failures = finish_lists(self._scripts(), timeout_s)
            _require_no_failures(failures)
            return count

    def _scripts(self) -> Scripts:
        if self.access.shell is None:
            raise HostError("the host is not connected")
        if self.platform == "windows":
            raise HostError("socklab cannot run commands or undo changes on Windows; use a Linux host")
        return Scripts(self.access.shell, self.agents.argv, self._concealed)

    def _require_changes_in_place(self) -> None:
        if (undo_list := self._undo_list) and not undo_list.is_open():
            raise HostError(LOST_CONTACT)

    @contextlib.contextmanager
    def _step(self, doing: str) -> Iterator[None]:
        """Logs the step, and names the host in its errors."""
        try:
            with step(_log, f"host {self.name}: {doing}"):
                yield
        except HostError as error:
            raise type(error)(f"host {self.name}: {error}") from None

    def shares_network(self, other: Host) -> bool:
        """Whether the two have the same interfaces, so that traffic between them takes loopback."""
        namespaces = {host.facts.get("network_namespace") for host in (self, other)}
        return self.kernel_id == other.kernel_id and len(namespaces) == 1

    def address(self, family: str = "auto") -> str:
        """The data address, of the family `ipv4` or `ipv6` if one is asked for."""
        if address := first_of(self.network.addresses, family):
            return self.network.scoped(address, beside=address)
        kind = "" if family == "auto" else f"{family} "
        raise HostError(
            f"host {self.name} has no {kind}data address; give it one in the inventory: "
            'address = ["IPV4", "IPV6"]'
        )

    def address_towards(self, other: Host, family: str = "auto") -> str:
        """The address that this host binds for `other` to reach it."""
        mine = self.address(family)
        if not is_loopback(mine) or (self.entry.address and first_of(self.network.public, family_of(mine))):
            return mine
        if self.is_local and not self.entry.address:
            theirs = other.seen_by(self, other.address(family), None)
            try:
                if not is_loopback(theirs):
                    return source_towards(theirs)
            except OSError as error:
                raise HostError(
                    f"the data address {theirs} of host {other.name} is unreachable from this machine "
                    f"({error.strerror}); set address under [hosts.local] or [hosts.{other.name}]"
                ) from None
        if not self.shares_network(other):
            raise HostError(
                f"host {self.name} is known only by the loopback address {mine}, which host {other.name} "
                f"cannot reach; set address under [hosts.{self.name}] to that of its data interface"
            )
        return mine

    def seen_by(self, other: Host, address: str, beside: str | None) -> str:
        """The address at which `other` reaches this host's `address`. `beside` is `other`'s own address."""
        if self.shares_network(other):
            return address
        address = first_of(self.network.public, family_of(address)) or address
        return other.network.scoped(address, beside) if beside else address

    def connected(self) -> bool:
        """Whether the host answers now, and its agent is in place. Takes a few seconds at most."""
        return self.agents.installed and self.access.answers()

    def alive(self) -> bool:
        """Whether the host answers, and its lock, if one was taken, is still held."""
        return self.connected() and (self.locks is None or self.locks.held(self))

    def reconnect(self) -> None:
        """One attempt to restore the connection and to retake lost locks, for which it may wait."""
        if not self.connected():
            self.redial()
        if self.locks:
            self.locks.restore()

    def redial(self) -> None:
        """Connects again. The host may have rebooted, so the agent and the facts are renewed too."""
        self.access.disconnect()
        self.connect()

    def close(self) -> None:
        """Undoes the recorded changes and disconnects. A failure is logged, so that it hides no other."""
        try:
            if self._undo_list and self.access.connection and not self.access.connection.alive():
                raise HostError(f"host {self.name} does not answer; it will undo its changes by itself")
            self.undo()
        except HostError as error:
            _log.warning("%s", error)
        finally:
            if self._undo_list:
                self._undo_list.release()
                self._undo_list = None
            self.agents.await_reaping()
            self.access.close()


def _require_no_failures(failures: list[str]) -> None:
    if failures:
        raise HostError(f"{'; '.join(failures)}; check the host, which may still be changed")
