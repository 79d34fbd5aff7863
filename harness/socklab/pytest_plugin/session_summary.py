"""The figures of each test: as JUnit properties, and in the table at the end of the session."""

import math
import os
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pytest

from socklab.analysis.case_figures import case_figure
from socklab.analysis.cases import by_case, valued
from socklab.analysis.compare.bounds import BudgetCheck
from socklab.analysis.compare.budgets import check_run, error_failures, undecided
from socklab.analysis.compare.changes import Change, Comparison
from socklab.analysis.compare.looks import alpha_of_look, looks_at_budgets
from socklab.analysis.shortfalls import with_errors
from socklab.analysis.statistics import ALPHA, Interval
from socklab.pytest_plugin.options import Options
from socklab.report.ratio_text import interval_text, ratio_text
from socklab.report.table import Column, Table, printable, text_columns
from socklab.results.client_metrics import resolved
from socklab.results.manifest import GateCheck
from socklab.results.metrics import Metric
from socklab.results.units import MISSING, show_mean
from socklab.scenario.budget import parse_budgets
from socklab.store import StoredRun
from socklab.store.gates import record_check
from socklab.workloads import headline_of

NOTHING_COMPARED = "The session fails, because no test could be compared with a baseline run."

_RECORDS = pytest.StashKey[list[dict[str, Any]]]()
_RUNS = pytest.StashKey[list[StoredRun]]()
_HOOK_NAME = "socklab-summary"
_WIDTH = 132  # a row that wraps is easier to read than a table in two parts


class _ReportHook:
    """Puts a test's records on its report, which is all that pytest-xdist sends back from a worker."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if records := item.stash.get(_RECORDS, None):
            report.socklab, item.stash[_RECORDS] = records, []
        if report.when == "call" and (runs := item.stash.get(_RUNS, None)):
            item.stash[_RUNS] = []
            if report.passed and (problems := [line for run in runs for line in _errors(run)]):
                report.outcome, report.longrepr = "failed", "\n".join(problems)
        return report


def _errors(run: StoredRun) -> list[str]:
    """Only once the test has ended is it known that no `require()` allows the run's errors."""
    if problems := error_failures(run, run.rows):
        record_check(run, GateCheck(gate="pytest", problems=problems))
    return [*problems, f"run: {run.folder}"] if problems else []


def record(item: pytest.Item, run: StoredRun, options: Options, found: Comparison | None, call: int) -> None:
    """Records the figures of the test's `call`th run."""
    if not item.config.pluginmanager.has_plugin(_HOOK_NAME):
        item.config.pluginmanager.register(_ReportHook(), _HOOK_NAME)
    prefix = "socklab" if call == 1 else f"socklab{call}"
    changes = {(change.case, change.metric): change for change in found.changes} if found else {}
    properties: dict[str, object] = {f"{prefix}.run": str(run.folder)}
    if found:
        properties[f"{prefix}.baseline"] = str(found.old)
        properties[f"{prefix}.history"] = os.pathsep.join(map(str, found.history)) or None
    rows = []
    for case, metric, figure in _figures(run, options.metrics):
        change, name = changes.get((case, metric.name)), f"{prefix}.{case}.{metric.column}"
        properties |= {name: figure.value, f"{name}.ci_low": figure.low, f"{name}.ci_high": figure.high}
        properties |= {f"{name}.ratio": change.ratio, f"{name}.verdict": change.verdict} if change else {}
        bounds = " to ".join(show_mean(bound, metric.unit) for bound in (figure.low, figure.high))
        row = [
            case,
            metric.name,
            show_mean(figure.value, metric.unit),
            MISSING if figure.low is None else bounds,
        ]
        rows.append([*row, _vs_baseline_run(change, metric)] if options.baselines else row)
    item.user_properties += [(name, value) for name, value in properties.items() if value is not None]
    flawed = (row for row in run.rows if row["status"] != "ok")
    notes = [*dict.fromkeys(f"{row['case']}: {row['status']}: {row['reason']}" for row in flawed)]
    notes += dict.fromkeys(f"{c.case}: {c.note}" for c in changes.values() if c.note and c.trials > 1)
    shared = [*found.notes, *found.failures] if found else []
    entry: dict[str, Any] = {"rows": rows, "notes": notes, "shared": shared, "out": str(run.folder.parent)}
    entry["undecided"] = undecided(run)
    if entry["undecided"]:
        item.user_properties.append((f"{prefix}.undecided", "\n".join(entry["undecided"])))
    entry["checks"] = [_ranked(check, run) for check in check_run(run)]
    entry["checks"] += [_ranked_change(change) for change in changes.values() if change.trials]
    built = run.manifest.get("builds") or []
    entry["builds"] = [[each["revision"], each["commit"], each["subject"]] for each in built]
    warnings = (each for row in run.rows for each in row.get("warnings") or [])
    entry["warnings"] = [
        *dict.fromkeys(it["cause"] for it in warnings if it["code"] == "uncommitted_changes")
    ]
    compared = any(change.trials for change in changes.values()) if options.baselines else None
    item.stash.setdefault(_RECORDS, []).append(entry | {"compared": compared})
    if with_errors(run.rows):
        item.stash.setdefault(_RUNS, []).append(run)


