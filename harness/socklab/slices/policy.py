"""The whole policy of slices: which cases take turns, which trials are cut, and how long a slice is.

Slicing must change no figure. It is decided in three steps, each with more knowledge: from the case's
settings, from the path and the warm-up, and from the control. A `slice` that the user has set overrides the
last two, and gives a finding where they would have said no. Nothing here reaches a host.
"""

import dataclasses
import errno
import logging
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.warmup import INITIAL_WINDOW_SEGMENTS, SEGMENT_BYTES, SHORT_PATH_NS, Reports
from socklab.results.findings import Finding, degraded, unsupported, warning
from socklab.settings import Settings
from socklab.settings.quantities import format_time, parse_time
from socklab.settings.scopes import View
from socklab.settings.switchable_sysctls import SWITCHABLE
from socklab.slices.control import FEWEST_CYCLES, SHORTEST_NS, TOLERANCE, Control, Traffic, is_unchanged
from socklab.slices.passes import Allotment
from socklab.workloads import EVERY_WORKLOAD, workload_of

# What the settings decide

MOST_CASES = 8
"""In one batch. This bounds the processes and the memory, and the time between two turns of one case."""
_MOST_AGENTS_OVER_SSH = 8
"""On each host. sshd allows ten sessions on a connection, and the lock and the probes take two."""
_WARM_NS = 200_000
"""The least warm-up of each turn. A thread that polls for no longer sleeps before the next slice begins."""


class _Program(Protocol):
    @property
    def command(self) -> str | None: ...


class CaseInfo(Protocol):
    """As much of a case as the policy needs. A scenario asks the policy, so it cannot be imported here."""

    @property
    def workload(self) -> str: ...
    @property
    def roles(self) -> tuple[str, ...]: ...
    @property
    def host_roles(self) -> tuple[str, ...]: ...
    @property
    def background(self) -> object: ...
    @property
    def flows(self) -> object: ...
    @property
    def server(self) -> _Program | None: ...
    @property
    def proxy(self) -> _Program | None: ...
    @property
    def emulates_link(self) -> bool: ...
    @property
    def runs_commands(self) -> bool: ...
    def view(self, role: str | None = None) -> View: ...
    def settings(self, role: str) -> Settings: ...
    def host_changes(self, role: str) -> Mapping[str, Any]: ...


def asks_for_slices(case: CaseInfo) -> bool:
    """Whether `slice` is a time that would cut a trial."""
    view = case.view()
    if view["slice"] in ("auto", False):
        return False
    return not view["duration"] or parse_time(view["slice"]) < parse_time(view["duration"])


def why_unbroken(case: CaseInfo) -> str | None:
    """Why no trial of the case can be cut, whatever `slice` says."""
    if case.flows:
        return "competing flows need unbroken time"
    if case.background:
        return "a background load needs unbroken time"
    if case.view()["pattern"]:
        return "the edges of a pattern cannot pause together"
    if (tool := case.view()["tool"]) != "socklab":
        return f"{tool} cannot pause"
    for view in map(case.view, case.roles):
        if view["sqpoll"]:
            return "an SQPOLL thread would spin through the turns of other cases"
        polling = view["spin_time"] if view["wait"] == "hybrid" else view["busy_poll"]
        if view["threads"] != 1 and parse_time(polling or "0s") > _WARM_NS:
            return "threads that poll for so long would spin into the turns of other cases"
        if why := EVERY_WORKLOAD[case.workload].why_unbroken(view):
            return why
    return None


def may_be_sliced(case: CaseInfo) -> bool:
    """`auto` slices only what we start and can watch, since it must do nothing in a pause.

    A `warmup` of 0 asks for a cold start and for no unmeasured traffic, which `auto` respects.
    """
    view = case.view()
    automatic = view["slice"] == "auto" and parse_time(view["warmup"]) > 0 and not why_unbroken(case)
    preloads = any(case.view(role)["preload"] for role in case.roles)
    running = any(program and not program.command for program in (case.server, case.proxy))
    return (automatic and not (running or preloads)) or asks_for_slices(case)


