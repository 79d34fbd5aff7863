"""Builds the result of a trial with steps from those of its edges, each of which was built like a trial."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from socklab import checks
from socklab.builder import ResultBuilder, figures_in
from socklab.figures import samples, totals
from socklab.figures.shared_cpus import lost_by_kernel
from socklab.hosts import Host
from socklab.measurement.endpoints import Group
from socklab.measurement.traffic import fairness, quotient
from socklab.measurement.traffic_row import typed
from socklab.results.edges import OF_A_WHOLE_GROUP, edge_row
from socklab.results.findings import Finding, failed
from socklab.results.trial import Columns, Row, Trial
from socklab.settings import Settings
from socklab.store.stored import MEASURED
from socklab.workloads import workload_of
from socklab.workloads.round_trips import samples_capped

_OF_ONE_EDGE = ("evidence", "own_counters", "shared_counters", "index")
"""Columns of a role that cannot be added up."""


class EdgeResult(NamedTuple):
    sender: Host
    receiver: Host
    groups: list[Group[Host]]
    trial: Trial

    @property
    def is_measured(self) -> bool:
        return self.trial.row["status"] in MEASURED


class StepBuilder:
    """It keeps only sums of each step, so that the agents' results can be freed."""

    def __init__(
        self, senders: Sequence[Host], receivers: Sequence[Host], settings: Settings, columns: Row
    ) -> None:
        """`columns` are those of the case."""
        self._columns = columns
        self._senders, self._receivers, self._settings = list(senders), list(receivers), settings
        self._whole = totals.Totals(by_count=bool(settings.count))
        self._roles: dict[tuple[str, str], totals.Totals] = {}
        self._edges: list[Row] = []
        self._samples: list[Columns] = []
        self._series: Columns = {}
        self._steps = self._elapsed_ns = 0
        self._statuses: Counter[str] = Counter()
        self._first: dict[tuple[str, str], Finding] = {}
        self._alike: Counter[tuple[str, str]] = Counter()
        """For each severity and code, the first finding and the number of edges that had one."""
        self._of_steps: dict[str, Finding] = {}
        self._lost: dict[str, Counter[str]] = defaultdict(Counter)

    def add_step(self, edges: Sequence[EdgeResult]) -> None:
        measured = [edge for edge in edges if edge.is_measured]
        groups = [edge.groups[0] for edge in measured]
        crowded = Counter(edge.receiver for edge in edges)
        for edge in edges:
            self._add_edge(edge, with_series=crowded[edge.receiver] > 1 and len(crowded) == 1)
        own = totals.of_hosts([row for edge in measured for row in edge.trial.roles])
        if len(measured) > 1:
            own["fairness"] = fairness([edge.trial.row["messages_per_s"] or 0 for edge in measured])
            hosts = {endpoint.host for group in groups for endpoint in group.endpoints}
            own["shared_kernel"] = len({host.kernel_id for host in hosts}) < len(hosts)
        self._whole.add_step(
            [self._figures(edge.trial) for edge in measured],
            [self._figures(edge.trial).row for edge in edges if not edge.is_measured],
            own,
        )
        self._add_roles(measured)
        for finding in checks.of_step([edge.groups for edge in measured]):
            self._of_steps.setdefault(finding.code, finding)
        self._series = {} if self._steps or not groups else _series(measured)
        self._elapsed_ns += max((edge.trial.row["elapsed_ns"] or 0 for edge in measured), default=0)
        self._steps += 1

    def add_to(self, result: ResultBuilder) -> None:
        row = self._whole.row()
        for role, hosts in (("sender", self._senders), ("receiver", self._receivers)):
            row[f"{role}_host"] = ",".join(host.name for host in hosts)
        roles = []
        for key in sorted(self._roles, key=lambda key: (key[0] != "sender", key[0], self._place(*key))):
            own: Row = self._roles[key].row() | {"index": self._place(*key)}
            roles.append(own | _cpus_lost(self._lost[own["kernel_id"]]))
        blocks = self._samples
        names = [name for name in (blocks[0] if blocks else ()) if all(name in each for each in blocks)]
        kept = {name: np.concatenate([each[name] for each in blocks]) for name in names}
        result.add_figures(
            Trial(row, roles, [], self._whole.histograms, kept, self._series, edges=self._edges)
        )
        result.add(*self._findings(), *self._of_steps.values())
        if self._settings.max_samples and (row.get("samples_kept") or 0) < (row.get("samples_total") or 0):
            result.add(samples_capped(self._settings.max_samples, timestamps=self._settings.timestamps))

    def _figures(self, trial: Trial) -> Trial:
        return Trial(figures_in(trial, self._columns), histograms=trial.histograms)

    def _place(self, role: str, name: str) -> int:
        names = [host.name for host in (self._senders if role.endswith("sender") else self._receivers)]
        return names.index(name) if name in names else 0

    def _add_edge(self, edge: EdgeResult, *, with_series: bool) -> None:
        trial, names = edge.trial, (edge.sender.name, edge.receiver.name)
        outcome = {"step": self._steps, "status": trial.row["status"], "reason": trial.row["reason"]}
        first, *further = trial.edges or [edge_row("main", *names, {})]
        first = first | {name: trial.row[name] for name in OF_A_WHOLE_GROUP if name in trial.row}
        if with_series and trial.series:
            group = edge.groups[0]
            first |= workload_of(group).shared_series(group) or samples.edge_series(trial.series)
        self._edges += [each | outcome for each in (first, *further)]
        self._statuses[trial.row["status"]] += 1
        found = {(each["severity"], each["code"]): each for each in reversed(trial.row["findings"])}
        for key, stored in reversed(found.items()):
            if key[0] != "hint" and key[1] != "samples_capped":
                self._first.setdefault(key, _on_edge(Finding(**stored), *names))
                self._alike[key] += 1
        if edge.is_measured and trial.samples:
            count = len(trial.samples["time_ns"])
            places = {"sender": self._senders.index(edge.sender), "step": self._steps}
            places["receiver"] = self._receivers.index(edge.receiver)
            marks = {name: np.full(count, place) for name, place in places.items()}
            times_ns = np.add(trial.samples["time_ns"], self._elapsed_ns)
            self._samples.append(trial.samples | marks | {"time_ns": times_ns})

    def _add_roles(self, measured: Sequence[EdgeResult]) -> None:
        played: dict[tuple[str, str], list[Trial]] = defaultdict(list)
        for edge in measured:
            for row in edge.trial.roles:
                own = {name: value for name, value in row.items() if name not in _OF_ONE_EDGE}
                delays = edge.trial.histograms if row["role"] in ("sender", "receiver") else {}
                played[row["role"], row["host"]].append(Trial(own, histograms=delays))
        for key, rows in played.items():
            if key not in self._roles:
                self._roles[key] = totals.Totals(by_count=bool(self._settings.count))
            self._roles[key].add_step(rows, [], {})
        endpoints = [each for edge in measured for group in edge.groups for each in group.endpoints]
        cpu_ns = Counter[str]()
        for row in (row for edge in measured for row in edge.trial.roles):
            cpu_ns[row["kernel_id"]] += row.get("cpu_ns") or 0
        for kernel, lost in lost_by_kernel(endpoints, cpu_ns).items():
            self._lost[kernel].update(lost)

    def _findings(self) -> Iterator[Finding]:
        """A case is unsupported only if all of its edges are. Otherwise those edges have failed."""
        edges, unsupported = self._statuses.total(), self._statuses["unsupported"]
        if (missing := self._statuses["failed"] + unsupported) and unsupported < edges:
            yield failed("edges_failed", f"{missing:,} of {edges:,} edges failed", root=True)
        for key, first in self._first.items():
            others = self._alike[key] - 1 if first.severity != "warning" else 0
            more = f" (and {others:,} more edge{'s' * (others > 1)})" if others else ""
            fails = first.severity == "unsupported" and unsupported < edges
            yield replace(first, cause=first.cause + more, severity="failed" if fails else first.severity)


