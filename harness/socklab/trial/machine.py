"""What a host's own limits and layout did to a trial."""

from collections.abc import Iterator

from socklab.hosts.topology import cpu_list, cpus_in
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.fault import Fault
from socklab.results.trial import Row, TrialWarning
from socklab.trial import cost, host_load, kernel_limits


def columns(group: Group, row: Row) -> Row:
    """Agents of one role may share a cgroup, so the role has the longest of their times, and not the sum."""
    times: dict[str, list[int]] = {endpoint.role: [] for endpoint in group.endpoints}
    for endpoint in group.endpoints:
        if found := _throttled(endpoint):
            times[endpoint.role].append(found[0])
    return {f"{role}_throttled_ns": max(each, default=None) for role, each in times.items()}


def role_columns(group: Group, endpoint: Endpoint) -> Row:
    if endpoint.result is None:
        return {}
    found, cpus = _throttled(endpoint), _cpus_in_use(endpoint)
    beside = [
        p for p in group.endpoints if p.host.kernel_id == endpoint.host.kernel_id and _cpus_in_use(p) & cpus
    ]
    own_ns = sum(cost.spent_cpu_ns(p) or 0 for p in beside) / cost.measured_share(group, endpoint)
    before, after = endpoint.result.head["host_load"]
    row: Row = {"options": _options_at_end(endpoint), "throttled_ns": found[0] if found else None}
    # A role beside it may have spent its time on further CPUs, which hides others' load on these.
    return row | host_load.shares(before, after, cpus, cpus.union(*map(_cpus_in_use, beside)), own_ns)


def find_faults(group: Group, row: Row) -> Iterator[Fault]:
    for endpoint in group.endpoints:
        yield from kernel_limits.find_faults(endpoint, row)
    yield from cost.find_faults(group, row)


def find_warnings(group: Group, row: Row) -> Iterator[TrialWarning]:
    for endpoint in group.endpoints:
        yield from _quota_reached(endpoint)
        yield from _far_from_nic(group, endpoint)
        yield from kernel_limits.find_warnings(endpoint)
    yield from _mixed_cores(group)


def _cpus_in_use(endpoint: Endpoint) -> set[int]:
    """A list may name more CPUs than the agent has threads."""
    whole = endpoint.settings.sqpoll or endpoint.program
    return set(endpoint.cpus if whole else endpoint.cpus[: endpoint.threads]) or set(endpoint.host.cpus)


def _options_at_end(endpoint: Endpoint) -> Row:
    """TCP grows a buffer whose size nobody set."""
    options = dict(endpoint.options)
    at_end = (endpoint.result.head.get("options_after") if endpoint.result else None) or {}
    for name in ("send_buffer", "recv_buffer"):
        if name in options and name in at_end and options[name]["requested"] is None:
            sizes = {"effective": at_end[name]["effective"], "initial": options[name]["effective"]}
            options[name] = options[name] | sizes
    return options


def _throttled(endpoint: Endpoint) -> tuple[int, str] | None:
    return host_load.throttled(*endpoint.result.head["host_load"]) if endpoint.result else None


def _quota_reached(endpoint: Endpoint) -> Iterator[TrialWarning]:
    throttled_ns, cgroup = _throttled(endpoint) or (0, "")
    if throttled_ns:
        yield TrialWarning(
            code="cpu_throttled",
            cause=f"{endpoint} was throttled for {throttled_ns / 1e6:,.1f} ms by the CPU quota of {cgroup}, "
            "and that time is in the delays and rates",
            remedy="Remove the quota (cpu.max, CPUQuota, a container's CPU limit), or use a cpuset instead.",
        )


def _mixed_cores(group: Group) -> Iterator[TrialWarning]:
    for endpoint in group.agents:
        slow = cpus_in(endpoint.host.facts.get("cpus_slow"))
        beside = [each for each in group.agents if each.host.kernel_id == endpoint.host.kernel_id]
        if slow & _cpus_in_use(endpoint) and any(_cpus_in_use(each) - slow for each in beside):
            yield TrialWarning(
                code="mixed_cores",
                cause=f"{endpoint} had slow cores ({cpu_list(slow & _cpus_in_use(endpoint))}) of a hybrid "
                "processor, while other threads of the trial had fast ones",
                remedy="Use fewer threads, or list cores of one kind in `cpus`.",
            )


def _far_from_nic(group: Group, endpoint: Endpoint) -> Iterator[TrialWarning]:
    facts = endpoint.host.facts
    near = cpus_in(facts.get("nic_cpus"))
    uses_nic = any(other.host.kernel_id != endpoint.host.kernel_id for other in group.endpoints)
    if not (near and uses_nic and isinstance(endpoint.settings.cpus, list)):
        return
    if far := cpu_list(set(endpoint.settings.cpus) & _cpus_in_use(endpoint) - near):
        yield TrialWarning(
            code="cpus_far_from_nic",
            cause=f"{endpoint} ran on CPU {far}, outside NUMA node {facts['nic_numa_node']} of "
            f"{facts['nic']}, so its packets crossed between nodes",
            remedy=f'Choose `cpus` from {facts["nic_cpus"]}, or leave it at "auto".',
        )
