"""Writes a run, so that a kill or a full disk at any moment loses no finished trial."""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self, Unpack, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from socklab import __version__
from socklab.errors import StoreError
from socklab.results.manifest import Manifest
from socklab.results.trial import Columns, Row, Trial, TrialRow
from socklab.store import folder as files
from socklab.store.schema import plain
from socklab.store.stored import PROFILE_TABLES, TABLES, StoredRun, with_keys


class RunWriter:
    """The one writer of a run's folder. Get one from `create` or `reopen`, and end with `finish`."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.trials = 0
        self._journal = (folder / files.JOURNAL).open("ab", buffering=0)
        try:
            if sys.platform != "win32":  # Windows only imports runs, each into a folder of its own
                import fcntl

                fcntl.flock(self._journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise StoreError(f"{folder} is being written by another socklab. Wait for it to end.") from None

    @classmethod
    def create(cls, out_dir: str | os.PathLike[str], name: str, manifest: Manifest) -> Self:
        """Starts a run in a new folder inside `out_dir`, named for its time and its scenario."""
        manifest = {
            "format": files.FORMAT,
            "socklab": __version__,
            "name": name,
            "started": _now(),
            "cases": [],
            **manifest,
            "finished": None,
            "state": "running",
        }
        with _writing(Path(out_dir), "Choose another folder with --out."):
            writer = cls(new_folder(Path(out_dir), name, manifest["started"]), manifest)
            writer.update(id=writer.folder.name)
            files.sync_folder(writer.folder.parent)
        return writer

    @classmethod
    def reopen(cls, folder: str | os.PathLike[str]) -> Self:
        """Continues a stored run after its last complete trial."""
        path = Path(folder)
        stored = StoredRun.open(path)
        for name in TABLES:  # a damaged run is refused before anything in it is touched
            stored.table(name)
        with _writing(path):
            writer = cls(path, stored.manifest)
            writer._journal.truncate(files.read_journal(path)[1])
            writer.trials = StoredRun.open(path).table().num_rows
            writer.update(state="running", finished=None)
        return writer

    def add(self, trial: Trial) -> TrialRow:
        """Stores the trial durably, at a cost that does not grow with the run. Returns its row."""
        identity = {"run": self.manifest["id"], "scenario": self.manifest["name"], "trial": self.trials}
        row: Row = plain(trial.row | identity)
        entry = {
            "row": row,
            "roles": plain(trial.roles),
            "threads": plain(trial.threads),
            "edges": plain(trial.edges),
            "requests": plain(trial.requests),
            "histograms": [
                {
                    "name": name,
                    "min_ns": int(histogram.min_ns),
                    "max_ns": int(histogram.max_ns),
                    "sum_ns": float(histogram.sum_ns),
                    "lows_ns": histogram.bounds_ns()[0].tolist(),
                    "counts": histogram.counts.tolist(),
                }
                for name, histogram in trial.histograms.items()
            ],
            "series": plain(trial.series),
        }
        with _writing(self.folder):
            self._write_samples(row, trial.samples)
            self._write_profile(row, "stacks", trial.stacks)
            self._write_profile(row, "intruders", trial.intruders)
            self._append(json.dumps(entry, separators=(",", ":"), allow_nan=False).encode() + b"\n")
        return cast(TrialRow, row)

    def update(self, **manifest: Unpack[Manifest]) -> None:
        """Replaces these keys of the manifest."""
        changed = plain(self.manifest | manifest)
        with _writing(self.folder):
            files.write_manifest(self.folder, changed)
        self.manifest = changed

    def attach(self, name: str, text: str) -> None:
        """Stores a text file in the run's folder."""
        with _writing(self.folder), files.replacing(self.folder / name) as file:
            file.write(text.encode())

    def withdraw_last(self) -> None:
        """Removes the last trial, so that it can be run again. A kill at any step leaves a readable run."""
        stored, kept = StoredRun.open(self.folder), self.trials - 1
        with _writing(self.folder):
            self._write_tables(stored)
            self._journal.truncate(0)
            os.fsync(self._journal.fileno())
            self.update(trials=kept)
            # The other tables still hold the trial, but readers ignore rows beyond the last trial.
            _write_table(files.table_path(self.folder, "trials"), stored.table().slice(0, kept))
        self.trials = kept

    def finish(self, state: str | None = None) -> None:
        """Moves the journal into the Parquet tables. `state` is "finished" unless set here or by `update`."""
        if state is None:
            state = "finished" if self.manifest["state"] == "running" else self.manifest["state"]
        try:
            stored = StoredRun.open(self.folder)
            with _writing(self.folder):
                self._write_tables(stored)
                self.update(state=state, finished=_now(), trials=stored.table().num_rows)
                if sys.platform == "win32":  # it cannot remove an open file
                    self.close()
                (self.folder / files.JOURNAL).unlink()
        finally:
            self.close()

    def close(self) -> None:
        """Releases the run without finishing it. It stays readable, and can be reopened."""
        self._journal.close()

    def _write_tables(self, stored: StoredRun) -> None:
        for name in TABLES:
            _write_table(files.table_path(self.folder, name), stored.table(name))

    def _length(self) -> int:
        return os.fstat(self._journal.fileno()).st_size

    def _append(self, line: bytes) -> None:
        length = self._length()
        number = self.trials
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[self._journal.write(rest) :]
            os.fsync(self._journal.fileno())
            self.trials = number + 1
        except BaseException as cause:  # Ctrl-C too: the next line must not start in the middle of this one
            with suppress(OSError):
                if isinstance(cause, OSError) or self._length() < length + len(line):
                    self._journal.truncate(length)
                else:  # the line is complete, so a reader may have seen it
                    self.trials = number + 1
            raise

    def _write_profile(self, row: Row, name: str, rows: list[Row]) -> None:
        path = files.profile_path(self.folder, name, row["trial"])
        if not rows:
            path.unlink(missing_ok=True)  # left by a trial that was killed before its journal line
            return
        path.parent.mkdir(exist_ok=True)
        _write_table(path, with_keys(pa.Table.from_pylist(rows, PROFILE_TABLES[name]), row))

    def _write_samples(self, row: Row, samples: Columns) -> None:
        path = files.samples_path(self.folder, row["trial"])
        if not any(len(column) for column in samples.values()):
            path.unlink(missing_ok=True)  # left by a trial that was killed before its journal line
            return
        path.parent.mkdir(exist_ok=True)
        integers = [name for name, column in samples.items() if np.issubdtype(column.dtype, np.integer)]
        arrays = {
            name: pa.array(column, pa.int64() if name in integers else pa.float64(), from_pandas=True)
            for name, column in samples.items()
        }
        table = with_keys(pa.table(arrays), row, compact=True)
        _write_table(
            path,
            table,
            use_dictionary=["case", "case_id"],
            column_encoding=dict.fromkeys([*integers, "trial", "repetition"], "DELTA_BINARY_PACKED"),
            write_statistics=False,
            store_schema=False,
        )


def _write_table(path: Path, table: pa.Table, **options: Any) -> None:
    with files.replacing(path) as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True, **options)


@contextmanager
def _writing(folder: Path, remedy: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = remedy or f"The finished trials are kept. Fix the cause, then use --resume {folder}."
        raise StoreError(f"{files.cannot_write(folder, error)} {remedy}") from error


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def folder_stem(name: str, started: str) -> str:
    """The names sort by time, and have no character that is special in a path or a shell."""
    moment = datetime.fromisoformat(started).astimezone(UTC)
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60] or "run"
    return f"{moment:%Y%m%d-%H%M%S}-{slug}"


def new_folder(out_dir: Path, name: str, started: str) -> Path:
    stem = folder_stem(name, started)
    out_dir.mkdir(parents=True, exist_ok=True)
    attempts = itertools.count(2)
    folder = out_dir / stem
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = out_dir / f"{stem}.{next(attempts):03}"
