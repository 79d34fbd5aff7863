"""Divides a round into batches. The trials of a batch take turns, and one batch follows another."""

import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from socklab.builder import ResultBuilder
from socklab.hosts.tuning import Change
from socklab.results.metrics import BY_COLUMN
from socklab.results.trial import Row
from socklab.runner.preparation import Preparation
from socklab.runner.schedule import Step
from socklab.runner.stop_signals import DeferredStop
from socklab.scenario import Case
from socklab.settings.host import Value
from socklab.tools import begin_tool_result
from socklab.trial import Controls, Member, Placement, begin_result, run_interleaved

MOST_CASES = 8
"""This bounds the processes and the memory, and the time between two turns of one case."""
MOST_AGENTS_OVER_SSH = 8
"""On each host. sshd allows ten sessions on a connection, and the lock and the probes take two."""


@dataclass
class Batch:
    steps: list[Step] = field(default_factory=list)
    baseline: Case | None = None
    """A baseline whose own trial is in another batch, and which is measured again beside these."""

    @property
    def cases(self) -> list[Case]:
        return [step.case for step in self.steps] + ([self.baseline] if self.baseline else [])

    @property
    def sliced(self) -> bool:
        """Slices are of no use to a trial that is alone, unless the user asked for them."""
        return len(self.cases) > 1 or self.cases[0].asks_for_slices


def batches(
    steps: Sequence[Step], baselines: Mapping[str, Case], place: Callable[[Case], Placement]
) -> list[Batch]:
    """Each batch has cases with one baseline, and that baseline. `order` is renumbered to match."""

    def fits(cases: list[Case]) -> bool:
        agents: Counter[str] = Counter()
        for case in cases:
            agents.update(host.name for _, host in place(case).of_roles(case.host_roles) if not host.is_local)
        return len(cases) <= MOST_CASES and max(agents.values(), default=0) <= MOST_AGENTS_OVER_SSH

    def can_share(case: Case) -> bool:
        """Two agents cannot listen on one port, and a link's queue or a command's effect outlasts a turn."""
        fixed_port = any(case.settings(role).port for role in case.host_roles)
        alone = fixed_port or case.emulates_link or case.runs_commands
        return case.may_be_sliced and not alone and len(place(case).senders) == 1

    def same_hosts(case: Case, baseline: Case | None) -> bool:
        """Changing a host takes far longer than a slice, and may reset its link."""
        return _host_changes(case) == (_host_changes(baseline) if baseline else {})

    found: list[Batch] = []
    filling: dict[str, Batch] = {}
    for step in steps:
        case, name = step.case, step.case.baseline or ""
        if not (name and can_share(case) and same_hosts(case, baselines.get(name))):
            found.append(Batch([step]))
            continue
        if name not in filling:
            own = [each for each in steps if each.case.name == name and can_share(each.case)]
            filling[name] = Batch(own, None if own else _usable(baselines.get(name), can_share))
            found.append(filling[name])
        if case.name == name:
            continue
        if filling[name].steps and not fits([*filling[name].cases, case]):
            filling[name] = Batch([], _usable(baselines.get(name), can_share))
            found.append(filling[name])
        filling[name].steps.append(step)
    orders = (step.columns["order"] for step in steps)
    for batch in found:
        in_order = sorted(batch.steps, key=lambda step: step.columns["order"])
        batch.steps = [replace(step, columns=step.columns | {"order": next(orders)}) for step in in_order]
    return found


def _host_changes(case: Case) -> dict[str, dict[str, Value]]:
    return {role: changes for role in case.host_roles if (changes := case.host_changes(role))}


def _usable(baseline: Case | None, can_share: Callable[[Case], bool]) -> Case | None:
    return baseline if baseline and can_share(baseline) else None


def run_batch(
    batch: Batch,
    place: Callable[[Case], Placement],
    seed: int,
    controls: Controls,
    warn: Callable[[str], None],
) -> Generator[tuple[Step, ResultBuilder], None, None]:
    """Yields each trial as soon as it is whole, and before the hosts are put back.

    `controls` is as in `run_interleaved`.
    Raises HostError after the last trial if a host could not be put back.
    """
    repetition = batch.steps[0].repetition
    names = ", ".join(case.name for case in batch.cases)
    logging.getLogger(__name__).info("round %d: measuring %s", repetition + 1, names)
    ready = {case.name: Preparation(case, place(case), seed, repetition) for case in batch.cases}
    began_ns = time.monotonic_ns()
    with ExitStack() as stack:
        in_place: dict[object, Change] = {}
        for each in ready.values():
            stack.enter_context(each.active(in_place, warn))
        preparing_ns = (time.monotonic_ns() - began_ns) // len(batch.steps)
        for finished in stack.enter_context(closing(_measure(batch, ready, seed, controls))):
            with DeferredStop() as deferred:  # which lasts while the caller stores these trials
                for step, result, wall_ns in finished:
                    began_ns = time.monotonic_ns()
                    deferred.until_second_ctrl_c(ready[step.case.name].tear_down)
                    ready[step.case.name].complete(result)
                    result.add_columns({"wall_ns": wall_ns + preparing_ns + time.monotonic_ns() - began_ns})
                    yield step, result
    for each in ready.values():
        if each.stuck:
            raise each.stuck


def _measure(
    batch: Batch, ready: Mapping[str, Preparation], seed: int, controls: Controls
) -> Generator[list[tuple[Step, ResultBuilder, int]], None, None]:
    """Yields the trials that have ended together, each with the time that it took."""

    def member(case: Case, *, only_beside_others: bool = False) -> Member:
        return Member(ready[case.name].case, ready[case.name].placement, only_beside_others)

    first = batch.steps[0]
    if not batch.sliced:
        began_ns, alone = time.monotonic_ns(), ready[first.case.name]
        run = begin_result if alone.case.value("tool") == "socklab" else begin_tool_result
        result = run(alone.case, alone.placement, first.repetition)
        yield [(first, result, time.monotonic_ns() - began_ns)]
        return
    steps = {member(step.case): step for step in batch.steps}
    again = [member(batch.baseline, only_beside_others=True)] if batch.baseline else []
    shuffler = random.Random(f"{seed} {first.repetition} {first.case.name}")
    with closing(run_interleaved([*steps, *again], first.repetition, shuffler, controls)) as endings:
        for together in endings:
            beside = [each for each in again if each in together]
            own = [each for each in together if each in steps]
            baseline = beside[0].trial if beside else None
            finished = []
            for ended in own:
                assert ended.result
                if baseline and baseline.row["status"] == "ok":
                    ended.result.add_columns({"baseline_figures": _figures(baseline.row)})
                wall_ns = ended.wall_ns + sum(each.wall_ns for each in beside) // len(own)
                finished.append((steps[ended], ended.result, wall_ns))
            yield finished


def _figures(row: Row) -> Row:
    return {column: value for column, value in row.items() if column in BY_COLUMN and value is not None}
