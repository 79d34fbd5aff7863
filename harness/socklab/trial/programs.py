"""What a trial makes of a server or a proxy: where it is, and what the reader should know."""

import ipaddress
from collections.abc import Iterator
from dataclasses import replace

from socklab.errors import HostError
from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint, Group, threads_of
from socklab.results.trial import Row, TrialWarning
from socklab.trial import program_cpu


def resolve_addresses(group: Group[Host]) -> None:
    """Has the host that connects look up the name of a running program. Raises HostError."""
    for endpoint in (each for each in (group.proxy, group.receivers[0]) if each and each.is_running):
        assert endpoint.program and endpoint.program.address
        if endpoint.role == "proxy" or not (group.proxy and group.proxy.is_running):
            name, port = endpoint.program.address
            address = _look_up(group.clients_of(endpoint)[0].host, name, group.settings.family)
            endpoint.program = replace(endpoint.program, address=(address, port))


def _look_up(host: Host, name: str, family: str) -> str:
    try:
        found = [str(ipaddress.ip_address(name))]
    except ValueError:
        listing = host.run(["getent", "ahosts", name], timeout_s=30).output
        found = sorted((line.split()[0] for line in listing.splitlines()), key=lambda each: ":" in each)
    for address in found:
        if family in ("auto", "ipv6" if ":" in address else "ipv4"):
            return address
    kind = "" if family == "auto" else f"{family} "
    raise HostError(f"host {host.name} knows no {kind}address for {name}; check the name and family")


def role_columns(endpoint: Endpoint[Host]) -> Row:
    if not (endpoint.program and endpoint.result):
        return {}
    report = endpoint.result.head["program"]
    record = {"key": endpoint.title, "command": report["command"], "status": report["status"]}
    return {"commands": [record | {"output": report["output"], "truncated": report["truncated"]}]}


def find_warnings(group: Group[Host], row: Row) -> Iterator[TrialWarning]:
    yield from program_cpu.find_warnings(group, row)
    if repeated := sum(thread["server"]["repeated"] for thread in threads_of(group.senders)):
        yield TrialWarning(
            code="requests_repeated",
            cause=f"the server closed connections without notice, so {repeated:,} unanswered requests were "
            "sent again, and it may have carried out some twice",
            remedy="Raise the server's keep-alive limits, or have it send Connection: close.",
        )
