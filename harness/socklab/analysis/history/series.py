"""A folder of runs, read as series: one for each scenario, host pair, case and metric."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median, pstdev
from typing import NamedTuple, cast

from socklab.analysis import bad_trials
from socklab.analysis.case_figures import ALL_TRIALS, MEAN_TRIAL, MEDIAN_TRIAL, combine, weights_of
from socklab.analysis.cases import by_case, identities, valued
from socklab.analysis.differences import host_pair, version_of
from socklab.analysis.edges.network import networks
from socklab.analysis.flows.stored_flows import flows_of
from socklab.analysis.history.edge_levels import edge_levels, flow_levels
from socklab.analysis.statistics import MEDIAN_TO_MEAN, logs, robust_deviation
from socklab.errors import StoreError
from socklab.results import client_metrics
from socklab.results.manifest import Manifest
from socklab.results.metrics import Metric
from socklab.results.trial import TrialRow, cell, number
from socklab.store import StoredRun
from socklab.store.folder import read_manifest, run_folders
from socklab.workloads import WORKLOADS, headline_metrics, headline_of

#: The tag that marks the runs of a nightly job with its name.
JOB_TAG = "nightly"

#: A search's result is watched like a metric, but it belongs to a run and is in no trial's row.
CAPACITY = Metric(
    "capacity", "capacity_per_s", "per_s", "higher", "geometric", "capacity", "The highest rate that passed."
)

#: Errors and misses are quick, and a lost request has no delay, so no other trend would show more of them.
SERVED = Metric(
    "served_share", "served_share", "ratio", "higher", "geometric", "share of the requests served",
    "The share of the requests that got a reply which was neither an error nor a miss.",
)  # fmt: skip

#: The trends that are in no trial's row, by name.
DERIVED = {metric.name: metric for metric in (CAPACITY, SERVED)}


class Night(NamedTuple):
    """One run in a history, whatever the time of day."""

    folder: Path
    started: str
    scenario: str
    hosts: str
    version: str  # of socklab
    job: str = ""  # the name of the nightly job that made it


class SeriesKey(NamedTuple):
    scenario: str
    hosts: str
    case_id: str
    occurrence: int  # tells apart the cases of one run that differ in nothing but their labels
    metric: Metric
    edge: str = ""  # as "a to b", for the trend of one of the case's several edges


class NightFigures(NamedTuple):
    """What one night adds to a `Series`."""

    value: float
    error: float  # the standard error of its logarithm
    degraded: bool = False  # whether most of its trials were
    served: float = 1.0  # its figure of `SERVED`


class _Point(NamedTuple):
    case: str
    identity: tuple[str, int]
    metric: Metric
    figures: NightFigures | None
    lacking: int = 0
    unsupported: str | None = None
    edge: str = ""


@dataclass
class Series:
    """A case's figures in each run that gave any."""

    key: SeriesKey
    case: str
    nights: list[Night] = field(default_factory=list)
    figures: list[NightFigures] = field(default_factory=list)
    #: The latest run that tried the case, how many of its measured trials lack the metric, and why it could
    #: not run the case, if so.
    latest: Night | None = None
    lacking: int = 0
    unsupported: str | None = None

    @property
    def title(self) -> str:
        return f"{self.case} ({self.key.edge})" if self.key.edge else self.case

    def add(self, night: Night, figures: NightFigures) -> None:
        self.nights.append(night)
        self.figures.append(figures)

    def points(self) -> Iterator[tuple[Night, NightFigures]]:
        return zip(self.nights, self.figures, strict=True)

    @property
    def values(self) -> list[float]:
        return [each.value for each in self.figures]

    @property
    def offset(self) -> float:
        """What is added to each value, so that a series with zeros has logarithms too."""
        return _offset(self.values, self.key.metric)

    @property
    def logs(self) -> list[float]:
        offset = self.offset
        return [math.log(value + offset) for value in self.values]


@dataclass
class History:
    """The runs, oldest first, and the error of each run that could not be read."""

    nights: list[Night] = field(default_factory=list)
    series: dict[SeriesKey, Series] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)


