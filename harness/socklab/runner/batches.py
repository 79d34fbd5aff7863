"""Divides a round into batches. The trials of a batch take turns, and one batch follows another."""

import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import permutations

from socklab.analysis.compare.slice_pairs import SlicedTrial, pair_of
from socklab.builder import ResultBuilder
from socklab.hosts.tuning import SettingChange
from socklab.results.metrics import BY_COLUMN
from socklab.results.trial import Row, SlicePair
from socklab.runner.host_turns import HostTurns
from socklab.runner.preparation import Preparation
from socklab.runner.run_builds import CaseBuild
from socklab.runner.schedule import DueTrial
from socklab.runner.stop_signals import DeferredStop
from socklab.scenario import Case
from socklab.slices import policy
from socklab.slices.policy import Controls
from socklab.trial import Member, Placement, run_trials


@dataclass
class Batch:
    trials: list[DueTrial] = field(default_factory=list)
    baseline: Case | None = None
    """A baseline whose own trial is in another batch, and which is measured again beside these."""

    @property
    def cases(self) -> list[Case]:
        return [due.case for due in self.trials] + ([self.baseline] if self.baseline else [])

    @property
    def sliced(self) -> bool:
        return policy.are_sliced(self.cases)


def batches(
    trials: Sequence[DueTrial], baselines: Mapping[str, Case], place: Callable[[Case], Placement]
) -> list[Batch]:
    """Each batch has cases with one baseline, and that baseline. `order` is renumbered to match."""

    def fits(cases: list[Case]) -> bool:
        agents: Counter[str] = Counter()
        for case in cases:
            agents.update(host.name for _, host in place(case).of_roles(case.host_roles) if not host.is_local)
        return policy.fit_into_a_batch(len(cases), max(agents.values(), default=0))

    def can_share(case: Case) -> bool:
        return policy.can_take_turns(case, len(place(case).senders))

    found: list[Batch] = []
    filling: dict[str, Batch] = {}
    for due in trials:
        case, name = due.case, due.case.baseline or ""
        if not (name and can_share(case) and policy.need_same_hosts(case, baselines.get(name))):
            found.append(Batch([due]))
            continue
        if name not in filling:
            own = [each for each in trials if each.case.name == name and can_share(each.case)]
            filling[name] = Batch(own, None if own else _usable(baselines.get(name), can_share))
            found.append(filling[name])
        if case.name == name:
            continue
        if filling[name].trials and not fits([*filling[name].cases, case]):
            filling[name] = Batch([], _usable(baselines.get(name), can_share))
            found.append(filling[name])
        filling[name].trials.append(due)
    orders = (due.columns["order"] for due in trials)
    for batch in found:
        in_order = sorted(batch.trials, key=lambda due: due.columns["order"])
        batch.trials = [replace(due, columns=due.columns | {"order": next(orders)}) for due in in_order]
    return found


def _usable(baseline: Case | None, can_share: Callable[[Case], bool]) -> Case | None:
    return baseline if baseline and can_share(baseline) else None


def run_batch(
    batch: Batch,
    place: Callable[[Case], Placement],
    seed: int,
    controls: Controls,
    warn: Callable[[str], None],
    build_of: Callable[[Case], CaseBuild | None] = lambda case: None,
    announce_step: Callable[[int, int], None] = lambda number, of: None,
) -> Generator[tuple[DueTrial, ResultBuilder], None, None]:
    """Yields each trial as soon as it is whole, and before the hosts are put back.

    `controls` is as in `run_trials`.
    Raises HostError after the last trial if a host could not be put back.
    """
    repetition = batch.trials[0].repetition
    names = ", ".join(case.name for case in batch.cases)
    logging.getLogger(__name__).info("round %d: measuring %s", repetition + 1, names)
    ready = {
        case.name: Preparation(case, place(case), seed, repetition, build_of(case)) for case in batch.cases
    }
    began_ns = time.monotonic_ns()
    with ExitStack() as stack:
        in_place: dict[object, SettingChange] = {}
        hosts = (host for case in batch.cases for _, host in place(case).of_roles(case.host_roles))
        turns = HostTurns(policy.differing_settings(batch.cases), hosts)
        for each in ready.values():
            stack.enter_context(each.active(in_place, warn))
            turns.set_aside(each, in_place)
        stack.callback(turns.close)
        preparing_ns = (time.monotonic_ns() - began_ns) // len(batch.trials)
        for finished in stack.enter_context(closing(_measure(batch, ready, seed, controls, announce_step))):
            with DeferredStop() as deferred:  # which lasts while the caller stores these trials
                for due, result, wall_ns in finished:
                    began_ns = time.monotonic_ns()
                    deferred.until_second_ctrl_c(ready[due.case.name].tear_down)
                    ready[due.case.name].complete(result)
                    result.add_columns({"wall_ns": wall_ns + preparing_ns + time.monotonic_ns() - began_ns})
                    yield due, result
    for each in ready.values():
        if each.stuck:
            raise each.stuck


def _measure(
    batch: Batch,
    ready: Mapping[str, Preparation],
    seed: int,
    controls: Controls,
    announce_step: Callable[[int, int], None],
) -> Generator[list[tuple[DueTrial, ResultBuilder, int]], None, None]:
    """Yields the trials that have ended together, each with the time that it took."""

    first = batch.trials[0]

    def member(case: Case, *, only_beside_others: bool = False) -> Member:
        prepared = ready[case.name]
        return Member(
            prepared.case,
            prepared.placement,
            first.repetition,
            only_beside_others,
            prepared.take_hosts,
            announce_step,
        )

    due_of = {member(due.case): due for due in batch.trials}
    again = [member(batch.baseline, only_beside_others=True)] if batch.baseline else []
    shuffler = random.Random(f"{seed} {first.repetition} {first.case.name}")
    with closing(run_trials([*due_of, *again], shuffler, controls if batch.sliced else None)) as endings:
        for together in endings:
            beside = [each for each in again if each in together]
            own = [each for each in together if each in due_of]
            baseline = beside[0].result.build() if beside else None
            figures = _figures(baseline.row) if baseline and baseline.row["status"] == "ok" else None
            pairs = _slice_pairs(together if figures else own)
            finished = []
            for ended in own:
                if figures:
                    ended.result.add_columns({"baseline_figures": figures})
                if pairs.get(ended):
                    ended.result.add_columns({"slice_pairs": pairs[ended]})
                wall_ns = ended.wall_ns + sum(each.wall_ns for each in beside) // len(own)
                finished.append((due_of[ended], ended.result, wall_ns))
            yield finished


def _slice_pairs(members: Sequence[Member]) -> dict[Member, dict[str, SlicePair]]:
    """What the slices of each member show beside those of every other, by the name of its case."""
    sliced = {
        each: SlicedTrial(each.slice_medians_ns, round_trips)
        for each in members
        if each.slice_medians_ns and (round_trips := each.result.build().histograms.get("rtt"))
    }
    pairs: dict[Member, dict[str, SlicePair]] = {each: {} for each in sliced}
    for this, other in permutations(sliced, 2):
        if pair := pair_of(sliced[this], sliced[other]):
            pairs[this][other.case.name] = pair
    return pairs


def _figures(row: Row) -> Row:
    return {column: value for column, value in row.items() if column in BY_COLUMN and value is not None}
