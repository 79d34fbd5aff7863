"""A host's place on the network: its addresses, its interfaces and its routes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from socklab.errors import HostError
from socklab.hosts.addresses import family_of, first_of, needs_scope, resolve
from socklab.hosts.facts.host_facts import facts_request, parse_facts
from socklab.hosts.facts.network_settings import parse_settings, settings_request
from socklab.scenario.inventory import HostEntry

Ask = Callable[[dict[str, Any]], tuple[dict[str, Any], dict[str, Any]]]
"""Sends one frame to a fresh agent, and returns its hello and its answer."""


class Network:
    """Answers are kept for as long as the connection to the host lasts, and its settings stay."""

    def __init__(self, entry: HostEntry, reached: tuple[str, ...], ask: Ask) -> None:
        self.addresses = resolve(entry.address, "data") or list(reached)
        self.public = resolve(entry.public_address, "public")
        self.unfragmented: dict[str, int] = {}
        """For each peer's address, the largest packet that has been tried without changing the path's MTU."""
        self.may_police: bool | None = None
        """Whether a rule may limit the rate on loopback, once that has been looked up."""
        self._ask = ask
        self._facts: dict[str, dict[str, Any]] = {}
        self._routes: dict[tuple[str, str], dict[str, Any]] = {}
        if self.public and not any(first_of(self.addresses, family_of(each)) for each in self.public):
            raise HostError(
                f"its public_address {self.public[0]} has no data address of that family; set address"
            )

    def remember(self, address: str, facts: dict[str, Any]) -> None:
        self._facts[address] = facts

    def forget(self) -> None:
        """For a host whose settings have changed."""
        for known in (self._facts, self._routes, self.unfragmented):
            known.clear()
        self.may_police = None

    def facts_at(self, address: str) -> dict[str, Any]:
        """The host's facts, with those of the NIC that has this address."""
        if address not in self._facts:
            self.remember(address, parse_facts(*self._ask(facts_request(address))))
        return self._facts[address]

    def settings(self, interface: str) -> dict[str, Any]:
        """Every `net.*` sysctl, and this interface's qdisc and offloads."""
        return parse_settings(self._ask(settings_request(interface))[1])

    def route(self, own: str, peer: str, *, fresh: bool = False) -> dict[str, Any]:
        """As `find_route` in native/platform/sockets.hpp gives it, or empty. `own` may be empty too."""
        if fresh or (own, peer) not in self._routes:
            _, answer = self._ask({"type": "route", "address": own, "peer": peer})
            self._routes[own, peer] = answer["route"] or {}
        return self._routes[own, peer]

    def scoped(self, address: str, beside: str) -> str:
        """A link-local address, on the link that this host's address `beside` is on."""
        if not needs_scope(address):
            return address
        scope = beside.partition("%")[2] or self.facts_at(beside)["nic"]
        return f"{address.partition('%')[0]}%{scope}" if scope else address
