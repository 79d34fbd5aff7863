"""What every change of a host setting has in common."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from socklab.hosts.commands import NOT_FOUND, CommandResult
from socklab.hosts.host import Host
from socklab.hosts.tuning.devices import LIST_DEVICES, Device, DeviceStack, parse_devices
from socklab.settings.host_and_link import Value, spelled

TIMEOUT_S = 60
BY_HAND = "change it in `setup`, and put the host back in `teardown`"
_PREAMBLE = "export PATH=$PATH:/usr/sbin:/sbin LC_ALL=C; "
_NEXT = "=next="
_NOT_PERMITTED = ("not permitted", "Permission denied", "Read-only")


class Refused(Exception):
    """The host lacks a setting, refuses a value, or could not be put back."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy


def run_script(host: Host, script: str, undo: str | None = None) -> CommandResult:
    return host.run(
        _PREAMBLE + script,
        timeout_s=TIMEOUT_S,
        undo=undo and _PREAMBLE + undo,
        what="a script for its settings",
    )


def restoring(show: str, before: str, *attempts: str) -> str:
    """An undo command. It makes attempts until `show` prints `before`, and fails if it never does."""
    same = f'[ "$({show})" = {shlex.quote(before.rstrip(chr(10)))} ]'
    return f"same() {{ {same}; }}; same" + "".join(f" || {{ {attempt}; same; }}" for attempt in attempts)


def each_of(scripts: list[str]) -> str:
    """Runs them all, and fails if one has failed."""
    return "failed=0; " + "".join(f"({script}) || failed=1; " for script in scripts) + "[ $failed = 0 ]"


def sections(commands: list[str]) -> str:
    """Runs them until one fails. `split_sections` gives back the output of each."""
    return f" && echo {_NEXT} && ".join(f"{{ {command}; }}" for command in commands)


def split_sections(output: str) -> list[str]:
    return output.split(f"{_NEXT}\n")


@dataclass
class Target:
    """Where the changes of one role are made."""

    host: Host
    interface: str
    asked: Mapping[str, Value]
    """All the changes of that role."""
    machine: Host | None = None
    """The machine around `host`, if that is a namespace which ends with the trial and so needs no undoing."""
    stack: DeviceStack | None = None
    """As it was before any change."""


class SettingChange(ABC):
    """Each step is taken for every change of a case before the next: `inspect`, `reserve_undo`, `apply`,
    `read_back`. So a refusal changes nothing, and what is read back is the state after the last change.
    """

    order: int
    """Changes are made in this order, since one can reset a later kind, as the MTU does a sysctl."""
    package: ClassVar[str] = "iproute2"
    remedy: ClassVar[str]
    """For a value that the host refuses."""

    def __init__(self, target: Target, key: str, value: Value) -> None:
        self.host, self.interface, self.key, self.asked = target.host, target.interface, key, value
        self.name = key.partition(".")[2]
        self.effective: Value | None = None
        self.made = False
        self.devices: list[Device] = []
        """Those on which the setting is in effect, and is read back."""
        self.disturbed: list[Device] = []
        """Those whose traffic the change or its undoing can disturb."""
        self.resets_link = False
        """Whether a driver may take their links down for it."""
        self._target = target
        self._undoes = target.machine is None

    @abstractmethod
    def inspect(self) -> None:
        """Reads the present state. Raises Refused if the change could not act or could not be undone."""

    def reserve_undo(self) -> None:  # noqa: B027
        """Records an undo command that has to run after those of all other changes."""

    @abstractmethod
    def apply(self) -> None:
        """Makes the change unless it is in place. Raises Refused."""

    @abstractmethod
    def read_back(self) -> None:
        """Sets `effective`. Where `devices` differ, it is the value of one that lacks what was asked."""

    def require_in_effect(self) -> None:
        if self.altered:
            why = f"it reads back as {spelled(self.effective or False)} once all changes are made"
            raise self._refused(why, self.remedy)

    @property
    def altered(self) -> bool:
        """Whether the host took the value, but reads back another."""
        return self.effective is not None and self.effective != self.asked

    @property
    def touches_interface(self) -> bool:
        return not self.key.startswith("sysctl.")

    @property
    def _stack(self) -> DeviceStack:
        target = self._target
        if target.stack is None:
            try:
                devices = parse_devices(self._run(LIST_DEVICES)) if self._undoes else [Device(self.interface)]
            except ValueError:
                raise self._refused("`ip` prints no valid JSON", "install a newer iproute2") from None
            top = next((each for each in devices if each.name == self.interface), None)
            if top is None:
                raise self._refused("`ip` does not list the interface", "check the host's address and prefix")
            target.stack = DeviceStack(devices, top)
        return target.stack

    def _unless_gone(self, device: Device, undo: str) -> str:
        """A container or a guest may end during a trial, and take its port of a bridge along."""
        if device is self._stack.top or device.kind not in ("veth", "tun"):
            return undo
        return f"! ip link show dev {shlex.quote(device.name)} >/dev/null 2>&1 || ({undo})"

    def _refused(self, why: str, remedy: str) -> Refused:
        where = f"{self.interface} of host" if self.touches_interface else "host"
        return Refused(f"{self.key} = {spelled(self.asked)} on {where} {self.host.name}: {why}", remedy)

    def _run(self, script: str, undo: str | None = None) -> str:
        if undo:
            self.made = True
        result = run_script(self.host, script, undo if self._undoes else None)
        if result.status == 0:
            return result.output
        said = result.errors or f"no answer within {TIMEOUT_S} s" * (result.status is None) or "it failed"
        if result.status == NOT_FOUND:
            package = "iproute2" if script == LIST_DEVICES else self.package
            raise self._refused(said, f"install {package} on the host")
        if any(words in said for words in _NOT_PERMITTED):
            raise self._refused(said, self._remedy_for_permission())
        raise self._refused(said, self.remedy)

    def _remedy_for_permission(self) -> str:
        return 'run as root, or give the host prefix = "sudo -n" in the inventory'
