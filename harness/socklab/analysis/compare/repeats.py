"""Chooses the stored runs from which a comparison of two runs learns how much the machine drifts."""

import filecmp
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from socklab.analysis.compare.groups import origin
from socklab.analysis.history.levels import WINDOW
from socklab.analysis.history.series import Night, list_nights, night_of
from socklab.errors import InputError
from socklab.results.manifest import Manifest
from socklab.store import StoredRun
from socklab.store.folder import run_folders, table_path

#: Runs and folders of runs that the user chose. None stands for the folders of the two compared runs.
Sources = Iterable[str | os.PathLike[str]] | None


@dataclass
class Chosen:
    """The runs to learn from, oldest first. They include the two compared runs."""

    nights: list[Night] = field(default_factory=list)
    manifests: dict[Path, Manifest] = field(default_factory=dict)
    #: The runs that stand with the newer run, in a folder apart from the older run's repeats.
    with_newer: set[Path] = field(default_factory=set)
    #: The runs that the user named, but that are of another scenario, other hosts or another version.
    unfit: list[Path] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def choose(old: StoredRun, new: StoredRun, sources: Sources) -> Chosen:
    """The latest runs of the older run's scenario and hosts in each source. A copy of a run counts once."""
    first, second = (night_of(run.folder.resolve(), run.manifest) for run in (old, new))
    roots = [first.folder.parent, second.folder.parent] if sources is None else checked_sources(sources)
    chosen = Chosen([first], {first.folder: old.manifest})
    seen = [old, new]
    if (second.scenario, second.hosts) == (first.scenario, first.hosts) and not are_copies(old, new):
        chosen.nights.append(second)
        chosen.manifests[second.folder] = new.manifest
    for root in dict.fromkeys(roots):
        found = list_nights(root)
        chosen.unreadable += found.unreadable
        fitting = [night for night in found.nights if _fits(night, first, second)]
        if not fitting and sources is not None and root != second.folder:
            chosen.unfit.append(root)
        for night in fitting[-WINDOW:]:
            run = StoredRun.open(night.folder)
            if not any(are_copies(run, other) for other in seen):
                seen.append(run)
                chosen.nights.append(night)
                chosen.manifests[night.folder] = run.manifest
    chosen.nights.sort(key=lambda night: (night.started, night.folder))
    beside = {folder for folder in chosen.manifests if folder.parent == second.folder.parent}
    # A user who names only the newer run's folder means its runs as repeats of the older run.
    if first.folder not in beside and (sources is None or len(chosen.manifests) - len(beside) > 1):
        chosen.with_newer = beside
    return chosen


def are_copies(one: StoredRun, other: StoredRun) -> bool:
    """Whether the two hold the same measurement. A copy would pass for a repeat that agrees perfectly."""
    if origin(one.manifest) != origin(other.manifest):
        return False
    tables = [table_path(run.folder, "trials") for run in (one, other)]
    if one.manifest.get("imported") or not all(table.is_file() for table in tables):
        return True
    return filecmp.cmp(tables[0], tables[1], shallow=False)


def checked_sources(sources: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Raises InputError for one that holds no run."""
    roots = [Path(source).resolve() for source in sources]
    for root in roots:
        if not run_folders(root):
            raise InputError(f"history: {root} is neither a run nor a folder of runs.")
    return roots


def _fits(night: Night, old: Night, new: Night) -> bool:
    same_place = (night.scenario, night.hosts) == (old.scenario, old.hosts)
    return same_place and night.version in (old.version, new.version)
