"""Whether the timestamps are enough to tell the stages of the round trips."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.measurement.endpoints import Group, threads_of
from socklab.measurement.tolerances import MOST, NOTICEABLE
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding, degraded, warning
from socklab.workloads import workload_of


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    group, row = traffic.group, traffic.row
    if (share := row.get("stamped_share")) is None:
        return
    if share < MOST:  # the stages no longer describe the trial
        yield degraded("stamps_missing", *_missing(group, row))
    elif share < 1 - NOTICEABLE:
        yield warning("stamps_missing", *_missing(group, row))
    for endpoint in group.endpoints:
        if count := endpoint.counted("stamps_from_scheduler"):
            yield warning(
                code="scheduler_stamps",
                cause=f"{endpoint}: the driver gave no transmit timestamp for {count:,} messages, so "
                f"{endpoint.role}_tx ends where they enter the packet scheduler, and their time "
                "there is in wire",
                remedy="To see the queue, use a driver for which `ethtool -T DEVICE` lists "
                "software-transmit.",
            )
        if endpoint.counted("clock_steps"):
            yield warning(
                code="clock_stepped",
                cause=f"{endpoint}: the system clock was stepped, and the timestamps around the step "
                "were dropped",
                remedy="No figure is affected. Let NTP slew the clock to keep every timestamp.",
            )
    threads = threads_of(group.endpoints)
    if "hardware" not in row["stamp_source"] and any(t["features"].get("hardware_stamps") for t in threads):
        yield warning(
            code="hardware_stamps_unused",
            cause="a NIC has hardware timestamps on, but no round trip got them from both ends",
            remedy="Switch them on for all packets on both hosts: hwstamp_ctl -i DEVICE -t 1 -r 1.",
        )


def _missing(group: Group, row: TrafficRow) -> tuple[str, str]:
    """What is missing where, and the remedy for the likeliest cause."""
    gaps = {
        (endpoint, way): endpoint.counted(f"stamps_missing_{way}")
        for endpoint in group.endpoints
        for way in ("tx", "rx")
    }
    (endpoint, way), most = max(gaps.items(), key=lambda gap: gap[1])
    cause = f"{row['unstamped']:,} of {row['stamped'] + row['unstamped']:,} round trips lack a stamp"
    if not most:
        return (
            f"{cause}: their requests arrived twice, or the two ends' timestamps contradict each other",
            "Look for what duplicates packets, and for a driver that timestamps after it has transmitted.",
        )
    cause += f", most often the {'transmit' if way == 'tx' else 'receive'} timestamp of the {endpoint}"
    if way == "tx" and row.get(f"stage_{endpoint.role}_tx_min_ns", 0) is None:
        return cause, "Its kernel gave no transmit timestamps: run the agent outside any sandbox."
    if group.settings.transport == "tcp" and workload_of(group).open_loop:
        return (
            cause,
            "TCP has one timestamp for messages that travel or wait together, which are often the slow ones. "
            "Lower the rate, or use udp.",
        )
    return cause, "Raise recv_buffer, which also holds the transmit timestamps until they are read."
