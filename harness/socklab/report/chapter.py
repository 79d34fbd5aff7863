"""All that there is to say about one run. The terminal, Markdown, a notebook and the report show this."""

from collections import Counter

from socklab.analysis.summary import Summary
from socklab.report import sections
from socklab.report.answer import answer
from socklab.report.notices import markdown_list, status_notices, warnings_of
from socklab.report.ratio_chart import panels, terminal_chart
from socklab.report.study_answer import study_limits
from socklab.report.table import Cell, markdown_text, paragraph, terminal_width, wrap

_FOLDED = ("degraded", "unsupported")


class Chapter:
    def __init__(self, summary: Summary) -> None:
        self.summary, self.name, self.byline = summary, summary.run.name, sections.byline(summary)
        self.description = str(summary.run.manifest.get("description") or "")
        self.command = str(summary.run.manifest.get("command") or "")
        self.measured = summary.has_figures
        self.problems, self.warnings = status_notices(summary), warnings_of(summary)
        self.answer, self.panels = answer(summary, self.warnings), panels(summary)
        self.limits = study_limits(summary)
        self.figures = sections.tables(summary, sections.FIGURES)
        self.verdicts = sections.tables(summary, sections.VERDICTS)
        self.details = sections.tables(summary, sections.DETAILS)
        self.facts = sections.host_facts(summary)
        # A page folds the caveats away, and never the failures.
        folded = _FOLDED if self.measured else ()
        self.failures = [problem for problem in self.problems if problem.kind not in folded]
        self.caveats = [*(problem for problem in self.problems if problem.kind in folded), *self.warnings]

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

    def terminal(self) -> str:
        width = terminal_width()
        # The most serious come last, so that they are still on the screen when the output ends.
        notices = [*self.warnings, *reversed(self.problems)]
        parts = [
            paragraph([*self.answer, *self.limits]),
            *terminal_chart(self.summary, width),
            paragraph([f"{self.name} | {self.byline}"]),
            *(table.terminal() for table in self.figures + self.verdicts + self.details),
            "\n".join(line for notice in notices for line in wrap(str(notice), width, "  ")),
        ]
        return "\n\n".join(filter(None, parts))

    def markdown(self) -> str:
        """It has no picture of the ratios, so the verdicts come before the figures."""
        parts = [
            f"## {markdown_text(self.name)}",
            markdown_text(" ".join([*self.answer, *self.limits])),
            markdown_text(self.byline),
            markdown_list(self.problems),
            *(table.markdown() for table in self.verdicts + self.figures + self.details),
            f"### Warnings\n\n{markdown_list(self.warnings)}" if self.warnings else "",
        ]
        return "\n\n".join(filter(None, parts))
