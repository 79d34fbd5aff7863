"""Stores runs that another tool measured: all of them, or none."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from socklab.errors import StoreError
from socklab.results.manifest import Manifest
from socklab.results.trial import Trial
from socklab.store import folder as files
from socklab.store.writer import RunWriter, folder_stem


class Stored(NamedTuple):
    folder: Path
    is_new: bool


def store_runs(out: Path, runs: Sequence[tuple[Manifest, Trial]]) -> list[Stored]:
    """A result that `out` already has with the same tags is not stored again, as it would count twice."""
    if not runs:
        return []
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Readers look only at the folders directly inside `out`, so they do not see a run in here.
        with tempfile.TemporaryDirectory(prefix=".import-", dir=out) as draft:
            stored = [_draft(out, Path(draft), manifest, trial) for manifest, trial in runs]
            _move_all([each.folder for each in stored if each.is_new], Path(draft))
    except (OSError, StoreError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(cause, OSError):
            raise
        raise StoreError(f"{files.cannot_write(out, cause)} Nothing was imported.") from error
    return stored


def _draft(out: Path, draft: Path, manifest: Manifest, trial: Trial) -> Stored:
    for other in sorted(out.glob(f"{folder_stem(manifest['name'], manifest['started'])}*")):
        with suppress(StoreError):
            if _identity(files.read_manifest(other)) == _identity(manifest):
                return Stored(other, is_new=False)
        (draft / other.name).mkdir(exist_ok=True)  # so that the writer chooses another name
    with closing(RunWriter.create(draft, manifest["name"], manifest)) as writer:
        writer.add(trial)
        writer.finish()
        writer.update(finished=manifest["finished"])
    return Stored(out / writer.folder.name, is_new=True)


def _identity(manifest: Manifest) -> tuple[object, object]:
    return (manifest.get("imported") or {}).get("digest"), manifest.get("tags")


def _move_all(folders: Sequence[Path], draft: Path) -> None:
    moved = []
    try:
        for folder in folders:
            moved.append((draft / folder.name).rename(folder))
        files.sync_folder(draft.parent)
    except BaseException:
        for folder in moved:
            shutil.rmtree(folder, ignore_errors=True)
        raise
