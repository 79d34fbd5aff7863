"""Runs a trial that has several measured groups: step by step, and those of a step side by side.

Each group has a state machine and a thread of its own, so that its failure is no other's. They share their
agents, and a timetable.
"""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from socklab.builder import ResultBuilder
from socklab.hosts import Host, roll_call
from socklab.hosts.shared_agents import SharedAgents
from socklab.measurement.endpoints import Group
from socklab.results.findings import Finding
from socklab.scenario import Case
from socklab.settings.patterns import steps_of
from socklab.step_builder import EdgeResult, StepBuilder
from socklab.trial.dispatch import unheard_limit_s
from socklab.trial.pinning import pin_side_by_side
from socklab.trial.placement import Placement, absences, assign_edges, unsupported_edges
from socklab.trial.state_machine import StateMachine
from socklab.trial.timetable import Timetable
from socklab.workloads import workload_of

ClearPath = Callable[[StateMachine, list[Group[Host]], SharedAgents], list[Finding]]
"""Does what must precede the start of any role, and returns what keeps one from starting."""


@dataclass
class _EdgeTrial:
    sender: Host
    receiver: Host
    result: ResultBuilder
    groups: list[Group[Host]] = field(default_factory=list)
    """The measured one, and any background load. It has none if one of its hosts is absent."""
    machine: StateMachine | None = None


def run_steps(
    case: Case,
    placement: Placement,
    result: ResultBuilder,
    clear_path: ClearPath,
    announce: Callable[[int, int], None],
) -> None:
    """`announce` is given the number of each step, and how many there are."""
    assert case.pattern
    steps = steps_of(case.pattern, placement.senders, placement.receivers)
    hosts = list(
        dict.fromkeys([*placement.senders, *placement.receivers, *filter(None, [placement.backend])])
    )
    settings = case.settings("sender")
    columns = case.columns()
    whole = StepBuilder(placement.senders, placement.receivers, settings, columns)
    # The cap is the trial's, so its edges share it.
    max_samples = settings.max_samples // sum(map(len, steps))
    suspects: set[Host] = set()
    with contextlib.closing(SharedAgents(unheard_limit_s(settings.stall_timeout_ns / 1e9))) as shared:
        for host in hosts:
            shared.answer_for(host)
        for number, pairs in enumerate(steps):
            announce(number, len(steps))
            done: dict[tuple[Host, Host], EdgeResult] = {}
            due = list(pairs)
            while due:
                roll_call(hosts, suspects=suspects)
                shared.end_spent()
                edges = [_EdgeTrial(sender, receiver, ResultBuilder(columns)) for sender, receiver in due]
                _place(case, placement, edges, max_samples)
                _measure(case, edges, shared, clear_path)
                for each in edges:
                    own = EdgeResult(each.sender, each.receiver, each.groups, each.result.build())
                    done[each.sender, each.receiver] = own
                broken = (each for each in edges if each.machine and each.machine.has_failed)
                suspects = {endpoint.host for each in broken for endpoint in each.groups[0].endpoints}
                due = _to_repeat(edges)
            whole.add_step(list(done.values()))
        roll_call(hosts, suspects=suspects)
    whole.add_to(result)


def begin_together(machines: Sequence[StateMachine], shared: SharedAgents) -> None:
    """Returns once all have closed."""
    with ThreadPoolExecutor(len(machines) or 1, "socklab-edge") as threads:
        try:
            for ending in [threads.submit(machine.begin, None) for machine in machines]:
                ending.result()
        except BaseException:
            shared.close()  # which ends every thread
            raise


def _to_repeat(edges: Sequence[_EdgeTrial]) -> list[tuple[Host, Host]]:
    """The survivors, if one took over the share of a host that a failed edge left in mid-step.

    Its figures would mix the time before with the time after. Each repetition has fewer edges than the last.
    """
    started = [(edge, edge.machine) for edge in edges if edge.machine and edge.machine.has_started]
    gone = [edge for edge, machine in started if machine.has_failed]
    left = [(edge.sender, edge.receiver) for edge, machine in started if not machine.has_failed]
    senders, receivers = {edge.sender for edge in gone}, {edge.receiver for edge in gone}
    return left if any(sender in senders or receiver in receivers for sender, receiver in left) else []


def _place(case: Case, placement: Placement, edges: Sequence[_EdgeTrial], max_samples: int) -> None:
    present = []
    for edge in edges:
        if found := absences([edge.sender, edge.receiver, placement.backend]):
            edge.result.add(*found)
        else:
            present.append(edge)
    placed = assign_edges(case, placement, [(edge.sender, edge.receiver) for edge in present])
    for edge, groups in zip(present, placed, strict=True):
        edge.groups = groups
        groups[0].settings.max_samples = max_samples
    pin_side_by_side([group for groups in placed for group in groups])


def _measure(case: Case, edges: Sequence[_EdgeTrial], shared: SharedAgents, clear_path: ClearPath) -> None:
    present = [each for each in edges if each.groups]
    timetable = Timetable(len(present), shared)
    for edge in present:
        machine = StateMachine(case, edge.groups, timetable=timetable)
        if found := unsupported_edges(edge.groups) or clear_path(machine, edge.groups, shared):
            edge.result.add(*found)
            machine.close()
        else:
            edge.machine = machine
    running = [(edge, edge.machine) for edge in edges if edge.machine]
    begin_together([machine for _, machine in running], shared)
    if complete := [edge.groups[0] for edge, machine in running if not machine.has_failed]:
        workload_of(complete[0]).share_span(complete)
    for edge, machine in running:
        machine.hand_in(edge.result)
