"""What the traffic cost: each role's own CPU time, and the load on its host."""

import math
import statistics
from collections.abc import Iterable

from socklab.figures import host_load
from socklab.figures.cpu_use import CpuUse, spent, total
from socklab.measurement import spans
from socklab.measurement.agent_result import Thread
from socklab.measurement.endpoints import Endpoint, Group, threads_of
from socklab.measurement.tolerances import MATERIAL
from socklab.measurement.traffic import quotient
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.trial import Row
from socklab.workloads import workload_of


def pages_per_cpu_unit(pages_per_s: float, hosts: Iterable[tuple[float, int]]) -> float | None:
    """Pages a second over the sum of load in percent times CPUs, of the hosts that serve them."""
    return quotient(pages_per_s, sum(percent * cpus for percent, cpus in hosts))


def _warm_handled(group: Group, role: str) -> float:
    """The warm-up messages whose cost lies in the role's CPU time, in the units of `received`."""
    agents = [endpoint for endpoint in group.agents if endpoint.role == role]
    if not (handled := sum(thread["warm_handled"] for thread in threads_of(agents))):
        return 0
    if workload_of(group).counts_bytes:
        return float(handled / group.settings.size)
    # A sender took only their replies, and a backend counts calls.
    return float(handled / {"sender": 2, "backend": agents[0].settings.calls}.get(role, 1))


def _replies(traffic: TrafficRow) -> int | None:
    """An error costs its ends as another reply does."""
    return None if traffic["received"] is None else traffic["received"] + (traffic.get("errors") or 0)


def _handling_ns(group: Group, role: str, traffic: TrafficRow) -> float | None:
    """`elapsed_ns`, and as much more as those warm-up messages took at the same rate."""
    share = quotient(_warm_handled(group, role), _replies(traffic)) or 0
    return traffic["elapsed_ns"] and traffic["elapsed_ns"] * (1 + share)


def _cpu_percent(uses: list[CpuUse], elapsed_ns: float | None, cpus: int) -> float | None:
    """A thread is watched a little longer than the traffic lasts, which shows in a very short trial."""
    if not (uses and elapsed_ns):
        return None
    cpu_ns = sum(use.cpu_ns for use in uses)
    watched_ns = max(elapsed_ns, cpu_ns / cpus, *(use.busiest_thread_ns for use in uses))
    return 100 * cpu_ns / (watched_ns * cpus)


def _saturation_percent(endpoint: Endpoint, use: CpuUse) -> float | None:
    """One thread that never rests limits a role as much as having no CPU left. Polling always looks so."""
    if use.polls or not use.span_ns:
        return None
    return min(100, 100 * max(use.busiest_thread_ns, use.cpu_ns / len(endpoint.cpus_in_use)) / use.span_ns)


def _busy_ns(group: Group, row: TrafficRow) -> float:
    """The longest time that a host's load may be taken over.

    With `count` over UDP, it is read only once the wait for what was lost has ended. That wait is idle,
    and may not dilute the load by much.
    """
    if group.settings.transport != "udp" or not group.settings.count or not row["lost"]:
        return math.inf
    return (1 + 2 * MATERIAL) * workload_of(group).observed_ns(group, row)


def _measured_share(group: Group, endpoint: Endpoint) -> float:
    """How much of the time that the host's load covers was measured. Each slice has a warm-up within it."""
    if not (endpoint.result and endpoint.result.head["took_turns"]):
        return 1
    measured_ns = spans.round_trips_ns(group.senders)
    return min(1, quotient(measured_ns, endpoint.result.head["host_load_ns"]) or 1)


def endpoint_cost(group: Group, endpoint: Endpoint, traffic: TrafficRow, uses: dict[Endpoint, CpuUse]) -> Row:
    elapsed_ns, busy_ns = _handling_ns(group, endpoint.role, traffic), _busy_ns(group, traffic)
    row: Row = {"host_cpus": len(endpoint.host.cpus)}
    if endpoint.result is None:
        return row
    # `cpus` may reach past the mask.
    row["host_cpus"] = len({*endpoint.host.cpus, *endpoint.cpus[: endpoint.threads]})
    use = uses.get(endpoint)
    load = host_load.of_whole_host(*endpoint.result.head["host_load"])
    if endpoint.result.head["host_load_ns"] > busy_ns:
        load = dict.fromkeys(load)
    if load["host_interrupts"]:
        load["host_interrupts"] = round(load["host_interrupts"] * _measured_share(group, endpoint))
    return row | {
        "cpu_ns": use and use.cpu_ns,
        "cpu_percent": use and _cpu_percent([use], elapsed_ns, row["host_cpus"]),
        "saturation_percent": use and _saturation_percent(endpoint, use),
        "context_switches": use and use.context_switches,
        **load,
        **own_cpus(group, endpoint, uses),
    }


def own_cpus(group: Group, endpoint: Endpoint, uses: dict[Endpoint, CpuUse]) -> Row:
    """What the CPUs that the endpoint used lost to a quota, to other programs and to the hypervisor."""
    assert endpoint.result
    cpus, (before, after) = endpoint.cpus_in_use, endpoint.result.head["host_load"]
    beside = [
        each
        for each in group.endpoints
        if each.host.kernel_id == endpoint.host.kernel_id and each.cpus_in_use & cpus
    ]
    own_ns = sum(uses[each].cpu_ns for each in beside if each in uses) / _measured_share(group, endpoint)
    # A role beside it may have spent its time on further CPUs, which hides others' load on these.
    all_cpus = cpus.union(*(each.cpus_in_use for each in beside))
    throttled_ns, _ = host_load.throttled(before, after) or (None, "")
    return {"throttled_ns": throttled_ns} | host_load.shares(before, after, cpus, all_cpus, own_ns)


