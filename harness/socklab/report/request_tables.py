"""The table of a run whose cases send a mix of requests."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from socklab.analysis.summary import CaseSummary, Summary
from socklab.report.fields import heading_of
from socklab.report.table import Column, Rows, Table, text_columns
from socklab.results.metrics import METRICS
from socklab.results.requests import delay_of
from socklab.results.trial import Row
from socklab.results.units import show
from socklab.store import schema

_COUNTS = ("received", "errors", "misses")
_PERCENTILES = {"rtt_p50": 50, "rtt_p99": 99}


def tables(summary: Summary, cases: Sequence[CaseSummary] | None = None) -> Iterable[Table]:
    """Of these cases, or of all."""
    mixed = [case for case in (summary.cases if cases is None else cases) if case.setting("server_requests")]
    by_trial: dict[int, list[Row]] = defaultdict(list)
    for row in schema.to_rows(summary.run.table("requests")) if mixed else ():
        by_trial[row["trial"]].append(row)
    rows: Rows = []
    for case in mixed:
        stored = [row for trial in case.measured for row in by_trial[trial["trial"]]]
        for name in dict.fromkeys(row["name"] for row in stored):
            rows.append([case.name, name, *_figures(case, [row for row in stored if row["name"] == name])])
    if rows:
        headings = [Column(heading_of(METRICS[name])) for name in ("messages_per_s", *_PERCENTILES, *_COUNTS)]
        title = "Each request, with the counts of all trials"
        yield Table(title, [*text_columns("case", "request"), *headings], rows, keys=2)


def _figures(case: CaseSummary, stored: Sequence[Row]) -> list[str]:
    histogram = case.histogram(delay_of(stored[0]["name"]))
    rate, received = case.figure("messages_per_s"), case.histogram().count
    return [
        show(rate * histogram.count / received if rate and received else None, "per_s"),
        *(show(histogram.percentile_ns(percent), "ns") for percent in _PERCENTILES.values()),
        *(show(sum(row[count] for row in stored), "count") for count in _COUNTS),
    ]
