"""The one report of `socklab run studies`, and the same answers for a terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from socklab.analysis.summary import Summary
from socklab.report.answer import answer
from socklab.report.notices import NOISE, status_notices, warnings_of
from socklab.report.page import write_report
from socklab.report.study_answer import study_answer, study_limits
from socklab.report.table import Cell, Rows, Table, paragraph, text_columns
from socklab.report.wording import capital, counted
from socklab.store import StoredRun


def study_text(run: StoredRun) -> str:
    """The answer, the caveats, and the notices that the answer points to."""
    summary = Summary(run)
    warnings = warnings_of(summary)
    notices = [*(one for one in warnings if one.bears and one.code not in NOISE), *status_notices(summary)]
    return paragraph([f"{run.name}:", *answer(summary, warnings), *study_limits(summary), *map(str, notices)])


def _gist(summary: Summary) -> str:
    """The run's own chapter has the rest of its answer."""
    own = [f"{capital(text)}." for text in study_answer(summary).sentences]
    return " ".join(own or answer(summary, warnings_of(summary)))


def write_studies(runs: Sequence[StoredRun], skipped: Mapping[str, str], path: Path) -> None:
    """It opens with the answer of each run. `skipped` has the reason for each scenario that did not run."""
    rows: Rows = [[run.name, _gist(Summary(run))] for run in runs]
    rows += [[name, Cell(f"Not run: {reason}", "quiet")] for name, reason in skipped.items()]
    lead = [
        f"Of the {counted(len(rows), 'scenario')} that rerun published studies, {len(runs)} ran here.",
        "The studies used other hardware, so compare the ratios.",
    ]
    answers = Table("Answers", text_columns("scenario", "answer"), rows)
    write_report(runs, path, "socklab: the studies", [answers], lead=lead)