def _on_edge(finding: Finding, sender: str, receiver: str) -> Finding:
    """A warning holds for the case, and an absent host for all of its edges."""
    if finding.severity == "warning" or finding.code == "host_absent":
        return finding
    return replace(finding, cause=f"{sender} to {receiver}: {finding.cause}")


def _series(edges: Sequence[EdgeResult]) -> Columns:
    """Of all the edges of a trial's only step."""
    groups = [edge.groups[0] for edge in edges]
    joined = Group([each for g in groups for each in g.senders], [g.receivers[0] for g in groups], None)
    if all(shared := [workload_of(group).shared_series(group) for group in groups]):
        return samples.total_series(joined, shared)
    spans_ns = (workload_of(joined).observed_ns(each.groups[0], typed(each.trial.row)) for each in edges)
    return samples.time_series(joined, max(spans_ns))


def _cpus_lost(lost: Counter[str]) -> Row:
    """In the place of what each edge made of the other edges' CPU time."""
    row: Row = dict.fromkeys(("cpus_watched_ns", "cpus_other_ns", "cpus_steal_ns")) | dict(lost)
    for kind in ("other", "steal"):
        share = quotient(row[f"cpus_{kind}_ns"], row["cpus_watched_ns"])
        row[f"cpus_{kind}_percent"] = None if share is None else 100 * min(max(share, 0), 1)
    return row
