"""Whether the CPUs that the roles were given suit them."""

from collections.abc import Iterator, Sequence

from socklab.checks.subjects import GroupTraffic
from socklab.hosts.facts.topology import cpu_list, cpus_in
from socklab.measurement.endpoints import Endpoint, Group, by_kernel
from socklab.results.findings import Finding, warning


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    group = traffic.group
    if traffic.is_measured:
        for endpoints in by_kernel(traffic.groups):
            yield from _crowding(endpoints)
        for endpoint in group.endpoints:
            yield from _far_from_nic(group, endpoint)
        yield from _mixed_cores(group)
    for endpoint in group.endpoints:
        if endpoint.sized:
            yield warning(
                code="sized_to_host",
                cause=f"{endpoint} runs {endpoint.settings.threads} thread(s), to fit its flows and its "
                f"share of {len(endpoint.host.cpus)} CPUs",
                remedy="Set threads for this role to choose another number.",
            )


def check_step(groups: Sequence[Group]) -> Iterator[Finding]:
    for endpoints in by_kernel(groups):
        yield from _crowding(endpoints)


def _crowding(endpoints: list[Endpoint]) -> Iterator[Finding]:
    spinners = [endpoint for endpoint in endpoints if endpoint.settings.wait == "spin"]
    spinning = sum(endpoint.settings.threads for endpoint in spinners)
    pollers = sum(endpoint.settings.threads for endpoint in endpoints if endpoint.settings.sqpoll)
    pinned = {cpu for endpoint in spinners for cpu in endpoint.cpus}
    cores = len({cpu for endpoint in endpoints for cpu in endpoint.host.cpus})
    if spinners and all(endpoint.cpus for endpoint in spinners) and spinning > len(pinned):
        cores, pollers = len(pinned), 0
    if spinning + pollers > cores:
        yield warning(
            code="spinners_outnumber_cores",
            cause=f"{spinning + pollers} spinning threads{' (SQPOLL included)' if pollers else ''} share "
            f"{cores} CPU(s) on {endpoints[0].host.name}, so the figures show the scheduler's time slices",
            remedy='Use fewer threads, more CPUs, or wait = "block" or "hybrid", and no sqpoll.',
        )


def _mixed_cores(group: Group) -> Iterator[Finding]:
    for endpoint in group.agents:
        slow = cpus_in(endpoint.host.facts.get("cpus_slow"))
        beside = [each for each in group.agents if each.host.kernel_id == endpoint.host.kernel_id]
        if slow & endpoint.cpus_in_use and any(each.cpus_in_use - slow for each in beside):
            yield warning(
                code="mixed_cores",
                cause=f"{endpoint} had slow cores ({cpu_list(slow & endpoint.cpus_in_use)}) of a hybrid "
                "processor, while other threads of the trial had fast ones",
                remedy="Use fewer threads, or list cores of one kind in `cpus`.",
            )


def _far_from_nic(group: Group, endpoint: Endpoint) -> Iterator[Finding]:
    facts = endpoint.host.facts
    near = cpus_in(facts.get("nic_cpus"))
    uses_nic = any(other.host.kernel_id != endpoint.host.kernel_id for other in group.endpoints)
    if not (near and uses_nic and isinstance(endpoint.settings.cpus, list)):
        return
    if far := cpu_list(set(endpoint.settings.cpus) & endpoint.cpus_in_use - near):
        yield warning(
            code="cpus_far_from_nic",
            cause=f"{endpoint} ran on CPU {far}, outside NUMA node {facts['nic_numa_node']} of "
            f"{facts['nic']}, so its packets crossed between nodes",
            remedy=f'Choose `cpus` from {facts["nic_cpus"]}, or leave it at "auto".',
        )
