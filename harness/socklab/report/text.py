"""A run as text: for a terminal, as Markdown, or its trials as CSV or JSON."""

import csv
import io
import json
from collections.abc import Callable
from typing import Any

from socklab.analysis import profiles
from socklab.analysis.compare.budgets import undecided
from socklab.analysis.summary import Summary
from socklab.report.chapter import Chapter
from socklab.report.short import short_text
from socklab.report.table import printable
from socklab.store import StoredRun
from socklab.store.folder import FORMAT
from socklab.store.schema import column_names

_FORMULA_STARTS = ("=", "+", "-", "@")


def render(run: StoredRun, format: str = "table", *, short: bool = False) -> str:
    """The text has no final newline. Only the format "table" has a `short` form."""
    if short and format == "table":
        return short_text(Summary(run))
    renderers: dict[str, Callable[[], str]] = {
        "table": lambda: Chapter(Summary(run)).terminal(),
        "markdown": lambda: Chapter(Summary(run)).markdown(),
        "csv": lambda: _csv(run),
        "folded": lambda: "\n".join(map(printable, profiles.folded(run))),
        "json": lambda: json.dumps(run_document(run), allow_nan=False),
    }
    return renderers[format]()


def run_document(run: StoredRun) -> dict[str, Any]:
    checks = {"checks": stored} if (stored := run.manifest.get("checks")) else {}
    doubts = {"undecided": lines} if (lines := undecided(run)) else {}
    return {"format": FORMAT, "run": str(run.folder), **checks, **doubts, "trials": run.rows}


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