def cost_columns(
    group: Group, row: TrafficRow, costs: dict[Endpoint, Row], uses: dict[Endpoint, CpuUse]
) -> Row:
    """Several agents of one role add up; the loads of their hosts are averaged, each kernel once."""
    columns: Row = {}
    settings = group.settings
    reply_bytes = quotient(row["bytes_received"], row["received"]) or settings.response_size
    size = settings.size + (0 if workload_of(group).one_way else reply_bytes)
    for role in dict.fromkeys(endpoint.role for endpoint in group.endpoints):
        endpoints = [endpoint for endpoint in group.endpoints if endpoint.role == role]
        hosts = list({endpoint.host.kernel_id: costs[endpoint] for endpoint in endpoints}.values())
        cpu_ns = total(costs[endpoint].get("cpu_ns") for endpoint in endpoints)
        cpus = sum(host["host_cpus"] for host in hosts)
        messages: float | None = _replies(row)
        payload = size
        if role == "sender" and workload_of(group).open_loop:
            messages = quotient(row["sent"], len(group.receivers))
        if messages:
            messages += _warm_handled(group, role)
        if role == "backend":  # per page, so that the tiers add up
            hop = endpoints[0].settings
            payload = hop.calls * (hop.size + hop.response_size)
        saturations = (costs[endpoint].get("saturation_percent") for endpoint in endpoints)
        known = [uses[endpoint] for endpoint in endpoints if endpoint in uses]
        # Agents of one role may share a cgroup, so the role has the longest of their times, and not the sum.
        throttled = (costs[endpoint].get("throttled_ns") for endpoint in endpoints)
        own = {
            "throttled_ns": max((each for each in throttled if each is not None), default=None),
            "cpu_ns": cpu_ns,
            "cpu_per_message_ns": quotient(cpu_ns, messages),
            "cpu_per_byte_ns": quotient(cpu_ns, (messages or 0) * payload),
            "cpu_percent": _cpu_percent(known, _handling_ns(group, role, row), cpus),
            "saturation_percent": max(filter(None, saturations), default=None),
            "host_cpus": cpus,
            "context_switches": total(costs[endpoint].get("context_switches") for endpoint in endpoints),
            "host_interrupts": total(host.get("host_interrupts") for host in hosts),
        }
        for key in ("host_busy_percent", "host_softirq_percent", "host_steal_percent"):
            loads = [host[key] for host in hosts if host.get(key) is not None]
            own[key] = statistics.fmean(loads) if loads else None
        columns |= {f"{role}_{key}": value for key, value in own.items()}
    if group.backend:
        columns["pages_per_cpu_unit"] = _efficiency(group, row["messages_per_s"], costs)
    return columns


def _efficiency(group: Group, pages_per_s: float | None, costs: dict[Endpoint, Row]) -> float | None:
    """By whole-host load, as in the study. Where clients share a serving host, by the tiers' own CPU."""
    tiers = [endpoint for endpoint in group.agents if endpoint.role != "sender"]
    kernels = {endpoint.host.kernel_id: endpoint for endpoint in tiers}
    if any(sender.host.kernel_id in kernels for sender in group.senders):
        loads = [(costs[endpoint].get("cpu_percent"), costs[endpoint]["host_cpus"]) for endpoint in tiers]
    else:
        loads = [
            (costs[endpoint].get("host_busy_percent"), _all_cpus(endpoint)) for endpoint in kernels.values()
        ]
    known = [(percent, cpus) for percent, cpus in loads if percent is not None]
    return pages_per_cpu_unit(pages_per_s, known) if pages_per_s and len(known) == len(loads) else None


def _all_cpus(endpoint: Endpoint) -> int:
    """The host's load is a share of all its CPUs, also of those that the agent may not use."""
    counters = endpoint.result.head["host_load"][0] if endpoint.result else ""
    return host_load.cpu_count(counters) or len(endpoint.host.cpus)


def dequeue_columns(threads: list[Thread]) -> Row:
    used = [thread["dequeues"] for thread in threads if thread["dequeues"]["count"]]
    return {
        "dequeue_min": min((each["least"] for each in used), default=None),
        "dequeue_mean": quotient(sum(e["messages"] for e in used), sum(e["count"] for e in used)),
        "dequeue_max": max((each["most"] for each in used), default=None),
    }


def thread_rows(endpoint: Endpoint) -> list[Row]:
    """`share` is among the threads of one kind, since a reader and its workers see the same messages."""
    rows = []
    for number, thread in enumerate(endpoint.thread_results):
        size = sum(peer["bytes"] for peer in thread["peers"])
        delivered = sum(peer["received"] for peer in thread["peers"]) or size // endpoint.settings.size
        place: Row = dict(thread["usage"][1]) if "usage" in thread else {}
        rows.append(
            {
                "thread": number,
                "kind": "io" if number < endpoint.settings.threads else "worker",
                **{key: place[key] if place.get(key, -1) >= 0 else None for key in ("cpu", "numa_node")},
                "messages": delivered or thread["dequeues"]["messages"] or thread["output"]["sent"],
                "bytes": size,
                "dequeues": thread["dequeues"]["count"],
                **dequeue_columns([thread]),
                "cpu_ns": spent(thread, "thread_cpu_ns"),
                "context_switches": spent(thread, "context_switches"),
            }
        )
    for row in rows:
        row["share"] = quotient(row["messages"], sum(r["messages"] for r in rows if r["kind"] == row["kind"]))
    return rows
