"""What the `socklab_run` fixture does: runs a scenario for one test, and turns its result into pytest's."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from socklab.analysis import shortfalls
from socklab.analysis.compare import budgets
from socklab.analysis.compare.changes import Comparison
from socklab.analysis.compare.run_comparison import NOTHING_SHARED, compare_between
from socklab.analysis.explain.explanations import Explainer
from socklab.api.explaining import first_lines
from socklab.api.running import hosts_by_role
from socklab.api.runs import Run
from socklab.errors import Error
from socklab.pytest_plugin.baselines import TEST_TAG, reject
from socklab.pytest_plugin.options import options_of
from socklab.pytest_plugin.session_summary import record, record_checks
from socklab.report.comparison import comparison_tables
from socklab.results.manifest import GateCheck
from socklab.runner.execute import Runner
from socklab.runner.outcome import failures
from socklab.runner.permission import read_permissions
from socklab.runner.plan import Request, make_plan
from socklab.runner.progress import progress_for_screen
from socklab.scenario import Scenario
from socklab.scenario.loading import Source, load_scenario
from socklab.store import StoredRun
from socklab.store.gates import record_check

_LONGEST_NAME = 120


class Measurer:
    """Takes the arguments of `socklab.run`. What the test leaves open comes from pytest's options."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._options = options_of(item.config)
        self._calls = 0

    def __repr__(self) -> str:
        return "<socklab_run>"

    def __call__(self, scenario: Source = None, **arguments: Any) -> Run:
        __tracebackhide__ = True
        self._calls += 1
        try:
            folder = Runner(make_plan(self._request(scenario, arguments)), progress_for_screen()).run()
            run = StoredRun.open(folder)
            problems, details = self._judge(run)
            record_check(run, GateCheck(gate="pytest", problems=problems))
        except Error as problem:
            raise problem.with_traceback(None) from None  # socklab's own frames say nothing to the reader
        if problems:
            pytest.fail("\n".join([*problems, *details, f"run: {folder}"]), pytrace=False)
        if _unsupported(run):
            pytest.skip("; ".join(dict.fromkeys(f"unsupported: {row['reason']}" for row in run.rows)))
        demanding = self._options.require_verdict or self._options.strict
        return Run(run, demands_verdicts=demanding, on_pass=partial(record_checks, self._item, run))

    def _request(self, source: Source, arguments: dict[str, Any]) -> Request:
        options = self._options
        inventory = arguments.pop("hosts", None) or options.inventory
        out = arguments.pop("out", None) or options.out
        test = self._item.nodeid + (f" #{self._calls}" if self._calls > 1 else "")
        tags: Mapping[str, object] = {**options.tags, **(arguments.pop("tags", None) or {}), TEST_TAG: test}
        allow = options.allow | read_permissions(arguments.pop("allow", None))
        named, settings = hosts_by_role(arguments)
        if isinstance(source, str | os.PathLike) and (beside := self._item.path.parent / source).is_file():
            source = beside
        # The session's --socklab-set wins over the test, as --set wins over a file.
        scenario = load_scenario(load_scenario(source, settings), options.settings)
        scenario = scenario if scenario.name else self._named(scenario)
        # A host that is named for the whole session is meant for the scenarios that have its role.
        roles = {"sender", "receiver", *(role for case in scenario.cases() for role in case.host_roles)}
        hosts = {role: named[role] or (options.hosts[role] if role in roles else []) for role in named}
        backend, proxy = (next(iter(hosts[role]), None) for role in ("backend", "proxy"))
        placed = (hosts["sender"], hosts["receiver"], backend)
        return Request(scenario, {}, inventory, *placed, Path(out), tags, None, allow, proxy)

    def _named(self, scenario: Scenario) -> Scenario:
        """Named for its test, so that each test has a history of its own."""
        name = re.sub(r"^.*?::", f"{self._item.path.stem}.", self._item.nodeid).replace("::", ".")
        name += f" #{self._calls}" if self._calls > 1 else ""
        return load_scenario(scenario, {"name": name[-_LONGEST_NAME:]})

    def _judge(self, run: StoredRun) -> tuple[list[str], list[str]]:
        """Why the test must fail, and what explains it. The figures are recorded either way."""
        options = self._options
        demanding = options.strict or options.require_verdict
        problems: list[str] = []
        if demanding or not _unsupported(run):
            problems += [*shortfalls.failures(run.rows), *failures(run, strict=options.strict)]
        checks = budgets.check_run(run)
        details = first_lines(run, {c.case for c in checks if c.broken and c.value is not None})
        if demanding:
            statuses = ("degraded", "unsupported") if options.strict else ("unsupported",)
            flawed = (row for row in run.rows if row["status"] in statuses)
            problems += [f"{row['case']}: {row['status']}: {row['reason']}" for row in flawed]
            problems += [str(check) for check in checks if check.outcome == "inconclusive"]
        comparison: Comparison | None = None
        if options.baselines and (old := options.baselines.find(run)):
            comparison = compare_between(old, run, options.metrics, options.effect, options.history)
            if problem := self._against_baseline(run, comparison, problems):
                reject(run, old)
                problems.append(f"{problem} the baseline run {old.folder}")
                worse = {change.case for change in comparison.changes if change.verdict == "worse"}
                for case in Explainer(run, old).of_comparison(comparison, worse):
                    details += case.first_lines("against the baseline run")
                details += [table.terminal() for table in comparison_tables(comparison)]
                details += comparison.unjudged
            elif demanding and not any(change.trials for change in comparison.changes):
                problems.append(f"nothing could be compared with the baseline run {old.folder}")
        elif options.baselines and options.require_verdict:
            problems.append(
                f"there is no verdict: {options.baselines.path} has no run of this test on these hosts"
            )
        record(self._item, run, options, comparison, self._calls)
        return list(dict.fromkeys(problems)), details

    def _against_baseline(self, run: StoredRun, comparison: Comparison, known: list[str]) -> str | None:
        """How the run fails against its baseline run, as the start of a sentence."""
        # The test may yet allow its errors with `require()`, so they are judged when it ends.
        elsewhere = {NOTHING_SHARED, *known, *budgets.error_failures(run, run.rows)}
        if comparison.regressed:
            return "worse than"
        if any(line not in elsewhere for line in comparison.failures):
            return "missing figures that are in"
        if not comparison.changes:
            return "no case is also in"
        if self._options.require_verdict and (comparison.undecided or comparison.unjudged):
            return "inconclusive against"
        return None


def _unsupported(run: StoredRun) -> bool:
    return bool(run.rows) and all(row["status"] == "unsupported" for row in run.rows)
