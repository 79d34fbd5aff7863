"""`--socklab-summary`: the session as Markdown for a pull request. It opens with what decided the outcome."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from socklab.pytest_plugin.session_summary import NOTHING_COMPARED, figures_table, name_of_test
from socklab.report.table import Table, markdown_text, text_columns

_MOST_LINES = 20
_MOST_ROWS = 100
_LONGEST_LINE = 600
_ENDINGS = {
    pytest.ExitCode.INTERRUPTED: "The session was interrupted.",
    pytest.ExitCode.NO_TESTS_COLLECTED: "No test was collected.",
}


def summary_path(config: pytest.Config) -> Path:
    return config.invocation_params.dir / Path(config.getoption("socklab_summary")).expanduser()


def write(config: pytest.Config, text: str) -> None:
    path = summary_path(config)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n", "utf-8")
    except OSError as error:
        raise pytest.UsageError(f"socklab: cannot write the summary {path}: {error.strerror}") from None


def begin(config: pytest.Config) -> None:
    """A session that is killed must not leave the summary of an earlier one."""
    write(config, "**Failed**: The session did not finish.")


def summary(status: int, reports: Sequence[Any], *, compared_nothing: bool) -> str:
    """`reports` are those of all tests and of the collection."""
    failed = [(name_of_test(each), _message(each)) for each in reports if each.failed]
    entries = [(name_of_test(each), entry) for each in reports for entry in getattr(each, "socklab", ())]
    checks = [(test, rank, text) for test, entry in entries for rank, text in entry["checks"]]
    if status == pytest.ExitCode.OK:
        parts = [f"**Passed**: {_text(_why_passed(checks, measured=bool(entries)))}"]
    elif failed:
        parts = [f"**Failed**: {_text(f'{failed[0][0]}: {failed[0][1][0]}')}"]
    else:
        ending = _ENDINGS.get(pytest.ExitCode(status)) if status in list(pytest.ExitCode) else None
        why = NOTHING_COMPARED if compared_nothing else ending or f"pytest exited with status {int(status)}."
        parts = [f"**Failed**: {why}"]
    for test, lines in failed[:_MOST_LINES]:
        parts += [f"### {_text(test)} failed", _listed(lines)]
    if checks:
        parts += ["### Checks", _listed([f"{test}: {text}" for test, _, text in sorted(checks, key=_rank)])]
    builds = [*dict.fromkeys(tuple(build) for _, entry in entries for build in entry["builds"])]
    tables = [figures_table([each for each in reports if getattr(each, "socklab", None)], "Figures")]
    tables.append(Table("Builds", text_columns("revision", "commit", "subject"), builds))
    for table in (table for table in tables if table.rows):
        if (more := len(table.rows) - _MOST_ROWS) > 0:
            table.rows, table.notes = table.rows[:_MOST_ROWS], [f"{more:,} more rows are left out."]
        parts.append(table.markdown())
    notes = [f"{test}: {note}" for test, entry in entries for note in (*entry["notes"], *entry["warnings"])]
    notes += [note for _, entry in entries for note in entry["shared"]]
    notes += [f"{name_of_test(each)} was skipped: {_message(each)[0]}" for each in reports if each.skipped]
    return "\n\n".join([*parts, *(["### Notes", _listed([*dict.fromkeys(notes)])] if notes else [])])


def _rank(check: tuple[str, float, str]) -> float:
    return check[1]


def _why_passed(checks: list[tuple[str, float, str]], *, measured: bool) -> str:
    if not checks:
        return "No trial failed, and no figure was checked." if measured else "Nothing was measured."
    test, _, text = min(checks, key=_rank)
    closest = f" This is the closest of {len(checks):,} checks." if len(checks) > 1 else ""
    return f"{test}: {text.rstrip('.')}.{closest}"


def _message(report: Any) -> list[str]:
    """From the report's text, from which the secrets have been removed. Of a traceback, only the error."""
    text = report.longrepr[2].removeprefix("Skipped: ") if isinstance(report.longrepr, tuple) else None
    text = text or str(report.longrepr or "")  # `longreprtext` would begin with the name of a worker
    lines = re.findall(r"^E +(?:socklab\.errors\.\w+: )?(.*)", text, re.MULTILINE) or text.splitlines()
    return [line for line in lines if line.strip()] or ["it gave no message"]


def _text(line: str) -> str:
    return markdown_text(line[:_LONGEST_LINE].strip() + ("…" if len(line) > _LONGEST_LINE else ""))


def _listed(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_LINES:,} more lines"] if len(lines) > _MOST_LINES else []
    return "\n".join(f"- {_text(line)}" for line in [*lines[:_MOST_LINES], *more])
