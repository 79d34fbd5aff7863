"""The figures of a trial with a [client], besides those that it prints: times and the hosts' load."""

from socklab.figures import cost, program_cpu
from socklab.figures.cpu_use import CpuUse
from socklab.figures.rows import of_program, placed
from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.traffic import Selection
from socklab.measurement.traffic_row import typed
from socklab.results.findings import Finding
from socklab.results.trial import Row, Trial
from socklab.workloads import workload_of


def figures_of(group: Group[Host]) -> tuple[Trial, list[Finding]]:
    """With a warning for each program whose CPU time cannot be known."""
    kernels = [endpoint.host.kernel_id for endpoint in group.endpoints]
    row = placed(group) | workload_of(group).measure(Selection(group)).row
    row["shared_kernel"] = len(set(kernels)) < len(kernels) or (False if group.is_direct else None)
    uses, findings = _cpu_uses(group, row["elapsed_ns"])
    costs: dict[Endpoint, Row] = {
        endpoint: cost.endpoint_cost(group, endpoint, typed(row), uses) for endpoint in group.endpoints
    }
    for client in (each for each in group.senders if len(each.cpus_in_use) > 1):
        costs[client]["saturation_percent"] = None  # its threads have ended before they could be told apart
    row |= cost.cost_columns(group, typed(row), costs, uses)
    roles = [_role(endpoint) | costs[endpoint] for endpoint in group.endpoints]
    return Trial(row, roles=roles), findings


def _cpu_uses(group: Group[Host], span_ns: int | None) -> tuple[dict[Endpoint, CpuUse], list[Finding]]:
    """A server is watched from just before the client starts until just after it has ended."""
    uses: dict[Endpoint, CpuUse] = {}
    findings = []
    for endpoint in group.endpoints:
        if not (span_ns and endpoint.result):
            continue
        head, cpus = endpoint.result.head, len(endpoint.cpus_in_use)
        if endpoint in group.senders:
            if (cpu_ns := head["client"]["cpu_ns"]) is not None:
                uses[endpoint] = CpuUse(cpu_ns, 0, span_ns, cpus)
            continue
        reading = head["program"]["measured"]
        if unknown := program_cpu.why_unknown(head["program"], reading, connections_end=True):
            findings.append(program_cpu.not_counted(endpoint, *unknown))
        else:
            cpu_ns, busiest_ns = max(0, reading["cpu_ns"]), reading["busiest_thread_ns"]
            uses[endpoint] = CpuUse(cpu_ns, busiest_ns, span_ns, cpus)
    return uses, findings


def _role(endpoint: Endpoint[Host]) -> Row:
    host = endpoint.host
    row: Row = {"role": endpoint.role, "index": endpoint.index, "host": host.name}
    row |= {"kernel_id": host.kernel_id, "cpus": endpoint.cpus or None}
    if not (endpoint.result and (report := endpoint.result.head.get("client"))):
        return row | of_program(endpoint)
    record = {"key": endpoint.title, "command": report["command"], "status": report["status"]}
    record |= {"output": report["stdout"] + report["stderr"], "truncated": report["truncated"]}
    return row | {"commands": [record]}
