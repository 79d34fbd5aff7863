"""The report: one HTML file that needs nothing else, or the same in Markdown for a CI summary."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from socklab import __version__
from socklab.analysis.differences import host_pair
from socklab.analysis.history.changepoints import ChangePoint
from socklab.analysis.summary import Summary
from socklab.errors import InputError
from socklab.report import sections
from socklab.report.chapter import Chapter
from socklab.report.history_answer import history_answer
from socklab.report.notices import Notice, count_trials, markdown_list
from socklab.report.saving import write_file
from socklab.report.table import Cell, Rows, Table, markdown_text, printable, text_columns
from socklab.report.templating import render_template
from socklab.report.wording import counted, some_of, tally
from socklab.store import StoredRun


class Listed(NamedTuple):
    """A run that a report only lists, and how many of its trials have each status."""

    run: StoredRun
    statuses: Counter[str]


def write_report(
    runs: Sequence[StoredRun],
    path: Path,
    title: str | None = None,
    extra: Sequence[Table] = (),
    earlier: Sequence[Listed] = (),
    unreadable: Sequence[str] = (),
    *,
    lead: Sequence[str] = (),
    points: Sequence[ChangePoint] = (),
) -> None:
    """HTML or Markdown, by the suffix. The `lead` and the `extra` tables come first.

    Without a `lead`, one is made from the runs and the change `points`. The `earlier` runs are only listed.
    """
    suffix = path.suffix.lower()
    if suffix not in (".html", ".htm", ".md", ".markdown"):
        raise InputError(f"Cannot tell the format of {path}. End its name with .html, or .md for Markdown.")
    chapters = sorted((Chapter(Summary(run)) for run in runs), key=lambda c: c.outcome.tone != "bad")
    title = title or (
        f"socklab: {runs[0].name}" if len({run.name for run in runs}) == 1 else "socklab report"
    )
    damage = [Notice("unreadable", "", text, "bad") for text in unreadable]
    opening = [*extra, *([_overview(chapters)] if len(chapters) > 1 else [])]
    closing = [_listing(earlier)] if earlier else []
    lead = lead or [*history_answer(points), *(_lead(chapters) if len(chapters) > 1 else [])]
    if suffix.startswith(".m"):
        text = _markdown(title, lead, damage, opening, chapters, closing)
    else:
        parts = {"damage": damage, "opening": opening, "chapters": chapters, "closing": closing}
        text = render_template(
            "report.html", title=title, lead=lead, version=__version__, draw_images=draw_images, **parts
        )
    write_file(path, text.encode(errors="replace"))


def fragment(summary: Summary) -> str:
    """A run as a notebook shows it: the answer, the ratios, the tables, and whatever is wrong."""
    return render_template("fragment.html", chapter=Chapter(summary))


def draw_images(summary: Summary) -> list[tuple[str, str, bool]]:
    """The description and the data URI of each plot, and whether it needs the whole width of the page."""
    from socklab.report import plots  # matplotlib is slow to load, and Markdown does without it
    from socklab.report.plots.encoding import page_image

    figures = plots.figures(summary, every=True, without=["ratios"])  # the page draws those itself
    return [
        (figure.axes[0].get_title("left"), page_image(figure), plots.is_wide(figure)) for _, figure in figures
    ]


def _lead(chapters: Sequence[Chapter]) -> list[str]:
    """The answer of a report that has more than one run's answer to give."""
    bad = [chapter.name for chapter in chapters if chapter.outcome.tone == "bad"]
    undecided = [c for c in chapters if any(check.undecided for check in c.summary.budget_checks)]
    doubtful = sum(c.outcome.tone in ("warn", "quiet") and c not in undecided for c in chapters)
    trouble = "failed, broke a budget or measured nothing"
    first = f"Of the {counted(len(chapters), 'run')} shown in full, {len(bad) or 'none'} {trouble}"
    first += f" ({some_of(bad, 'run')})" if 0 < len(bad) <= 2 else ""
    if undecided:
        first += f", and a budget is undecided in {some_of([c.name for c in undecided], 'run')}"
    sentences = [f"{first}."]
    if doubtful:
        are = "is unfinished or has" if doubtful == 1 else "are unfinished or have"
        runs = counted(doubtful, "other run" if bad or undecided else "run")
        sentences.append(f"{runs} {are} degraded or unsupported trials.")
    return sentences


def _overview(chapters: Sequence[Chapter]) -> Table:
    rows: Rows = [
        [c.name, c.outcome, count_trials(c.summary), c.verdict_counts or "-", c.summary.run.folder.name]
        for c in chapters
    ]
    headings = ("scenario", "outcome", "trials", "verdicts", "run")
    return Table("Runs", text_columns(*headings), rows)


def _listing(runs: Sequence[Listed]) -> Table:
    rows: Rows = []
    for run, counts in runs:
        outcome = Cell(tally(counts), "bad" if "failed" in counts else "")
        rows.append([run.folder.name, host_pair(run.manifest), outcome, sections.tags(run)])
    note = "To see one of these runs in full, pass its folder to `socklab report`."
    return Table("Earlier runs", text_columns("run", "hosts", "trials", "tags"), rows, [note])


def _markdown(
    title: str,
    lead: Sequence[str],
    damage: list[Notice],
    opening: list[Table],
    chapters: list[Chapter],
    closing: list[Table],
) -> str:
    parts = [f"# {markdown_text(title)}", markdown_text(" ".join(lead)), markdown_list(damage)]
    parts += [table.markdown(2) for table in opening]
    for chapter in chapters:
        parts.append(chapter.markdown())
        if facts := chapter.facts:
            parts += ["<details><summary>Host facts</summary>", facts.markdown(), "</details>"]
        parts += [f"To run it again:\n\n    {printable(chapter.command)}"] if chapter.command else []
    return "\n\n".join(filter(None, [*parts, *(table.markdown(2) for table in closing)])) + "\n"
