"""A host as the rest of socklab sees it: its access, its agents, its facts and its commands, joined."""

from __future__ import annotations

import contextlib
import logging
import re
import time
from collections.abc import Mapping
from typing import Any, Protocol

from socklab.errors import HostError
from socklab.hosts.access.exec_shell import ExecShell
from socklab.hosts.access.host_access import Access
from socklab.hosts.access.shell import Shell
from socklab.hosts.access.step_log import host_step, step
from socklab.hosts.addresses import family_of, first_of
from socklab.hosts.agent import launchers
from socklab.hosts.agent.channel import Agent, Inbox
from socklab.hosts.agent.host_agents import Agents
from socklab.hosts.commands import Command, CommandResult, RunningCommand, Scripts, attended, program_of
from socklab.hosts.facts.host_facts import cores_first, facts_request, has_undo_records, parse_facts
from socklab.hosts.network import Network
from socklab.hosts.peers import seen_by
from socklab.hosts.profiler import Profiler
from socklab.hosts.tether import Tether
from socklab.hosts.undoing import Undoing
from socklab.scenario.inventory import Inventory

_log = logging.getLogger(__name__)


class RunLocks(Protocol):
    """What a host needs from the locks of the run that uses it. `lock_hosts` provides them."""

    def held(self, host: Host) -> bool: ...

    def has_lapsed(self, host: Host) -> bool: ...

    def retake(self, host: Host) -> None: ...

    def give_back(self, host: Host) -> None: ...

    def restore(self) -> None: ...


