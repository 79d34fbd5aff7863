"""Whether the messages arrived, and the checks that each workload has of its own."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.measurement.endpoints import Group
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding, failed
from socklab.workloads import workload_of


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    group, row, workload = traffic.group, traffic.row, workload_of(traffic.group)
    if traffic.complete:
        yield from _missing_messages(group, row)
        yield from workload.check(group, row)
    if traffic.is_measured:
        yield from workload.find_warnings(group, row)


def _missing_messages(group: Group, row: TrafficRow) -> Iterator[Finding]:
    workload = workload_of(group)
    for receiver in group.receivers:
        flows = workload.deliveries(group, receiver)
        silent = not row["bytes_received"] or any(not sum(peer["bytes"] for peer in each) for each in flows)
        if silent and not row.get("errors"):
            cause = workload.why_nothing_arrived(group, row) or _why_nothing_arrived(row)
            yield failed(
                "nothing_delivered",
                f"{receiver}: none of {row['sent']} measured messages was delivered; {cause}",
            )
            return
    yield from workload.find_losses(group, row)


def _why_nothing_arrived(row: TrafficRow) -> str:
    if not row["sent"]:
        remedy = "raise duration, or lower rate" if row.get("unsent") else "raise duration or rate"
        return f"none was sent before the time was up: {remedy}"
    if row["late"]:
        return "the replies came too late: raise timeout"
    return "check the data address, the route and any firewall"