def record_checks(item: pytest.Item, run: StoredRun, checks: Sequence[BudgetCheck]) -> None:
    """Those of a `require` that has passed."""
    for entry in item.stash.get(_RECORDS, [])[-1:]:
        entry["checks"] += [_ranked(check, run) for check in checks]


def _ranked(check: BudgetCheck, run: StoredRun) -> list[float | str]:
    """Its distance from its limit as a share of that, or less than zero unless it is met, and its words."""
    if check.outcome != "met" or check.value is None:
        return [-2 if check.broken else -1, str(check)]
    (bound,) = parse_budgets({check.metric: check.budget}, run.client_metrics)
    return [abs(check.value / bound.limit - 1) if bound.limit else math.inf, str(check)]


def _ranked_change(change: Change) -> list[float | str]:
    rank = {"worse": -2, "same": 1, "better": 2}.get(change.verdict, -1)
    against = _vs_baseline_run(change, change.definition)
    return [rank, f"{change.case}: {change.metric} against the baseline run is {against}"]


def name_of_test(report: Any) -> str:
    return str(report.nodeid.partition("::")[2] or report.nodeid)


def figures_table(reports: Sequence[Any], title: str = "") -> Table:
    rows = [
        [name_of_test(report), *row]
        for report in sorted(reports, key=lambda report: report.nodeid)
        for entry in report.socklab
        for row in entry["rows"]
    ]
    columns = [*text_columns("test", "case", "metric"), Column("measured")]
    columns += [Column("95% interval"), Column("vs baseline run", text=True)]
    return Table(title, columns[: len(rows[0]) if rows else 0], rows, keys=3)


def write_summary(terminal: pytest.TerminalReporter, reports: Sequence[Any]) -> None:
    doubts, notes, shared, folders = [], [], [], []
    for report in sorted(reports, key=lambda report: report.nodeid):
        test = name_of_test(report)
        for entry in report.socklab:
            doubts += [f"{test}: {line}" for line in entry["undecided"]]
            notes += [f"{test}: {note}" for note in entry["notes"]]
            shared += entry["shared"]
            folders.append(f"Runs: {entry['out']}")
    terminal.section("socklab")
    for line in doubts:
        terminal.write_line(printable(line), yellow=True)
    if (table := figures_table(reports)).rows:
        terminal.write_line(table.terminal(_WIDTH))
    for line in dict.fromkeys([*notes, *shared, *folders]):
        terminal.write_line(printable(line))


def _figures(run: StoredRun, metrics: Sequence[Metric]) -> Iterator[tuple[str, Metric, Interval]]:
    cases = by_case(run.rows)
    for case in (case for case in run.cases if case in cases):
        for metric in resolved(metrics, run.client_metrics) or headline_of(cases[case]):
            alpha = alpha_of_look(len(valued(cases[case], metric))) if looks_at_budgets(run) else ALPHA
            if (figure := case_figure(cases[case], metric, run, alpha)).value is not None:
                yield case, metric, figure


def _vs_baseline_run(change: Change | None, metric: Metric) -> str:
    if change is None:
        return "none found on these hosts"
    interval = interval_text(change.ratio, change.ci_low, change.ci_high)
    return f"{change.verdict}: {ratio_text(change.ratio, metric)} ({interval})"
