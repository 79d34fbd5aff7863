"""The report: one HTML file that needs nothing else, or the same in Markdown for a CI summary."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from socklab import __version__
from socklab.analysis.differences import host_pair
from socklab.analysis.history.changepoints import ChangePoint
from socklab.analysis.summary import Summary
from socklab.errors import InputError
from socklab.report import sections
from socklab.report.answer import answer
from socklab.report.images import draw_images
from socklab.report.nightly_answer import history_answer
from socklab.report.notices import Notice, count_trials, status_notices, warnings_of
from socklab.report.ratio_chart import Panel, panels
from socklab.report.saving import write_file
from socklab.report.table import Cell, Rows, Table, markdown_text, printable, text_columns
from socklab.report.templating import render_template
from socklab.report.text import markdown_list
from socklab.report.wording import counted, some_of
from socklab.store import StoredRun

_FOLDED = ("degraded", "unsupported")
_VERDICT_SECTIONS = (sections.capacity, sections.verdicts, sections.budgets)
_DETAIL_SECTIONS = (sections.agents, sections.cost)


class Listed(NamedTuple):
    """A run that a report only lists, and how many of its trials have each status."""

    run: StoredRun
    statuses: Counter[str]


@dataclass(frozen=True)
class _Chapter:
    """The part of a report that shows one run."""

    summary: Summary
    problems: list[Notice]
    verdict_tables: list[Table]
    figures: list[Table]
    details: list[Table]
    warnings: list[Notice]

    @classmethod
    def of(cls, summary: Summary) -> "_Chapter":
        rest = [
            section for section in sections.SECTIONS if section not in _VERDICT_SECTIONS + _DETAIL_SECTIONS
        ]
        verdicts, figures, details = (
            sections.tables(summary, part) for part in (_VERDICT_SECTIONS, rest, _DETAIL_SECTIONS)
        )
        return cls(summary, status_notices(summary), verdicts, figures, details, warnings_of(summary))

    @cached_property
    def answer(self) -> list[str]:
        return answer(self.summary, self.warnings)

    @cached_property
    def panels(self) -> list[Panel]:
        return panels(self.summary)

    @property
    def images(self) -> list[tuple[str, str]]:
        return draw_images(self.summary)

    @property
    def failures(self) -> list[Notice]:
        """The problems that are never folded away."""
        return [problem for problem in self.problems if problem.kind not in _FOLDED or not self.measured]

    @property
    def caveats(self) -> list[Notice]:
        folded = [problem for problem in self.problems if problem.kind in _FOLDED]
        return [*folded, *self.warnings] if self.measured else self.warnings

    @property
    def measured(self) -> bool:
        return any(case.measured for case in self.summary.cases)

    @property
    def name(self) -> str:
        return self.summary.run.name

    @property
    def byline(self) -> str:
        return sections.byline(self.summary)

    @property
    def description(self) -> str:
        return str(self.summary.run.manifest.get("description") or "")

    @property
    def command(self) -> str:
        return str(self.summary.run.manifest.get("command") or "")

    @cached_property
    def facts(self) -> Table | None:
        return sections.host_facts(self.summary)

    @property
    def outcome(self) -> Cell:
        if not self.measured:
            return Cell("nothing was measured", "bad")
        worst = min(self.problems, key=lambda p: ("bad", "warn", "quiet").index(p.tone), default=None)
        if worst is None:
            return Cell("ok", "good")
        return Cell(", ".join(dict.fromkeys(problem.kind for problem in self.problems)), worst.tone)

    @property
    def verdict_counts(self) -> str:
        changes = self.summary.changes().values()
        counts = Counter(change.verdict for change in changes if change.ratio is not None)
        return ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))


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
    chapters = sorted((_Chapter.of(Summary(run)) for run in runs), key=lambda c: c.outcome.tone != "bad")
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
        text = render_template("report.html", title=title, lead=lead, version=__version__, **parts)
    write_file(path, text.encode(errors="replace"))


def fragment(summary: Summary) -> str:
    """A run as a notebook shows it: the answer, the ratios, the tables, and whatever is wrong."""
    return render_template("fragment.html", chapter=_Chapter.of(summary))


def _lead(chapters: Sequence[_Chapter]) -> list[str]:
    """The answer of a report that has more than one run's answer to give."""
    bad = [chapter.name for chapter in chapters if chapter.outcome.tone == "bad"]
    doubtful = sum(chapter.outcome.tone in ("warn", "quiet") for chapter in chapters)
    trouble = "failed, broke a budget or measured nothing"
    first = f"Of the {counted(len(chapters), 'run')} shown in full, {len(bad) or 'none'} {trouble}"
    sentences = [f"{first} ({some_of(bad, 'run')})." if 0 < len(bad) <= 2 else f"{first}."]
    if doubtful:
        are = "is unfinished or has" if doubtful == 1 else "are unfinished or have"
        sentences.append(
            f"{counted(doubtful, 'other run' if bad else 'run')} {are} degraded or unsupported trials."
        )
    return sentences


def _overview(chapters: Sequence[_Chapter]) -> Table:
    rows: Rows = [
        [c.name, c.outcome, count_trials(c.summary), c.verdict_counts or "-", c.summary.run.folder.name]
        for c in chapters
    ]
    headings = ("scenario", "outcome", "trials", "verdicts", "run")
    return Table("Runs", text_columns(*headings), rows)


def _listing(runs: Sequence[Listed]) -> Table:
    rows: Rows = []
    for run, counts in runs:
        trials = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        outcome = Cell(trials or "none", "bad" if "failed" in counts else "")
        rows.append([run.folder.name, host_pair(run.manifest), outcome, sections.tags(run)])
    note = "To see one of these runs in full, pass its folder to `socklab report`."
    return Table("Earlier runs", text_columns("run", "hosts", "trials", "tags"), rows, [note])


def _markdown(
    title: str,
    lead: Sequence[str],
    damage: list[Notice],
    opening: list[Table],
    chapters: list[_Chapter],
    closing: list[Table],
) -> str:
    parts = [f"# {markdown_text(title)}", markdown_text(" ".join(lead)), markdown_list(damage)]
    parts += [table.markdown(2) for table in opening]
    for chapter in chapters:
        parts += [f"## {markdown_text(chapter.name)}", markdown_text(" ".join(chapter.answer))]
        parts += [
            markdown_text(chapter.byline),
            markdown_list(chapter.problems),
            *(t.markdown() for t in chapter.verdict_tables + chapter.figures + chapter.details),
        ]
        parts += [f"### Warnings\n\n{markdown_list(chapter.warnings)}"] if chapter.warnings else []
        if facts := chapter.facts:
            parts += ["<details><summary>Host facts</summary>", facts.markdown(), "</details>"]
        parts += [f"To run it again:\n\n    {printable(chapter.command)}"] if chapter.command else []
    return "\n\n".join(filter(None, [*parts, *(table.markdown(2) for table in closing)])) + "\n"
