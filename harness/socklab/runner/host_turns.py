"""Gives each case of a batch its own sysctls whenever it has the hosts."""

import contextlib
import functools
import shlex
from collections.abc import Collection, Iterable
from typing import Any

from socklab.errors import HostError
from socklab.hosts import Host
from socklab.hosts.switch import Switch
from socklab.hosts.tuning import Refused, SettingChange
from socklab.hosts.tuning.change import each_of
from socklab.hosts.tuning.sysctl import Sysctl
from socklab.runner.host_changes import scope_of
from socklab.runner.preparation import Preparation
from socklab.settings.host_and_link import spelled

Facts = dict[Host, dict[str, Any]]


class HostTurns:
    """Each case is prepared on hosts that have their original values, and is then `set_aside`.

    So it is checked, refused and read back as it would be alone. Close this before the hosts are put back.
    """

    def __init__(self, keys: Collection[str], hosts: Iterable[Host]) -> None:
        """`keys` are the settings in which the cases differ."""
        self._keys, self._hosts = keys, set(hosts)
        self._original_facts = self._present_facts()
        self._switched: dict[object, Sysctl] = {}
        """By their scopes, the first change of each sysctl, which has seen the original value."""
        self._values: list[dict[object, str]] = []
        self._facts: list[Facts] = []
        self._switches: dict[Host, Switch] = {}

    def set_aside(self, prepared: Preparation, in_place: dict[object, SettingChange]) -> None:
        """Notes the case's values, takes them off the hosts, and gives the case its `take_hosts`."""
        values: dict[object, str] = {}
        for change in prepared.changes_made:
            if isinstance(change, Sysctl) and change.key in self._keys and change.host in self._hosts:
                scope = scope_of(change)
                in_place.pop(scope, None)
                if not prepared.placement.unready and change.effective is not None:
                    values[scope] = spelled(change.effective)
                # A host that may refuse every write is written to only if there is something to switch.
                if not _put_back(change) or values.get(scope, change.original) != change.original:
                    self._switched.setdefault(scope, change)
        prepared.take_hosts = functools.partial(self._switch_to, len(self._values))
        self._values.append(values)
        self._facts.append(self._present_facts())
        _show(self._original_facts)

    def close(self) -> None:
        for switch in self._switches.values():
            switch.close()

    def _switch_to(self, position: int) -> None:
        """Writes every value before every turn, so that a turn begins alike whichever came before it."""
        _show(self._facts[position])
        failures = []
        for host in dict.fromkeys(change.host for change in self._switched.values()):
            if host not in self._switches:
                self._switches[host] = self._start_switch(host)
        for switch in self._switches.values():
            switch.request(position)
        for host, switch in self._switches.items():
            try:
                switch.confirm()
            except HostError as error:
                failures.append(f"host {host.name} did not switch to this case's sysctls: {error}")
        if failures:
            raise HostError("; ".join(failures))

    def _start_switch(self, host: Host) -> Switch:
        own = {scope: change for scope, change in self._switched.items() if change.host is host}
        positions = [
            " && ".join(_writing(change, values.get(scope, change.original)) for scope, change in own.items())
            for values in self._values
        ]
        return host.undoing.start_switch(positions, each_of([change.undo for change in own.values()]))

    def _present_facts(self) -> Facts:
        names = [key.removeprefix("sysctl.") for key in self._keys]
        return {
            host: {name: host.facts[name] for name in names if name in host.facts} for host in self._hosts
        }


def _put_back(change: Sysctl) -> bool:
    """If this fails, every case must write its value before it runs, and fails if it cannot."""
    with contextlib.suppress(Refused, HostError):
        change.put_back()
        return True
    return False


def _writing(change: Sysctl, value: str) -> str:
    complaint = shlex.quote(f"({change.name} = {value})")
    return f"{{ echo {shlex.quote(value)} >{shlex.quote(change.path)} || ! echo {complaint}; }}"


def _show(facts: Facts) -> None:
    """The checks of a trial read a host's sysctls from its facts."""
    for host, own in facts.items():
        if own:
            host.facts = host.facts | own
