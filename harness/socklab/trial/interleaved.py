"""Runs several trials side by side. They take turns of a few milliseconds, in shuffled order."""

import contextlib
import random
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field

from socklab.builder import ResultBuilder
from socklab.hosts import Host
from socklab.measurement.endpoints import Group
from socklab.results.findings import Finding, unsupported
from socklab.results.trial import Trial
from socklab.scenario.case import Case
from socklab.trial.placement import Placement
from socklab.trial.single import PreparedTrial
from socklab.trial.turns import UNBROKEN_NS, Controls, TurnCoordinator

_LAST_SLICE_SHARE = 0.1
"""Ending a trial takes longer than a slice, which would part the last slices. So they are kept short."""


@dataclass(eq=False)
class Member:
    """One trial among those that take turns."""

    case: Case
    placement: Placement
    only_beside_others: bool = False
    """Whether it is left out unless another member, before it, is really sliced."""
    result: ResultBuilder | None = None
    wall_ns: int = 0
    """The time of its own turns, set-up included."""

    @property
    def trial(self) -> Trial | None:
        return self.result.build() if self.result else None


@dataclass(eq=False)
class _Running:
    member: Member
    prepared: PreparedTrial
    turns: TurnCoordinator
    due_ns: float = field(default=0, init=False)
    """The measured time that it has been allotted and has not yet taken."""

    @property
    def left_ns(self) -> float:
        """Without its last slice. A trial that ends by `count` may outlast the estimate, and goes on."""
        lengths = self.turns.lengths
        left_ns = lengths.total_ns - self.turns.measured_ns - _LAST_SLICE_SHARE * lengths.slice_ns
        return max(left_ns, lengths.slice_ns if self.prepared.groups[0].settings.count else 0)


def run_interleaved(
    members: Sequence[Member], repetition: int, shuffler: random.Random, controls: Controls
) -> Generator[list[Member], None, None]:
    """Yields members once they have their `result`. Close the iterator, so that no agent is left behind.

    `controls` is kept from one round to the next.
    """
    running: list[_Running] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(_kept_alive(running))
        for member in members:
            if member.only_beside_others and not running:
                continue
            with _timed(member):
                prepared = PreparedTrial(member.case, member.placement, repetition)
                if faults := _obstacles(prepared.groups) or prepared.clear_path():
                    member.result = prepared.result(faults)
                else:
                    turns = TurnCoordinator(prepared.groups, member.case.name, controls)
                    stack.callback(turns.close)
                    running.append(_Running(member, prepared, turns))
                    turns.begin()
                    if turns.done:
                        _conclude(running.pop())
            if member.result:
                yield [member]
        _take_turns(running, shuffler)
    for each in running:
        with _timed(each.member):
            _conclude(each)
    yield [each.member for each in running]


def _obstacles(groups: list[Group[Host]]) -> list[Finding]:
    if len(groups[0].senders) == 1:
        return []
    cause = "the slices of several senders would not begin together"
    return [unsupported(cause, 'leave slice at "auto", or use one sender')]


def _conclude(each: _Running) -> None:
    each.member.result = each.prepared.result([*each.turns.faults, *each.turns.flaws])


def _take_turns(running: list[_Running], shuffler: random.Random) -> None:
    """Each pass allots every trial the same share of what it has left, so that all end together."""
    while live := [each for each in running if not each.turns.done]:
        passes = round(max(each.left_ns / each.turns.lengths.slice_ns for each in live))
        shuffler.shuffle(live)
        for each in live:
            each.due_ns += max(each.left_ns - each.due_ns, 0) / max(passes, 1)
            if passes == 0:
                slice_ns = UNBROKEN_NS
            elif each.due_ns >= each.turns.lengths.slice_ns * 2 / 3 or (passes == 1 and each.due_ns >= 1):
                slice_ns, each.due_ns = round(each.due_ns), 0
            else:
                continue
            with _timed(each.member):
                each.turns.take_turn(slice_ns)


@contextlib.contextmanager
def _timed(member: Member) -> Iterator[None]:
    began_ns = time.monotonic_ns()
    yield
    member.wall_ns += time.monotonic_ns() - began_ns


@contextlib.contextmanager
def _kept_alive(running: list[_Running]) -> Iterator[None]:
    """A trial may have to wait for as long as another's whole duration."""
    over = threading.Event()

    def renew() -> None:
        while not over.wait(1):
            for each in list(running):
                each.turns.keep_alive()

    threading.Thread(target=renew, name="socklab-turns", daemon=True).start()
    try:
        yield
    finally:
        over.set()
