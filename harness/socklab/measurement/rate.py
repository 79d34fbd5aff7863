"""Whether the senders reached the rate that they were given."""

from socklab.measurement.endpoints import Group, threads_of
from socklab.measurement.tolerances import NOTICEABLE
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding, degraded

LAST_MOMENT_NS = 5_000_000
"""A message that fell due this close to the end may go unsent without the rate counting as missed."""


def senders_fell_behind(group: Group, row: TrafficRow) -> bool:
    settings = group.settings
    if not settings.rate or not row["received"]:
        return False
    if not settings.count:
        return max(thread["output"]["backlog_ns"] for thread in threads_of(group.senders)) > LAST_MOMENT_NS
    if settings.arrivals != "uniform":
        return (row["send_lag_p50_ns"] or 0) > LAST_MOMENT_NS
    asked = settings.rate * len(group.senders)
    planned_ns = row["scheduled"] / asked * 1e9
    least = asked * planned_ns / (planned_ns + max(LAST_MOMENT_NS, NOTICEABLE * planned_ns))
    return (row["offered_per_s"] or 0) < least


def rate_missed(group: Group, row: TrafficRow, achieved: float | None) -> Finding:
    asked = (group.settings.rate or 0) * len(group.senders)
    return degraded(
        "rate_missed",
        f"the rate was not reached: {achieved or 0:,.0f}/s of {asked:,.0f}/s, with {row['unsent']:,} unsent",
        'Lower the rate, or give the roles more threads or wait = "spin".',
    )
