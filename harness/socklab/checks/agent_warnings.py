"""What an agent itself has to say about its platform."""

from collections.abc import Iterator

from socklab.checks.subjects import GroupTraffic
from socklab.measurement.endpoints import results_of
from socklab.results.findings import Finding, warning


def check_traffic(traffic: GroupTraffic) -> Iterator[Finding]:
    for result in results_of(traffic.group.endpoints):
        for each in result.head["evidence"].get("warnings", []):
            yield warning(**each)
