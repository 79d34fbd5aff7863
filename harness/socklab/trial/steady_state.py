"""Decides from the agents' reports when a warm-up is over."""

from collections.abc import Sequence

from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.warmup import LONGEST_NS, Report, Reports
from socklab.workloads import workload_of

_MOST_ROUND_TRIPS = 40
"""On a very long path, a warm-up may outlast `LONGEST_NS`: TCP needs round trips to settle, not seconds."""
_REPORT_LEAD_NS = 4_000_000
"""A report may come so much before the end of the warm-up, which leaves time for the answer."""


class WarmUp:
    def __init__(self, groups: Sequence[Group]) -> None:
        self._measured = groups[0]
        self._unsteady = list(groups)
        self.reports = Reports()

    def note(self, endpoint: Endpoint, report: Report) -> bool:
        """True once the measured traffic and its background have both been steady."""
        self.reports[endpoint].append(report)
        if endpoint.settings.has_requests:
            endpoint.settings.response_size = report["reply_bytes"]
        self._unsteady = [g for g in self._unsteady if endpoint not in g.endpoints or not self._steady(g)]
        return not self._unsteady

    def has_lasted(self) -> bool:
        """Whether the time in `warmup` is as good as up. Agents that may be sliced report before that."""
        elapsed_ns = self.reports.latest(self._measured, "elapsed_ns")
        return elapsed_ns + _REPORT_LEAD_NS >= self._measured.settings.warmup_ns

    def least_duration_ns(self) -> int:
        """How long the measured phase must last on this path, if the user left that open."""
        if not self._measured.settings.auto_duration:
            return 0
        return workload_of(self._measured).least_duration_ns(self._measured, self.reports)

    def _steady(self, group: Group) -> bool:
        reports = self.reports
        if not reports.cover(group):
            return False
        if not self._measured.settings.auto_warmup:  # agents report only once the user's time is up
            return True
        limit_ns = max(LONGEST_NS, _MOST_ROUND_TRIPS * reports.latest(group, "min_rtt_ns"))
        if group.settings.protocol:  # a server may still be loading its data
            limit_ns = max(limit_ns, group.settings.stall_timeout_ns)
        return reports.latest(group, "elapsed_ns") >= limit_ns or workload_of(group).is_steady(group, reports)
