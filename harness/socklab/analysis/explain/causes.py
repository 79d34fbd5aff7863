"""Finds the signals that differ between two sets of trials beyond their scatter, most telling first."""

from dataclasses import dataclass
from operator import itemgetter
from statistics import fmean, median
from typing import Literal

from socklab.analysis.compare.designs import by_round, by_trial
from socklab.analysis.explain.observations import Observation, Observations
from socklab.analysis.explain.signals import SIGNALS, Reading, Signal
from socklab.analysis.statistics import ALPHA, SMALLEST_EFFECT, Interval, Rules, differs
from socklab.measurement.tolerances import MOST, NOTICEABLE
from socklab.results.units import show

Outcome = Literal["worse", "better", "both"] | None
"""How the case came out. It is None if no verdict says that it differs."""

_RULES = Rules(ALPHA / len(SIGNALS))
"""Every signal is tried for each case (Bonferroni)."""
_PARTS = {signal.name: signal.parts for signal in SIGNALS}
_TELLING = 0.4
"""A signal that accounts for less of the difference comes after all that account for more."""
_DOUBT = 2
"""How much larger a change must be where the figures themselves are not known to differ."""
_SMALL_FLOOR = 0.1
"""Of its signal's floor, for a small change. Less is lost in the figures' digits."""


@dataclass(frozen=True)
class Cause:
    """Something that was observed to differ. `value` and `against` are the medians of the two sides."""

    name: str
    value: float
    against: float
    text: str


def find_causes(
    these: Observations, others: Observations, outcome: Outcome, *, paired: bool, small: bool = False
) -> list[Cause]:
    """`paired` says that the trials of one repetition ran side by side.

    With `small`, a signal need only differ beyond its scatter, however little it can account for.
    """
    known = {each.name for each in SIGNALS if _values(each.read, these) and _values(each.read, others)}
    message_ns = min(_typical(lambda seen: seen.message_ns, these, others))
    ranked = []
    for place, signal in enumerate(SIGNALS):
        if signal.name not in known or signal.unless in known:
            continue
        new, old = (_values(signal.tested or signal.read, trials) for trials in (these, others))
        if not (new and old):
            continue
        after, before = median(new.values()), median(old.values())
        floor = _floor(signal, min(after, before), message_ns, outcome, small)
        if abs(after - before) < floor or not _differs(new, old, floor, paired, small):
            continue
        value, against = _typical(signal.read, these, others)
        if (value > against) != (rose := after > before):
            continue
        change = abs(after - before if signal.scale == "share" else value - against)
        share = _share_explained(signal, change, these, others)
        # Without an outcome, it may be a share of mere scatter.
        if outcome and share < SMALLEST_EFFECT and not small:
            continue
        # What is better in a worse case did not make it worse. A slower stream also queues less.
        if outcome == ("better" if rose else "worse") and not signal.either_way:
            continue
        weak = small or share < _TELLING
        text = _sentence(signal, value, against, advise=rose and not weak)
        ranked.append(((weak, -share if weak else place), Cause(signal.name, value, against, text)))
    found = {cause.name: cause for _, cause in sorted(ranked, key=itemgetter(0))}
    return [cause for cause in found.values() if small or not _told_by_its_parts(cause, found)]


def _told_by_its_parts(whole: Cause, found: dict[str, Cause]) -> bool:
    """The kernel only samples how CPU time divides, so most of a change may show in the total alone."""
    parts = [found[name] for name in _PARTS[whole.name] if name in found]
    told = sum(part.value - part.against for part in parts)
    return told / (whole.value - whole.against) > MOST if parts and whole.value != whole.against else False


def _values(read: Reading, trials: Observations) -> dict[int, float]:
    """By repetition. It is empty unless two trials, and most of them, have the figure."""
    values = {seen.repetition: value for seen in trials if (value := read(seen)) is not None}
    return values if len(values) >= max(2, len(trials) / 2) else {}


def _typical(read: Reading, *sides: Observations) -> list[float]:
    return [median(_values(read, trials).values() or [0]) for trials in sides]


def _floor(signal: Signal, least: float, message_ns: float, outcome: Outcome, small: bool) -> float:
    """The least change that is worth a mention. `least` is the lower of the two sides' figures."""
    of_message = signal.scale == "time" and not signal.tested  # a share of the time that a message takes
    if small:
        return max(NOTICEABLE * least, 0 if of_message else _SMALL_FLOOR * signal.floor)
    floor = max(signal.floor * (message_ns if of_message else 1), (signal.factor - 1) * least)
    return floor if outcome else _DOUBT * floor


def _differs(new: dict[int, float], old: dict[int, float], floor: float, paired: bool, small: bool) -> bool:
    """Either a t-test is very sure, or no trial of one side comes near any of the other."""
    near = floor / 2 if min(len(new), len(old)) > 3 else floor
    if small:  # so low a floor says nothing of what is near
        near = max(floor, *(max(side.values()) - min(side.values()) for side in (new, old)))
    low, high = by_trial(new, old).extremes()
    evidence = by_round(new, old) if paired else by_trial(new, old)
    apart = differs(Interval(min(low, high, key=abs), low, high), near)
    return apart or differs(_RULES.interval(evidence.difference(_RULES)))


def _share_explained(signal: Signal, change: float, these: Observations, others: Observations) -> float:
    """Roughly how much of the difference between the two sides this change accounts for."""
    if signal.scale == "sign" and signal.cost_ns is None:
        return 1
    gaps, delays = _typical(lambda seen: seen.gap_ns, these, others), _typical(_delay_ns, these, others)
    fixed_rate = max(gaps) < (1 + SMALLEST_EFFECT) * min(gaps) and min(delays) > 0
    slow, fast = sorted(delays if fixed_rate or signal.scale == "delay" else gaps, reverse=True)
    change_ns = change * (slow if signal.scale == "share" else signal.cost_ns or 1)
    return min(1, change_ns / (slow - fast)) if slow > fast else 1


def _delay_ns(seen: Observation) -> float | None:
    """A stream times no message, and has TCP's own estimate instead."""
    estimates = [(agent["own_counters"] or {}).get("srtt_ns", 0) for agent in seen.sources]
    return seen.delay_ns or fmean(estimates or [0])


def _sentence(signal: Signal, value: float, against: float, *, advise: bool) -> str:
    figure, other = (_figure(each, signal.unit) for each in (value, against))
    shared = " (other programs on the host count too)" if signal.shared else ""
    sentence = f"{signal.says.format(figure)}, against {other}{shared}."
    return f"{sentence} {signal.advice}" if advise and signal.advice else sentence


def _figure(value: float, unit: str) -> str:
    return show(round(value, 2) if unit == "ns" else float(f"{value:.3g}"), unit, trim=True)
