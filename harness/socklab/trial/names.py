"""Finds the address of a server or a proxy that is running already, and was given by its name."""

import contextlib
import ipaddress
import queue
from dataclasses import replace

from socklab.drivers import Messages, events, open_driver
from socklab.errors import HostError
from socklab.hosts import Host
from socklab.hosts.addresses import family_of, is_loopback
from socklab.measurement.endpoints import Endpoint, Group
from socklab.scenario.case import Case
from socklab.trial import route
from socklab.trial.coordinator import SET_UP_S

_COMMAND_S = 30
_UDP_TABLES = {"ipv4": "/proc/net/udp", "ipv6": "/proc/net/udp6"}


def resolve_addresses(group: Group[Host]) -> None:
    """Has the host that connects look each name up. Raises HostError."""
    for endpoint in (each for each in (group.proxy, group.receivers[0]) if each and each.is_running):
        assert endpoint.program and endpoint.program.address
        if endpoint.role == "proxy" or not (group.proxy and group.proxy.is_running):
            name, port = endpoint.program.address
            host = group.clients_of(endpoint)[0].host
            found = _look_up(host, name, group.settings.family)
            if len(found) == 1:
                address = found[0]
            elif group.settings.transport == "udp":
                address = _first_bound(host, found, port)
            else:
                address = _first_listening(group, endpoint, found, port)
            endpoint.program = replace(endpoint.program, address=(address, port))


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


def _first_listening(group: Group[Host], listener: Endpoint[Host], addresses: list[str], port: int) -> str:
    failures = []
    for address in addresses:
        if not (failure := _try_connecting(group, listener, address, port)):
            return address
        failures.append(failure)
    raise HostError(f"the {listener} answers at none of its addresses: {'; '.join(failures)}")


def _try_connecting(group: Group[Host], listener: Endpoint[Host], address: str, port: int) -> str | None:
    """Returns why it failed. An agent connects before it is started, so no request is sent."""
    client = group.clients_of(listener)[0]
    stall_ns = group.settings.stall_timeout_ns
    settings = replace(Case({}).settings("sender"), protocol="echo", stall_timeout_ns=stall_ns)
    hop = replace(route.hop(group, client, listener, {"address": address, "port": port}), settings=settings)
    messages: Messages = queue.SimpleQueue()
    driver = open_driver(Endpoint("sender", 0, client.host, settings, background=False), messages)
    with contextlib.closing(driver), contextlib.suppress(queue.Empty):
        driver.prepare(hop, None, shared_clock=False, heartbeat_s=1)
        while True:
            match driver.read(messages.get(timeout=SET_UP_S + stall_ns / 1e9)[1]):
                case events.Ready():
                    return None
                case events.Finished(_, fault) if fault:
                    return fault.cause
    raise HostError(f"the agent on {client.host.name} stopped answering")


def _first_bound(host: Host, addresses: list[str], port: int) -> str:
    """UDP has no connection to try, but the kernel knows in which families a local port is bound."""
    pattern = f"^ *[0-9]+: [0-9A-F]+:{port:04X} "
    tables = host.run(["grep", "-lE", pattern, *_UDP_TABLES.values()], timeout_s=_COMMAND_S).output.split()
    bound = (each for each in addresses if is_loopback(each) and _UDP_TABLES[family_of(each)] in tables)
    return next(bound, addresses[0])
