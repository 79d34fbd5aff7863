"""The tables of a run with timestamps: where the time goes, where cases differ, and what makes the tail."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from socklab.analysis import stages
from socklab.analysis.stages import PARTS, SEND_LAG, TOTAL, UNSTAMPED, Breakdown, StageDifference
from socklab.analysis.studies import ratio
from socklab.analysis.summary import CaseSummary, Summary
from socklab.report.fields import CASE, case_table, computed, figure, words
from socklab.report.ratio_text import UNSURE, UNSURE_NOTE
from socklab.report.table import Cell, Column, Row, Rows, Table
from socklab.results.metrics import STAGE_PARTS, STAGES
from socklab.results.units import digits

Split = Mapping[CaseSummary, Breakdown]

_MEDIAN = "Each stage is averaged over the round trips between p45 and p55, so that the stages add up."
_UNSTAMPED = "Time is unassigned if a timestamp is missing, so that its stage is not known."
_LOCAL_TCP = (
    "Over loopback and veth, Linux takes the receive timestamp later in the stack for TCP than for UDP. "
    "That moves some of TCP's time from rx to wire, so compare their sum."
)


def tables(summary: Summary) -> Iterable[Table | None]:
    cases = [case for case in summary.cases if case.measured and case.setting("timestamps")]
    if not cases:
        return
    split = {case: found for case in cases if (found := case.stages)}
    yield _medians(split)
    yield _percentiles(summary, [case for case in cases if case not in split])
    yield _differences(split)
    yield _tails(split)
    yield _details(summary, cases)


def part_name(part: str) -> str:
    """What tables and plots call a part of the round trip."""
    return "unassigned" if part == UNSTAMPED else part.replace("_", " ")


def _medians(split: Split) -> Table | None:
    if not split:
        return None
    figures = {case.name: stages.means(found.median) for case, found in split.items()}
    parts = _shown(figures.values())
    rows: Rows = [[name, *(_time(own[part]) for part in parts)] for name, own in figures.items()]
    return _table("The median round trip, stage by stage", parts, rows, [_MEDIAN])


def _percentiles(summary: Summary, cases: Sequence[CaseSummary]) -> Table | None:
    """For cases whose raw samples are gone. Their histograms remain."""
    note = "The raw samples were deleted, so these are the medians of each stage, which need not add up."
    fields = [figure(f"stage_{s}_p50", _heading(s), like="rtt_p50", note=note) for s in STAGES]
    return case_table("The p50 of each stage", fields, summary, cases, main=False)


def _differences(split: Split) -> Table | None:
    pairs = {case: case.baseline for case in split if case.baseline in split and case.baseline is not case}
    found = {
        case.name: gap
        for case, base in pairs.items()
        if base and (gap := stages.difference(split[case].median, split[base].median))
    }
    if not found:
        return None
    bases = {base.name for base in pairs.values() if base}
    against = bases.pop() if len(bases) == 1 else "its baseline"
    unlike = (case for case, base in pairs.items() if base and base.setting("path") != case.setting("path"))
    local = [case.name for case in unlike if case.setting("shared_kernel")]
    table = _by_stage(f"What each stage adds to the median round trip, against {against}", found, True, local)
    if local:
        table.notes.append(_LOCAL_TCP)
    return table


def _tails(split: Split) -> Table | None:
    found = {case.name: excess for case, own in split.items() if (excess := own.tail_excess())}
    title = "What each stage adds to the slowest 1% of round trips, against the median"
    return _by_stage(title, found, False) if found else None


def _by_stage(
    title: str, found: Mapping[str, StageDifference], intervals: bool, local: Collection[str] = ()
) -> Table:
    """A table of differences by stage. Shares are left out where the total difference may be noise."""
    parts = _shown([gap.means_ns for gap in found.values()])
    rows: Rows = []
    largest: dict[str, list[str]] = {}
    doubted = False
    for name, gap in found.items():
        doubts = [intervals and bool(gap.means_ns[part]) and gap.in_doubt(part) for part in parts]
        texts = [_time(gap.means_ns[part], "+") for part in parts]
        cells = [Cell(t + UNSURE, "quiet") if doubt else t for t, doubt in zip(texts, doubts, strict=True)]
        rows.append([name, *cells])
        if intervals and gap.margins_ns:
            rows.append(_beneath("95% interval", [f"±{_time(gap.margins_ns[p])}" for p in parts]))
        if gap.means_ns[TOTAL] and not doubts[-1]:
            largest.setdefault(_largest(gap, name in local), []).append(name)
            rows.append(_beneath("share", [f"{round(100 * (gap.share(part) or 0))}%" for part in parts]))
        doubted |= any(doubts)
    named = "; ".join(f"{part} for {' and '.join(names)}" for part, names in largest.items())
    noun = "difference" if intervals else "tail"
    notes = [f"The largest part of the {noun} is {named}."] * bool(largest) + [UNSURE_NOTE] * doubted
    return _table(title, parts, rows, notes)


def _largest(gap: StageDifference, local: bool) -> str:
    """Between two protocols in one kernel, only the sum of rx and wire can be compared."""
    if not local:
        return part_name(gap.largest)
    shares = {name: sum(gap.share(part) or 0 for part in own) for name, own in stages.LOCAL_GROUPS.items()}
    name = max(shares, key=shares.__getitem__)
    return f"in {name}" + " (rx and wire together)" * ("wire" in stages.LOCAL_GROUPS[name])


def _details(summary: Summary, cases: Sequence[CaseSummary]) -> Table | None:
    def complete(case: CaseSummary) -> float | None:
        full, lacking = (case.figure(column) or 0 for column in ("stamped", "unstamped"))
        return ratio(full, full + lacking)

    def sources(case: CaseSummary) -> str:
        return ", ".join(sorted({source for row in case.measured if (source := row.get("stamp_source"))}))

    queue = "Queue time is the part of tx that a packet spends in the packet scheduler."
    notes = dict.fromkeys(STAGE_PARTS, queue) | {"link": "Link time is the part of wire between the NICs."}
    fields = [
        *(figure(f"stage_{p}_p50", f"{p.replace('_', ' ')}\np50", note=note) for p, note in notes.items()),
        *(figure(f"one_way_{p}", f"one way\n{p}", like="one_way_p50") for p in ("p50", "p99")),
        computed("with all\ntimestamps", complete, "ratio"),
        words("timestamp\nsource", sources),
    ]
    title = "Queue time, the request's one-way delay, and timestamp coverage"
    return case_table(title, fields, summary, cases, main=False)


def _shown(figures: Collection[Mapping[str, float]]) -> list[str]:
    return [p for p in (*PARTS, TOTAL) if p not in (SEND_LAG, UNSTAMPED) or any(f[p] for f in figures)]


def _table(title: str, parts: Sequence[str], rows: Rows, notes: list[str]) -> Table:
    columns = [CASE, *(Column(_heading(part)) for part in parts)]
    return Table(f"{title} (µs)", columns, rows, notes + [_UNSTAMPED] * (UNSTAMPED in parts))


def _beneath(name: str, texts: Sequence[str]) -> Row:
    return [Cell(text, "quiet") for text in (f"- {name}", *texts)]


def _heading(part: str) -> str:
    return part_name(part).replace(" ", "\n")


def _time(value_ns: float, sign: str = "") -> str:
    """In microseconds, down to the 10 ns that it takes to read a clock."""
    value = round(value_ns / 1000, 2)
    text = f"{abs(value):.2f}" if abs(value) < 1 else digits(abs(value))
    return f"{'-' if value < 0 else sign if value else ''}{text}"
