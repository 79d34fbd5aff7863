"""What the flows of a case did to each other, with intervals. An observation is a round."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, cast

from socklab.analysis.cases import measured
from socklab.analysis.flows.overlaps import Overlap, overlaps, probe_delay, queue_delay_ns
from socklab.analysis.flows.stored_flows import Flow, flows_of
from socklab.analysis.flows.timeline import Timeline
from socklab.analysis.statistics import Estimate, Interval, logs
from socklab.results.trial import Row
from socklab.store import StoredRun


@dataclass(frozen=True)
class Sharing:
    """One stretch in which the same flows competed. Its figures are those of the mean round."""

    direction: str
    begin_ns: float
    end_ns: float
    shares: dict[str, Interval]
    rates_bps: dict[str, float]
    fairness: Interval
    """Of each round, because flows that take turns at starving would look fair in their means."""
    convergence_ns: Interval
    """Of the rounds in which the shares converged."""
    converged: int
    rounds: int
    queue_delay_ns: Interval


@dataclass(frozen=True)
class Probe:
    """The mean round trip of a probe beside the most flows."""

    label: str
    loaded_ns: Interval
    idle_ns: float | None
    """Measured before the first flow started."""
    path_ns: float | None
    unanswered: int
    """The rounds in which it got no reply beside them."""


@dataclass(frozen=True, eq=False)
class Contest:
    case: str
    flows: list[Flow]
    timelines: dict[int, Timeline]
    """Of each measured trial, by its number."""

    @cached_property
    def sharings(self) -> list[Sharing]:
        """Those that most rounds have, by direction and time."""
        found: dict[tuple[str, tuple[str, ...], int], list[tuple[Timeline, Overlap]]] = defaultdict(list)
        for trial, timeline in self.timelines.items():
            seen: Counter[tuple[str, tuple[str, ...]]] = Counter()
            for overlap in self._overlaps[trial]:
                seen[key := (overlap.direction, overlap.stretch.labels)] += 1
                found[*key, seen[key]].append((timeline, overlap))
        usual = (_sharing(each) for each in found.values() if 2 * len(each) >= len(self.timelines))
        return sorted(usual, key=lambda each: (each.direction != "forward", each.direction, each.begin_ns))

    @cached_property
    def main(self) -> list[Sharing]:
        """For each direction, the stretch with the most flows, and of those the longest."""
        ranked = sorted(self.sharings, key=lambda each: (len(each.shares), each.end_ns - each.begin_ns))
        chosen = {each.direction: each for each in ranked}
        return [each for each in self.sharings if chosen[each.direction] is each]

    @cached_property
    def probes(self) -> list[Probe]:
        found = []
        for flow in (flow for flow in self.flows if flow.probe):
            own = (
                probe_delay(each, flow.label) for each in self.timelines.values() if flow.label in each.flows
            )
            if delays := [each for each in own if each]:
                loaded = [each.loaded_ns for each in delays if each.loaded_ns]
                idle = _typical([each.idle_ns for each in delays if each.idle_ns]).value
                path_ns = flow.setting("path_rtt_ns") or None
                found.append(Probe(flow.label, _typical(loaded), idle, path_ns, len(delays) - len(loaded)))
        return found

    def records(self) -> Iterator[Row]:
        """A row for each flow of each stretch."""
        for each in self.sharings:
            stretch = {"direction": each.direction, "begin_ns": each.begin_ns, "end_ns": each.end_ns}
            whole = _bounded("fairness", each.fairness) | _bounded("convergence", each.convergence_ns, "_ns")
            whole |= {"queue_delay_ns": each.queue_delay_ns.value, "converged": each.converged}
            for label, share in each.shares.items():
                own = {"goodput_bps": each.rates_bps[label], **_bounded("share", share)}
                yield {"case": self.case, "flow": label, **stretch, **own, **whole, "rounds": each.rounds}

    @cached_property
    def typical_trial(self) -> int:
        """The one whose flows' rates are nearest to those of the mean trial."""
        rates = {
            trial: [timeline.flows.get(flow.label, {}).get("goodput_bps") or 0 for flow in self.flows]
            for trial, timeline in self.timelines.items()
        }
        means = [fmean(own) for own in zip(*rates.values(), strict=True)]
        return min(rates, key=lambda trial: math.dist(rates[trial], means))

    @cached_property
    def _overlaps(self) -> dict[int, list[Overlap]]:
        return {trial: [*overlaps(timeline)] for trial, timeline in self.timelines.items()}


def contests(run: StoredRun) -> dict[str, Contest]:
    """By case, for the cases that have flows and a measured trial."""
    if not (cases := flows_of(run)):
        return {}
    table = run.table("series")
    series: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    columns = table.to_pydict()
    for name, values in columns.items():
        for trial, value in zip(columns["trial"], values, strict=True):
            series[trial][name].append(value)
    found = {}
    for case, flows in cases.items():
        edges: dict[int, list[Row]] = defaultdict(list)
        for row in (row for flow in flows for row in measured(flow.trials)):
            edges[row["trial"]].append(cast(Row, row))
        if edges:
            timelines = {trial: Timeline(own, dict(series[trial])) for trial, own in edges.items()}
            found[case] = Contest(case, flows, timelines)
    return found


def _bounded(name: str, figure: Interval, unit: str = "") -> Row:
    return {f"{name}{unit}": figure.value, f"{name}_low{unit}": figure.low, f"{name}_high{unit}": figure.high}


def _sharing(rounds: Sequence[tuple[Timeline, Overlap]]) -> Sharing:
    own = [overlap for _, overlap in rounds]
    labels = own[0].stretch.labels
    settled = [each.convergence_ns for each in own if each.convergence_ns is not None]
    queues = (queue_delay_ns(timeline, overlap) for timeline, overlap in rounds)
    return Sharing(
        direction=own[0].direction,
        begin_ns=fmean(each.begin_ns for each in own),
        end_ns=fmean(each.end_ns for each in own),
        shares={label: _mean((each.shares[n] for each in own), 0, 1) for n, label in enumerate(labels)},
        rates_bps={label: fmean(each.rates_bps[n] for each in own) for n, label in enumerate(labels)},
        fairness=_mean(logs([each.fairness for each in own]), -math.log(len(labels)), 0).exp(),
        convergence_ns=_mean(settled),
        converged=len(settled),
        rounds=len(own),
        queue_delay_ns=_mean(each for each in queues if each is not None),
    )


def _mean(values: Iterable[float], least: float = 0, most: float = math.inf) -> Interval:
    """The interval ends where the possible values do."""
    if not (known := list(values)):
        return Interval()
    estimate = Estimate.of(known)
    if (margin := estimate.margin()) is None:
        return Interval(estimate.mean)
    return Interval(estimate.mean, max(estimate.mean - margin, least), min(estimate.mean + margin, most))


def _typical(values: Sequence[float]) -> Interval:
    return _mean(logs(values), -math.inf).exp()
