"""Stands for a server or a proxy that is running already, of which only the address is known."""

import contextlib
import ipaddress
import queue
from collections.abc import Iterator
from dataclasses import replace

from socklab.drivers import events
from socklab.drivers.agent import AgentDriver
from socklab.drivers.driver import SET_UP_S, Driver
from socklab.errors import HostError
from socklab.hosts import Host
from socklab.hosts.addresses import family_of, first_of, is_loopback
from socklab.measurement.endpoints import Endpoint
from socklab.results.findings import Finding
from socklab.scenario.case import Case
from socklab.settings import Settings

_COMMAND_S = 30
_UDP_TABLES = {"ipv4": "/proc/net/udp", "ipv6": "/proc/net/udp6"}


class ExternalDriver(Driver):
    def check(self) -> Iterator[Finding]:
        """Has the host that connects look its name up. Behind a running proxy, that is no host of ours."""
        endpoint, group = self.endpoint, self.group
        assert endpoint.program and endpoint.program.address
        if endpoint is group.proxy or not (group.proxy and group.proxy.is_running):
            name, port = endpoint.program.address
            host = group.clients_of(endpoint)[0].host
            found = _look_up(host, name, group.settings.family)
            if len(found) == 1:
                address = found[0]
            elif group.settings.transport == "udp":
                address = _first_bound(host, found, port)
            else:
                address = self._first_listening(found, port)
            endpoint.program = replace(endpoint.program, address=(address, port))
        yield from ()

    def prepare(self, settings: Settings, server: Driver | None) -> None:
        assert self.endpoint.program and self.endpoint.program.address
        address, port = self.endpoint.program.address
        self.tell(events.Listening({"address": address, "port": port}), events.Ready({}))

    def reached_from(self, client: Endpoint[Host]) -> tuple[str, events.Address]:
        """The client binds an address only if the inventory gives it one that can get here."""
        host, target = client.host, self.listening["address"]
        named = host.entry.address and first_of(host.network.addresses, family_of(target))
        usable = named and is_loopback(named) == is_loopback(target)
        return host.address(family_of(target)) if usable else "", self.listening

    def _first_listening(self, addresses: list[str], port: int) -> str:
        failures = []
        for address in addresses:
            self.listening = {"address": address, "port": port}
            if not (failure := self._try_connecting()):
                return address
            failures.append(failure)
        raise HostError(f"the {self.endpoint} answers at none of its addresses: {'; '.join(failures)}")

    def _try_connecting(self) -> str | None:
        """Returns why it failed. An agent connects before it is started, so no request is sent."""
        host, stall_ns = self.group.clients_of(self.endpoint)[0].host, self.group.settings.stall_timeout_ns
        settings = replace(Case({}).settings("sender"), protocol="echo", stall_timeout_ns=stall_ns)
        context = replace(self.context, messages=queue.SimpleQueue())
        probe = AgentDriver(Endpoint("sender", 0, host, settings, background=False), context)
        with contextlib.closing(probe), contextlib.suppress(queue.Empty):
            probe.launch()
            probe.prepare(settings, self)
            while True:
                match probe.read(context.messages.get(timeout=SET_UP_S + stall_ns / 1e9)[1]):
                    case events.Ready():
                        return None
                    case events.Finished(_, failure) if failure:
                        return failure.cause
        raise HostError(f"the agent on {host.name} stopped answering")


DRIVER = ExternalDriver


def _look_up(host: Host, name: str, family: str) -> list[str]:
    """IPv4 addresses come first."""
    try:
        found = [str(ipaddress.ip_address(name))]
    except ValueError:
        # `ahosts` leaves out even ::1 on a host without other IPv6 addresses, and `hosts` gives one family.
        both = ["sh", "-c", 'getent ahosts "$0"; getent hosts "$0"', name]
        listing = host.run(both, timeout_s=_COMMAND_S).output
        found = list(dict.fromkeys(line.split()[0] for line in listing.splitlines()))
    if usable := [each for each in found if family in ("auto", family_of(each))]:
        return sorted(usable, key=family_of)
    kind = "" if family == "auto" else f"{family} "
    raise HostError(f"host {host.name} knows no {kind}address for {name}; check the name and family")


def _first_bound(host: Host, addresses: list[str], port: int) -> str:
    """UDP has no connection to try, but the kernel knows in which families a local port is bound."""
    pattern = f"^ *[0-9]+: [0-9A-F]+:{port:04X} "
    tables = host.run(["grep", "-lE", pattern, *_UDP_TABLES.values()], timeout_s=_COMMAND_S).output.split()
    bound = (each for each in addresses if is_loopback(each) and _UDP_TABLES[family_of(each)] in tables)
    return next(bound, addresses[0])
