"""The CPU time of a server or a proxy in the measured span.

A program cannot tell the warm-up from the measurement, so its agent reads its clocks just before the span and
just after it. The requests of the warm-up that lie between the two readings get their share of the time.
"""

from socklab.measurement import spans
from socklab.measurement.agent_result import CpuReading, ProgramReport
from socklab.measurement.endpoints import Endpoint, Group, output_of, threads_of
from socklab.measurement.tolerances import MATERIAL, MOST, READING_ERROR_NS, TICK_NS
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding, warning
from socklab.workloads import workload_of


def times_ns(group: Group, endpoint: Endpoint, row: TrafficRow, span_ns: int) -> tuple[int, int] | None:
    """The program's CPU time and that of its busiest thread, if they are known."""
    if endpoint.result is None or why_uncounted(group, endpoint, span_ns):
        return None
    reading, lead_ns = _reading(group, endpoint, span_ns)
    share = _measured_share(group, row, span_ns, lead_ns)
    cpu_ns, cpus = max(0, reading["cpu_ns"]) * share, len(endpoint.cpus_in_use)
    # What a lawful reading has beyond the span's worth was spent outside it. Any other breaks the law.
    if reading["cpu_ns"] <= cpus * (reading["span_ns"] + READING_ERROR_NS):
        cpu_ns = min(cpu_ns, cpus * span_ns)
    return int(cpu_ns), int(min(reading["busiest_thread_ns"] * share, cpu_ns, span_ns))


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
    if not head["took_turns"] and min(measured["span_ns"], span_ns + lead_ns) < MOST * span_ns:
        return head["program"]["whole"], warmed_ns
    return measured, 0 if head["took_turns"] and lead_ns < 0 else lead_ns


def _measured_share(group: Group, row: TrafficRow, span_ns: int, lead_ns: int) -> float:
    """The measured requests, as a share of those that the program had between the two readings."""
    handled = (row.get("received") or 0) + (row.get("errors") or 0)
    if not handled:
        return 1
    if not output_of(group.agents, "warm"):  # a sender that woke late has sent nothing in the meantime
        lead_ns = min(lead_ns, 0)
    per_ns = handled / span_ns
    if group.settings.rate and lead_ns > 0:  # a few paced requests span less than their intervals
        schedules = len(group.senders) * (2 if group.settings.direction == "both" else 1)
        per_ns = min(per_ns, group.settings.rate * schedules / 1e9)
    outputs = [thread["output"] for thread in threads_of(group.senders)]
    in_later_turns = sum(each["warm"] - each["first_warm"] for each in outputs if each["first_warm"] >= 0)
    return float(handled / (handled + per_ns * lead_ns + in_later_turns))


def why_uncounted(group: Group, endpoint: Endpoint, span_ns: int) -> tuple[str, str] | None:
    """The cause and the remedy, for a program that reported but whose CPU time cannot be known."""
    assert endpoint.result
    reconnects = any(thread["server"]["reconnects"] for thread in threads_of(group.senders))
    workload, (reading, _) = workload_of(group), _reading(group, endpoint, span_ns)
    connections_end = reconnects or workload.ends_by_itself or not workload.keeps_connections
    return why_unknown(endpoint.result.head["program"], reading, connections_end=connections_end)


def not_counted(endpoint: Endpoint, cause: str, remedy: str) -> Finding:
    return warning("cpu_not_counted", f"the CPU time of the {endpoint} is unknown: {cause}", remedy)


def why_unknown(
    report: ProgramReport, reading: CpuReading, *, connections_end: bool
) -> tuple[str, str] | None:
    """As `why_uncounted`, for one reading. A server may have a process for each connection."""
    if report["holds_port"] is False:
        return (
            "its port is held by a process that the command did not start, as with a container",
            "Start the program itself in the command, or take its CPU time from its own statistics.",
        )
    if report["discards_children"] and connections_end:
        return (
            "it ignores SIGCHLD, so the kernel forgets the time of its processes that end",
            "Let it wait for its children, or use a workload that keeps its connections.",
        )
    if reading["some_ended"] and reading["cpu_ns"] < TICK_NS / MATERIAL:
        return (
            "some of its processes ended, whose time is known only to 10 ms, and it used too little for that",
            "Raise duration or count.",
        )
    return None
