"""What a run does on its hosts once they are locked, and before it measures on them."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from socklab.errors import HostError, InputError
from socklab.hosts import Host, side_by_side
from socklab.hosts.connecting import find_interface
from socklab.runner.plan import Plan


class Readiness:
    def __init__(self, plan: Plan, hosts: Mapping[str, Host], say: Callable[[str], None]) -> None:
        self._plan, self._hosts, self._say = plan, hosts, say

    @property
    def present(self) -> list[Host]:
        return [host for host in self._hosts.values() if not host.absent]

    @property
    def absent(self) -> list[Host]:
        return [host for host in self._hosts.values() if host.absent]

    def prepare(self, *, waited: bool) -> None:
        """The facts were read before the lock was taken. If it `waited`, they may be those of another run."""
        if cause := self._named_twice(itertools.combinations(self.present, 2)):
            raise InputError(cause)
        if waited:
            self._on_each(Host.refresh_facts)
        self._on_each(self._put_back, [host for host in self.present if host.has_undo_records], in_turn=True)
        self._on_each(self._find_sending_interface)

    def prepare_latecomer(self, host: Host) -> None:
        if cause := self._named_twice((other, host) for other in self.present):
            raise HostError(cause)
        if host.has_undo_records:
            self._put_back(host)
        find_interface(host, self.present)
        self._find_sending_interface(host)

    def network_settings(self) -> dict[str, dict[str, Any]]:
        found: dict[Host, dict[str, Any]] = {}
        self._on_each(lambda host: found.update({host: self.network_settings_of(host)}))
        return {host.name: found[host] for host in self.present}

    def network_settings_of(self, host: Host) -> dict[str, Any]:
        alone = all(host.shares_network(other) for other in self.present)
        return host.network.settings("lo" if alone else host.facts.get("nic") or "lo")

    def _named_twice(self, pairs: Iterable[tuple[Host, Host]]) -> str | None:
        """A pattern would report loopback as a link, or load one interface for two hosts.

        Entries that both say `local` ask for that. Two addresses of one machine may be on the same side.
        """
        plan = self._plan
        if not any(case.pattern for case in plan.scenario.cases()):
            return None
        senders, receivers = set(plan.senders), set(plan.receivers)
        for one, other in pairs:
            names = {one.name, other.name}
            if names - senders - receivers or (one.is_local and other.is_local):
                continue
            meet = names & senders and names & receivers
            if one.shares_network(other) and (meet or one.facts["address"] == other.facts["address"]):
                return (
                    f"the pattern would take {one.name} and {other.name} for two hosts, but they are one "
                    "machine with the same interfaces; correct one in the inventory, or leave it out"
                )
        return None

    def _put_back(self, host: Host) -> None:
        if host.undo_abandoned():
            self._say(f"Host {host.name} was left changed by an earlier run, and has been put back.")
        host.refresh_facts()

    def _find_sending_interface(self, host: Host) -> None:
        """It need not be the interface of SSH."""
        plan = self._plan
        if host.entry.address or host.name not in plan.senders or host.name in plan.receivers:
            return
        receiver = next((each for each in self.present if each.name in plan.receivers), None)
        if receiver and not host.shares_network(receiver):
            host.use_interface_towards(receiver)

    def _on_each(
        self, work: Callable[[Host], object], hosts: Iterable[Host] | None = None, *, in_turn: bool = False
    ) -> None:
        """`in_turn` is for work on files that two names of one machine would share."""
        chosen = self.present if hosts is None else list(hosts)
        for group in [[host] for host in chosen] if in_turn else [chosen]:
            for host, error in side_by_side(group, work).items():
                self._do_without(host, error)

    def _do_without(self, host: Host, error: HostError) -> None:
        enough = enough_hosts(self._plan)
        if enough is None or len(self.present) <= enough:
            raise error
        host.give_up(error)


def enough_hosts(plan: Plan) -> int | None:
    """A run with a pattern begins if it has the two ends of an edge. Any other run needs all its hosts."""
    return 2 if any(case.pattern for case in plan.scenario.cases()) else None
