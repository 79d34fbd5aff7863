"""Whether the CPU times can be trusted, and how they could be misread."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.figures import host_load, program_cpu
from socklab.figures.cpu_use import cpu_uses
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.tolerances import READING_ERROR_NS
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding, degraded, warning
from socklab.workloads import workload_of


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    group, row = traffic.group, traffic.row
    if traffic.complete:
        yield from _beyond_span(group, row)
    if not traffic.is_measured:
        return
    for endpoint in group.endpoints:
        yield from quota_reached(endpoint)
    yield from _not_counted(group, row)
    if not workload_of(group).is_probe:
        yield from _cost_notes(group, row)


def _beyond_span(group: Group, row: TrafficRow) -> Iterator[Finding]:
    """The law that a role's CPU time fits into its CPUs times the measured span."""
    for endpoint, use in cpu_uses(group, row).items():
        if use.cpu_ns > use.most_cpus * (use.span_ns + READING_ERROR_NS):
            yield degraded(
                "cpu_beyond_span",
                f"the {endpoint} used {use.cpu_ns / 1e6:,.0f} ms of CPU time, which is more than its "
                f"{use.most_cpus} CPU(s) have in the {use.span_ns / 1e6:,.0f} ms that were measured",
                "If it sets its own affinity, list all the CPUs that it uses in `cpus`.",
            )


def _not_counted(group: Group, row: TrafficRow) -> Iterator[Finding]:
    for endpoint in group.programs:
        if not (endpoint.result and row.get("elapsed_ns")):
            continue
        if found := program_cpu.why_uncounted(group, endpoint, workload_of(group).observed_ns(group, row)):
            yield program_cpu.not_counted(endpoint, *found)


def quota_reached(endpoint: Endpoint) -> Iterator[Finding]:
    found = host_load.throttled(*endpoint.result.head["host_load"]) if endpoint.result else None
    throttled_ns, cgroup = found or (0, "")
    if throttled_ns:
        yield warning(
            code="cpu_throttled",
            cause=f"{endpoint} was throttled for {throttled_ns / 1e6:,.1f} ms by the CPU quota of {cgroup}, "
            "and that time is in the delays and rates",
            remedy="Remove the quota (cpu.max, CPUQuota, a container's CPU limit), or use a cpuset instead.",
        )


def _cost_notes(measured: Group, row: TrafficRow) -> Iterator[Finding]:
    if row["shared_kernel"]:
        yield warning(
            code="cpu_shared_kernel",
            cause="roles share a kernel: a sender is charged for much of its peer's receive processing, and "
            "the host's load covers them all",
            remedy="Put the roles on separate machines to cost each end.",
        )
    if roles := dict.fromkeys(endpoint.role for endpoint in measured.endpoints if endpoint.spins):
        yield warning(
            code="cpu_spinning",
            cause=f"the CPU time of {' and '.join(roles)} includes spinning, so it is no cost per message",
            remedy='Use wait = "block" without sqpoll to measure the cost.',
        )
