"""Runs one trial."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from socklab.builder import ResultBuilder
from socklab.errors import HostError
from socklab.figures.hops import SAFE_PACKET, udp_headers
from socklab.hosts import Host
from socklab.hosts.addresses import family_of
from socklab.measurement.endpoints import Endpoint, by_kernel
from socklab.results.findings import Finding, failed
from socklab.results.trial import Trial
from socklab.scenario.case import Case, read_settings
from socklab.trial.coordinator import Coordinator
from socklab.trial.names import resolve_addresses
from socklab.trial.pinning import pin
from socklab.trial.placement import Placement, assign_roles, obstacles
from socklab.trial.route import udp_paths
from socklab.workloads import workload_of

SMALLEST_MESSAGE = 16
_MOST_NARROWINGS = 6


class PreparedTrial:
    """A trial whose endpoints have their hosts and CPUs."""

    def __init__(self, case: Case, placement: Placement, repetition: int) -> None:
        started = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._columns = case.columns() | {"repetition": repetition, "started": started}
        self._obstacles = placement.obstacles
        self.groups = assign_roles(case, placement)
        for endpoints in by_kernel(self.groups):
            pin(endpoints)

    def clear_path(self) -> list[Finding]:
        """Does what must precede the agents' start, and returns what keeps them from starting."""
        if faults := [*self._obstacles, *(fault for group in self.groups for fault in obstacles(group))]:
            return faults
        try:
            for group in self.groups:
                resolve_addresses(group)
                for sender, source, target in udp_paths(group):
                    _learn_path_mtu(sender, group.receivers[0], source, target)
        except HostError as error:
            return [failed("host_error", str(error))]
        return []

    def result(self, findings: Sequence[Finding]) -> ResultBuilder:
        builder = ResultBuilder(self._columns)
        builder.add(*findings)
        builder.add_traffic(self.groups)
        return builder


def begin_result(case: Case, placement: Placement, repetition: int) -> ResultBuilder:
    """Runs it unbroken. However it ends, also by Ctrl-C, its agents are gone."""
    prepared = PreparedTrial(case, placement, repetition)
    return prepared.result(prepared.clear_path() or Coordinator(prepared.groups).run())


def run_trial(case: Case, placement: Placement, repetition: int) -> Trial:
    return begin_result(case, placement, repetition).build()


def exchange(sender: Host, receiver: Host, **settings: Any) -> Trial:
    """A few round trips that are not a measurement."""
    case = Case(read_settings({"count": 1, "warmup": 0, "cpus": "none"} | settings))
    return run_trial(case, Placement([sender], [receiver]), 0)


def _learn_path_mtu(client: Endpoint[Host], server: Endpoint[Host], source: str, target: str) -> None:
    """Lets both kernels learn the path's MTU before a UDP trial.

    A router drops the first datagram that is too large and reports its MTU. The kernel then sends fragments,
    and forgets after ten minutes. Without this, only some trials of a run would lose a datagram each way.
    """
    settings, network = server.settings, client.host.network
    reply = workload_of(server).bytes_per_send(settings, connects=False)
    sizes = {"size": settings.size, "response_size": reply or SMALLEST_MESSAGE}
    packet = max(sizes.values()) + udp_headers(target)
    if packet <= network.unfragmented.get(target, SAFE_PACKET) or client.host.shares_network(server.host):
        return
    if not network.route(source, target).get("gateway", True):
        return
    network.unfragmented[target] = packet  # which also keeps the exchange below from coming here again
    mtus: list[int | None] = []
    for _ in range(_MOST_NARROWINGS):
        options = sizes | {"transport": "udp", "family": family_of(target), "port": settings.port}
        trial = exchange(client.host, server.host, **options)
        before, mtus = mtus, [role["path_mtu"] for role in trial.roles]
        if trial.row["received"] or mtus == before:
            break
    if any(each["code"] == "fragmented" for each in trial.row["findings"]):
        del network.unfragmented[target]
