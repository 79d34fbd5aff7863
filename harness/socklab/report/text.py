"""A run as text: for a terminal, as Markdown, or its trials as CSV or JSON."""

import csv
import io
import json
from typing import Any

from socklab.analysis.summary import Summary
from socklab.errors import InputError
from socklab.report import findings, sections
from socklab.report.table import WIDTH, markdown_text, printable, wrap
from socklab.results import StoredRun
from socklab.results.folder import FORMAT
from socklab.results.schema import column_names

_FORMULA_STARTS = ("=", "+", "-", "@")


def render(run: StoredRun, format: str = "table") -> str:
    """Without a final newline."""
    renderers = {"table": _terminal, "markdown": _markdown, "csv": _csv, "json": _json}
    if format not in renderers:
        raise InputError(f"There is no format {format!r}. Use one of: {', '.join(renderers)}.")
    return renderers[format](run)


def _terminal(run: StoredRun) -> str:
    summary = Summary(run)
    head = wrap(f"{run.name} | {sections.byline(summary)}", WIDTH)
    # The gravest come last, where a terminal leaves the eye.
    found = [*findings.warnings(summary), *reversed(findings.problems(summary))]
    tail = [line for finding in found for line in wrap(str(finding), WIDTH, "  ")]
    parts = ["\n".join(head), *(table.terminal() for table in sections.tables(summary)), "\n".join(tail)]
    return "\n\n".join(filter(None, parts))


def _markdown(run: StoredRun) -> str:
    summary = Summary(run)
    parts = [
        f"## {markdown_text(run.name)}",
        markdown_text(sections.byline(summary)),
        markdown_list(findings.problems(summary)),
        *(table.markdown() for table in sections.tables(summary)),
        markdown_list(findings.warnings(summary)),
    ]
    return "\n\n".join(filter(None, parts))


def markdown_list(found: list[findings.Finding]) -> str:
    return "\n".join(
        f"- **{markdown_text(finding.kind)}**{markdown_text(str(finding).removeprefix(finding.kind))}"
        for finding in found
    )


def _json(run: StoredRun) -> str:
    return json.dumps({"format": FORMAT, "run": str(run.folder), "trials": run.rows}, allow_nan=False)


def _csv(run: StoredRun) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(column_names(run.table()))
    writer.writerows([_csv_cell(value) for value in row.values()] for row in run.rows)
    return out.getvalue().removesuffix("\n")


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool | list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet would run such a text as a formula; the apostrophe is its own way to say "text".
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
