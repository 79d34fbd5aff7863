"""The tables of a run, in the order in which they are read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from socklab.analysis.compare.changes import Change
from socklab.analysis.compare.run_comparison import REMEASURED, round_seconds
from socklab.analysis.differences import host_pair, placed_hosts
from socklab.analysis.summary import CaseSummary, Summary
from socklab.report import edge_tables, flow_tables, request_tables, stage_tables
from socklab.report.comparison import changes_table, without_repeated_notes
from socklab.report.fields import CASE, by_workload, case_table, heading_of, headline_change
from socklab.report.layouts import cpu_cost, layouts_of
from socklab.report.notices import count_trials
from socklab.report.table import Cell, Column, Rows, Table, outcome_cell, text_columns
from socklab.results.manifest import SearchResult
from socklab.results.metrics import METRICS, metric
from socklab.results.units import MISSING, digits, known, show, show_mean
from socklab.store import StoredRun
from socklab.workloads import stored_workload

Section = Callable[[Summary], Iterable[Table | None]]

_MOST_BASELINES_NAMED = 8
_OF_EACH_AGENT = [METRICS[n] for n in ("sent", "received", "lost", "messages_per_s", "goodput", "rtt_p99")]


def byline(summary: Summary) -> str:
    """When and where the run was measured, and how its trials ended."""
    manifest = summary.run.manifest
    try:
        started = f"{datetime.fromisoformat(manifest['started']):%Y-%m-%d %H:%M %Z}".strip()
    except ValueError:
        started = manifest["started"]
    hosts = host_pair(manifest).replace(" → ", " to ")  # Windows' code pages have no arrow
    return " | ".join(filter(None, [started, hosts, count_trials(summary), tags(summary.run)]))


def tags(run: StoredRun) -> str:
    return " ".join(f"{key}={value}" for key, value in (run.manifest.get("tags") or {}).items())


def capacity(summary: Summary) -> Iterable[Table]:
    if summary.searches:
        yield capacity_table(summary.searches)


def capacity_table(searches: Sequence[SearchResult]) -> Table:
    rows = []
    for search in searches:
        found, steps = search.get("capacity_per_s"), search.get("steps") or []
        above = [step["rate"] for step in steps if not step["passed"] and step["rate"] > (found or 0)]
        budget = ", ".join(f"{name} {bound}" for name, bound in (search.get("budget") or {}).items())
        rates = [digits(found) if found else "none", digits(min(above)) if above else MISSING]
        rows.append([search["case"], budget, *rates, str(len(steps))])
    headings = ["capacity\nmessages/s", "next rate\nthat failed", "rates\ntried"]
    notes = [f"{search['case']}: {search['note']}" for search in searches if search.get("note")]
    if any(metric(name).totalled for search in searches for name in search.get("budget") or {}):
        notes.append("A budget on a count is for the mean trial, and the other tables add up all trials.")
    columns = [CASE, Column("budget", text=True), *map(Column, headings)]
    return Table("Capacity: the highest rate that met the budget", columns, rows, notes)


def figures(summary: Summary) -> Iterable[Table | None]:
    for layout, cases in layouts_of(summary):
        merged = any(len(case.measured) > 1 and case.histogram().count for case in cases)
        for place, (title, fields) in enumerate(layout.items()):
            table = case_table(title, fields, summary, cases, main=not place)
            if table and merged and not place:
                table.notes.append("Latencies are computed over all messages of a case's trials together.")
            yield table


def verdicts(summary: Summary) -> Iterable[Table]:
    """Each case against its baseline, as `socklab compare` judges it. Each workload gets a table."""
    groups: dict[str, list[Change]] = {}
    asked = [change for case in summary.cases if (change := headline_change(case))]
    judged = summary.changes() | {(change.case, change.metric): change for change in asked}
    order = {name: place for place, name in enumerate(summary.by_name)}
    for change in sorted(judged.values(), key=lambda change: order.get(change.case, 0)):
        workload = summary.by_name[change.case].workload
        if change.ratio is not None and workload == summary.by_name[change.against].workload:
            groups.setdefault(workload, []).append(change)
    for changes in groups.values():
        bases = list(dict.fromkeys(change.against for change in changes))
        against = bases[0] if len(bases) == 1 else "each case's baseline"
        notes = [f"The baselines are: {'; '.join(bases)}."] if 1 < len(bases) <= _MOST_BASELINES_NAMED else []
        notes += [REMEASURED] if any(row.get("baseline_figures") for row in summary.run.rows) else []
        title = f"Against {against}, round by round"
        bare = [replace(change, note="") for change in changes]
        notes = [*_remarks(changes), *notes]
        yield changes_table(title, bare, notes, round_s=round_seconds(summary.run), in_words=True)


def _remarks(changes: Sequence[Change]) -> list[str]:
    """Each note of the verdicts once, with the cases that have it, and its metric unless all have it.

    The notices already have the bad trials, and the table shows that one trial gives no interval.
    """
    cases: dict[str, dict[str, None]] = {}
    remarks: dict[str, set[str]] = {}
    for change in changes:
        remarks.setdefault(change.case, set()).add(change.remark)
    for change in changes:
        if change.trials > 1 and change.remark:
            where = f"in {change.definition.title}, " * (len(remarks[change.case]) > 1)
            cases.setdefault(where + change.remark, {})[change.case] = None
    return [f"{'; '.join(names)}: {note}" for note, names in cases.items()]


def budgets(summary: Summary) -> Iterable[Table]:
    rows: Rows = []
    for check in summary.budget_checks:
        value, interval = show_mean(check.value, check.unit), check.interval or MISSING
        outcome = outcome_cell("broken" if check.broken else "met")
        if check.undecided:
            outcome = Cell("undecided, fails", "bad") if check.broken else Cell("undecided, passes", "warn")
        basis = MISSING if check.value is None else check.basis
        rows.append([check.where, f"{check.metric} {check.budget}", value, basis, interval, outcome])
    if rows:
        middle = [Column("budget", text=True), Column("measured"), Column("basis", text=True, joined=True)]
        columns = [CASE, *middle, Column("95% interval"), Column("outcome", text=True)]
        yield Table("Budgets", columns, rows, keys=2)


def agents(summary: Summary) -> Iterable[Table]:
    """With several senders or receivers, the result of each. The other tables hold their total."""
    several = [role for role, hosts in placed_hosts(summary.run.manifest).items() if len(hosts) > 1]
    columns = [metric.column for metric in _OF_EACH_AGENT]
    for role in several:
        records = [
            {"case": case.name, **record}
            for case in summary.cases
            for record in case.mean_by("roles", ["role", "index", "host"], columns).to_dict("records")
            if record["role"] == role
        ]
        shown = [metric for metric in _OF_EACH_AGENT if any(known(r[metric.column]) for r in records)]
        rows = [
            [r["case"], f"{r['index']}: {r['host']}", *(show(r[m.column], m.unit) for m in shown)]
            for r in records
        ]
        if rows:
            headings = [*text_columns("case", role), *(Column(heading_of(metric)) for metric in shown)]
            yield Table(f"Each {role}, averaged over the trials", headings, rows, keys=2)


def cost(summary: Summary) -> Iterable[Table | None]:
    groups = by_workload(case for case in summary.cases if case.measured)
    for workload, cases in groups.items():
        per = stored_workload(workload).cost_per
        spent = f"per {per} of each role" if per else "of each role, summed over its trials"
        title = f"CPU time {spent}, and the load of the whole host"
        title += f" ({workload})" if len(groups) > 1 else ""
        table = case_table(title, cpu_cost(cases, per), summary, cases, main=False)
        warned = {warning["code"] for case in cases for warning in case.measured[0]["warnings"] or []}
        if table and "cpu_spinning" not in warned and any(map(_spins, cases)):
            table.notes.append("The CPU time of a role that spins includes the time that it spends waiting.")
        if table and "cpu_shared_kernel" not in warned and any(c.setting("shared_kernel") for c in cases):
            table.notes.append(
                "The roles share a kernel, so each one's CPU time includes some of the other's receive work."
            )
        yield table


#: To add a kind of table, add its function to one of these. A page folds the details away.
FIGURES: list[Section] = [
    capacity,
    flow_tables.tables,
    figures,
    edge_tables.tables,
    request_tables.tables,
    stage_tables.tables,
]
VERDICTS: list[Section] = [verdicts, budgets]
DETAILS: list[Section] = [agents, cost]


def tables(summary: Summary, sections: Iterable[Section]) -> list[Table]:
    return without_repeated_notes([table for section in sections for table in section(summary) if table])


def host_facts(summary: Summary) -> Table | None:
    hosts: dict[str, dict[str, Any]] = summary.run.manifest.get("hosts") or {}
    names = sorted({name for facts in hosts.values() for name, value in facts.items() if value is not None})
    rows = [[name, *(_fact(facts.get(name)) for facts in hosts.values())] for name in names]
    return Table("", text_columns("fact", *hosts), rows) if rows else None


def _fact(value: Any) -> str:
    return MISSING if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _spins(case: CaseSummary) -> bool:
    waits = (case.setting(key) for key in ("wait", "sender_wait", "receiver_wait", "backend_wait"))
    return bool({"spin", "hybrid"} & set(waits) or case.setting("sqpoll"))
