"""What a reader must know before trusting the figures: failures, broken budgets and warnings."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from socklab.analysis.differences import version_of
from socklab.analysis.summary import Summary
from socklab.report.fields import headline_change
from socklab.report.table import Tone, markdown_text, outcome_cell
from socklab.report.wording import counted, tally
from socklab.results.findings import Finding, findings_of
from socklab.results.manifest import GateCheck
from socklab.results.trial import TrialRow
from socklab.store.gates import failed_checks
from socklab.store.stored import MEASURED

_MOST_NAMED = 4

#: The warnings that the machine made the trials scatter, in the words of the answer.
NOISE = {
    "other_load": "other programs used the same CPUs",
    "steal": "the hypervisor gave the CPUs to other guests",
    "drift": "the speed changed during a trial",
    "two_modes": "the round trips have two peaks",
}
#: These concern the CPU costs, the raw samples or the stages, on which no answer rests. Any other does bear.
_DETAILS = {
    *("cpu_shared_kernel", "cpu_spinning", "cpu_not_counted", "samples_capped", "sized_to_host"),
    *("loss_not_split", "stamps_missing", "scheduler_stamps", "clock_stepped", "hardware_stamps_unused"),
}


@dataclass(frozen=True)
class Notice:
    """A problem or a warning. `kind` is a word or two, such as "failed", and `where` names its trials."""

    kind: str
    where: str
    text: str
    tone: Tone
    code: str = ""
    bears: bool = True
    """Whether it bears on the answer. The short output leaves out the warnings that do not."""

    def __str__(self) -> str:
        return f"{self.kind}{f' ({self.where})' if self.where else ''}: {self.text}"


def markdown_list(notices: Iterable[Notice]) -> str:
    return "\n".join(
        f"- **{markdown_text(notice.kind)}**{markdown_text(str(notice).removeprefix(notice.kind))}"
        for notice in notices
    )


def count_trials(summary: Summary) -> str:
    """Such as "21 trials: 19 ok, 2 failed"."""
    counts: Counter[str] = Counter(row["status"] for row in summary.run.rows)
    total = counts.total()
    statuses = f"all {next(iter(counts))}" if len(counts) == 1 < total else tally(counts)
    return f"{counted(total, 'trial')}: {statuses}" if total else "no trials"


def status_notices(summary: Summary) -> list[Notice]:
    """The most serious come first."""
    checks = sorted(summary.budget_checks, key=lambda check: not check.broken)
    return [
        *(
            Notice("check failed", gate_name(check), _sentence(problem), "bad")
            for check in failed_checks(summary.run.manifest)
            for problem in check["problems"]
        ),
        *_unfinished(summary),
        *_statuses(summary, "failed"),
        *(Notice("budget broken", "", str(c), "bad") for c in checks if c.broken and not c.undecided),
        *(
            Notice("budget undecided", "", str(c), "bad" if c.broken else "warn")
            for c in checks
            if c.undecided
        ),
        *_statuses(summary, "degraded"),
        *_statuses(summary, "unsupported"),
    ]


def gate_name(check: GateCheck) -> str:
    return "require()" if check["gate"] == "require" else "its pytest test"


def warnings_of(summary: Summary) -> list[Notice]:
    """Each warning once, however many trials raised it, unless it is already given as a trial's reason."""
    groups: dict[tuple[str, str], list[tuple[TrialRow, Finding]]] = {}
    for row in summary.run.rows:
        for finding in findings_of(row):
            if not _explains(finding, row):
                groups.setdefault((finding.code, _without_numbers(finding.remedy)), []).append((row, finding))
    notices = []
    for (code, _), raised in groups.items():
        rows, findings = [row for row, _ in raised], [finding for _, finding in raised]
        text = _with_remedies(_causes([finding.cause for finding in findings]), [findings[0].remedy])
        bears = _noise_bears(summary, rows) if code in NOISE else code not in _DETAILS
        notices.append(Notice(f"warning {code}", _where(summary, rows), text, "warn", code, bears))
    return [*notices, *_imprecise(summary), *_mixed_versions(summary)]


def _noise_bears(summary: Summary, rows: list[TrialRow]) -> bool:
    """An interval allows for a few noisy trials, so they matter only where they leave a ratio undecided.

    Noise in most trials of a case can shift its figure without widening any interval.
    """
    for name, noisy in Counter(row["case"] for row in rows if row["status"] in MEASURED).items():
        if 2 * noisy > len(summary.by_name[name].measured):
            return True
    names = {row["case"] for row in rows}
    changes = [change for case in summary.cases if (change := headline_change(case))]
    undecided = [change for change in changes if change.verdict == "inconclusive"]
    return not changes or any(names & {change.case, change.against} for change in undecided)


