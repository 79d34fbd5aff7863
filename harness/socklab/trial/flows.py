"""Runs a trial whose case has flows. Each is a measured group with agents of its own, on one timetable."""

import contextlib
import itertools
import random
from collections.abc import Sequence

from socklab.builder import ResultBuilder
from socklab.flow_builder import FlowResult, add_flows
from socklab.hosts import Host
from socklab.hosts.shared_agents import SharedAgents
from socklab.measurement.endpoints import Group
from socklab.results.findings import failed
from socklab.scenario import Case
from socklab.trial.dispatch import unheard_limit_s
from socklab.trial.pinning import pin_side_by_side
from socklab.trial.placement import Placement, assign_flows, unsupported_edges
from socklab.trial.state_machine import StateMachine
from socklab.trial.steps import ClearPath, begin_together
from socklab.trial.timetable import AfterCue, Timetable

_LEAST_SPREAD_NS = 100_000_000
_MOST_SPREAD = 0.05
"""Of the time for which a flow runs."""
_LEAST_LATE_NS = 1_000_000_000
_CONNECTING_NS = 1_500_000_000
"""Time for a handshake in which one packet is lost."""


def start_offsets_ns(case: Case) -> list[int]:
    """How much later than its `start` each flow starts in this round.

    Who wins a queue depends on where in another's cycle a flow begins. With the same starts, every round
    would repeat one such phase, and the intervals would be too narrow. The trial begins with its first flow.
    """
    rtts_ns = [case.link.rtt_ns if case.link else 0, *(flow.rtt_ns or 0 for flow in case.flows)]
    spread_ns = max(_LEAST_SPREAD_NS, *rtts_ns)
    drawn = [
        random.Random(f"{case.seed} {flow.label}").random()
        * min(spread_ns, _MOST_SPREAD * (flow.stop_ns - flow.start_ns))
        for flow in case.flows
    ]
    at_once = [not flow.start_ns for flow in case.flows]
    first_ns = min(itertools.compress(drawn, at_once), default=0)
    return [int(each - first_ns * is_first) for each, is_first in zip(drawn, at_once, strict=True)]


def run_flows(case: Case, placement: Placement, result: ResultBuilder, clear_path: ClearPath) -> None:
    groups, settings = assign_flows(case, placement), case.settings("sender")
    warmup_ns = settings.warmup_ns
    pin_side_by_side(list(groups))
    after_cue = _fit_times(case, groups)
    with contextlib.closing(SharedAgents(unheard_limit_s(settings.stall_timeout_ns / 1e9))) as shared:
        timetable = Timetable(
            len(groups), shared, lambda start: placement.measuring_from(start.controller_ns + warmup_ns)
        )
        machines = [
            StateMachine(flow.case, [group], timetable=timetable, after_cue=own)
            for flow, group, own in zip(case.flows, groups, after_cue, strict=True)
        ]
        for group, machine in zip(groups, machines, strict=True):
            if found := unsupported_edges([group]) or clear_path(machine, [group], shared):
                result.add(*found)
                return
        begin_together(machines, shared)
    if not (timetable.start or any(machine.has_failed for machine in machines)):
        result.add(failed("no_answer", "an agent did not tell its time, so the flows had no common clock"))
        return
    flows = []
    for flow, group, machine in zip(case.flows, groups, machines, strict=True):
        if timetable.start or machine.has_failed:
            machine.hand_in(alone := ResultBuilder(flow.case.columns()))
            flows.append(FlowResult(flow, group, alone.build()))
    add_flows(result, case, flows, timetable.start.later_by(warmup_ns) if timetable.start else None)


def _fit_times(case: Case, groups: Sequence[Group[Host]]) -> list[AfterCue]:
    """A flow that its round makes start later still stops on time."""
    after_cue, warmup_ns = [], case.settings("sender").warmup_ns
    for flow, group, offset_ns in zip(case.flows, groups, start_offsets_ns(case), strict=True):
        of_warmup_ns = min(offset_ns, group.settings.warmup_ns)
        start_ns = warmup_ns - group.settings.warmup_ns + flow.start_ns + offset_ns
        after_cue.append(AfterCue(start_ns, _connect_ns(group, start_ns)))
        for endpoint in group.endpoints:
            endpoint.settings.warmup_ns -= of_warmup_ns
            endpoint.settings.duration_ns = flow.stop_ns - flow.start_ns - (offset_ns - of_warmup_ns)
    return after_cue


def _connect_ns(group: Group[Host], start_ns: int) -> int:
    """A latecomer's handshake must cross the queue that the others have built.

    BBR takes its round trip for the path's own, and gets another share than if it had seen the path empty.
    """
    if group.settings.transport == "udp" or start_ns < _LEAST_LATE_NS:
        return 0
    return max(start_ns // 2, start_ns - _CONNECTING_NS)
