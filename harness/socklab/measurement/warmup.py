"""What the workloads' rules for an automatic warm-up have in common."""

from collections import defaultdict
from typing import Literal, TypedDict

from socklab.measurement import spans
from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.findings import Finding, degraded

SHORT_PATH_NS = 2_000_000
"""Below this round trip, TCP has left slow start before it can matter."""
LONGEST_NS = 10_000_000_000
INITIAL_WINDOW_SEGMENTS = 10
SEGMENT_BYTES = 1400


class Report(TypedDict):
    """How far an endpoint has come in its warm-up."""

    elapsed_ns: int
    progress: int
    """The replies that it has had, or the bytes of a stream."""
    flows_answered: int
    reply_bytes: int
    """The largest reply of an HTTP or a Redis server."""
    min_rtt_ns: int
    srtt_ns: int
    retransmits: int


class Reports(defaultdict[Endpoint, list[Report]]):
    """Each endpoint's reports so far."""

    def __init__(self) -> None:
        super().__init__(list)

    def cover(self, group: Group) -> bool:
        """Whether each endpoint that reports has done so."""
        return all(self[endpoint] for endpoint in group.agents)

    def latest(self, group: Group, key: Literal["elapsed_ns", "min_rtt_ns", "srtt_ns", "retransmits"]) -> int:
        """The greatest value in the last reports of the group's endpoints."""
        return max(self[endpoint][-1][key] for endpoint in group.agents)


def warmup_too_short(source: Endpoint, sign: str) -> Finding:
    remedy = "Leave warmup unset, so that it lasts until the path is steady, or raise it."
    if source.settings.auto_warmup:
        remedy = "Set a longer warmup, or a longer duration if the rate never settles."
    warmed_ms = (spans.warmed_ns(source) or 0) / 1e6
    return degraded(
        "warmup_too_short", f"a warm-up of {warmed_ms:,.0f} ms was too short for this path: {sign}", remedy
    )
