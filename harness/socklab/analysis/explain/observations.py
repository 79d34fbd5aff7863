"""What was observed in one trial. It has no label and no setting, so nothing made from it can echo them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from socklab.analysis.cases import measured
from socklab.analysis.compare.contrasts import Side
from socklab.results.metrics import BY_COLUMN
from socklab.results.trial import Row
from socklab.store import schema

_OF_ROLES = (
    *("role", "kernel_id", "host", "threads", "evidence", "options", "own_counters", "shared_counters"),
    *("cpus_other_percent", "cpus_steal_percent"),
)


def quotient(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


@dataclass(frozen=True, eq=False)
class Observation:
    repetition: int
    figures: Row
    """The trial's metrics, by their columns."""
    agents: list[Row]
    """Without those of a background load."""
    proxied: bool = False
    """Behind a proxy, an agent's TCP knows only of its own hop."""
    served: bool = False
    """Whether a server answers. No counter shows its waits for a lock, a disk or another service."""

    def figure(self, column: str) -> float | None:
        return self.figures.get(column)

    def of(self, role: str) -> list[Row]:
        return [agent for agent in self.agents if agent["role"] == role]

    def own(self, role: str, name: str) -> float | None:
        """A counter of the role's own threads, added up over its agents."""
        return _total((agent["own_counters"] or {}).get(name) for agent in self.of(role))

    def per_message(self, role: str, name: str) -> float | None:
        return quotient(self.own(role, name), self.own(role, "messages"))

    def polls(self, role: str) -> bool:
        """Whether the role keeps its CPU while it waits. Its calls and its time then measure the wait."""
        return bool(self.own(role, "polls"))

    def greatest(self, role: str, column: str) -> float | None:
        return max((agent[column] for agent in self.of(role) if agent[column] is not None), default=None)

    def hardware(self, role: str, event: str) -> tuple[float, float] | None:
        """The count, and the nanoseconds in which it was counted."""
        counted = [(agent["own_counters"] or {}).get("hardware") or {} for agent in self.of(role)]
        found: list[list[int]] = [each.get(event, []) for each in counted]
        if not found or not all(found):
            return None
        return sum(each[0] for each in found), sum(each[1] for each in found)

    def shared(self, prefix: str | tuple[str, ...], suffix: str | tuple[str, ...] = "") -> float | None:
        """The rise of the counters with such names for each message, on the host where it is greatest."""
        hosts = [agent["shared_counters"] for agent in self.agents if agent["shared_counters"]]
        rises = (
            sum(n for name, n in host.items() if name.startswith(prefix) and name.endswith(suffix))
            / host["messages"]
            for host in hosts
            if host["messages"]
        )
        return max(rises, default=None)

    def tcp(self, agent: Row, name: str) -> float | None:
        """What the kernel counted on the agent's own connections, with the warm-up."""
        evidence: dict[str, Any] = agent["evidence"] or {}
        count: float | None = evidence.get("tcp_totals", {}).get(name, evidence.get(name))
        return count

    @cached_property
    def sources(self) -> list[Row]:
        """The agents whose TCP carried a good part of the data."""
        sent = [self.tcp(agent, "data_segments_sent") or 0 for agent in self.agents]
        return [agent for agent, n in zip(self.agents, sent, strict=True) if n and n >= max(sent) / 1000 + 4]

    def tcp_total(self, name: str) -> float | None:
        return _total(self.tcp(agent, name) for agent in self.sources)

    @property
    def delay_ns(self) -> float | None:
        return self.figure("rtt_mean_ns") or self.figure("one_way_mean_ns")

    @property
    def gap_ns(self) -> float | None:
        """The time from one delivered message to the next."""
        return quotient(1e9, self.figure("messages_per_s"))

    @property
    def message_ns(self) -> float | None:
        """The time that one message has to itself. At a low rate, that is its delay."""
        return min(filter(None, (self.gap_ns, self.delay_ns)), default=None)


Observations = Sequence[Observation]


def _total(values: Iterable[float | None]) -> float | None:
    """None unless every one is known."""
    found = list(values)
    return sum(value or 0 for value in found) if found and None not in found else None


def observations(side: Side) -> list[Observation]:
    """One for each measured trial."""
    rows, table = measured(side.trials), side.run.table("roles")
    agents: dict[int, list[Row]] = {row["trial"]: [] for row in rows}
    places = [place for place, trial in enumerate(table.column("trial").to_pylist()) if trial in agents]
    for agent in schema.to_rows(table.take(places), ("trial", *_OF_ROLES)) if places else ():
        if not agent["role"].startswith("background"):
            agents[agent["trial"]].append(agent)
    return [
        Observation(
            row["repetition"],
            {column: value for column, value in row.items() if column in BY_COLUMN},
            agents[row["trial"]],
            bool(row.get("proxy")),
            bool(row.get("server")),
        )
        for row in rows
    ]
