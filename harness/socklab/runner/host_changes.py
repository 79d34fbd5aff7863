"""Makes the changes that a case asks of its hosts, and takes them back."""

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from socklab.errors import HostError, InputError
from socklab.hosts import Host, side_by_side
from socklab.hosts.tuning import Refused, SettingChange, Target, await_link, change_for
from socklab.hosts.tuning.interface import LINK_UP_S
from socklab.hosts.tuning.sysctl import is_writable
from socklab.results.findings import Finding, degraded, warning
from socklab.results.trial import Row
from socklab.scenario import Case
from socklab.settings.host_and_link import Value, is_machine_wide, spelled
from socklab.trial import exchange


@dataclass(frozen=True)
class RoleHost:
    role: str
    host: Host
    interface: str
    """The interface that carries its traffic, or "" if that is unknown."""
    address: str


def refresh_facts(roles: Iterable[RoleHost]) -> None:
    present = (role.host for role in roles if not role.host.absent)
    for error in side_by_side(present, Host.refresh_facts).values():
        raise error


def check_agreement(case: Case, hosts: Iterable[tuple[str, str]]) -> None:
    """Raises InputError if two roles ask different things of one host. `hosts` has each role and its host."""
    claims: dict[tuple[str, str], tuple[str, Value]] = {}
    for role, host in hosts:
        for key, value in case.host_settings(role).changes.items():
            first = claims.setdefault((host, key), (role, value))
            if first[1] != value:
                raise InputError(
                    f"case {case.name}: {_disagreement(key, first, (role, value), host)}; {_AGREE}"
                )


_AGREE = "give both the same value, or put them on separate hosts"


def _disagreement(key: str, first: tuple[str, Value], second: tuple[str, Value], host: str) -> str:
    asks = " and ".join(f"the {role} for {spelled(value)}" for role, value in (first, second))
    return f"two roles ask different things of {key} on host {host}, {asks}"


class HostChanges:
    """The settings of one case. `machine` is this machine, if the roles run in a private link.

    `in_place` has the changes of the cases that take turns with this one, which it need not make again.
    """

    def __init__(
        self, case: Case, roles: list[RoleHost], machine: Host | None, in_place: dict[object, SettingChange]
    ) -> None:
        self._roles, self._machine, self._in_place = roles, machine, in_place
        self._of_role: dict[RoleHost, list[SettingChange]] = {}
        self.warnings: list[Finding] = []
        claims: dict[object, tuple[str, SettingChange]] = {}
        for each in roles:
            self._of_role[each] = []
            target = Target(each.host, each.interface, case.host_settings(each.role).changes, machine)
            for key, value in target.asked.items():
                change = self._change(target, key, value)
                role, first = claims.setdefault(
                    scope_of(change), (each.role, in_place.get(scope_of(change), change))
                )
                if first.asked != value:
                    raise Refused(
                        _disagreement(key, (role, first.asked), (each.role, value), each.host.name), _AGREE
                    )
                self._of_role[each].append(first)
        self._changes = sorted((change for _, change in claims.values()), key=lambda change: change.order)

    def _change(self, target: Target, key: str, value: Value) -> SettingChange:
        host = target.host
        if host.platform == "windows":
            raise Refused(f"{key} cannot be set on the Windows host {host.name}", "set it for a Linux role")
        if not target.interface and (not key.startswith("sysctl.") or "{interface}" in key):
            reason = f"{key}: the data interface of host {host.name} is unknown"
            raise Refused(reason, "set the host's address in the inventory")
        if (
            self._machine
            and is_machine_wide(key)
            and not (key.startswith("sysctl.net.") and is_writable(target, key))
        ):
            target = Target(self._machine, target.interface, target.asked)
        return change_for(target, key, value)

    def apply(self, warn: Callable[[str], None]) -> None:
        """Raises Refused or HostError. Call `undo` in any case."""
        due = [change for change in self._changes if scope_of(change) not in self._in_place]
        for change in due:
            change.inspect()
        for host, interface in dict.fromkeys((c.host, d.name) for c in self._changes for d in c.disturbed):
            if host.ssh_interface() == interface:
                cause = f"{interface} of host {host.name} is changed, and it also carries the SSH connection"
                remedy = "If the connection is lost, the host puts the settings back by itself."
                self.warnings.append(warning(code="ssh_interface_changed", cause=cause, remedy=remedy))
                warn(f"{cause}. {remedy}")
        for change in due:
            change.reserve_undo()
        for change in due:
            change.apply()
            self._in_place[scope_of(change)] = change
        self._settle(due)
        for change in self._changes:
            if change.effective is None:
                change.read_back()
            change.require_in_effect()

    @property
    def made(self) -> list[SettingChange]:
        """Those that may have changed a host, even if it refused them."""
        return [change for change in self._changes if change.made]

    def read_back(self) -> None:
        """Reads the settings again, after a command that may have changed them."""
        for change in self._changes:
            change.read_back()

    def undo(self) -> None:
        """Raises HostError if a host cannot be reached or put back. The others are put back all the same."""
        with contextlib.ExitStack() as stack:
            for host in dict.fromkeys(self._machine or change.host for change in self._changes):
                stack.callback(host.undoing.finish)
        if not self._machine:
            self._settle(self._changes)
        elif any(is_machine_wide(change.key) for change in self._changes):
            self._machine.refresh_facts()

    def _settle(self, changes: list[SettingChange]) -> None:
        """A bond or a bridge can keep its carrier while a port resets, so each device is waited for."""
        made = [change for change in changes if change.made and not change.host.absent]
        reset = dict.fromkeys(
            (change.host, device.name)
            for change in made
            for device in reversed(change.disturbed)
            if change.resets_link and device.has_carrier
        )
        if sum(await_link(*each) for each in reset):
            self._await_traffic()
        if made:
            refresh_facts(self._roles)

    def _await_traffic(self) -> None:
        """A switch may take longer than the NIC. If nothing gets through, the trial itself says why."""
        deadline = time.monotonic() + LINK_UP_S
        senders, receivers = (
            [r.host for r in self._roles if r.role == name and not r.host.absent]
            for name in ("sender", "receiver")
        )
        if not (senders and receivers):
            return
        receiver = receivers[0]
        sender = next((host for host in senders if host is not receiver), receiver)
        while time.monotonic() < deadline and not exchange(sender, receiver).row["received"]:
            if not (sender.alive() and receiver.alive()):
                raise HostError("a host was lost after a change of its settings")
            time.sleep(0.2)

    def record(self, role: RoleHost) -> Row:
        record: Row = {}
        for change in self._of_role[role]:
            record[change.key] = {"requested": change.asked, "effective": change.effective}
            if (names := [device.name for device in change.devices]) not in ([], [role.interface]):
                record[change.key]["devices"] = names
        return record

    def altered(self) -> list[Finding]:
        return [
            degraded(
                "setting_altered",
                f"{c.key} on host {c.host.name} reads back as {c.effective}, and not as {spelled(c.asked)}",
                "Write the whole value, as the host shows it, and do not change it in `setup`.",
            )
            for c in self._changes
            if c.altered
        ]


def scope_of(change: SettingChange) -> object:
    """Equal for changes of one and the same thing, even through two names of a host."""
    of_network = change.touches_interface or change.key.startswith("sysctl.net.")
    namespace = change.host.facts.get("network_namespace") if of_network else None
    interface = change.interface if change.touches_interface or "{interface}" in change.key else None
    return change.host.kernel_id, namespace, interface, change.key
