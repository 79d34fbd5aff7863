"""A trial's profile: the samples of each role's processes in the measured time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from socklab.errors import HostError
from socklab.figures.intruders import intrusions
from socklab.figures.measured_spans import own_spans, senders_spans
from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.recording import KERNEL_MARK, Process, Stack, Tick
from socklab.results.findings import Finding, failed, warning
from socklab.results.trial import Row, Trial

_NOTABLE = 0.1
"""From this share of a role's time on, what the profile lacks could change what is read from it."""
_SIGMAS = 4
"""A count of samples is off by its square root, and a run has hundreds of such counts."""


def add_profile(group: Group, trial: Trial) -> list[Finding]:
    """For a trial that has its other figures. Returns what its profile lacks."""
    try:
        recorded = {each: each.read_ticks() for each in group.endpoints if each.read_ticks and each.result}
    except HostError as error:
        return [failed("profile_failed", str(error))]
    findings: list[Finding] = []
    for endpoint, ticks in recorded.items():
        processes = {tick.process for tick in ticks}
        beside = [each for each in group.endpoints if each.host.kernel_id == endpoint.host.kernel_id]
        own = {process for process in processes if _plays(endpoint, process)}
        if path := next((process.replaced_file for process in own if process.replaced_file), None):
            cause = (
                f"{endpoint.secrets.scrub(path)} was replaced while the {endpoint} ran it, so its functions "
                "would get another program's names. Build it in {scratch}, or give each case its own path"
            )
            return [failed("profile_failed", cause)]
        foreign = {
            process
            for process in processes
            if not any(process.pid == each.pid or _plays(each, process) for each in beside)
        }
        own_ticks = [tick for tick in ticks if tick.process in own]
        findings += _add_stacks(group, endpoint, own_ticks, trial)
        others = [tick for tick in ticks if tick.process in foreign]
        pinned = endpoint.cpus_in_use if endpoint.cpus else set()
        for row in intrusions(own_ticks, others, pinned, senders_spans(group, endpoint)):
            trial.intruders.append(
                row | {"role": endpoint.role, "process": endpoint.secrets.scrub(row["process"])}
            )
    trial.stacks = _merged(trial.stacks)
    return findings


def _plays(endpoint: Endpoint, process: Process) -> bool:
    """The agent of a program only starts it."""
    if endpoint.pid is None:
        return False
    return process.descends_from(endpoint.pid) if endpoint.program else process.pid == endpoint.pid


def _add_stacks(group: Group, endpoint: Endpoint, ticks: Sequence[Tick], trial: Trial) -> Iterator[Finding]:
    assert endpoint.result
    row, role = trial.row, endpoint.role
    cpu_ns = next(
        each.get("cpu_ns") for each in trial.roles if (each["role"], each["index"]) == (role, endpoint.index)
    )
    spans, share = own_spans(endpoint), 1.0
    if program := endpoint.result.head.get("program"):
        if all(sender.clock == endpoint.clock for sender in group.senders):
            spans = senders_spans(group, endpoint)
        elif cpu_ns and program["measured"]["cpu_ns"] > 0:  # the warm-ups get the share that they have there
            share = min(1, cpu_ns / program["measured"]["cpu_ns"])
    samples: Counter[Stack] = Counter()
    spent_ns: dict[Stack, float] = defaultdict(float)
    for tick in ticks:
        if tick.time_ns in spans:
            samples[tick.stack] += 1
            spent_ns[tick.stack] += share * tick.period_ns
    per_message_ns = row.get(f"{role}_cpu_per_message_ns")
    messages = row[f"{role}_cpu_ns"] / per_message_ns if per_message_ns else row.get("received")
    for stack, count in samples.items():
        trial.stacks.append(
            {
                "role": role,
                "stack": endpoint.secrets.scrub(";".join(stack.frames)),
                "samples": count,
                "ns": spent_ns[stack],
                "ns_per_message": spent_ns[stack] / messages if messages else None,
            }
        )
    yield from _missing_names(endpoint, samples)
    yield from _missing_time(endpoint, sum(spent_ns.values()), cpu_ns, ticks[0].period_ns if ticks else 10**6)


def _merged(stacks: list[Row]) -> list[Row]:
    """Several agents of one role add up."""
    merged: dict[tuple[str, str], Row] = {}
    for row in stacks:
        if (known := merged.setdefault((row["role"], row["stack"]), row)) is not row:
            known |= {
                key: known[key] and known[key] + row[key] for key in ("samples", "ns", "ns_per_message")
            }
    return list(merged.values())


def _missing_names(endpoint: Endpoint, samples: Counter[Stack]) -> Iterator[Finding]:
    unnamed: Counter[str] = Counter()
    for stack, count in samples.items():
        if stack.unnamed:
            unnamed[stack.unnamed] += count
    if unnamed.total() > _NOTABLE * samples.total():
        frame = endpoint.secrets.scrub(unnamed.most_common(1)[0][0])
        in_kernel = frame.endswith(KERNEL_MARK)
        yield warning(
            "symbols_missing",
            f"the profile of the {endpoint} has no names for the functions in {frame}",
            "Let perf read /proc/kallsyms: run as root, give it CAP_SYSLOG, or set kernel.kptr_restrict and "
            "kernel.perf_event_paranoid to 0."
            if in_kernel
            else "Use a build that is not stripped, or install its debug symbols on the host.",
        )
    cut = sum(count for stack, count in samples.items() if stack.is_cut)
    if endpoint.program and cut > _NOTABLE * samples.total():
        yield warning(
            "frames_missing",
            f"the stacks of the {endpoint} lack callers, so a function's total time may be too low",
            "Build it and its libraries with -fno-omit-frame-pointer. A function's own time is right anyway.",
        )


def _missing_time(
    endpoint: Endpoint, seen_ns: float, cpu_ns: int | None, period_ns: int
) -> Iterator[Finding]:
    """The samples must add up to the CPU time that the kernel counted."""
    if cpu_ns is None:
        yield warning(
            "profile_incomplete",
            f"the profile of the {endpoint} may lack some of its processes, as its CPU time is unknown",
            "Start the program itself in the command.",
        )
    elif abs(seen_ns - cpu_ns) > _NOTABLE * cpu_ns + _SIGMAS * math.sqrt(max(cpu_ns, period_ns) * period_ns):
        yield warning(
            "profile_incomplete",
            f"the profile of the {endpoint} has {seen_ns / 1e6:,.0f} ms, and its CPU time is "
            f"{cpu_ns / 1e6:,.0f} ms",
            "If it often sleeps, the rest is the time that its CPU takes to wake, which no function spends. "
            "Otherwise look for steal, or a low kernel.perf_event_max_sample_rate.",
        )