def can_take_turns(case: CaseInfo, senders: int) -> bool:
    """Two agents cannot listen on one port, and a link's queue or a command's effect outlasts a turn."""
    fixed_port = any(case.settings(role).port for role in case.host_roles)
    alone = fixed_port or case.emulates_link or case.runs_commands
    return may_be_sliced(case) and not alone and senders == 1


def need_same_hosts(case: CaseInfo, baseline: CaseInfo | None) -> bool:
    """Only such cases take turns, apart from the sysctls that can be switched.

    Any other change takes far longer than a slice, may reset a link, or reaches the paused connections. A
    profiler samples the whole host, so a case without one would bear its cost too.
    """
    if baseline and case.view()["profile"] != baseline.view()["profile"]:
        return False
    differing = _asked_of_hosts(case) ^ (_asked_of_hosts(baseline) if baseline else set())
    return all(key in SWITCHABLE for _, key, _ in differing)


def differing_settings(batch: Sequence[CaseInfo]) -> set[str]:
    """The keys of the host settings that must be switched between the turns of these cases."""
    first, *others = map(_asked_of_hosts, batch)
    return {key for other in others for _, key, _ in first ^ other}


def _asked_of_hosts(case: CaseInfo) -> set[tuple[str, str, object]]:
    return {(role, *asked) for role in case.host_roles for asked in case.host_changes(role).items()}


def fit_into_a_batch(cases: int, agents_on_a_remote_host: int) -> bool:
    return cases <= MOST_CASES and agents_on_a_remote_host <= _MOST_AGENTS_OVER_SSH


def are_sliced(batch: Sequence[CaseInfo]) -> bool:
    """Slices are of no use to a trial that is alone, unless the user asked for them."""
    return len(batch) > 1 or asks_for_slices(batch[0])


def unsupported_in_slices(group: Group) -> Iterator[Finding]:
    if len(group.senders) > 1:
        cause = "the slices of several senders would not begin together"
        yield unsupported(cause, 'leave slice at "auto", or use one sender')


# What the path decides

_SHAPING_QDISCS = ("tbf", "htb", "hfsc", "cake", "cbs", "netem")


class Queue(NamedTuple):
    """Where one end of an edge sends."""

    on_loopback: bool
    qdisc: str | None


def known_shaper(group: Group, queues: set[Queue], may_police: Callable[[], bool]) -> bool | None:
    """Whether something on the path of our own agents saves up for a burst while the trial is paused.

    True if a host's qdisc is a shaper. False only where nothing can work by the clock: on plain loopback,
    within any quota. Otherwise it is open, as it is for any network.
    """
    if any(queue.qdisc in _SHAPING_QDISCS for queue in queues):
        return True
    threads = sum(endpoint.threads for endpoint in group.endpoints)
    limited = any((each.host.facts.get("cpu_quota") or threads) < threads for each in group.endpoints)
    foreign = any(endpoint.settings.preload for endpoint in group.endpoints)
    if limited or foreign or not queues <= {Queue(True, "noqueue")}:
        return None
    return None if queues and may_police() else False


# What the warm-up and the control decide

_WARM_CYCLES = 3
"""After a pause, the first round trips find cold caches and sleeping CPUs."""
_SLICE_OVER_OVERHEAD = 8
"""A slice is so much longer than its warm-up. Its end, where the loop runs empty, is then a small part."""
_FEWEST_SLICES = 4
"""Fewer would cancel too little of the drift to be worth the control."""
_MOST_SLICES = 1000
"""More would not narrow the interval, and each costs a handover."""
_SLICE_OVER_HANDOVER = 6
"""A handover, which is slower over SSH, only takes time, and so may be a larger part."""
_QUEUES_WARM_NS, _THREADS_WARM_NS = 500_000, 1_000_000
"""Least warm-ups of a turn: for buffers and a program's caches to fill, and for all threads to wake."""
_SHORTEST_ON_SHARED_CPUS_NS = 200_000_000
"""Threads that hold a shared CPU wait milliseconds for it, and after a pause they do so less often."""
_SHORTEST_THROUGH_EXEC_NS = 100_000_000
"""A container's runtime passes each turn on from the same CPUs, which slows the first milliseconds of it."""
_SHORTEST_WARM_UP_NS, _TRIAL_OVER_WARM_UP = 20_000_000, 10
"""A case that has passed the control warms up again in every turn, so its first warm-up can be short."""
_HANDOVERS_TIMED = 10
"""The quickest of them counts, since a busy machine only ever slows one."""
_IDLE_CODES = ("peer_closed", "stalled")
_IDLE_ERRORS = (errno.ECONNRESET, errno.EPIPE, errno.ECONNREFUSED)
"""How a trial fails if a program drops an idle connection, or holds data back until more comes."""

