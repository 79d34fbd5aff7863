"""Builds the result of a trial with flows from those of its flows, each of which was built like a trial."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from socklab import checks
from socklab.analysis.flows.overlaps import trial_fairness
from socklab.analysis.flows.timeline import Timeline
from socklab.builder import ResultBuilder, figures_in, outcome_of
from socklab.figures import rows, totals
from socklab.figures.time_axis import TimeAxis, stacked
from socklab.hosts import Host
from socklab.measurement.endpoints import Group
from socklab.measurement.moments import Moment
from socklab.measurement.tolerances import MATERIAL, NOTICEABLE
from socklab.results.edges import OF_A_WHOLE_GROUP
from socklab.results.findings import Finding, degraded
from socklab.results.trial import Columns, Row, Trial
from socklab.scenario import Case
from socklab.scenario.flows import Flow
from socklab.store.stored import MEASURED
from socklab.workloads import workload_of

_RATES = ("messages_per_s", "offered_per_s", "goodput_bps", "forward_goodput_bps", "reverse_goodput_bps")
_OF_A_STEADY_RATE = ("warmup_too_short", "too_short")
"""These findings doubt that a rate is the path's steady one, which nobody claims of a flow's."""


class FlowResult(NamedTuple):
    flow: Flow[Case]
    group: Group[Host]
    trial: Trial


def add_flows(result: ResultBuilder, case: Case, flows: Sequence[FlowResult], zero: Moment | None) -> None:
    """`zero` is the beginning of the measured span, or None if the flows never started."""
    duration_ns = case.settings("sender").duration_ns
    assert duration_ns
    axis = zero and TimeAxis(zero, duration_ns)
    whole, measured, broken = Trial({}), [], []
    labels: dict[Finding, list[str]] = defaultdict(list)
    for flow, group, trial in flows:
        found = list(_findings(group, trial))
        row, place = figures_in(trial, flow.case.columns()), case.flows.index(flow)
        edge = trial.edges[0] | _described(case, flow, group)
        edge |= {name: row[name] for name in (*OF_A_WHOLE_GROUP, "limited_by") if name in row}
        if axis and trial.row["status"] in MEASURED:
            start_ns, stop_ns = span_ns = axis.span_of(group)
            found += _late_start(axis, flow, group)
            row |= _stream_rates(axis, group, span_ns) if _fills_its_share(group, found) else {}
            series = axis.series_of(group)
            row |= _flood_rates(group, row, series, stop_ns - start_ns)
            row |= _one_direction(group, row)
            edge |= {name: row[name] for name in (*_RATES, "elapsed_ns") if row.get(name) is not None}
            edge |= {"start_ns": start_ns, "stop_ns": stop_ns}
            whole.series = stacked(whole.series, axis.rows(flow.label, series, span_ns))
            whole.samples = _with_samples(whole.samples, axis, group, trial.samples, place)
            measured.append(Trial(row, histograms=trial.histograms))
        else:
            broken.append(row)
        outcome = outcome_of(found)
        whole.edges.append(edge | {"status": outcome["status"], "reason": outcome["reason"]})
        whole.roles += [each | {"label": flow.label, "index": place} for each in trial.roles]
        whole.threads += [each | {"label": flow.label, "index": place} for each in trial.threads]
        whole.row |= rows.background_columns(row) if flow.label == "background" else {}
        for finding in found:
            labels[finding].append(flow.label)
    for edge in whole.edges if broken else ():
        if edge["status"] in MEASURED:  # its share was not won against all the others
            edge |= {"status": "failed", "reason": "another flow did not run to its end"}
    total = totals.Totals(by_count=False)
    total.add_step(measured, broken, totals.of_hosts(whole.roles) | _over(duration_ns, whole.edges))
    whole.row, whole.histograms = total.row() | whole.row, total.histograms
    whole.row["fairness"] = trial_fairness(Timeline(whole.edges, whole.series))
    result.add_figures(whole, axis)
    result.add(*(_of_flows(finding, each) for finding, each in labels.items()))
    result.add(*checks.of_step([[each.group] for each in flows if each.group.senders[0].result]))


def _described(case: Case, flow: Flow[Case], group: Group[Host]) -> Row:
    settings = group.settings
    source = (group.receivers if settings.direction == "reverse" else group.senders)[0]
    return {
        "label": flow.label,
        **{name: getattr(settings, name) for name in ("workload", "transport", "direction", "rate")},
        "congestion": source.options.get("congestion", {}).get("effective") or source.settings.congestion,
        "path_rtt_ns": case.link and (case.link.rtt_ns if flow.rtt_ns is None else flow.rtt_ns),
    }


def _fills_its_share(group: Group[Host], found: Sequence[Finding]) -> bool:
    """A stream that keeps a rate is timed by its schedule instead, in which each message stands for a gap."""
    held_back = not group.settings.rate or any(each.code == "rate_missed" for each in found)
    return workload_of(group).counts_bytes and held_back


def _stream_rates(axis: TimeAxis, group: Group[Host], span_ns: tuple[int, int]) -> Row:
    """Only what arrived within the span counts. After it, the last flow has the path to itself."""
    elapsed_ns, edges_ns = span_ns[1] - span_ns[0], np.array(span_ns)
    row: Row = dict.fromkeys(_RATES) | {"elapsed_ns": elapsed_ns}
    if not elapsed_ns:
        return row
    asked_bps = (group.settings.rate or np.inf) * group.settings.size * 8
    for way, sinks in (("forward", group.receivers), ("reverse", group.senders)):
        if group.settings.direction in (way, "both"):
            arrived_bps = float(axis.bytes_within(sinks[0], edges_ns)[0]) * 8e9 / elapsed_ns
            row[f"{way}_goodput_bps"] = min(arrived_bps, asked_bps)
    goodput_bps = (row["forward_goodput_bps"] or 0) + (row["reverse_goodput_bps"] or 0)
    return row | {"goodput_bps": goodput_bps, "messages_per_s": goodput_bps / 8 / group.settings.size}


def _flood_rates(group: Group[Host], row: Row, series: Columns, span_ns: int) -> Row:
    """As for a stream, what a queue still held at the end of the trial does not count."""
    workload, settings = workload_of(group), group.settings
    if workload.counts_bytes or not (workload.one_way and span_ns):
        return {}
    gap_ns = 1e9 / settings.rate if settings.rate else 0
    if (row.get("elapsed_ns") or 0) <= (1 + NOTICEABLE) * (span_ns + gap_ns):
        return {}
    goodput_bps = float(np.sum(series["bytes"])) * 8e9 / span_ns
    return {
        "elapsed_ns": span_ns,
        "goodput_bps": goodput_bps,
        "messages_per_s": goodput_bps / 8 / settings.size,
    }


def _one_direction(group: Group[Host], row: Row) -> Row:
    """Only a stream tells its directions apart. The goodput of round trips is that of their replies."""
    workload = workload_of(group)
    way = "forward" if workload.one_way else "reverse"
    return {} if workload.counts_bytes else {f"{way}_goodput_bps": row.get("goodput_bps")}


def _over(duration_ns: int, edges: Sequence[Row]) -> Row:
    """A flow adds to the trial's rates only for the time in which it ran, within the trial's own."""
    row: Row = {"elapsed_ns": duration_ns, "fairness": None, "limited_by": None, "link_share": None}
    ran = [edge for edge in edges if "start_ns" in edge and edge.get("elapsed_ns")]
    parts = [min(edge["elapsed_ns"], duration_ns - edge["start_ns"]) / duration_ns for edge in ran]
    for name in _RATES:
        known = [
            edge[name] * part for edge, part in zip(ran, parts, strict=True) if edge.get(name) is not None
        ]
        row[name] = sum(known) if known else None
    if offering := [edge for edge in ran if edge.get("offered_per_s") is not None]:
        row["offered_per_s"] = sum(edge["sent"] for edge in offering) * 1e9 / duration_ns
    return row


def _with_samples(kept: Columns, axis: TimeAxis, group: Group[Host], own: Columns, place: int) -> Columns:
    sender = group.senders[0]
    if not (own and sender.result):
        return kept
    times_ns = np.add(own["time_ns"], sender.result.head["origin_ns"] - axis.zero_of(sender))
    own = own | {"sender": np.full(len(times_ns), place), "time_ns": times_ns}
    return {name: np.concatenate([kept[name], own[name]]) for name in kept if name in own} or own


def _findings(group: Group[Host], trial: Trial) -> Iterator[Finding]:
    """What the other flows cost this one is a result, and no fault of the measurement."""
    suffered = ("messages_lost", "rate_missed") if workload_of(group).counts_bytes else ("messages_lost",)
    for finding in (Finding(**stored) for stored in trial.row["findings"]):
        if finding.severity == "degraded" and finding.code in suffered:
            yield replace(finding, severity="warning")
        elif finding.code not in _OF_A_STEADY_RATE:
            yield finding


def _late_start(axis: TimeAxis, flow: Flow[Case], group: Group[Host]) -> Iterator[Finding]:
    """An agent that woke late sends for its whole duration all the same."""
    due_ns = flow.stop_ns - (group.settings.duration_ns or 0)
    woke_ns = max(each.result.head["measure_ns"] - axis.zero_of(each) for each in group.agents if each.result)
    if woke_ns - due_ns > MATERIAL * axis.duration_ns:
        yield degraded(
            "start_skew",
            f"it started {(woke_ns - due_ns) / 1e6:,.0f} ms late",
            "Raise duration, or give the controller and the hosts idle CPUs.",
        )


def _of_flows(finding: Finding, labels: list[str]) -> Finding:
    return replace(finding, cause=f"flow{'s' * (len(labels) > 1)} {', '.join(labels)}: {finding.cause}")
