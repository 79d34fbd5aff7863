"""The CPU time of a server or a proxy in the measured span.

A program cannot tell the warm-up from the measurement, so its agent reads its clocks just before the span and
just after it. The requests of the warm-up that lie between the two readings get their share of the time.
"""

from collections.abc import Iterator

from socklab.measurement import spans
from socklab.measurement.agent_result import CpuReading, ProgramReport, Usage
from socklab.measurement.endpoints import Endpoint, Group, threads_of
from socklab.results.trial import Row, TrialWarning
from socklab.trial import cost
from socklab.workloads import workload_of

_LEAST_CPU_IN_TICKS_NS = 200_000_000
"""The kernel tells the time of a process that has ended in hundredths of a second."""


def count_costs(group: Group, row: Row) -> None:
    """Gives each program's result its CPU time and that of its busiest thread, as an agent's has them."""
    span_ns = workload_of(group).observed_ns(group, row) if threads_of(group.senders) else 0
    for endpoint in group.programs:
        if not (endpoint.result and span_ns):
            continue
        reading, lead_ns = _reading(group, endpoint, span_ns)
        if _why_uncounted(group, endpoint.result.head["program"], reading):
            continue
        share = _measured_share(group, row, span_ns, lead_ns)
        cpu_ns, cpus = max(0, reading["cpu_ns"]) * share, cost.usable_cpus(endpoint)
        # What a lawful reading has beyond the span's worth was spent outside it. Any other breaks the law.
        if reading["cpu_ns"] <= cost.most_cpu_ns(cpus, reading["span_ns"]):
            cpu_ns = min(cpu_ns, cpus * span_ns)
        busiest_ns = min(reading["busiest_thread_ns"] * share, cpu_ns, span_ns)
        thread = endpoint.result.threads[0]
        thread["usage"], thread["cpu_span_ns"] = [_usage(0, 0), _usage(busiest_ns, cpu_ns)], span_ns


def _usage(thread_ns: float, process_ns: float) -> Usage:
    return Usage(
        thread_cpu_ns=int(thread_ns),
        process_cpu_ns=int(process_ns),
        context_switches=-1,
        cpu=-1,
        numa_node=-1,
    )


def _reading(group: Group, endpoint: Endpoint, span_ns: int) -> tuple[CpuReading, int]:
    """The reading to go by, and for how long the warm-up ran in it. That is negative if it began late."""
    assert endpoint.result
    head, sender = endpoint.result.head, group.senders[0]
    measured, warmed_ns = head["program"]["measured"], spans.warmed_ns(sender) or 0
    begin_ns = head["measure_ns"]
    if sender.result and sender.clock == endpoint.clock:
        begin_ns = sender.result.head["start_ns"] + warmed_ns
    elif not (group.settings.auto_warmup or head["took_turns"]):  # each timed the warm-up from its own start
        begin_ns += group.starting_ns
    lead_ns = min(begin_ns - measured["begin_ns"], warmed_ns)
    # On a busy host, a trial of a few milliseconds can be mostly over before the first reading is taken.
    if not head["took_turns"] and min(measured["span_ns"], span_ns + lead_ns) < span_ns / 2:
        return head["program"]["whole"], warmed_ns
    return measured, 0 if head["took_turns"] and lead_ns < 0 else lead_ns


def _measured_share(group: Group, row: Row, span_ns: int, lead_ns: int) -> float:
    """The measured requests, as a share of those that the program had between the two readings."""
    handled = (row.get("received") or 0) + (row.get("errors") or 0)
    if not handled:
        return 1
    per_ns = handled / span_ns
    if group.settings.rate and lead_ns > 0:  # a few paced requests span less than their intervals
        per_ns = min(per_ns, group.settings.rate * len(group.senders) / 1e9)
    outputs = [thread["output"] for thread in threads_of(group.senders)]
    in_later_turns = sum(each["warm"] - each["first_warm"] for each in outputs if each["first_warm"] >= 0)
    return float(handled / (handled + per_ns * lead_ns + in_later_turns))


def _why_uncounted(group: Group, report: ProgramReport, reading: CpuReading) -> tuple[str, str] | None:
    if report["holds_port"] is False:
        return (
            "its port is held by a process that the command did not start, as with a container",
            "Start the program itself in the command, or take its CPU time from its own statistics.",
        )
    reconnects = any(thread["server"]["reconnects"] for thread in threads_of(group.senders))
    workload = workload_of(group)
    if report["discards_children"] and (
        reconnects or workload.ends_by_itself or not workload.keeps_connections
    ):
        return (
            "it ignores SIGCHLD, so the kernel forgets the time of its processes that end",
            "Let it wait for its children, or use a workload that keeps its connections.",
        )
    if reading["some_ended"] and reading["cpu_ns"] < _LEAST_CPU_IN_TICKS_NS:
        return (
            "some of its processes ended, whose time is known only to 10 ms, and it used too little for that",
            "Raise duration or count.",
        )
    return None


def find_warnings(group: Group, row: Row) -> Iterator[TrialWarning]:
    for endpoint in group.programs:
        if not (endpoint.result and row.get("elapsed_ns")):
            continue
        reading, _ = _reading(group, endpoint, workload_of(group).observed_ns(group, row))
        if found := _why_uncounted(group, endpoint.result.head["program"], reading):
            cause = f"the CPU time of the {endpoint} is unknown: {found[0]}"
            yield TrialWarning(code="cpu_not_counted", cause=cause, remedy=found[1])
