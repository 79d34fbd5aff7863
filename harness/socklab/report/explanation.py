"""An explanation as text: how each case came out, what was observed, and what was set differently."""

from collections.abc import Iterator, Sequence

from socklab.analysis.compare.changes import Change
from socklab.analysis.differences import Difference
from socklab.analysis.explain.explanations import CaseExplanation
from socklab.analysis.explain.tails import Tail
from socklab.report.ratio_text import change_text
from socklab.report.table import terminal_width, wrap
from socklab.results.units import show
from socklab.scenario.stored_keys import setting_unit

ONE_CASE = "This run has no case beside its baseline, so there is nothing to explain. Give a newer run too."
NO_SHARED_CASE = "The two runs have no case in common, so there is nothing to explain."
_MOST_LISTED = 4


def explanation_text(
    cases: Sequence[CaseExplanation], hosts: Sequence[Difference] | None, tails: Sequence[Tail]
) -> str:
    """`hosts` is what differs between two runs as a whole, and None within one run."""
    parts = ["\n".join(_case_lines(case, between=hosts is not None)) for case in cases]
    if not cases and hosts is not None:
        parts.append(NO_SHARED_CASE)
    for tail in tails:
        heading = _lines("", f"The longest delays of {tail.case}:")
        parts.append("\n".join([heading, *(_lines("    - ", text) for text in _first(tail.sentences))]))
    parts = parts or [ONE_CASE]
    if hosts:
        parts.append(
            "\n".join(["The runs also differ in:", *(_lines("    - ", str(each)) for each in hosts)])
        )
    return "\n\n".join(parts)


def _case_lines(case: CaseExplanation, *, between: bool) -> Iterator[str]:
    against = case.against if not between or case.against != case.case else ""
    against = " in ".join(filter(None, [against, "the older run" if between else ""]))
    yield _lines("", f"{case.case}, against {against}: {_outcome(case.changes)}")
    if case.functions.changes:
        yield "  Functions, largest difference first:"
    texts = [each.text for each in case.functions.changes]
    yield from (_lines(f"    {place}. ", text) for place, text in enumerate(_first(texts), 1))
    if case.causes:
        yield "  Observed, most telling first:"
    yield from (_lines(f"    {place}. ", cause.text) for place, cause in enumerate(case.causes, 1))
    yield from (_lines("  ", note) for note in [*case.notes, *case.functions.notes])
    if case.settings:
        yield "  Set differently:"
    for each in case.settings:
        key = case.keys.get(each.name, each.name)
        unit = "ns" if each.name == f"{key.replace('.', '_')}_ns" else setting_unit(each.name)
        yield _lines("    - ", f"{key} is {_value(each.new, unit)}, against {_value(each.old, unit)}")
    if not case.settings:
        yield _lines("  ", "The two have the same settings.")


def _first(texts: Sequence[str]) -> Sequence[str]:
    if (more := len(texts) - _MOST_LISTED) < 2:
        return texts
    return [*texts[:_MOST_LISTED], f"The JSON has {more} more."]


def _outcome(changes: Sequence[Change]) -> str:
    if moved := [change for change in changes if change.verdict in ("better", "worse")]:
        said = (f"{each.definition.title} is {change_text(each)}" for each in moved)
        return f"{', '.join(said)}."
    if all(change.verdict == "same" for change in changes):
        return "the figures are the same."
    return "no figure is known to differ."


def _value(value: object, unit: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and unit != "number":
        return show(value, unit, trim=True)
    return "not set" if value is None else str(value)


def _lines(opening: str, text: str) -> str:
    """The text after its `opening`, with further lines indented as far."""
    lines = wrap(text, terminal_width() - len(opening))
    return opening + f"\n{' ' * len(opening)}".join(lines)