def night_of(folder: Path, manifest: Manifest) -> Night:
    job = (manifest.get("tags") or {}).get(JOB_TAG, "")
    hosts = host_pair(manifest)
    return Night(folder, manifest["started"], manifest["name"], hosts, version_of(manifest), job)


def list_nights(root: str | os.PathLike[str]) -> History:
    """The runs in `root`, without their figures. One damaged run must not end a history of years."""
    history = History()
    for folder in run_folders(root):
        try:
            manifest = read_manifest(folder)
        except StoreError as error:
            history.unreadable.append(str(error))
        else:
            history.nights.append(night_of(folder, manifest))
    history.nights.sort(key=lambda night: (night.started, night.folder))
    return history


def add_figures(
    history: History, night: Night, metrics: Sequence[Metric] = (), medians: bool = False
) -> None:
    """Extends the series by one run. Without `metrics`, each case gives those of its workload.

    With `medians`, the level is the median trial for counts and extremes too, and edges are left out.
    """
    try:
        run = StoredRun.open(night.folder)
        add_run(history, night, run, trend_rows(run, metrics), metrics, medians)
    except StoreError as error:
        history.unreadable.append(str(error))


def every_headline_metric() -> list[Metric]:
    return [metric for name in (*WORKLOADS, None) for metric in headline_metrics(name)]


def trend_rows(run: StoredRun, metrics: Sequence[Metric] = ()) -> list[TrialRow]:
    """The run's trials, with only the columns that `add_run` needs."""
    wanted = [*(metrics or every_headline_metric()), *run.client_metrics]
    columns = [name for one in wanted for name in (one.column, one.weight) if name]
    columns += [client_metrics.COLUMN] if run.client_metrics else []
    columns += ["flow_labels"]
    return run.read_rows(["workload", "reason", "rtt_mean_ns", "lost", *bad_trials.REPLY_COLUMNS, *columns])


def add_run(
    history: History,
    night: Night,
    run: StoredRun,
    rows: Sequence[TrialRow],
    metrics: Sequence[Metric] = (),
    medians: bool = False,
) -> None:
    """As `add_figures`, for a caller that has already read the run's `trend_rows`."""
    for point in _capacities(run) if run.manifest.get("search") else _levels(run, rows, metrics, medians):
        key = SeriesKey(night.scenario, night.hosts, *point.identity, point.metric, point.edge)
        if (series := history.series.get(key)) is None:
            if point.figures is None:
                continue
            series = history.series[key] = Series(key, point.case)
        series.case, series.latest, series.lacking = point.case, night, point.lacking
        series.unsupported = point.unsupported
        if point.figures is not None:
            series.add(night, point.figures)


def level_of(trials: Sequence[float]) -> tuple[float, float]:
    """The median, which one disturbed trial cannot move, and the standard error of its logarithm."""
    return median(trials), MEDIAN_TO_MEAN * robust_deviation(logs(trials)) / math.sqrt(len(trials))


def run_level(trials: Sequence[TrialRow], metric: Metric, medians: bool = False) -> NightFigures | None:
    """One run's point in a series.

    For a count, a share or an extreme, that is the case's figure. For the other metrics it is the median
    trial, so that one disturbed trial neither raises an alarm nor hides one. A trial that failed or has no
    value counts as the worst, and there is no point unless most trials have a value.
    """
    found = valued(trials, metric)
    if 2 * len(found) <= len(trials):
        return None
    values = [max(0.0, value) for _, value in found]
    if missing := len(trials) - len(values):
        values += [min(values) if metric.direction == "higher" else max(values)] * missing
    offset = _offset(values, metric)
    shifted = [value + offset for value in values]
    if medians or trend_basis(metric) == MEDIAN_TRIAL:
        level, error = level_of(shifted)
        level = median(values) if offset else level
    elif metric.extreme:
        level, error = combine(values, metric), pstdev(map(math.log, shifted))
    else:
        weights = weights_of([row for row, _ in found], metric)
        level = combine(values, metric, weights and weights + [fmean(weights)] * missing)
        error = pstdev(shifted) / fmean(shifted) / math.sqrt(len(values))
    # A few events, or none, say little about their rate: a count of n is uncertain by its root (Poisson).
    if metric.unit == "count" or not level:
        error = max(error, 1 / math.sqrt((level + 1) * len(values)))
    return NightFigures(level, error)


