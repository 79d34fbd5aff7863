"""Runs trials: one alone, or several that take turns of a few milliseconds, in shuffled order."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from socklab.builder import ResultBuilder
from socklab.drivers.routing import udp_paths
from socklab.errors import HostError
from socklab.figures.hops import SAFE_PACKET, udp_headers
from socklab.hosts import Host
from socklab.hosts.addresses import family_of
from socklab.hosts.shared_agents import SharedAgents
from socklab.measurement.endpoints import Endpoint, Group, by_kernel
from socklab.results.findings import Finding, failed, warning
from socklab.results.manifest import timestamp
from socklab.results.trial import Trial
from socklab.scenario.case import Case, read_settings
from socklab.slices import passes, policy
from socklab.slices.policy import Controls, Slicing
from socklab.trial import path_probes
from socklab.trial.flows import run_flows
from socklab.trial.pinning import pin
from socklab.trial.placement import Placement, assign_roles, unsupported_edges
from socklab.trial.state_machine import StateMachine
from socklab.trial.steps import run_steps
from socklab.trial.timetable import Timetable
from socklab.workloads import workload_of

SMALLEST_MESSAGE = 16
_MOST_NARROWINGS = 6
"""Each exchange teaches a kernel one narrower link of the path."""
_RAN_ALONE = warning(
    "ran_alone",
    "it did not start beside the program of another case, so it was started again alone",
    "Give each copy its own files through {scratch}, so that the cases can take turns.",
)


@dataclass(eq=False)
class Member:
    """One trial of a batch."""

    case: Case
    placement: Placement
    repetition: int
    only_beside_others: bool = False
    """Whether it is left out unless another member, before it, is really sliced."""
    take_hosts: Callable[[], None] = lambda: None
    """Gives the hosts this trial's settings, whenever another may have had them. Raises HostError."""
    announce_step: Callable[[int, int], None] = lambda number, steps: None
    """Is told before each step of a pattern."""
    wall_ns: int = 0
    """The time of its own turns, set-up included."""
    notes: list[Finding] = field(default_factory=list)
    """Why it was begun anew."""

    def __post_init__(self) -> None:
        self.begin_anew()

    def begin_anew(self) -> None:
        self.result = ResultBuilder(self.case.columns() | {"repetition": self.repetition})
        self.result.add(*self.notes)
        self.slice_medians_ns: dict[int, float] = {}
        """The median delay of its slice in each pass of the batch."""


def run_trials(
    members: Sequence[Member], shuffler: random.Random, controls: Controls | None
) -> Generator[list[Member], None, None]:
    """Yields the members that have ended together. Close the iterator, so that no agent is left behind.

    Without `controls`, which is kept from one round to the next, none is sliced. A failure becomes a finding.
    """
    paused: dict[Slicing, tuple[Member, StateMachine]] = {}
    machines: list[StateMachine] = []
    beside_paused: list[Member] = []
    crowded_out: list[Member] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(_kept_alive(machines))

        def start(member: Member) -> tuple[StateMachine, Slicing | None]:
            """Starts it again if its control has run, or its first pauses have made it fail."""
            groups = assign_roles(member.case, member.placement)
            timetable = Timetable(1, member.placement.shared_agents)
            machine = StateMachine(
                member.case, groups, member.take_hosts, timetable, member.placement.measuring_from
            )
            stack.callback(machine.close)
            machines.append(machine)
            slicing = _begin(member, machine, groups, controls)
            if not (slicing and (slicing.is_spent or slicing.failed_in_turns)):
                return machine, slicing
            member.notes += filter(None, [slicing.failed_in_turns])
            member.begin_anew()
            return start(member)

        for member in members:
            if member.only_beside_others and not paused:
                continue
            case = member.case
            if case.pattern or case.flows or member.placement.absences(case.host_roles):
                with _timed(member):
                    _run_alone(member)
                yield [member]
                continue
            with _timed(member):
                machine, slicing = start(member)
                if slicing and not machine.closed:
                    paused[slicing] = member, machine
                    continue
                machine.hand_in(member.result)
            if all(each.is_transparent for _, each in paused.values()):
                yield [member]
            else:
                (crowded_out if slicing and not machine.has_started else beside_paused).append(member)
        for slicing, slice_ns in passes.turns(list(paused), shuffler):
            member, machine = paused[slicing]
            with _timed(member):
                machine.take_turn(slice_ns)
    together = [member for member, _ in paused.values()]
    if [slicing for slicing in paused if slicing.judge_pauses()]:
        for slicing, (member, _) in paused.items():
            member.notes += filter(None, [slicing.failed_in_turns])
        again = [member for member in members if member in (*together, *beside_paused, *crowded_out)]
        for member in again:
            member.begin_anew()
        yield from run_trials(again, shuffler, controls)
        return
    for slicing, (member, machine) in paused.items():
        with _timed(member):
            machine.hand_in(member.result)
        member.slice_medians_ns = slicing.medians_ns
    yield from filter(None, [*([member] for member in beside_paused), together])
    for member in crowded_out:
        member.notes.append(_RAN_ALONE)
        member.begin_anew()
        yield from run_trials([member], shuffler, None)


