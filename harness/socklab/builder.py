"""Builds the result of one trial from what everyone hands in. Only here is a trial's status worked out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from socklab import checks
from socklab.checks.subjects import LinkRun, Result, has_failed
from socklab.figures import link, profile, rows
from socklab.figures.recent_load import RecentLoad
from socklab.figures.time_axis import TimeAxis, stacked
from socklab.hosts import Host
from socklab.hosts.link import DirectionReport
from socklab.measurement.endpoints import Group
from socklab.measurement.traffic_row import typed
from socklab.results.findings import STORED_FIELDS, Finding
from socklab.results.histogram import Integers
from socklab.results.trial import Columns, Row, Status, Trial
from socklab.settings.flows import LINK_LABEL
from socklab.settings.link import LinkSettings
from socklab.workloads import workload_of

_WORST_FIRST: tuple[Status, ...] = ("unsupported", "failed", "degraded")
"""What cannot run explains any failure that follows from it."""
_OUTCOME = ("status", "reason", "warnings", "findings")
_MOST_CAUSES = 3
"""In `reason`. The column `findings` has them all."""


class ResultBuilder:
    """Whoever knows something about the trial adds it. `build` comes last, and nothing edits its result."""

    def __init__(self, columns: Row) -> None:
        self._case_columns = columns
        self._further_columns: Row = {}
        self._figures = Trial({})
        self._findings: list[Finding] = []
        self._link: LinkRun | None = None
        self._axis: TimeAxis | None = None

    def add(self, *findings: Finding) -> None:
        self._findings += findings

    def add_traffic(self, groups: Sequence[Group[Host]]) -> None:
        """Takes the figures of the measured group and of any background load, and checks them.

        Add whatever broke the trial off first. This asks the hosts for their routes, so they must still be as
        they were in the trial. A failed trial keeps whatever was counted.
        """
        measured, complete = groups[0], not has_failed(self._findings)
        figures = [rows.figures_of(group) for group in groups]
        rows.add_samples(measured, figures[0])
        if not any(each.severity == "unsupported" for each in self._findings):
            self._findings += checks.of_traffic(groups, [each.row for each in figures], self._findings)
        row = figures[0].row
        row |= workload_of(measured).diagnosis(measured, typed(row), self._findings if complete else None)
        self._figures = rows.with_background(*figures)
        self.add_profile(measured)

    def add_profile(self, group: Group[Host]) -> None:
        """Call it once the figures are in. A failed trial needs none."""
        if not has_failed(self._findings):
            self._findings += profile.add_profile(group, self._figures)

    def add_figures(self, figures: Trial, axis: TimeAxis | None = None) -> None:
        """In the place of `add_traffic`, takes what another tool counted, or the sum of several groups."""
        self._figures, self._axis = figures, axis

    @property
    def time_axis_ns(self) -> Integers | None:
        """With flows, the edges of the series' intervals on the controller's monotonic clock."""
        return self._axis.edges_ns + self._axis.zero.controller_ns if self._axis else None

    def add_series(self, label: str, columns: Columns) -> None:
        """Takes a value for each interval of `time_axis_ns`."""
        assert self._axis
        self._figures.series = stacked(self._figures.series, self._axis.rows(label, columns))

    def add_columns(self, columns: Row) -> None:
        self._further_columns |= columns

    def add_role_columns(self, role: str, host: str, columns: Row) -> None:
        """Call it once the figures are in. Its `commands` ran before those that the role has already."""
        for row in self._figures.roles:
            if (row["role"], row["host"]) == (role, host):
                commands = [*(columns.get("commands") or ()), *(row.get("commands") or ())]
                row |= columns | {"commands": commands or None}

    def add_link(self, settings: LinkSettings, reports: Sequence[DirectionReport]) -> None:
        """Takes what a private link reported as it ended."""
        self._link = LinkRun(settings, reports)
        self.add_columns(link.link_columns(reports, self._case_columns))
        if (bounds_ns := self.time_axis_ns) is not None:
            self.add_series(LINK_LABEL, link.queue_series(reports[0], bounds_ns))
            if any(edge["direction"] != "forward" for edge in self._figures.edges):
                self.add_series(f"{LINK_LABEL}.reverse", link.queue_series(reports[1], bounds_ns))

    def build(self, recent: RecentLoad | None = None) -> Trial:
        """The machine's noise is judged only with `recent`, which a run keeps from trial to trial."""
        figures = self._figures.row | self._further_columns
        whole = replace(self._figures, row=self._case_columns | figures)
        findings = [*self._findings, *checks.of_result(Result(whole, self._findings, self._link, recent))]
        return replace(whole, row=self._case_columns | outcome_of(findings) | figures)


def figures_in(built: Trial, columns: Row) -> Row:
    """What was measured, for a trial that is a part of another. `columns` are those that its builder got."""
    return {
        name: value
        for name, value in built.row.items()
        if name not in _OUTCOME and (name not in columns or columns[name] != value)
    }


def outcome_of(findings: Iterable[Finding]) -> Row:
    """The worst severity is the status. Lesser findings that would have set a status are left out."""
    found = sorted(dict.fromkeys(findings), key=lambda each: not each.root)
    status = next((worst for worst in _WORST_FIRST if any(each.severity == worst for each in found)), "ok")
    deciding = [each for each in found if each.severity == status]
    hints = [each for each in found if each.severity == "hint" and status == "failed"]
    if status == "unsupported":
        deciding = deciding[:1]
        reason = f"{deciding[0].cause}. Remedy: {deciding[0].remedy}"
    else:
        reason = "; ".join(dict.fromkeys(each.cause for each in (*deciding[:_MOST_CAUSES], *hints)))
    kept = [*deciding, *hints, *(each for each in found if each.severity == "warning")]
    return {
        "status": status,
        "reason": reason or None,
        "warnings": [{"code": it.code, "cause": it.cause, "remedy": it.remedy} for it in kept if it.remedy],
        "findings": [{name: getattr(each, name) for name in STORED_FIELDS} for each in kept],
    }
