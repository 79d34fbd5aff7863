"""Whether a private link kept its own time. It is a process that shares the machine's CPUs."""

from collections.abc import Iterator, Sequence

from socklab.checks.subjects import Result
from socklab.hosts.link import DirectionReport, behind_ns, tolerance_ns
from socklab.measurement.tolerances import MATERIAL, MOST, NOTICEABLE
from socklab.results.findings import Finding, degraded, warning
from socklab.results.trial import Row
from socklab.settings.quantities import format_time

_MOST_BEHIND = 2 * MATERIAL
"""Of the time. A link makes good most of what it fell behind, so the rate loses less than this."""
_MOST_LATE = 1 - MOST**0.5
"""With more, most round trips would have a late packet in one direction or the other."""
_REMEDY = "Lower link.rate or the load, or leave the link a CPU that nothing else uses."


def check_result(result: Result) -> Iterator[Finding]:
    if result.link is None:
        return
    (link, reports), row = result.link, result.trial.row
    behind = max(report["behind_ns"] / max(report["active_ns"], 1) for report in reports)
    late, tolerance = _late_share(reports, row), format_time(tolerance_ns(link))
    if overflowed := sum(report["overflowed"] for report in reports):
        yield _behind(f"it lost {overflowed:,} packets that it had no room for")
    elif behind > _MOST_BEHIND:
        yield _behind(
            f"for {behind:.0%} of the time, packets were more than {format_time(behind_ns(link))} late"
        )
    elif late > _MOST_LATE and _lengthens_the_median(reports, row):
        yield _behind(f"{late:.0%} of the packets were more than {tolerance} late")
    elif late > NOTICEABLE:
        yield warning(
            "link_late",
            f"{late:.1%} of the packets left the private link more than {tolerance} late, "
            "which lengthens the tail of the delay",
            _REMEDY,
        )


def _behind(sign: str) -> Finding:
    return degraded("link_behind", f"the private link itself fell behind: {sign}", _REMEDY)


def _late_share(reports: Sequence[DirectionReport], row: Row) -> float:
    """It is 0 for a trial that reports no delay, since a little lateness changes no rate."""
    if not (row.get("rtt_p50_ns") or row.get("one_way_p50_ns")):
        return 0
    return sum(report["late"] for report in reports) / max(sum(report["delivered"] for report in reports), 1)


def _lengthens_the_median(reports: Sequence[DirectionReport], row: Row) -> bool:
    added_ns = sum(report["late_sum_ns"] / max(report["delivered"], 1) for report in reports)
    return bool(added_ns > MATERIAL * (row.get("rtt_p50_ns") or row["one_way_p50_ns"]))
