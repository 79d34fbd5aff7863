"""Gets the hosts ready for one trial of a case, and puts them back after it."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from socklab.builder import ResultBuilder
from socklab.errors import HostError
from socklab.hosts import Host
from socklab.hosts.addresses import family_of, first_of
from socklab.hosts.link import PrivateLink
from socklab.hosts.peers import address_towards, seen_by
from socklab.hosts.tuning import Refused, SettingChange
from socklab.hosts.undo import LOST_CONTACT
from socklab.results.findings import Finding, failed, unsupported
from socklab.runner.host_changes import HostChanges, RoleHost, refresh_facts
from socklab.runner.run_builds import CaseBuild
from socklab.runner.user_commands import UserCommands, with_port_chosen
from socklab.scenario import Case
from socklab.settings.link import DEFAULT_LINK_MTU
from socklab.trial import Placement


class Preparation:
    """Within `active`, run the trial with `case` and `placement`, `tear_down`, and `complete` the trial."""

    def __init__(
        self, case: Case, placement: Placement, seed: int, repetition: int, build: CaseBuild | None = None
    ) -> None:
        self._build = build
        self.stuck: HostError | None = None
        """Why a host that still answers could not be put back. The run must not go on then."""
        self.take_hosts: Callable[[], None] = lambda: None
        """As in `Member`."""
        self._seed = int.from_bytes(hashlib.sha256(f"{seed} {repetition}".encode()).digest()[:7])
        self.case, self.placement = case.for_trial(self._seed), placement
        self._roles: list[RoleHost] = []
        self._link: PrivateLink | None = None
        self._link_closer = contextlib.ExitStack()
        self._changed_hosts: list[Host] = []
        """The hosts that have undo commands recorded for this trial."""
        self._changes: HostChanges | None = None
        self._commands: UserCommands | None = None
        self._later_findings: list[Finding] = []

    @contextlib.contextmanager
    def active(self, in_place: dict[object, SettingChange], warn: Callable[[str], None]) -> Iterator[None]:
        """What cannot be prepared goes into `placement.unready`, and so the trial's status.

        `in_place` has the changes that the other cases of the batch have made, and gains this one's.
        """
        self._in_place, self._warn = in_place, warn
        self._hosts = list(dict.fromkeys(host for _, host in self.placement.of_roles(self.case.host_roles)))
        with contextlib.ExitStack() as stack, self._link_closer:
            try:
                for host in self._hosts:
                    host.await_own_undoing()
                failures = self._prepare(stack)
            except Refused as error:
                failures = [unsupported(error.reason, error.remedy)]
            except HostError as error:
                failures = [failed("host_error", str(error))]
            self.placement = replace(self.placement, unready=tuple(failures))
            yield

    def _prepare(self, stack: contextlib.ExitStack) -> list[Finding]:
        if not self.case.pattern and (absences := self.placement.absences(self.case.host_roles)):
            return absences
        if self._build and self._build.failures:
            return self._build.failures
        machine = self.placement.senders[0] if self.case.link else None
        if machine:
            mtus = [self.case.host_settings(role).mtu or DEFAULT_LINK_MTU for role in ("sender", "receiver")]
            rtts_ns = [flow.rtt_ns for flow in self.case.flows if flow.rtt_ns is not None]
            emulated = self.case.link if self.case.emulates_link else None
            self._link = PrivateLink(emulated, mtus, self._seed, rtts_ns)
            self._link_closer.callback(self._link.close)
            self._link.connect(machine.entry)
            self.placement = Placement(
                self._link.hosts[:1],
                self._link.hosts[1:],
                measuring_from=self._link.start_traces,
                paths={rtt_ns: self._link.hosts_for(rtt_ns) for rtt_ns in rtts_ns},
            )
        if self._build:
            supplied = self._build.bring(self.case, self.placement.of_roles(self.case.host_roles))
            self.placement = replace(self.placement, supplied=supplied)
        if not self.case.has_host_keys:
            return []
        self.case = with_port_chosen(self.case, self.placement.receivers)
        self._roles = _role_hosts(self.case, self.placement)
        self._changes = HostChanges(self.case, self._roles, machine, self._in_place)
        self._commands = UserCommands(self.case, self._roles, self.placement.supplied)
        stack.callback(self._attempt, self._changes.undo)
        for host in self._hosts:
            stack.callback(self._attempt, host.undoing.finish)
        self._changes.apply(self._warn)
        env = {(role.role, role.host.name): self._commands.env(role) for role in self._roles}
        self.placement = replace(self.placement, env=env)
        failures = self._commands.set_up()
        self._changed_hosts = [host for host in self._hosts if host.undoing.keeps_changes()]
        self._refresh_after_commands()
        if self.case.runs_commands and not failures:
            self._changes.read_back()
        return failures

    @property
    def changes_made(self) -> list[SettingChange]:
        return self._changes.made if self._changes else []

    def tear_down(self) -> None:
        for host in self._changed_hosts:
            if not (host.absent or host.undoing.keeps_changes()):
                self._later_findings.append(failed("host_error", f"host {host.name}: {LOST_CONTACT}"))
        self._attempt(self._run_teardown, ends_with_link=True)

    def _run_teardown(self) -> None:
        if self._commands:
            self._later_findings += self._commands.tear_down()
            if not self._link:
                self._refresh_after_commands()

    def _refresh_after_commands(self) -> None:
        """A command may have changed what the checks of a trial rely on, such as the MTU or a qdisc."""
        if self.case.runs_commands:
            refresh_facts(self._roles)

    def _attempt(self, step: Callable[[], None], *, ends_with_link: bool = False) -> None:
        """A host that was lost puts itself back, and the next trial on it finds out that it is gone."""
        try:
            step()
        except HostError as error:
            self._later_findings.append(failed("host_error", str(error)))
            if not (ends_with_link and self._link) and all(h.absent or h.alive() for h in self._hosts):
                self.stuck = self.stuck or error
                self._warn(str(error))  # after Ctrl-C, nothing else would report it

    def complete(self, result: ResultBuilder) -> None:
        self._link_closer.close()  # the link reports as it ends
        result.add(*self._later_findings)
        if self._build:
            result.add(*self._build.warnings)
            result.add_columns(self._build.columns)
        if self._changes and self._commands:
            result.add(*([] if self.placement.unready else self._changes.altered()), *self._changes.warnings)
            for role in self._roles:
                settings, commands = self._changes.record(role) or None, self._commands.record(role)
                result.add_role_columns(
                    role.role, role.host.name, {"host_settings": settings, "commands": commands}
                )
        if self._link and self._link.hosts and self.case.link:
            if reports := self._link.reports:
                result.add_link(self.case.link, reports)
            elif self.case.emulates_link:
                result.add(failed("link_ended", "the private link's own process ended during the trial"))
            else:
                result.add_columns({"link_dropped": 0})


def _role_hosts(case: Case, placement: Placement) -> list[RoleHost]:
    placed = placement.of_roles(case.host_roles)
    found = []
    for role, host in placed:
        peer = next((other for _, other in placed if not host.shares_network(other)), None)
        found.append(RoleHost(role, host, *_interface_and_address(role, host, peer, case.value("family"))))
    return found


def _interface_and_address(role: str, host: Host, peer: Host | None, family: str) -> tuple[str, str]:
    """Without a `peer` on another host, the traffic takes loopback."""
    if peer is None:
        return "lo", host.address(family)
    if role == "sender":
        served = address_towards(peer, host, family)
        own = (host.entry.address and first_of(host.network.addresses, family_of(served))) or ""
        route = host.network.route(own, seen_by(peer, host, served, own))
        return route.get("interface", ""), route.get("source", own)
    address = address_towards(host, peer, family)
    facts = host.network.facts_at(address)
    carries_traffic = facts["nic"] != "lo" and facts["nic_driver"] != "dummy"
    return (facts if carries_traffic else host.facts)["nic"] or "", address
