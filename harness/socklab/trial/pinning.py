"""Which CPUs each agent runs on."""

from itertools import cycle, islice

from socklab.hosts.facts.topology import cpus_in
from socklab.measurement.endpoints import Endpoint, Group, by_kernel


def pin_side_by_side(groups: list[Group]) -> None:
    """For several measured groups. Where their threads outnumber a kernel's CPUs, `auto` pins none.

    A pinned edge would get as much of a CPU as its neighbours there leave, which would read as a slow link.
    """
    for endpoints in by_kernel(groups):
        cpus = {cpu for endpoint in endpoints for cpu in endpoint.host.cpus}
        if len(groups) > 1 and sum(endpoint.threads for endpoint in endpoints) > len(cpus):
            endpoints = [each for each in endpoints if each.settings.cpus != "auto"]
        pin(endpoints)


def pin(endpoints: list[Endpoint]) -> None:
    """Sets each endpoint's `cpus`: those of its threads and workers, and then any of its SQPOLL threads."""
    for endpoint in endpoints:
        if isinstance(endpoint.settings.cpus, list):
            endpoint.cpus = endpoint.settings.cpus
    _pin_threads(endpoints)
    _pin_pollers(endpoints)
    _share_spare_cpus(endpoints)


def _share_spare_cpus(endpoints: list[Endpoint]) -> None:
    """The scheduler puts a server beside its client now and then, and a round trip is then far shorter.

    How long that lasts is luck, which would outweigh the difference between two servers.
    """
    taken = {cpu for endpoint in endpoints for cpu in endpoint.cpus}
    unpinned = [endpoint for endpoint in endpoints if endpoint.spare_cpus is not None]
    for place, endpoint in enumerate(unpinned if taken else []):
        spare = [cpu for cpu in endpoint.host.cpus if cpu not in taken]
        share = len(spare) // len(unpinned)
        endpoint.spare_cpus = spare[place * share : (place + 1) * share]


def _pin_threads(endpoints: list[Endpoint]) -> None:
    """Gives each role cores of its own, in proportion to its threads where there are too few."""
    automatic = [each for each in endpoints if each.settings.cpus == "auto"]
    if not automatic:
        return
    used = {cpu for endpoint in endpoints for cpu in endpoint.cpus}
    wanted = sum(endpoint.threads for endpoint in automatic)
    allowed = {cpu for endpoint in automatic for cpu in endpoint.host.cpus}
    spare = len(allowed - used - cpus_in(automatic[0].host.facts.get("cpus_slow")))
    if spare >= 2 * wanted + 2:
        used.add(0)  # it takes the most interrupts and housekeeping
    for place, endpoint in enumerate(automatic):
        free = [cpu for cpu in endpoint.host.cpus if cpu not in used]
        if not free:  # more roles than cores: start again from the first
            used, free = set(), endpoint.host.cpus
        later = len(automatic) - place - 1
        share = min(endpoint.threads, len(free) - later, -(-len(free) * endpoint.threads // wanted))
        endpoint.cpus = free[: max(1, share)]
        used.update(endpoint.cpus)
        wanted -= endpoint.threads


def _pin_pollers(endpoints: list[Endpoint]) -> None:
    """Left alone, an SQPOLL thread ignores the agent's affinity mask. It also starts on the CPU of the
    thread that it serves, and the scheduler never moves it off an isolated one.
    """
    polled = [endpoint for endpoint in endpoints if endpoint.settings.sqpoll and endpoint.cpus]
    spare = {endpoint: endpoint.cpus[endpoint.threads :] for endpoint in polled}
    for endpoint in polled:
        endpoint.cpus = endpoint.cpus[: endpoint.threads]
    taken = [cpu for endpoint in endpoints for cpu in endpoint.cpus[: endpoint.threads]]
    if len(set(taken)) < sum(endpoint.threads for endpoint in endpoints if endpoint.cpus):
        return  # the threads themselves share CPUs
    for endpoint in polled:
        wanted = endpoint.settings.threads
        choice = [cpu for cpu in dict.fromkeys([*spare[endpoint], *endpoint.host.cpus]) if cpu not in taken]
        if len(choice) < wanted:
            if cpus_in(endpoint.host.facts.get("cpus_online")) <= set(endpoint.host.cpus):
                continue  # every CPU is allowed, so the scheduler may choose
            choice += sorted(endpoint.host.cpus, key=lambda cpu: cpu in endpoint.cpus)
        endpoint.cpus = [*endpoint.cpus, *islice(cycle(choice), wanted)]
        taken += endpoint.cpus
