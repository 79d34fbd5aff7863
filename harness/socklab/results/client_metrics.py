"""The metrics that a scenario declares for its [client].

They belong to a run and not to socklab, so they are in no registry: two runs may well give one name different
units. Each trial's row and the run's manifest describe them under `client_metrics`.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypedDict, get_args

from socklab.results.metrics import CLIENT_PREFIX, Direction, Metric, Unit, metric

COLUMN = "client_metrics"


class Declaration(TypedDict):
    """An entry of `client_metrics`. `unit` is that of the column, whatever the client printed."""

    name: str
    unit: Unit
    better: Direction


def is_declaration(entry: object) -> bool:
    """For an entry that was read from a file."""
    if not (isinstance(entry, dict) and isinstance(entry.get("name"), str)):
        return False
    return entry.get("unit") in get_args(Unit) and entry.get("better") in get_args(Direction)


def declaration_of(declared: Metric) -> Declaration:
    return {"name": declared.name, "unit": declared.unit, "better": declared.direction}


@cache
def client_metric(name: str, unit: Unit, better: Direction) -> Metric:
    """No histogram stands behind a client's percentile, so every figure is that of the typical trial."""
    suffix = f"_{unit}" if unit in ("ns", "bps") else ""
    column = name.removesuffix(suffix) + suffix
    title = name.replace("_", " ", 1)
    return Metric(name, column, unit, better, "geometric", title, "What the client printed.")


def declared_by(records: Iterable[Mapping[str, Any]]) -> tuple[Metric, ...]:
    """Those of some rows or manifests, in their written order. The first of a name counts."""
    found: dict[str, Metric] = {}
    for entry in (entry for record in records for entry in record.get(COLUMN) or ()):
        found.setdefault(entry["name"], client_metric(entry["name"], entry["unit"], entry["better"]))
    return tuple(found.values())


def is_of_client(name: str) -> bool:
    return name.strip().lower().startswith(CLIENT_PREFIX)


def named(name: str) -> Metric:
    """As `metric`, before the runs are known. A client's metric is only a name until it is `resolved`."""
    return client_metric(name.strip().lower(), "number", "higher") if is_of_client(name) else metric(name)


def resolved(chosen: Iterable[Metric], declared: Sequence[Metric]) -> list[Metric]:
    """With each client's metric as it is `declared`. Any other stays, and has no value in any trial."""
    known = {key: each for each in declared for key in (each.column, each.name)}
    return list(dict.fromkeys(known.get(each.name, each) for each in chosen))
