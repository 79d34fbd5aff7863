"""Finds the runs of a report, and the change points of each folder that holds a history."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from socklab.analysis.history.changepoints import ChangePoint, find_change_points
from socklab.analysis.history.saved_trends import with_saved
from socklab.analysis.history.series import History, add_run, night_of, trend_rows
from socklab.errors import StoreError
from socklab.report.comparison import change_points_table
from socklab.report.page import Listed
from socklab.report.table import Table
from socklab.store import StoredRun
from socklab.store.folder import run_folders

#: A folder with more runs than this is a history: only the newest of each scenario is shown in full.
MOST_IN_FULL = 12

_MOST_CHANGE_POINTS = 100


class Gathered(NamedTuple):
    """The runs to show in full, the runs only to list, the errors of unreadable runs, and each history."""

    runs: list[StoredRun]
    earlier: list[Listed]
    unreadable: list[str]
    histories: list[tuple[Path, History]]

    def change_points(self) -> tuple[list[ChangePoint], list[Table]]:
        """All of them, and a table for each folder that has any."""
        found = [(source, find_change_points([*own.series.values()])) for source, own in self.histories]
        tables = [_table(source, points) for source, points in found if points]
        return [point for _, points in found for point in points], tables


def gather(sources: Iterable[str | os.PathLike[str]]) -> Gathered:
    """A run that was named must be readable. In a folder, a damaged run is reported beside the rest."""
    found = Gathered([], [], [], [])
    seen: set[Path] = set()
    for source in map(Path, sources):
        folders = run_folders(source)
        if folders in ([], [source]):
            run = StoredRun.open(source)
            run.table()  # reports damage now
            found.runs.extend([] if source.resolve() in seen else [run])
            seen.add(source.resolve())
        else:
            _add_folder(found, source, folders, seen)
    if not found.runs:
        raise StoreError("\n".join(found.unreadable))
    found.unreadable[:] = dict.fromkeys(found.unreadable)
    return found


def _add_folder(found: Gathered, source: Path, folders: Sequence[Path], seen: set[Path]) -> None:
    """Reads each run once, because opening the files is most of what a long history costs."""
    runs, fresh = {}, set()
    for folder in folders:
        if (real := folder.resolve()) not in seen:
            seen.add(real)
            fresh.add(folder)
        with _noting_damage(found):
            run = StoredRun.open(folder)
            runs[night_of(folder, run.manifest)] = run
    history, listed = History(), {}
    for night in with_saved(history, list(runs), source):
        with _noting_damage(found):
            rows = trend_rows(runs[night])
            add_run(history, night, runs[night], rows)
            if night.folder in fresh:
                listed[night] = Listed(runs[night], Counter(row["status"] for row in rows))
    shown = set()
    for night in sorted(listed, key=lambda night: night.started, reverse=True):
        if len(listed) > MOST_IN_FULL and (night.scenario, night.hosts) in shown:
            found.earlier.append(listed[night])
        else:
            found.runs.append(listed[night].run)
        shown.add((night.scenario, night.hosts))
    if len(listed) > len(shown):
        found.histories.append((source, history))


@contextmanager
def _noting_damage(found: Gathered) -> Iterator[None]:
    try:
        yield
    except StoreError as problem:
        found.unreadable.append(str(problem))


def _table(source: Path, points: list[ChangePoint]) -> Table:
    table = change_points_table(f"Change points in {source}", points[:_MOST_CHANGE_POINTS])
    if len(points) > _MOST_CHANGE_POINTS:
        table.notes.append(f"These are the latest of {len(points):,}. socklab.change_points() lists all.")
    return table
