"""The edges of a case, each with its own row of every trial."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
import numpy.typing as npt

from socklab.analysis.case_figures import case_value
from socklab.analysis.cases import measured
from socklab.analysis.differences import placed_hosts
from socklab.results.metrics import METRICS, Metric
from socklab.results.trial import TrialRow, cell, number
from socklab.store import StoredRun, schema
from socklab.workloads import headline_of

Floats = npt.NDArray[np.float64]

LOSS = METRICS["loss_ratio"]
RETRANSMITS = METRICS["retransmits"]
ONE_WAY = METRICS["one_way_p50"]
#: What an edge takes over from its trial.
_OF_TRIAL = ("workload", "timeout_ns")


class Link(NamedTuple):
    """One direction between two hosts."""

    sender: str
    receiver: str

    def __str__(self) -> str:
        return f"{self.sender} to {self.receiver}"

    @property
    def back(self) -> "Link":
        return Link(self.receiver, self.sender)


@dataclass(frozen=True, eq=False)
class Network:
    """The rows of an edge have the shape of a trial's, so whatever judges a case can judge an edge."""

    case: str
    pattern: str | None
    trials: dict[Link, list[TrialRow]]
    hosts: list[str]
    """In the order in which the user gave them."""

    @cached_property
    def links(self) -> list[Link]:
        return list(self.trials)

    @cached_property
    def senders(self) -> list[str]:
        return self._ordered(link.sender for link in self.trials)

    @cached_property
    def receivers(self) -> list[str]:
        return self._ordered(link.receiver for link in self.trials)

    @cached_property
    def metrics(self) -> list[Metric]:
        """What its edges are judged by when nobody names a metric, the most telling first."""
        # Senders that meet at a receiver cause their own retransmits.
        resent = [RETRANSMITS] if self.pattern in ("pairs", "permutation") else []
        wanted = dict.fromkeys([*headline_of(self.trials[self.links[0]]), LOSS, *resent, ONE_WAY])
        return [metric for metric in wanted if self.has(metric)]

    def has(self, metric: Metric) -> bool:
        """Whether any edge has a figure of its own for the metric."""
        rows = (row for own in self.trials.values() for row in measured(own))
        return any(number(row, metric.column) is not None for row in rows)

    def figure(self, link: Link, metric: Metric) -> float | None:
        """An edge has no histogram, so a delay is that of its typical trial."""
        return case_value(self.trials.get(link, []), metric, None).value

    def figures(self, metric: Metric) -> dict[Link, float]:
        return {link: value for link in self.trials if (value := self.figure(link, metric)) is not None}

    def grid(self, column: str, links: Sequence[Link] = ()) -> Floats:
        """A row for each link, or each of these, and a column for each trial. NaN is not measured."""
        grid = np.full((len(links or self.links), len(self._places)), np.nan)
        for place, link in enumerate(links or self.links):
            for row in measured(self.trials[link]):
                if (value := number(row, column)) is not None:
                    grid[place, self._places[row["trial"]]] = value
        return grid

    @cached_property
    def _places(self) -> dict[int, int]:
        numbers = sorted({row["trial"] for rows in self.trials.values() for row in rows})
        return {trial: place for place, trial in enumerate(numbers)}

    def _ordered(self, names: Iterable[str]) -> list[str]:
        return list(filter(set(names).__contains__, self.hosts))


_READ: WeakKeyDictionary[StoredRun, dict[str, Network]] = WeakKeyDictionary()


def networks(run: StoredRun) -> dict[str, Network]:
    """By case, for the cases that have several edges, each between its own two hosts."""
    if run not in _READ:
        _READ[run] = _read(run) if _may_have_several(run) else {}
    return _READ[run]


def _may_have_several(run: StoredRun) -> bool:
    """A history opens hundreds of runs, and should not read the edges of those that have one."""
    scenario = run.manifest.get("scenario") or {}
    patterned = any(table.get("pattern") for table in (scenario, *(scenario.get("case") or ())))
    return patterned or any(len(set(hosts)) > 1 for hosts in placed_hosts(run.manifest).values())


def _read(run: StoredRun) -> dict[str, Network]:
    trials = {row["trial"]: row for row in run.rows}
    cases: dict[str, dict[Link, list[TrialRow]]] = defaultdict(lambda: defaultdict(list))
    for edge in schema.to_rows(run.table("edges")):
        if edge["label"] == "main" and edge["sender_host"] and edge["receiver_host"]:
            trial = trials[edge["trial"]]
            edge["status"], edge["reason"] = (
                (edge["status"], edge.get("reason"))
                if edge.get("status")
                else (trial["status"], trial.get("reason"))
            )
            edge["findings"] = trial.get("findings") if edge["status"] == "degraded" else []
            edge |= {column: cell(trial, column) for column in _OF_TRIAL}
            link = Link(edge["sender_host"], edge["receiver_host"])
            cases[edge["case"]][link].append(cast(TrialRow, edge))
    given = [host for hosts in placed_hosts(run.manifest).values() for host in hosts]
    found = {}
    for case, edges in cases.items():
        distinct = all(len({row["trial"] for row in rows}) == len(rows) for rows in edges.values())
        if len(edges) > 1 and distinct:
            hosts = list(dict.fromkeys([*given, *(host for link in edges for host in link)]))
            order = {host: place for place, host in enumerate(hosts)}
            links = sorted(edges, key=lambda link: (order[link.sender], order[link.receiver]))
            pattern = cell(trials[edges[links[0]][0]["trial"]], "pattern")
            found[case] = Network(case, pattern, {link: edges[link] for link in links}, hosts)
    return found
