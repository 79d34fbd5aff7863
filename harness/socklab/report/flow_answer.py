"""The sentences that say how the flows of a run shared their path."""

from collections.abc import Iterator, Sequence

from socklab.analysis.flows.contest import Contest, Probe, Sharing
from socklab.analysis.statistics import Interval
from socklab.analysis.summary import Summary
from socklab.report.wording import counted, listed, quoted
from socklab.results.units import MISSING, Scale, digits, scale_for, show

_MOST_CASES = 2
_MOST_NAMED = 4
_PERCENT = Scale(0.01, "%")
WAYS = {"forward": "forward", "reverse": "in reverse"}


def flow_answer(summary: Summary) -> list[str]:
    every = [each for each in summary.contests.values() if each.main or each.probes]
    if len(every) > _MOST_CASES:
        found = [*_across(every)]
    elif len(summary.cases) == 1:
        found = [part for each in every for part in _parts(each)]
    else:
        found = [f"in {quoted(each.case)}, {'; '.join(_parts(each))}" for each in every]
    if found:
        rounds = {len(each.timelines) for each in every}
        over = f"{min(rounds):,} rounds" if len(rounds) == 1 else "the rounds"
        found.append(
            "one round gives no interval, and such rounds scatter widely"
            if rounds == {1}
            else f"the brackets hold 95% intervals over {over}"
        )
    return found


def with_interval(figure: Interval, unit: str) -> str:
    """Such as "12.0 ms (11.2 to 12.9)"."""
    if figure.value is None:
        return MISSING
    scale = _PERCENT if unit == "ratio" else scale_for([figure.value or figure.high], unit)
    text = show(figure.value, unit, scale)
    if figure.low is None or figure.high is None:
        return text
    return f"{text} ({digits(figure.low / scale.divisor)} to {digits(figure.high / scale.divisor)})"


def span(sharing: Sharing) -> str:
    return f"{round(sharing.begin_ns / 1e9, 1):g} to {round(sharing.end_ns / 1e9, 1):g} s"


def _parts(contest: Contest) -> Iterator[str]:
    for sharing in contest.main:
        way = f" {WAYS[sharing.direction]}" if len(contest.main) > 1 else ""
        fair = f"Jain's index was {with_interval(sharing.fairness, 'number')}"
        yield f"while {len(sharing.shares)} flows competed{way} ({span(sharing)}), {_shares(sharing)}"
        yield f"{fair}, and {_convergence(sharing)}"
    probes = sorted(contest.probes, key=_slowness, reverse=True)
    if len(probes) > _MOST_CASES:
        yield f"{_probe(probes[0])}, which is the longest of {len(probes)} probes"
    else:
        yield from map(_probe, contest.probes)


def _shares(sharing: Sharing) -> str:
    texts = {label: with_interval(share, "ratio") for label, share in sharing.shares.items()}
    if len(texts) <= _MOST_NAMED:
        return listed(f"{quoted(label)} got {text}" for label, text in texts.items())
    least, most = (end(texts, key=sharing.rates_bps.__getitem__) for end in (min, max))
    return f"their shares ranged from {texts[least]} for {quoted(least)} to {texts[most]} for {quoted(most)}"


def _convergence(sharing: Sharing) -> str:
    if not sharing.converged:
        return "the shares did not converge"
    time = sharing.convergence_ns
    when = f"converged after {with_interval(time, 'ns')}" if time.value else "were steady from the start"
    some = f" in {sharing.converged} of {sharing.rounds} rounds" * (sharing.converged < sharing.rounds)
    return f"the shares {when}{some}"


def _probe(probe: Probe) -> str:
    name = quoted(probe.label)
    if probe.loaded_ns.value is None:
        return f"{name} got no reply under load"
    text = f"the mean round trip of {name} was {with_interval(probe.loaded_ns, 'ns')} under load"
    if probe.idle_ns:
        text += f", against {show(probe.idle_ns, 'ns')} before it"
    elif probe.path_ns:
        text += f", on a path of {show(probe.path_ns, 'ns', trim=True)}"
    return text + (f", with no reply in {counted(probe.unanswered, 'round')}" if probe.unanswered else "")


def _slowness(probe: Probe) -> float:
    return probe.loaded_ns.value or float("inf")


def _across(contests: Sequence[Contest]) -> Iterator[str]:
    """The ends of a sweep. Each case stands for its least fair direction and its slowest probe."""
    sharings = {
        each.case: min(each.main, key=lambda own: own.fairness.value or 0) for each in contests if each.main
    }
    if sharings:
        least = min(sharings, key=lambda case: sharings[case].fairness.value or 0)
        indices = {case: each.fairness for case, each in sharings.items()}
        yield f"Jain's index {_range(indices, 'number')}"
        yield f"in {quoted(least)}, {_shares(sharings[least])}, and {_convergence(sharings[least])}"
    probes = {each.case: max(each.probes, key=_slowness) for each in contests if each.probes}
    if answered := {case: each.loaded_ns for case, each in probes.items() if each.loaded_ns.value}:
        labels = {each.label for each in probes.values()}
        name = quoted(labels.pop()) if len(labels) == 1 else "the slowest probe"
        yield f"under load, the mean round trip of {name} {_range(answered, 'ns')}"
    if silent := sum(bool(each.unanswered) for each in probes.values()):
        yield f"in {counted(silent, 'case')}, a probe had a round without any reply under load"


def _range(figures: dict[str, Interval], unit: str) -> str:
    ranked = sorted(figures, key=lambda case: figures[case].value or 0)
    low, high = (
        f"{with_interval(figures[case], unit)} in {quoted(case)}" for case in (ranked[0], ranked[-1])
    )
    return f"ranged from {low} to {high}" if len(ranked) > 1 else f"was {low}"
