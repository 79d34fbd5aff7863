"""A folder of runs, read as series: one for each scenario, host pair, case and metric."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from socklab.analysis.differences import host_pair
from socklab.analysis.ratios import MEASURED
from socklab.errors import StoreError
from socklab.results import StoredRun
from socklab.results.folder import read_manifest, run_folders
from socklab.results.metrics import Metric, headline_metrics
from socklab.scenario.model import Search

CAPACITY = Metric("capacity", "capacity_per_s", "per_s", "higher", "capacity")

_HEADLINES = {m for w in ("pingpong", "flood", "stream", "rpc", "connect") for m in headline_metrics(w)}
_MAD_TO_ERROR = 1.4826 * math.sqrt(
    math.pi / 2
)  # for a median of normal values, times the root of their count


class Night(NamedTuple):
    """One run in a history, whatever the time of day."""

    folder: Path
    started: str
    scenario: str
    hosts: str


class SeriesKey(NamedTuple):
    scenario: str
    hosts: str
    case_id: str
    twin: int  # tells apart the cases of one run that differ in nothing but their labels
    metric: Metric


class _Figure(NamedTuple):
    case: str
    identity: tuple[str, int]
    metric: Metric
    value: float
    error: float


@dataclass
class Series:
    """The median of a case's trials in each run that measured it, and the standard error of its log."""

    key: SeriesKey
    case: str
    nights: list[Night] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)


@dataclass
class History:
    """The runs, oldest first, and what stood in the way of reading others."""

    nights: list[Night] = field(default_factory=list)
    series: dict[SeriesKey, Series] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)


def list_nights(root: str | os.PathLike[str]) -> History:
    """The runs in `root`, without their figures. One damaged run must not end a history of years."""
    history = History()
    for folder in run_folders(root):
        try:
            manifest = read_manifest(folder)
        except StoreError as error:
            history.unreadable.append(str(error))
        else:
            history.nights.append(Night(folder, manifest["started"], manifest["name"], host_pair(manifest)))
    history.nights.sort(key=lambda night: (night.started, night.folder))
    return history


def add_figures(history: History, night: Night, metrics: Sequence[Metric] = ()) -> None:
    """Extends the series by one run. Without `metrics`, each case gives those of its workload."""
    try:
        run = StoredRun.open(night.folder)
        for figure in _capacities(run) if run.manifest.get("search") else _medians(run, metrics):
            key = SeriesKey(night.scenario, night.hosts, *figure.identity, figure.metric)
            series = history.series.setdefault(key, Series(key, figure.case))
            series.case = figure.case
            series.nights.append(night)
            series.values.append(figure.value)
            series.errors.append(figure.error)
    except StoreError as error:
        history.unreadable.append(str(error))


def level_of(trials: Sequence[float]) -> tuple[float, float]:
    """The median, which one disturbed trial cannot move, and the standard error of its logarithm."""
    centre = median(trials)
    spread = median(abs(math.log(value / centre)) for value in trials)
    return centre, _MAD_TO_ERROR * spread / math.sqrt(len(trials))


def read_history(root: str | os.PathLike[str], metrics: Sequence[Metric] = ()) -> History:
    history = list_nights(root)
    for night in history.nights:
        add_figures(history, night, metrics)
    return history


def identities(cases: Iterable[Mapping[str, Any]]) -> dict[str, tuple[str, int]]:
    """Each case's name, and what finds the case again in another run: its id and its twin number."""
    seen: Counter[str] = Counter()
    found = {}
    for case in cases:
        case_id = case.get("case_id", case["case"])
        found[case["case"]] = (case_id, seen[case_id])
        seen[case_id] += 1
    return found


def _medians(run: StoredRun, metrics: Sequence[Metric]) -> Iterator[_Figure]:
    wanted: Iterable[Metric] = metrics or _HEADLINES
    frame = run.read(["case", "status", "workload", *(metric.column for metric in wanted)])
    columns = {name: frame[name].tolist() for name in frame.columns}
    places: dict[str, list[int]] = {}
    for place, (case, status) in enumerate(zip(columns["case"], columns["status"], strict=True)):
        if status in MEASURED:
            places.setdefault(case, []).append(place)
    for case, identity in identities(run.manifest["cases"]).items():
        if own := places.get(case):
            for metric in metrics or headline_metrics(columns["workload"][own[0]]):
                # NaN is not above zero either, and neither has a logarithm.
                if values := [value for place in own if (value := columns[metric.column][place] or 0) > 0]:
                    yield _Figure(case, identity, metric, *level_of(values))


def _capacities(run: StoredRun) -> Iterator[_Figure]:
    """A search's result is its capacity, to within its resolution. Its probes only repeat their own rates."""
    searches = run.manifest["search"]
    error = math.log(Search(**run.manifest["scenario"]["search"]).step) / 2
    for search, identity in zip(searches, identities(searches).values(), strict=True):
        if search["capacity_per_s"]:
            yield _Figure(search["case"], identity, CAPACITY, search["capacity_per_s"], error)
