"""A run as text: for a terminal, as Markdown, or its trials as CSV or JSON."""

import csv
import io
import json
from typing import Any

from socklab.analysis.summary import Summary
from socklab.errors import InputError
from socklab.report import sections
from socklab.report.answer import answer
from socklab.report.notices import Notice, status_notices, warnings_of
from socklab.report.ratio_chart import terminal_chart
from socklab.report.short import short_text
from socklab.report.table import markdown_text, paragraph, printable, terminal_width, wrap
from socklab.store import StoredRun
from socklab.store.folder import FORMAT
from socklab.store.schema import column_names

_FORMULA_STARTS = ("=", "+", "-", "@")


def render(run: StoredRun, format: str = "table", *, short: bool = False) -> str:
    """The text has no final newline. Only the format "table" has a `short` form."""
    if short and format == "table":
        return short_text(Summary(run))
    renderers = {"table": _terminal, "markdown": _markdown, "csv": _csv, "json": _json}
    if format not in renderers:
        raise InputError(f"There is no format {format!r}. Use one of: {', '.join(renderers)}.")
    return renderers[format](run)


def _terminal(run: StoredRun) -> str:
    summary, width = Summary(run), terminal_width()
    warnings = warnings_of(summary)
    opening = paragraph(answer(summary, warnings))
    head = wrap(f"{run.name} | {sections.byline(summary)}", width)
    # The most serious come last, so that they are still on the screen when the output ends.
    found = [*warnings, *reversed(status_notices(summary))]
    tail = [line for notice in found for line in wrap(str(notice), width, "  ")]
    tables = (table.terminal() for table in sections.tables(summary))
    parts = [opening, *terminal_chart(summary, width), "\n".join(head), *tables, "\n".join(tail)]
    return "\n\n".join(filter(None, parts))


def _markdown(run: StoredRun) -> str:
    summary = Summary(run)
    warnings = warnings_of(summary)
    parts = [
        f"## {markdown_text(run.name)}",
        markdown_text(" ".join(answer(summary, warnings))),
        markdown_text(sections.byline(summary)),
        markdown_list(status_notices(summary)),
        *(table.markdown() for table in sections.tables(summary)),
        markdown_list(warnings),
    ]
    return "\n\n".join(filter(None, parts))


def markdown_list(found: list[Notice]) -> str:
    return "\n".join(
        f"- **{markdown_text(notice.kind)}**{markdown_text(str(notice).removeprefix(notice.kind))}"
        for notice in found
    )


def _json(run: StoredRun) -> str:
    checks = {"checks": stored} if (stored := run.manifest.get("checks")) else {}
    document = {"format": FORMAT, "run": str(run.folder), **checks, "trials": run.rows}
    return json.dumps(document, allow_nan=False)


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