def run_trial(case: Case, placement: Placement, repetition: int) -> Trial:
    """Runs it alone and unbroken. However it ends, also by Ctrl-C, its agents are gone."""
    member = Member(case, placement, repetition)
    list(run_trials([member], random.Random(), None))
    return member.result.build()


def exchange(sender: Host, receiver: Host, shared: SharedAgents | None = None, /, **settings: Any) -> Trial:
    """A few round trips that are not a measurement."""
    case = Case(read_settings({"count": 1, "warmup": 0, "cpus": "none"} | settings))
    return run_trial(case, Placement([sender], [receiver], shared_agents=shared), 0)


def _note_start(member: Member) -> None:
    member.result.add_columns({"started": timestamp()})


def _run_alone(member: Member) -> None:
    """For what takes no turns: several groups side by side, or a trial that is unready for lack of a host."""
    _note_start(member)
    member.result.add(*member.placement.unready)
    if member.placement.unready:
        return
    if member.case.flows:
        run_flows(member.case, member.placement, member.result, _clear_path)
    else:
        run_steps(member.case, member.placement, member.result, _clear_path, member.announce_step)


def _begin(
    member: Member, machine: StateMachine, groups: list[Group[Host]], controls: Controls | None
) -> Slicing | None:
    """Takes the trial's first turn, unless something keeps it from starting."""
    measured, slicing = groups[0], None
    _note_start(member)
    found = [] if controls is None else list(policy.unsupported_in_slices(measured))
    found = found or [*member.placement.unready, *unsupported_edges(groups)] or _clear_path(machine, groups)
    for endpoints in by_kernel(groups):
        pin(endpoints)
    if found:
        member.result.add(*found)
        return None
    if controls is not None:
        slicing = Slicing(measured, member.case.name, controls, _known_shaper(machine, measured))
    machine.begin(slicing)
    return slicing


def _known_shaper(machine: StateMachine, group: Group[Host]) -> bool | None:
    if not machine.is_transparent:
        return None
    return policy.known_shaper(group, set(path_probes.queues(group)), lambda: path_probes.may_police(group))


def _clear_path(
    machine: StateMachine, groups: list[Group[Host]], shared: SharedAgents | None = None
) -> list[Finding]:
    """Does what must precede the start of any role, and returns what keeps one from starting."""
    try:
        if finding := machine.check():
            return [finding]
        for group in groups:
            for sender, source, target in udp_paths(group):
                _learn_path_mtu(sender, group.receivers[0], source, target, shared)
    except HostError as error:
        return [failed("host_error", str(error))]
    return []


def _learn_path_mtu(
    client: Endpoint[Host], server: Endpoint[Host], source: str, target: str, shared: SharedAgents | None
) -> None:
    """Lets both kernels learn the path's MTU before a UDP trial.

    A router drops the first datagram that is too large and reports its MTU. The kernel then sends fragments,
    and forgets after ten minutes. Without this, only some trials of a run would lose a datagram each way.
    """
    settings, network = server.settings, client.host.network
    reply = workload_of(server).bytes_per_send(settings, connects=False)
    sizes = {"size": settings.size, "response_size": reply or SMALLEST_MESSAGE}
    packet = max(sizes.values()) + udp_headers(target)
    if packet <= network.unfragmented.get(target, SAFE_PACKET) or client.host.shares_network(server.host):
        return
    if not network.route(source, target).get("gateway", True):
        return
    network.unfragmented[target] = packet  # which also keeps the exchange below from coming here again
    mtus: list[int | None] = []
    for _ in range(_MOST_NARROWINGS):
        options = sizes | {"transport": "udp", "family": family_of(target), "port": settings.port}
        trial = exchange(client.host, server.host, shared, **options)
        before, mtus = mtus, [role["path_mtu"] for role in trial.roles]
        if trial.row["received"] or mtus == before:
            break
    if any(each["code"] == "fragmented" for each in trial.row["findings"]):
        del network.unfragmented[target]


@contextlib.contextmanager
def _timed(member: Member) -> Iterator[None]:
    began_ns = time.monotonic_ns()
    yield
    member.wall_ns += time.monotonic_ns() - began_ns


@contextlib.contextmanager
def _kept_alive(machines: list[StateMachine]) -> Iterator[None]:
    """A trial may have to wait for as long as another's whole duration."""
    over = threading.Event()

    def renew() -> None:
        while not over.wait(1):
            for machine in list(machines):
                machine.keep_alive()

    threading.Thread(target=renew, name="socklab-turns", daemon=True).start()
    try:
        yield
    finally:
        over.set()