Controls = dict[str, str | None]
"""For each case that has had its first trial: why its slices would not give the unbroken figure, or None."""


class Slicing(Allotment):
    """The decisions for one trial, from what is known of its pace.

    A cycle answers each request that its loop keeps in flight, or empties the queues of one-way traffic.
    """

    def __init__(self, group: Group, case: str, controls: Controls, shaped: bool | None) -> None:
        """`shaped` is as `known_shaper` gives it. A case's first trial adds to `controls`."""
        super().__init__(ends_by_count=bool(group.settings.count))
        self._group, self._workload, settings = group, workload_of(group), group.settings
        self._case, self._controls, self._shaped = case, controls, shaped
        self._asked_ns = None if settings.slice == "auto" else parse_time(settings.slice)
        self._threads = {endpoint: endpoint.threads for endpoint in group.agents}
        self._traffic_ns = self._replies = 0
        self._handover_ns = math.inf
        self._cycle_ns = 0.0
        self._emptying_ns: list[int] = []
        """For each turn, how long its queues took to empty."""
        self._cpu_at_end_ns: Mapping[Endpoint, int] = {}
        self._cpu_in_pauses_ns: Counter[Endpoint] = Counter()
        self.is_spent = False
        """Whether the control has given its programs traffic that those of other trials do not get."""
        self.failed_in_turns: Finding | None = None
        """The warning for the trial that is measured instead, if the pauses may have made this one fail."""

    def warm_up_settings(self, settings: Settings) -> Settings:
        """The agents report on their warm-up even if the user set it, since their pace decides the slices."""
        warmup_ns = settings.warmup_ns
        passed = self._case in self._controls and not self._controls[self._case]
        if settings.auto_warmup and settings.duration_ns and passed and not self._group.programs:
            warmup_ns = min(warmup_ns, max(_SHORTEST_WARM_UP_NS, settings.duration_ns // _TRIAL_OVER_WARM_UP))
        return dataclasses.replace(settings, auto_warmup=True, warmup_ns=warmup_ns)

    @property
    def ruled_out(self) -> bool:
        """Whether the control has failed, and the user has left the choice to us."""
        return bool(self._controls.get(self._case)) and not self._asked_ns

    def is_worthwhile(self, reports: Reports) -> bool:
        """Whether the trial is to be sliced, as far as its warm-up has shown."""
        if self.ruled_out:
            return False
        group = self._group
        latest = reports[group.senders[0]][-1]
        self._traffic_ns = self._replies = 0
        self.note_turn(latest["elapsed_ns"], latest["progress"], math.inf)
        if self._asked_ns:
            return bool(group.settings.count) or self._asked_ns < self._total_ns
        if self._crowded():
            return False
        if self._shaped or (self._workload.open_loop and self._shaped is None):
            return False  # a shaper could hide an overload, and only a closed loop can run the control
        # After a loss, and on a long path, the congestion window needs unbroken time.
        lossy = self._shaped is None and reports.latest(group, "retransmits") > 0
        long_path = reports.latest(group, "min_rtt_ns") >= SHORT_PATH_NS
        return not (lossy or long_path) and _FEWEST_SLICES * self._slice_ns <= self._total_ns

    @property
    def first_slice_ns(self) -> int:
        """The queue that an open loop has built in its warm-up must reach into its first slice."""
        return round(self._slice_ns) if self._workload.open_loop else 0

    @property
    def warm_cycles(self) -> int:
        """TCP may have closed its window while the trial was paused. A stream's opens within one cycle."""
        settings = self._group.settings
        in_flight = (
            0 if self._workload.one_way else settings.depth * max(settings.size, settings.response_size)
        )
        doublings = math.log2(max(in_flight / SEGMENT_BYTES / INITIAL_WINDOW_SEGMENTS, 1))
        return _WARM_CYCLES + math.ceil(2 * doublings)

    @property
    def warm_ns(self) -> int:
        """The least warm-up of a turn. A sender counts its own cycles, unless nothing comes back."""
        least_ns = _QUEUES_WARM_NS if self._group.programs or self._workload.one_way else _WARM_NS
        if max(self._threads.values()) > 1:
            least_ns = _THREADS_WARM_NS
        return round(max(least_ns, self._workload.one_way * self.warm_cycles * self._cycle_ns))

    @property
    def _unmeasured_cycles(self) -> int:
        """The agent also lets the first cycle of a turn and the last one pass."""
        return self.warm_cycles + 2

    def note_start(self, cpu_ns: Mapping[Endpoint, int]) -> None:
        """A turn begins, and the programs have used so much CPU time."""
        self._cpu_in_pauses_ns.update({each: cpu_ns[each] - self._cpu_at_end_ns[each] for each in cpu_ns})

    def note_end(self, emptying_ns: int, cpu_ns: Mapping[Endpoint, int]) -> None:
        """The sender has paused, and `emptying_ns` later the last of its turn had arrived."""
        self._cpu_at_end_ns = cpu_ns
        if self._workload.one_way:
            self._emptying_ns.append(emptying_ns)
            self._fit_slices()

    def note_turn(self, turn_ns: int, replies: int, wall_ns: float) -> None:
        """`wall_ns` also has the time that it took to give the sender its turn and to hear of its end."""
        self._traffic_ns += turn_ns
        self._replies += replies
        self._handover_ns = min(self._handover_ns, wall_ns - turn_ns)
        self._fit_slices()

    def _fit_slices(self) -> None:
        settings, reply_ns = self._group.settings, self._traffic_ns / max(self._replies, 0.1)
        emptying_ns = statistics.fmean(self._emptying_ns or [0])
        self._cycle_ns = max(self._workload.cycle_ns(settings, reply_ns), emptying_ns)
        gap_ns = 1e9 / settings.rate if settings.rate else reply_ns
        self._total_ns = settings.count * gap_ns if settings.count else settings.duration_ns or 0
        self._slice_ns = self._asked_ns or max(
            SHORTEST_NS,
            _SLICE_OVER_OVERHEAD * max(self.warm_ns, self._unmeasured_cycles * self._cycle_ns),
            _SLICE_OVER_HANDOVER * self._handover_ns if self._handover_ns < math.inf else 0,
            self._total_ns / _MOST_SLICES,
            _SHORTEST_THROUGH_EXEC_NS * any(each.host.facts.get("exec") for each in self._group.endpoints),
        )

    def run_control(self, traffic: Traffic, busy_threads: Mapping[Endpoint, int]) -> None:
        """Once for each case, in the first pause. By then it is known how many threads its programs use."""
        self._threads |= busy_threads
        if self._case not in self._controls and not self._why_too_short():
            self._controls[self._case] = self._why_pauses_matter(traffic)

    def _why_pauses_matter(self, traffic: Traffic) -> str | None:
        """None if it is known, or the control shows, that slices give the figure of unbroken traffic."""
        if not self._asked_ns and (crowded := self._crowded()):
            return f"the threads of the {crowded} wait for a CPU"
        if self._shaped is False:
            return None
        if self._workload.open_loop:
            return "here a pause could hide an overload, and an open loop cannot test for that"
        for _ in range(_HANDOVERS_TIMED):
            traffic(0, 0, 0, 1)
        in_flight = round(self._workload.cycle_ns(self._group.settings, 1))
        control = Control(
            self._total_ns,
            self._cycle_ns,
            self._handover_ns,
            self._unmeasured_cycles,
            in_flight,
            self.warm_ns,
        )
        if not (control.fits or self._asked_ns):
            return "the control would take too long"
        ratio = control.run(traffic)
        self.is_spent = bool(self._group.programs)
        if ratio is None:
            logging.getLogger(__name__).info("%s: the control is undecided", self._case)
            return "its rate scatters too widely for the control to rule out a shaper or a limit"
        logging.getLogger(__name__).info("%s: pauses change the rate by a factor of %.3f", self._case, ratio)
        if is_unchanged(ratio):
            return None
        return f"with pauses its rate is {ratio:.2f} times the unbroken one, as behind a shaper or a limit"

    def _crowded(self) -> Endpoint | None:
        """An endpoint whose threads share CPUs and can hold them. One request for each thread cannot."""
        closed = not (self._workload.one_way or self._workload.open_loop)
        in_flight = self._workload.cycle_ns(self._group.settings, 1) if closed else math.inf
        for endpoint, threads in self._threads.items():
            cpus = endpoint.cpus_in_use
            beside = sum(
                count
                for other, count in self._threads.items()
                if other.host.kernel_id == endpoint.host.kernel_id and other.cpus_in_use & cpus
            )
            if threads > 1 and beside > len(cpus) and (endpoint.polls or in_flight > threads):
                return endpoint
        return None

    def note_failures(self, failures: Sequence[Finding]) -> None:
        """The trial has failed since its first pause. A crash or a wrong reply is never put down to that."""
        idle = [each.code in _IDLE_CODES or each.details.get("errno") in _IDLE_ERRORS for each in failures]
        if self._group.programs and not self._asked_ns and idle and all(idle):
            self._controls[self._case] = "it fails when it takes turns"
            self.failed_in_turns = warning(
                "failed_in_turns",
                f"it was measured again unbroken, because it failed while taking turns: {failures[0].cause}",
                "Raise the idle timeout of the server or the proxy, so that the cases can take turns.",
            )

    def judge_pauses(self) -> bool:
        """For a trial that has taken its turns. True if its whole batch is to be measured again without it.

        What a program does in a pause is missing from its own figures, and slows the other cases.
        """
        if self.failed_in_turns:
            return True
        for endpoint, cpu_ns in self._cpu_in_pauses_ns.items():
            if cpu_ns > TOLERANCE * self._traffic_ns and not self._controls.get(self._case):
                self._controls[self._case] = f"the {endpoint} is busy between its turns"
                logging.getLogger(__name__).info("%s: %s", self._case, self._controls[self._case])
                return self.ruled_out
        return False

    def findings(self) -> Iterator[Finding]:
        """For a trial that has ended: why the slices that the user asked for may have changed its figures."""
        result = self._group.senders[0].result
        why = self._why_too_short() or self._controls.get(self._case)
        if self._asked_ns and why and result and result.head["slices"] > 1:
            yield degraded(
                "slice_too_short",
                f"slices of {format_time(self._asked_ns)} are too short for this case: {why}",
                'Leave slice at "auto", or set slice = false.',
            )

    def _why_too_short(self) -> str | None:
        """What rules out the `slice` that the user has set, without any control."""
        if not self._asked_ns:
            return None
        if self._shaped:
            return "a shaper on its interface saves up for a burst in each pause"
        if self._asked_ns < _SHORTEST_ON_SHARED_CPUS_NS and (crowded := self._crowded()):
            least = format_time(_SHORTEST_ON_SHARED_CPUS_NS)
            return f"the {crowded.role} has several threads, which need {least} or more to share CPUs"
        if self._asked_ns < FEWEST_CYCLES * self._cycle_ns:
            cycle = "emptying its queues" if self._workload.one_way else "a round trip"
            takes = f"{self._cycle_ns / 1e6:,.3f} ms"
            return f"a slice must be {FEWEST_CYCLES} times as long as {cycle}, which takes {takes}"
        return None