def _imprecise(summary: Summary) -> Iterable[Notice]:
    precision = summary.run.manifest.get("precision")
    if precision and (lacking := precision.get("without_figures")):
        text = f"The requested precision was not reached: some trials of {'; '.join(lacking)} have no figure."
        yield Notice("warning precision", "", text, "warn")
    elif precision and not precision.get("reached"):
        text = f"After {precision.get('rounds')} rounds the intervals are still wider than requested."
        yield Notice("warning precision", "", f"{text} Raise time_budget or use idle hosts.", "warn")


def _mixed_versions(summary: Summary) -> Iterable[Notice]:
    manifest = summary.run.manifest
    if manifest.get("socklab") not in (None, versions := version_of(manifest)):
        text = f"The run was resumed, and has trials from socklab {versions}, which may measure differently."
        yield Notice("warning version", "", f"{text} Start a new run to be sure.", "warn")


def _unfinished(summary: Summary) -> Iterable[Notice]:
    state = summary.run.manifest["state"]
    if state != "finished":
        what = "was interrupted" if state == "interrupted" else "is still running or was killed"
        text = f"The run {what}. `socklab run --resume {summary.run.folder}` completes it."
        yield Notice("unfinished", "", text, "warn")
    if error := summary.run.manifest.get("error"):
        yield Notice("aborted", "", _sentence(str(error)), "bad")


def _statuses(summary: Summary, status: str) -> Iterable[Notice]:
    groups: dict[str, list[tuple[TrialRow, str, list[str]]]] = {}
    for row in summary.run.rows:
        if row["status"] == status:
            for reason, remedies in _reasons(row):
                groups.setdefault(_without_numbers(reason), []).append((row, reason, remedies))
    for found in groups.values():
        rows, reasons, advice = zip(*found, strict=True)
        text = _with_remedies(_example(list(reasons)), advice[0])
        yield Notice(status, _where(summary, list(rows)), text, outcome_cell(status).tone)


def _reasons(row: TrialRow) -> list[tuple[str, list[str]]]:
    """A degraded trial's causes are kept apart, so that one which other trials share is said once."""
    causes = [finding for finding in findings_of(row) if _explains(finding, row)]
    if row["status"] != "failed" and causes:
        return [(finding.cause, [finding.remedy]) for finding in causes]
    return [(row["reason"] or "no reason was stored", [finding.remedy for finding in causes])]


def _explains(finding: Finding, row: TrialRow) -> bool:
    return row["status"] != "ok" and finding.severity in (row["status"], "hint")


def _without_numbers(text: str) -> str:
    """Messages that differ only in their numbers are grouped as one."""
    return re.sub(r"(?<![\w.-])\d[\d.,]*( ?[nµum]?s\b)?", "#", text)


def _example(texts: list[str]) -> str:
    return texts[0] if len(set(texts)) == 1 else f"for example, {texts[0]}"


def _causes(texts: list[str]) -> str:
    """One example of each cause, such as one for the sender and one for the receiver."""
    kinds: dict[str, str] = {}
    for text in dict.fromkeys(texts):
        kinds.setdefault(_without_numbers(text), text)
    if len(kinds) == 1:
        return _example(texts)
    more = [f"and {len(kinds) - _MOST_NAMED:,} more"] if len(kinds) > _MOST_NAMED else []
    return "for example, " + "; ".join(
        [*(text.rstrip(".") for text in [*kinds.values()][:_MOST_NAMED]), *more]
    )


def _with_remedies(cause: str, remedies: list[str]) -> str:
    new = [_sentence(remedy) for remedy in dict.fromkeys(remedies) if remedy]
    return " ".join([_sentence(cause), *(["Remedy:", *new] if new else [])])


def _sentence(text: str) -> str:
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."


def _where(summary: Summary, rows: list[TrialRow]) -> str:
    trials = {row["trial"] for row in rows}
    concerned = {row["case"] for row in rows}
    names = [name for name in summary.by_name if name in concerned]
    total = sum(len(summary.by_name[name].rows) for name in names)
    if len(names) == len(summary.cases) > 1:
        return "every case" if len(trials) == total else f"{len(trials)} of all {total} trials"
    cases = f"{names[0]} and {len(names) - 1} more cases" if len(names) > _MOST_NAMED else "; ".join(names)
    return cases if len(trials) == total else f"{len(trials)} of {total} trials of {cases}"
