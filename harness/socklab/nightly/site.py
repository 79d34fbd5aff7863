"""Writes the reports: a page and a JSON record for each night, the index, and the latest summary."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from socklab.analysis.history.saved_trends import save_trends
from socklab.errors import Error, StoreError
from socklab.nightly.assessment import Assessment
from socklab.nightly.index import DatedReport, index_page
from socklab.report.page import write_report
from socklab.report.table import markdown_text
from socklab.store import StoredRun
from socklab.store.folder import cannot_write, replacing

_STAMP = "%Y-%m-%d-%H%M%S"
_RECORDS = "[0-9][0-9][0-9][0-9]-*.json"


def write_dated_report(assessment: Assessment) -> Path:
    """The night's own page. The record comes first, so that the index lists a night whose page failed."""
    folder, stamp = Path(assessment.definition.reports), assessment.started.strftime(_STAMP)
    with _writing(folder):
        stems = (f"{stamp}_{n:02}" if n > 1 else stamp for n in range(1, 100))
        page = next(folder / f"{stem}.html" for stem in stems if not (folder / f"{stem}.json").exists())
        _write(page.with_suffix(".json"), json.dumps(assessment.to_json(), indent=1, allow_nan=False))
        runs = [StoredRun.open(job.folder) for job in assessment.jobs if job.folder]
        title = f"{assessment.definition.name}, {assessment.started:%Y-%m-%d}: {assessment.headline}"
        write_report(runs, page, title=title, extra=assessment.tables(), lead=assessment.answer)
    return page


def write_index(assessment: Assessment) -> Path:
    """index.html, summary.md for a CI system, and the trends that outlast their runs."""
    definition, tables, answer = assessment.definition, assessment.tables(), assessment.answer
    with _writing(definition.reports):
        page = index_page(assessment, list(_dated_reports(definition.reports)))
        _write(definition.reports / "index.html", page)
        heading = f"## {markdown_text(f'{definition.name}: {assessment.headline}')}"
        parts = [heading, markdown_text(" ".join(answer)), *(table.markdown() for table in tables)]
        _write(definition.reports / "summary.md", "\n\n".join(parts))
    if assessment.history.series:
        save_trends(assessment.history, definition.out)
    return Path(definition.reports / "index.html")


def _dated_reports(folder: Path) -> Iterator[DatedReport]:
    for path in sorted(folder.glob(_RECORDS), reverse=True):
        page = path.with_suffix(".html")
        report = DatedReport(path.stem, "its record is damaged", True, page.name if page.exists() else None)
        with suppress(ValueError, KeyError, TypeError):
            record = json.loads(path.read_bytes())
            started = record["started"][:16].replace("T", " ")
            report = DatedReport(started, record["headline"], record["failed"], report.file)
        yield report


def _write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(f"{text}\n".encode(errors="replace"))


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    kept = "The runs are kept, and --report-only rebuilds the index."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StoreError(f"{cannot_write(folder, error)} {kept}") from error
    except Error as problem:
        raise StoreError(f"{problem} {kept}") from problem
