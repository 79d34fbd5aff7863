"""The workloads, one module each. Other code asks a `Workload` what it needs, and never tests its name."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.client_metrics import declared_by
from socklab.results.metrics import METRICS, Metric
from socklab.workloads.base import Presentation, Workload
from socklab.workloads.client import Client
from socklab.workloads.connect import Connect
from socklab.workloads.flood import Flood
from socklab.workloads.paced import Paced
from socklab.workloads.pingpong import PingPong
from socklab.workloads.rpc import Rpc
from socklab.workloads.stream import Stream
from socklab.workloads.tiered import Tiered

__all__ = [
    "CLIENT_WORKLOAD",
    "DEFAULT_LOAD",
    "DEFAULT_WORKLOAD",
    "EVERY_WORKLOAD",
    "TABLES",
    "WORKLOADS",
    "Presentation",
    "Workload",
    "headline_metrics",
    "headline_of",
    "stored_workload",
    "workload_of",
]

WORKLOADS: dict[str, Workload] = {
    each.name: each for each in (PingPong(), Paced(), Flood(), Stream(), Rpc(), Connect(), Tiered())
}
"""Those that a scenario can name."""
CLIENT_WORKLOAD = Client.name
EVERY_WORKLOAD: Mapping[str, Workload] = ChainMap(WORKLOADS, {CLIENT_WORKLOAD: Client()})
DEFAULT_WORKLOAD = PingPong.name
DEFAULT_LOAD = Stream.name
"""The workload of a [background] that names none."""
TABLES = tuple(dict.fromkeys(table for each in WORKLOADS.values() for table in each.tables))


def workload_of(running: Group | Endpoint) -> Workload:
    return EVERY_WORKLOAD[running.settings.workload]


def stored_workload(name: str | None) -> Presentation:
    """The workload of a stored row. A newer socklab may have stored one that this one does not know."""
    return EVERY_WORKLOAD.get(name or "") or Presentation()


def headline_metrics(name: str | None) -> tuple[Metric, ...]:
    """What a workload is judged by when nobody names a metric, the most telling first."""
    return tuple(METRICS[each] for each in stored_workload(name).headline)


def headline_of(trials: Iterable[Mapping[str, Any]]) -> tuple[Metric, ...]:
    """What the case of the first of these trials is judged by: its client's metrics, or its workload's."""
    first: Mapping[str, Any] = next(iter(trials), {})
    return declared_by([first]) or headline_metrics(first.get("workload"))
