"""The functions whose time for each message differs between two cases, and the calls that lead to them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from socklab.analysis.cases import by_case, measured
from socklab.analysis.compare.contrasts import Side
from socklab.analysis.explain.function_search import Found, FunctionSearch
from socklab.analysis.explain.observations import observations
from socklab.analysis.explain.stack_times import (
    KERNEL,
    StackTimes,
    is_nameless,
    is_profiled,
    short_name,
    stack_times,
)
from socklab.analysis.statistics import ALPHA, Rules, differs
from socklab.measurement.tolerances import MOST
from socklab.results.units import show
from socklab.store import StoredRun

_SYSTEM_CALL = re.compile(r"__(?:x64|ia32|arm64|riscv|s390x|se|do)_sys_(\w+)_\[k\]")
_MOST_CALLERS = 3
_NOT_COMPARED = (
    "No functions were compared. That takes two trials on each side with a profile, which a nightly job "
    "may have pruned. A [client] counts no messages, so it is compared only with another."
)


@dataclass(frozen=True)
class FunctionChange:
    """The difference from the baseline, with its 95% interval. Those of one role share no time."""

    role: str
    function: str
    ns_per_message: float | None
    ns_per_trial: float | None
    """In its place with a client, which counts no messages."""
    ci_low: float
    ci_high: float
    with_callees: bool
    system_call: str | None
    callers: list[str]
    """The last functions in user space that lead to it, the outermost first."""
    text: str

    @property
    def ns(self) -> float:
        return self.ns_per_message or self.ns_per_trial or 0


@dataclass(frozen=True)
class Functions:
    changes: list[FunctionChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def first_increase(self) -> str | None:
        return next((change.text for change in self.changes if change.ns > 0), None)


def first_function(run: StoredRun, case: str, against: str) -> str | None:
    """A sentence about the function that grew most from one case of a run to another."""
    rows = by_case(run.rows)
    sides = [Side(run, name, rows.get(name, [])) for name in (case, against)]
    return compare_functions(sides, paired=True).first_increase


def compare_functions(sides: Sequence[Side], *, paired: bool) -> Functions:
    """The largest come first, but those of a role that spins come last, since it may only be waiting."""
    if not any(profiled := [is_profiled(side) for side in sides]):
        return Functions()
    if not all(profiled):
        return Functions(notes=["Only one of the two has a profile, so no functions were compared."])
    if min(len(measured(side.trials)) for side in sides) < 2:
        return Functions()
    if not (roles := list(stack_times(sides))):
        return Functions(notes=[_NOT_COMPARED])
    seen = [trial for side in sides for trial in observations(side)]
    spinning = {times.role for times in roles if any(trial.polls(times.role) for trial in seen)}
    changes, notes = [], []
    for times in roles:
        search = FunctionSearch(times, ALPHA / len(roles), paired=paired)
        changes += [_described(found, times, search, times.role in spinning) for found in search.search()]
        if differs((factor := search.common_factor).log(), Rules().smallest):
            or_load = "" if times.per_message else " or with another number of requests"
            notes.append(
                f"Most of the {times.role}'s functions took {factor.value:.2f} times as long, as on a "
                f"machine of another speed{or_load}. None is named for that alone."
            )
    if not changes:
        notes.append(
            "No function differs by more than the trials scatter. More `repetitions` or a longer `duration` "
            "would show smaller differences."
        )
    return Functions(sorted(changes, key=lambda c: (c.role in spinning, -abs(c.ns))), notes)


def _described(found: Found, times: StackTimes, search: FunctionSearch, spins: bool) -> FunctionChange:
    name, by_stack = found.part.function, search.by_stack() * math.copysign(1, found.ns)
    ways = [(times.stacks[place], float(by_stack[place])) for place in np.flatnonzero(found.stacks)]
    call = _majority((_system_call(frames), ns) for frames, ns in ways)
    callers = _callers([(frames[: frames.index(name)], ns) for frames, ns in ways])
    leaf = _majority((frames[-1], ns) for frames, ns in ways)
    low, high = found.difference.low or 0, found.difference.high or 0
    nearer, further = (show(ns, "ns", trim=True) for ns in sorted((abs(low), abs(high))))
    sentences = [
        f"The {times.role} spent {show(abs(found.ns), 'ns', trim=True)} {'more' if found.ns > 0 else 'less'} "
        f"a {'message' if times.per_message else 'trial'} in {_title(name)}"
        f"{'' if found.part.own else ' and what it calls'} "
        f"(95% interval {nearer} to {further}).",
    ]
    if callers:
        sentences.append(f"It is reached from {' > '.join(map(short_name, callers))}.")
    if call:
        sentences.append(f"The time is in the system call {call}.")
    if leaf and leaf != name:
        sentences.append(f"Most of it is in {_title(leaf)}.")
    everywhere = [name in frames for frames in times.stacks]
    if not times.old.ns[everywhere].any():
        sentences.append("It had no samples before.")
    if not times.new.ns[everywhere].any():
        sentences.append("It has no samples now.")
    if spins:
        sentences.append(f"The {times.role} spins, so this may be time that it waited.")
    text = " ".join(sentences)
    per_message, per_trial = (found.ns, None) if times.per_message else (None, found.ns)
    return FunctionChange(
        times.role, name, per_message, per_trial, low, high, not found.part.own, call, callers, text
    )


def _title(function: str) -> str:
    name = short_name(function)
    if is_nameless(function):
        return f"code without symbols in {name}"
    return f"the kernel's {name}" if function.endswith(KERNEL) else name


def _system_call(frames: Sequence[str]) -> str | None:
    return next((match[1] for frame in frames if (match := _SYSTEM_CALL.fullmatch(frame))), None)


def _callers(ways: Sequence[tuple[tuple[str, ...], float]]) -> list[str]:
    """The longest chain of callers that most of the difference shares."""
    chains = [
        ([frame for frame in frames if not (frame.endswith(KERNEL) or is_nameless(frame))], ns)
        for frames, ns in ways
    ]
    for count in range(_MOST_CALLERS, 0, -1):
        if shared := _majority((";".join(chain[-count:]), ns) for chain, ns in chains):
            return shared.split(";")
    return []


def _majority(shares: Iterable[tuple[str | None, float]]) -> str | None:
    totals: dict[str | None, float] = defaultdict(float)
    for name, ns in shares:
        totals[name] += ns
    best = max(totals, key=totals.__getitem__)
    return best if totals[best] > MOST * sum(totals.values()) else None
