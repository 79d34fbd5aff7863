"""The tables of cases with flows: how they shared the path, and each flow's own figures."""

from collections.abc import Iterable, Iterator, Sequence

from socklab.analysis.case_figures import case_value
from socklab.analysis.edges.network import LOSS, RETRANSMITS
from socklab.analysis.flows.contest import Contest, Sharing
from socklab.analysis.flows.stored_flows import Flow
from socklab.analysis.summary import Summary
from socklab.report.fields import heading_of
from socklab.report.flow_answer import WAYS, span, with_interval
from socklab.report.table import Column, Table, text_columns
from socklab.results.metrics import METRICS
from socklab.results.units import MISSING, show, show_mean

_MOST_ROWS = 16
_FIGURES = [METRICS[name] for name in ("goodput", "retransmits", "loss_ratio", "rtt_p50", "rtt_p99")]
_INTERVALS = "The brackets hold 95% intervals over the rounds."

Lines = list[list[str]]
Sharings = Sequence[tuple[Contest, Sharing]]


def tables(summary: Summary) -> Iterable[Table]:
    contests = list(summary.contests.values())
    sharings = [(each, own) for each in contests for own in each.sharings]
    found = [_shares(summary, sharings), _fairness(summary, sharings), _probes(summary), _each_flow(summary)]
    if found := [table for table in found if table.rows]:
        repeated = any(len(each.timelines) > 1 and (each.sharings or each.probes) for each in contests)
        found[0].notes += [_INTERVALS] * repeated
    return found


def first_tables(summary: Summary) -> Iterable[Table]:
    """For the short output. The answer has already said what one case shows."""
    sharings = [(each, own) for each in summary.contests.values() for own in each.main]
    found = [_shares(summary, sharings), _fairness(summary, sharings), _probes(summary)]
    swept = [table for table in found if table.rows and len(summary.contests) > 1]
    for table in swept or filter(lambda table: table.rows, [_each_flow(summary)]):
        if len(table.rows) > _MOST_ROWS:
            table.notes.insert(0, f"These are the first {_MOST_ROWS} of {len(table.rows):,} rows.")
            table.rows = table.rows[:_MOST_ROWS]
        yield table


def _shares(summary: Summary, sharings: Sharings) -> Table:
    lines = []
    for contest, sharing in sharings:
        for place, (label, share) in enumerate(sharing.shares.items()):
            own = [label, with_interval(share, "ratio"), show(sharing.rates_bps[label], "bps")]
            lines.append(["", "", *own] if place else [contest.case, _when(sharing, sharings), *own])
    columns = [*text_columns("time", "flow"), Column("share"), Column("goodput")]
    return _table(summary, "Shares while the flows competed", columns, lines, keys=2)


def _fairness(summary: Summary, sharings: Sharings) -> Table:
    lines = [
        [
            *(contest.case, _when(sharing, sharings), with_interval(sharing.fairness, "number")),
            *(_converged(sharing), show(sharing.queue_delay_ns.value, "ns")),
        ]
        for contest, sharing in sharings
    ]
    columns = [*text_columns("time"), *map(Column, ("Jain's index", "shares converged", "mean queue"))]
    return _table(summary, "Fairness while the flows competed", columns, lines)


def _when(sharing: Sharing, among: Sharings) -> str:
    ways = {each.direction for _, each in among}
    return span(sharing) + f" {WAYS[sharing.direction]}" * (len(ways) > 1)


def _converged(sharing: Sharing) -> str:
    if not sharing.converged:
        return "never"
    time = with_interval(sharing.convergence_ns, "ns") if sharing.convergence_ns.value else "at once"
    return time + f" in {sharing.converged} of {sharing.rounds}" * (sharing.converged < sharing.rounds)


def _probes(summary: Summary) -> Table:
    lines = [
        [
            *(contest.case, probe.label, show(probe.path_ns, "ns"), show(probe.idle_ns, "ns")),
            with_interval(probe.loaded_ns, "ns") if probe.loaded_ns.value else "no reply",
        ]
        for contest in summary.contests.values()
        for probe in contest.probes
    ]
    columns = [*text_columns("probe"), *map(Column, ("path", "before the load", "under load"))]
    return _table(summary, "The mean round trip of each probe", columns, lines)


def _each_flow(summary: Summary) -> Table:
    lines = [
        [contest.case, flow.label, *_cells(flow)]
        for contest in summary.contests.values()
        for flow in contest.flows
    ]
    columns = [*text_columns("flow", "traffic"), *(Column(heading_of(metric)) for metric in _FIGURES)]
    return _table(summary, "Each flow over its own time, in the typical round", columns, lines)


def _cells(flow: Flow) -> Iterator[str]:
    reverse = None if flow.setting("direction") == "forward" else flow.setting("direction")
    transport, congestion = flow.setting("transport"), flow.setting("congestion")
    named = None if transport == "tcp" and congestion else transport
    yield ", ".join(filter(None, [flow.setting("workload"), named, congestion, reverse]))
    for metric in _FIGURES:
        value = case_value(flow.trials, metric, None).value
        resent = metric == LOSS and not value and flow.has(RETRANSMITS)  # TCP hides what the path lost
        yield MISSING if resent else show_mean(value, metric.unit)


def _table(summary: Summary, title: str, columns: list[Column], lines: Lines, keys: int = 1) -> Table:
    """Each line begins with its case. A column without any figure is left out, and so is a single case."""
    columns, several = [*text_columns("case"), *columns], len(summary.cases) > 1
    kept = [0] * several + [
        place
        for place in range(1, len(columns))
        if place <= keys or any(line[place] not in (MISSING, "") for line in lines)
    ]
    rows = [[line[place] for place in kept] for line in lines]
    return Table(title, [columns[place] for place in kept], rows, keys=keys + several)
