"""What a check is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from socklab.figures.recent_load import RecentLoad
from socklab.hosts import Host
from socklab.hosts.link import DirectionReport
from socklab.measurement.endpoints import Group
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.findings import Finding
from socklab.results.trial import Trial
from socklab.settings.link import LinkSettings


@dataclass(frozen=True)
class GroupTraffic:
    """One group of a trial, with its figures in `row`."""

    group: Group[Host]
    row: TrafficRow
    groups: Sequence[Group[Host]]
    """All those of the trial. The measured one comes first."""
    complete: bool
    """Whether every endpoint ran to its end. If not, results and figures may be missing."""
    findings: Sequence[Finding]
    """Those of the whole trial so far."""

    @property
    def is_measured(self) -> bool:
        return self.group is self.groups[0]

    @property
    def failures(self) -> list[Finding]:
        """The one that explains the others comes first."""
        return sorted(
            (each for each in self.findings if each.severity == "failed"), key=lambda it: not it.root
        )


class LinkRun(NamedTuple):
    settings: LinkSettings
    reports: Sequence[DirectionReport]


@dataclass(frozen=True)
class Result:
    """A trial with all its columns, before it has a status."""

    trial: Trial
    findings: Sequence[Finding]
    link: LinkRun | None = None
    recent: RecentLoad | None = None


def has_failed(findings: Iterable[Finding]) -> bool:
    return any(each.severity in ("failed", "unsupported") for each in findings)
