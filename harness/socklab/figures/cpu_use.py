"""The CPU time of each endpoint in the measured span, in one form for agents and for programs."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from socklab.figures import program_cpu
from socklab.measurement.agent_result import Thread
from socklab.measurement.endpoints import Endpoint, Group, threads_of
from socklab.measurement.traffic_row import TrafficRow
from socklab.workloads import workload_of


class CpuUse(NamedTuple):
    cpu_ns: float
    busiest_thread_ns: float
    span_ns: int
    """For how long it was watched."""
    most_cpus: int
    """How many CPUs its threads can have run on."""
    context_switches: float | None = None
    polls: bool = False
    """Whether it also used the CPU while it waited."""


def cpu_uses(group: Group, row: TrafficRow) -> dict[Endpoint, CpuUse]:
    """Of the endpoints whose CPU time is known."""
    span_ns = workload_of(group).observed_ns(group, row) if threads_of(group.agents) else 0
    uses = {endpoint: use for endpoint in group.agents if (use := agent_use(endpoint, span_ns))}
    for endpoint in group.programs if span_ns and threads_of(group.senders) else ():
        if times := program_cpu.times_ns(group, endpoint, row, span_ns):
            uses[endpoint] = CpuUse(*times, span_ns, len(endpoint.cpus_in_use))
    return uses


def agent_use(endpoint: Endpoint, span_ns: int) -> CpuUse | None:
    """Its threads are watched a little longer than the traffic lasts."""
    if (cpu_ns := _agent_cpu_ns(endpoint)) is None:
        return None
    threads = endpoint.thread_results
    # Its control thread is not pinned, and an SQPOLL thread may not be.
    cpus = len({*endpoint.host.cpus, *endpoint.cpus}) + endpoint.settings.sqpoll * endpoint.threads
    return CpuUse(
        cpu_ns,
        max(spent(thread, "thread_cpu_ns") or 0 for thread in threads),
        max(span_ns, *(thread["cpu_span_ns"] for thread in threads)),
        cpus,
        total(spent(thread, "context_switches") for thread in threads),
        endpoint.polls or endpoint.spins,
    )


def _agent_cpu_ns(endpoint: Endpoint) -> float | None:
    threads = endpoint.thread_results
    cpu_ns = total(spent(thread, "thread_cpu_ns") for thread in threads)
    if cpu_ns is None:
        return None
    if endpoint.shares_agent:  # the process's clock has the other edges too, and their SQPOLL threads
        return None if endpoint.settings.sqpoll else cpu_ns
    took_turns = bool(endpoint.result and endpoint.result.head["took_turns"])
    # A thread that only receives learns of a pause when it is over, so the process's clock has the handover.
    if took_turns and workload_of(endpoint).one_way and endpoint.role != "sender":
        return cpu_ns
    # The process's clock also has io_uring's kernel threads, and threads that spun without a message.
    if took_turns:  # each thread has left out its own pauses
        return float(max(cpu_ns, min(spent(t, "process_cpu_ns") or 0 for t in threads if "usage" in t)))
    begins, ends = zip(*(t["usage"] for t in threads if "usage" in t), strict=True)
    return float(
        max(cpu_ns, max(u["process_cpu_ns"] for u in ends) - min(u["process_cpu_ns"] for u in begins))
    )


def spent(thread: Thread, key: Literal["thread_cpu_ns", "process_cpu_ns", "context_switches"]) -> int | None:
    if "usage" not in thread or thread["usage"][1][key] < 0:
        return None
    return int(thread["usage"][1][key] - thread["usage"][0][key])


def total(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
