"""The one report of `socklab run studies`, and the same answers for a terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from socklab.analysis.summary import Summary
from socklab.report.answer import answer
from socklab.report.notices import warnings_of
from socklab.report.page import write_report
from socklab.report.study_answer import study_limits
from socklab.report.table import Cell, Rows, Table, paragraph, text_columns
from socklab.report.wording import counted
from socklab.store import StoredRun


def study_text(run: StoredRun) -> str:
    summary = Summary(run)
    return paragraph([f"{run.name}:", *answer(summary, warnings_of(summary)), *study_limits(summary)])


def write_studies(runs: Sequence[StoredRun], skipped: Mapping[str, str], path: Path) -> None:
    """It opens with the answer of each run. `skipped` has the reason for each scenario that did not run."""
    rows: Rows = [[s.run.name, " ".join(answer(s, warnings_of(s)))] for s in map(Summary, runs)]
    rows += [[name, Cell(f"Not run: {reason}", "quiet")] for name, reason in skipped.items()]
    lead = [
        f"Of the {counted(len(rows), 'scenario')} that rerun published studies, {len(runs)} ran on these hosts.",
        "The studies used other hardware, so compare the ratios.",
    ]
    answers = Table("Answers", text_columns("scenario", "answer"), rows)
    write_report(runs, path, "socklab: the studies", [answers], lead=lead)
