"""The tables of cases with flows: how they shared the path, and each flow's own figures."""

from collections.abc import Iterable, Iterator, Sequence

from socklab.analysis.case_figures import case_value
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


def tables(summary: Summary) -> Iterable[Table]:
    contests = list(summary.contests.values())
    found = [
        _shares(summary, [(each, own) for each in contests for own in each.sharings]),
        _probes(summary, contests),
        _each_flow(summary, contests),
    ]
    return [table for table in found if table.rows]


def first_tables(summary: Summary) -> Iterable[Table]:
    """For the short output. The answer has already said what one case shows."""
    contests = list(summary.contests.values())
    shares = _shares(summary, [(each, own) for each in contests for own in each.main])
    swept = [table for table in (shares, _probes(summary, contests)) if table.rows and len(contests) > 1]
    for table in swept or filter(lambda table: table.rows, [_each_flow(summary, contests)]):
        if len(table.rows) > _MOST_ROWS:
            table.notes.insert(0, f"These are the first {_MOST_ROWS} of {len(table.rows):,} rows.")
            table.rows = table.rows[:_MOST_ROWS]
        yield table


def _shares(summary: Summary, sharings: Sequence[tuple[Contest, Sharing]]) -> Table:
    """What belongs to a whole stretch stands in the row of its first flow."""
    ways = len({sharing.direction for _, sharing in sharings}) > 1
    lines = []
    for contest, sharing in sharings:
        when = span(sharing) + f" {WAYS[sharing.direction]}" * ways
        converged = with_interval(sharing.convergence_ns, "ns") if sharing.converged else "never"
        converged += f", {sharing.converged} of {sharing.rounds}" * (0 < sharing.converged < sharing.rounds)
        whole = [
            with_interval(sharing.fairness, "number"),
            converged,
            show(sharing.queue_delay_ns.value, "ns"),
        ]
        for place, (label, share) in enumerate(sharing.shares.items()):
            own = [label, with_interval(share, "ratio"), show(sharing.rates_bps[label], "bps")]
            lines.append(["", "", *own, "", "", ""] if place else [contest.case, when, *own, *whole])
    headings = ("share", "goodput", "fairness\n(Jain)", "converged\nafter", "mean\nqueue")
    columns = [*text_columns("time", "flow"), *map(Column, headings)]
    return _table(summary, "Shares while the flows competed", columns, lines, [_INTERVALS], keys=2)


def _probes(summary: Summary, contests: Sequence[Contest]) -> Table:
    lines = [
        [
            *(contest.case, probe.label, show(probe.path_ns, "ns"), show(probe.idle_ns, "ns")),
            with_interval(probe.loaded_ns, "ns") if probe.loaded_ns.value else "no reply",
        ]
        for contest in contests
        for probe in contest.probes
    ]
    columns = [*text_columns("probe"), *map(Column, ("path", "before the load", "under load"))]
    return _table(summary, "The mean round trip of each probe", columns, lines, [_INTERVALS])


def _each_flow(summary: Summary, contests: Sequence[Contest]) -> Table:
    lines = [[contest.case, flow.label, *_cells(flow)] for contest in contests for flow in contest.flows]
    columns = [*text_columns("flow", "traffic"), *(Column(heading_of(metric)) for metric in _FIGURES)]
    return _table(summary, "Each flow over its own time, in the typical round", columns, lines, [])


def _cells(flow: Flow) -> Iterator[str]:
    reverse = flow.setting("direction") not in (None, "forward") and flow.setting("direction")
    kind = flow.setting("congestion") or flow.setting("transport")
    yield ", ".join(filter(None, [flow.setting("workload"), kind, reverse]))
    for metric in _FIGURES:
        yield show_mean(case_value(flow.trials, metric, None).value, metric.unit)


def _table(
    summary: Summary, title: str, columns: list[Column], lines: Lines, notes: list[str], keys: int = 1
) -> Table:
    """Each line begins with its case. A column without any figure is left out, and so is a single case."""
    columns, several = [*text_columns("case"), *columns], len(summary.cases) > 1
    kept = [0] * several + [
        place
        for place in range(1, len(columns))
        if place <= keys or any(line[place] not in (MISSING, "") for line in lines)
    ]
    rows = [[line[place] for place in kept] for line in lines]
    repeated = any(len(contest.timelines) > 1 for contest in summary.contests.values())
    return Table(title, [columns[place] for place in kept], rows, notes * repeated, keys + several)