def trend_basis(metric: Metric) -> str:
    """Which figure `run_level` gives, in the words that budgets and verdicts use."""
    if metric is CAPACITY:
        return "search"
    if metric.extreme or metric.weight:
        return ALL_TRIALS
    return MEAN_TRIAL if metric.combine == "mean" else MEDIAN_TRIAL


def basis_of(metric: Metric) -> str:
    """Which figure `run_level` gives, as part of a sentence."""
    word = {"max": "greatest", "min": "least", "mean": "mean"}.get(metric.combine, "median")
    return f"the {word} of a run's trials" + (f", weighted by {metric.weight}" if metric.weight else "")


def _offset(values: Sequence[float], metric: Metric) -> float:
    """One for a count, and otherwise a tenth of the least value above zero. Without zeros, nothing."""
    if all(values):
        return 0.0
    return 1.0 if metric.unit == "count" else min(filter(None, values), default=10.0) / 10


def _levels(
    run: StoredRun, rows: Sequence[TrialRow], metrics: Sequence[Metric], medians: bool
) -> Iterator[_Point]:
    cases = by_case(rows)
    for case, identity in identities(run.manifest["cases"]).items():
        if not (tried := cases.get(case)):
            continue
        wanted = client_metrics.resolved(metrics, run.client_metrics) or headline_of(tried)
        if not (trials := [row for row in tried if row["status"] != "unsupported"]):
            reason = tried[0].get("reason") or "no reason was stored"
            yield from (_Point(case, identity, metric, None, unsupported=reason) for metric in wanted)
            continue
        degraded = 2 * len(bad_trials.with_status(trials, "degraded")) >= len(trials)
        shares = [cast(TrialRow, {**row, SERVED.column: _served_share(row)}) for row in trials]
        served = run_level(shares, SERVED, medians)
        for metric in wanted:
            if level := run_level(trials, metric, medians):
                level = level._replace(degraded=degraded, served=served.value if served else 1.0)
            yield _Point(case, identity, metric, level, len(bad_trials.without_value(trials, metric)))
        if served:
            yield _Point(case, identity, SERVED, served)
        if not medians and (network := networks(run).get(case)):
            for link, metric, value, error in edge_levels(network, metrics):
                yield _Point(case, identity, metric, NightFigures(value, error, degraded), edge=str(link))
        for flow in flows_of(run).get(case, []) if cell(tried[0], "flow_labels") and not medians else []:
            for metric, value, error in flow_levels(flow, metrics):
                yield _Point(case, identity, metric, NightFigures(value, error, degraded), edge=str(flow))


def _served_share(row: TrialRow) -> float | None:
    """None where no reply is due, and for a server whose replies an older socklab did not tell apart."""
    untold = number(row, "errors") is not None and number(row, "misses") is None and not cell(row, "replies")
    if untold or not number(row, "rtt_mean_ns"):
        return None
    (empty, replies), lost = bad_trials.unserved([row]), number(row, "lost") or 0
    return max(replies - empty, 0) / (replies + lost) if replies else None


def _capacities(run: StoredRun) -> Iterator[_Point]:
    """A search gives one point: its capacity, whose error is the search's resolution."""
    from socklab.scenario.model import Search  # pydantic is slow to load, and most histories have no search

    searches = run.manifest["search"]
    error = math.log(Search(**run.manifest["scenario"]["search"]).step) / 2
    for search, identity in zip(searches, identities(searches).values(), strict=True):
        # A finished search in which no rate passed has found a capacity of zero.
        if search.get("unsupported"):
            yield _Point(search["case"], identity, CAPACITY, None, unsupported=search["note"])
        elif search["capacity_per_s"] or run.manifest["state"] == "finished":
            yield _Point(
                search["case"], identity, CAPACITY, NightFigures(search["capacity_per_s"] or 0.0, error)
            )
