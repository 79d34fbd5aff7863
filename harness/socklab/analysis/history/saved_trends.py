"""Saves the points of each trend beside the runs, so that deleting old runs does not change an alarm."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from socklab.analysis.history.series import (
    DERIVED,
    History,
    Night,
    NightFigures,
    Series,
    SeriesKey,
    add_figures,
    every_headline_metric,
    list_nights,
)
from socklab.errors import StoreError
from socklab.results.client_metrics import COLUMN, declaration_of, declared_by, resolved
from socklab.results.metrics import METRICS, Metric
from socklab.store.folder import FORMAT, MANIFEST, cannot_write, replacing

FILE = "trends.json"


def read_history(root: str | os.PathLike[str], metrics: Sequence[Metric] = ()) -> History:
    """The series of the runs in `root`, and of those that once were."""
    history = list_nights(root)
    for night in with_saved(history, history.nights, Path(root), metrics):
        add_figures(history, night, metrics)
    return history


def with_saved(
    history: History, nights: Sequence[Night], root: Path, metrics: Sequence[Metric] = ()
) -> Iterator[Night]:
    """Yields the nights in order, for the caller to add, and adds the saved points in their places.

    Those stand in for damaged runs, and for runs that are older than the oldest that their job has left. A
    run that was deleted from among the others is taken for one that should not count.
    """
    wanted = {*DERIVED.values(), *(metrics or every_headline_metric())}
    every = _read(root).values()
    declared = [saved.key.metric for saved in every if saved.key.metric.of_client]
    wanted.update(each for each in declared if not metrics or each in resolved(metrics, [each]))
    points: dict[Night, list[tuple[Series, NightFigures]]] = {}
    for saved in every:
        for night, figures in (
            saved.points() if saved.key.metric in wanted or (saved.key.edge and not metrics) else ()
        ):
            points.setdefault(night, []).append((saved, figures))
    present = set(nights)
    oldest = {(n.scenario, n.hosts, n.job): n.started for n in sorted(nights, key=_time, reverse=True)}
    folders = {night.folder for night in nights}

    def stands_in(night: Night) -> bool:
        since = oldest.get((night.scenario, night.hosts, night.job))
        pruned = since is None or night.started < since
        return night.folder not in folders and (pruned or (night.folder / MANIFEST).exists())

    for night in sorted([*nights, *filter(stands_in, points)], key=_time):
        if night in present:
            problems = len(history.unreadable)
            yield night
            if len(history.unreadable) == problems:
                continue
        for saved, figures in points.get(night, ()):
            series = history.series.setdefault(saved.key, Series(saved.key, saved.case))
            series.add(night, figures)
            series.latest = night


def _time(night: Night) -> tuple[str, Path]:
    return night.started, night.folder


def save_trends(history: History, root: Path) -> None:
    """Keeps the saved series that `history` lacks, because another job may share the folder."""
    every = (_read(root) | history.series).values()
    nights = dict.fromkeys(night for series in every for night in series.nights)
    places = {night: place for place, night in enumerate(nights)}
    record = {
        "format": FORMAT,
        "runs": [[night.folder.name, *night[1:]] for night in places],
        "series": [
            {
                "key": [*series.key[:4], series.key.metric.name],
                **({"edge": series.key.edge} if series.key.edge else {}),
                "case": series.case,
                **_declaration(series.key.metric),
                "points": [[places[night], *figures] for night, figures in series.points()],
            }
            for series in every
        ],
    }
    try:
        with replacing(root / FILE) as file:
            file.write(json.dumps(record, separators=(",", ":")).encode())
    except OSError as error:
        raise StoreError(cannot_write(root / FILE, error)) from error


def _declaration(metric: Metric) -> dict[str, Any]:
    """The runs that declared a client's metric may be gone."""
    return {COLUMN: [declaration_of(metric)]} if metric.of_client else {}


def _read(root: Path) -> dict[SeriesKey, Series]:
    path = root / FILE
    try:
        record = json.loads(path.read_bytes())
        nights = [Night(root / name, *map(str, about)) for name, *about in record["runs"]]
        return {series.key: series for series in (_series(each, nights) for each in record["series"])}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as problem:
        raise StoreError(
            f"{path} cannot be read ({problem}). It has the trends of deleted runs. Restore it, or delete it "
            "to judge by the remaining runs alone."
        ) from None


def _series(saved: dict[str, Any], nights: list[Night]) -> Series:
    scenario, hosts, case_id, occurrence, name = saved["key"]
    (metric,) = declared_by([saved]) or [DERIVED.get(name) or METRICS[name]]
    key = SeriesKey(scenario, hosts, case_id, occurrence, metric, str(saved.get("edge", "")))
    series = Series(key, str(saved["case"]))
    for place, value, error, degraded, served in saved["points"]:
        if not all(0 <= figure < math.inf for figure in (value, error, served)):
            raise ValueError(f"{series.case} has a figure that no run can give")
        series.add(nights[place], NightFigures(value, error, bool(degraded), served))
    return series