class Host:
    """A machine that runs agents. `open_hosts` makes, connects and closes them."""

    def __init__(self, name: str, inventory: Inventory, *, traceless: bool = False) -> None:
        """With `traceless`, the agent goes into a folder of its own, which `close` removes."""
        self.name = name
        self.entry = inventory.host(name)
        self.absent: str | None = None
        """Why the run goes on without this host. An absent host may have no facts, and takes no calls."""
        self.given_up_for: HostError | None = None
        """The error that last made it absent."""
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
        self.undoing = Undoing(name, self._scripts)
        self.profiler = Profiler(name, self._scripts)
        self._peer: Host | None = None

    def __repr__(self) -> str:
        return f"<Host {self.name}>"

    @property
    def is_local(self) -> bool:
        return self.entry.is_local

    @property
    def temporary(self) -> str:
        """The folder for temporary files of a Linux host, which is /tmp unless that is read-only."""
        return self.access.shell.temporary if self.access.shell else "/tmp"

    def connect(self, began: float | None = None) -> None:
        """Logs in, puts the agent in place and learns the facts.

        A login that another host has failed at since the monotonic time `began` is not tried again.
        """
        try:
            with host_step(_log, self.name, "connecting"):
                shell = self.access.open(time.monotonic() if began is None else began)
                self.network = Network(self.entry, shell.reached, self.agents.ask)
                self._choose_launcher(shell)
                if isinstance(shell, ExecShell):
                    Tether(self.name, shell, self.entry.prefix, self.agents.argv)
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
            self.agents.forget_dynamic()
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
        with host_step(_log, self.name, "reading its facts again"):
            self.network.forget()
            self._ask_facts()
        self.facts = former | self.facts
        if self._peer:
            self.use_interface_towards(self._peer)

    def ssh_interface(self) -> str | None:
        """The interface that has the address at which SSH reached the host."""
        shell = self.access.shell
        if self.is_local or self.entry.exec or not (shell and shell.reached):
            return None
        return self.network.facts_at(shell.reached[0]).get("nic")

    def use_interface_towards(self, other: Host) -> None:
        """Takes the NIC facts from the interface by which this host reaches `other`, if it has a route."""
        self._peer = other
        with contextlib.suppress(HostError):  # a trial says what is wrong with the addresses
            own = self.address(family_of(other.address())) if self.entry.address else ""
            route = self.network.route(own, seen_by(other, self, other.address(), own))
            if route.get("interface_address"):
                former, facts = map(
                    self.network.facts_at, (self.network.addresses[0], route["interface_address"])
                )
                kept = {key: value for key, value in self.facts.items() if key not in former}
                self.facts = facts | kept | {"address": own or route["source"]}

    def start_agent(
        self, role: str, inbox: Inbox, env: Mapping[str, str] | None = None, argv: list[str] | None = None
    ) -> Agent:
        """Starts an agent without waiting for its hello. A failure arrives on the inbox."""
        return self.agents.start(role, inbox, env or {}, self._require_lock_and_changes, argv)

    def start_helper(self, role: str, inbox: Inbox) -> Agent:
        """Starts an agent that measures nothing, and so needs no lock."""
        return self.agents.start(role, inbox, {})

    def _require_lock_and_changes(self) -> None:
        if self.locks and not self.locks.held(self):
            raise HostError("the lock on the host was lost")
        self.undoing.require_changes_in_place()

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
        with host_step(_log, self.name, f"running {what or program_of(command)}"):
            if undo is None:
                return self._scripts().run(attended(command, env or {}, timeout_s), timeout_s)
            return self.undoing.record_and_run(command, undo, env or {}, timeout_s)

    def start(
        self, command: Command, *, timeout_s: float, env: Mapping[str, str], most_bytes: int
    ) -> RunningCommand:
        """As `run`, but returns at once. The command is also killed if it prints more than `most_bytes`."""
        with host_step(_log, self.name, f"starting {program_of(command)}"):
            return RunningCommand(self._scripts(), attended(command, env, timeout_s), most_bytes=most_bytes)

    def await_own_undoing(self) -> None:
        """Waits for a host that began to undo its changes when it lost contact, and reads its facts again."""
        if self.undoing.lost_contact():
            self.undoing.finish()
            self.refresh_facts()

    def undo_abandoned(self, timeout_s: float = 120) -> int:
        """Finishes the undo lists that dead controllers left on the host, and returns their number.

        Call it with the host locked, before reading its settings. It waits for a host that is still undoing.
        """
        return 0 if self.platform == "windows" else self.undoing.finish_abandoned(timeout_s)

    def _scripts(self) -> Scripts:
        if self.access.shell is None:
            raise HostError("the host is not connected")
        if self.platform == "windows":
            raise HostError("socklab cannot run commands or undo changes on Windows; use a Linux host")
        return Scripts(self.access.shell, self.agents.argv, self.undoing.concealed)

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

    def connected(self) -> bool:
        """Whether the host answers now, and its agent is in place. Takes a few seconds at most."""
        return self.agents.installed and self.access.answers()

    def alive(self) -> bool:
        """Whether the host answers, and its lock, if one was taken, is still held."""
        return not self.absent and self.connected() and (self.locks is None or self.locks.held(self))

    def give_up(self, cause: HostError) -> None:
        """Makes the host absent. Its agents end, and it undoes its changes by itself."""
        named = re.match(rf"host {re.escape(self.name)}[: ]", str(cause))
        self.absent = str(cause) if named else f"host {self.name}: {cause}"
        self.given_up_for = cause
        _log.info("going on without a host: %s", self.absent)
        self.undoing.leave_to_host()
        self.access.disconnect()
        if self.locks:
            self.locks.give_back(self)

    def reconnect(self) -> None:
        """One attempt to restore the connection and to retake lost locks, for which it may wait."""
        if not self.connected():
            self.redial()
        self.absent = None
        if self.locks:
            self.locks.restore()

    def redial(self) -> None:
        """Connects again. The host may have rebooted, so the agent and the facts are renewed too."""
        self.access.disconnect()
        self.connect()

    def close(self) -> None:
        """Undoes the recorded changes and disconnects. A failure is logged, so that it hides no other."""
        try:
            if self.undoing.is_due() and self.access.connection and not self.access.connection.alive():
                raise HostError(f"host {self.name} does not answer; it will undo its changes by itself")
            self.undoing.finish()
        except HostError as error:
            _log.warning("%s", error)
        finally:
            self.undoing.leave_to_host()
            self.agents.await_reaping()
            self.access.close()
