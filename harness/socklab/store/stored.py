"""Reads a run: finished, interrupted, killed or still being written. Reading changes nothing."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from socklab.errors import InputError
from socklab.results.client_metrics import declared_by
from socklab.results.edges import EDGE_COLUMNS, derived_edges
from socklab.results.histogram import Histogram, Integers, buckets_of
from socklab.results.manifest import CaseEntry, Manifest
from socklab.results.metrics import Metric
from socklab.results.requests import REQUEST_COLUMNS
from socklab.results.trial import Row, TrialRow
from socklab.store import folder as files
from socklab.store import schema
from socklab.store.older_secrets import OlderSecrets

if TYPE_CHECKING:
    import pandas as pd  # slow to import, and only the DataFrames need it

#: The tables in the order in which they are written. Writing the trials commits the others.
TABLES = ("roles", "threads", "edges", "requests", "histograms", "series", "trials")
#: The statuses of the trials that count in the figures of a case.
MEASURED = ("ok", "degraded")

_KEYS = [("trial", pa.int64()), ("case", pa.string()), ("case_id", pa.string()), ("repetition", pa.int64())]
_HISTOGRAMS = pa.schema(
    [
        *_KEYS,
        *[("name", pa.string()), ("min_ns", pa.int64()), ("max_ns", pa.int64()), ("sum_ns", pa.float64())],
        *[("lows_ns", pa.list_(pa.int64())), ("counts", pa.list_(pa.int64()))],
    ]
)
PROFILE_TABLES = {
    "stacks": pa.schema(
        [
            *[("role", pa.string()), ("stack", pa.string()), ("samples", pa.int64())],
            *[("ns", pa.float64()), ("ns_per_message", pa.float64())],
        ]
    ),
    "intruders": pa.schema(
        [
            *[("role", pa.string()), ("process", pa.string())],
            *[(name, pa.int64()) for name in ("begin_ns", "length_ns", "wall_ns")],
        ]
    ),
}
_SERIES_INTEGERS = ("time_ns", "interval_ns", "messages", "bytes")
_SAMPLE_INTEGERS = ("sender", "flow", "sequence", "time_ns", "rtt_ns")


class StoredRun:
    """A run's folder. Opening reads the manifest alone; each table is read when first used."""

    def __init__(self, folder: Path, manifest: Manifest, older: OlderSecrets | None = None) -> None:
        self.folder = folder
        self.manifest = manifest
        self._older = older
        self._tables: dict[str, pa.Table] = {}
        self._merged: dict[tuple[str, str], Histogram] = {}

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        """Raises StoreError if the folder is not a run, is damaged, or has a newer format."""
        return cls(Path(folder), *files.read_manifest_and_secrets(Path(folder)))

    @property
    def name(self) -> str:
        return self.manifest["name"]

    @cached_property
    def client_metrics(self) -> tuple[Metric, ...]:
        """Those that its scenario declared."""
        return declared_by([self.manifest])

    def table(self, name: str = "trials", columns: Sequence[str] | None = None) -> pa.Table:
        """One of `TABLES` as it is stored, with the journal's trials included. All else is made from this.

        With `columns`, the others may be left unread. A history needs a few columns of hundreds of runs.
        """
        if name in self._tables:
            return self._tables[name]
        # The journal is read first: a writer deletes it only after the tables hold all of it.
        journal = self._journal
        wanted = (
            None if columns is None or journal else [*columns, *schema.KEY_COLUMNS, "status", schema.EXACT]
        )
        committed = self._read_table_file(name, wanted)
        if name == "trials":
            self._committed_trials = 0 if committed is None else committed.num_rows
        else:
            self.table()
            if committed is not None:
                committed = self._without_uncommitted(name, committed)
        fresh = [entry for entry in journal if entry["row"]["trial"] >= self._committed_trials]
        if [entry["row"]["trial"] - self._committed_trials for entry in fresh] != list(range(len(fresh))):
            raise files.damaged(self.folder / files.JOURNAL, "its trials are not numbered in order")
        table = committed if committed is not None and not fresh else _joined(name, committed, fresh)
        if wanted is None:
            self._tables[name] = table
        return table

    @cached_property
    def rows(self) -> list[TrialRow]:
        """A dict of JSON values for each trial, in the order they ran. All have the same keys."""
        return cast(list[TrialRow], schema.to_rows(self.table()))

    def read_rows(self, columns: Sequence[str]) -> list[TrialRow]:
        """`rows` with only these columns, `case`, `repetition` and `status`. An absent one is None."""
        names = ["case", "repetition", "status", *columns]
        return cast(list[TrialRow], schema.to_rows(self.table("trials", names), names))

    def frame(self, name: str = "trials", columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """A table as a new DataFrame. A column that the run lacks is null."""
        return _frame(self.table(name, columns), columns)

    @cached_property
    def roles(self) -> "pd.DataFrame":
        return self.frame("roles")

    @cached_property
    def threads(self) -> "pd.DataFrame":
        return self.frame("threads")

    @cached_property
    def cases(self) -> list[str]:
        """The names of the cases in the scenario's order, also those that never ran."""
        planned = [case["case"] for case in self.manifest["cases"]]
        return list(dict.fromkeys([*planned, *self.table().column("case").to_pylist()]))

    def case_name(self, case: str) -> str:
        """The name of the case with this name, id or (if no other has it) label."""
        if isinstance(case, str) and case in self._measured_by_case:
            return case
        import difflib

        known: list[CaseEntry | TrialRow] = [*self.manifest["cases"], *self.rows]
        names = {entry["case"] for entry in known if case in (entry.get("case_id"), entry.get("label"))}
        if len(names) == 1:
            return names.pop()
        near = sorted(names) or difflib.get_close_matches(str(case), self.cases, n=10, cutoff=0)
        choices = ", ".join(map(repr, near[:10])) or "no cases"
        raise InputError(f"{case!r} does not name one case of {self.folder}. It has {choices}.")

    def histograms(self, case: str, name: str = "rtt") -> dict[int, Histogram]:
        """The histogram of each measured trial of the case, by the trial's number."""
        stored = self._histograms
        return {trial: stored[name, trial] for trial in self._measured(case) if (name, trial) in stored}

    def histogram(self, case: str, name: str = "rtt") -> Histogram:
        """All the measured trials of the case as one histogram. Failed trials are left out."""
        if (case, name) not in self._merged:
            self._merged[case, name] = Histogram.merged(self.histograms(case, name).values())
        return self._merged[case, name]

    def samples(self, case: str | None = None) -> "pd.DataFrame":
        """The raw samples of the measured trials of one case or all. Empty if they were pruned."""
        paths = [files.samples_path(self.folder, trial) for trial in self._measured(case)]
        tables = [self._read(path) for path in paths if path.exists()]
        tables = tables or [pa.schema([*_KEYS, *((n, pa.int64()) for n in _SAMPLE_INTEGERS)]).empty_table()]
        frame: pd.DataFrame = pa.concat_tables(tables, promote_options="permissive").to_pandas()
        return frame

    def stacks(self, case: str | None = None) -> "pd.DataFrame":
        """A row for each role and stack of each measured trial that was profiled, of one case or all."""
        return self._of_profiles("stacks", case)

    def intruders(self, case: str | None = None) -> "pd.DataFrame":
        """As `stacks`, with a row for each time that another process had a role's CPU."""
        return self._of_profiles("intruders", case)

    def _of_profiles(self, name: str, case: str | None) -> "pd.DataFrame":
        paths = [files.profile_path(self.folder, name, trial) for trial in self._measured(case)]
        empty = with_keys(PROFILE_TABLES[name].empty_table(), {})
        tables = [empty, *(self._read(path) for path in paths if path.exists())]
        frame: pd.DataFrame = pa.concat_tables(tables, promote_options="permissive").to_pandas()
        return frame

    def series(self, case: str | None = None) -> "pd.DataFrame":
        """A row for each interval of each measured trial of one case or all."""
        table = self.table("series")
        wanted = np.isin(table.column("trial").to_numpy(), self._measured(case))
        frame: pd.DataFrame = table.filter(pa.array(wanted, pa.bool_())).to_pandas()
        return frame

    def edges(self) -> "pd.DataFrame":
        """A row for each edge of each trial. Those of a trial that was stored without any are derived."""
        edges, roles = schema.to_rows(self.table("edges")), defaultdict(list)
        stored = {edge["trial"] for edge in edges}
        if bare := [row for row in schema.to_rows(self.table()) if row["trial"] not in stored]:
            for role in schema.to_rows(self.table("roles")):
                roles[role["trial"]].append(role)
        for row in bare:
            keys = {key: row.get(key) for key in schema.KEY_COLUMNS}
            edges += [edge | keys for edge in derived_edges(row, roles[row["trial"]])]
        edges.sort(key=lambda edge: edge["trial"])
        return _frame(schema.to_table(edges, [*schema.KEY_COLUMNS, *EDGE_COLUMNS]))

    def requests(self) -> "pd.DataFrame":
        """A row for each name of a mix of requests, in each trial."""
        rows = schema.to_rows(self.table("requests"))
        return _frame(schema.to_table(rows, [*schema.KEY_COLUMNS, *REQUEST_COLUMNS]))

    def _without_uncommitted(self, name: str, table: pa.Table) -> pa.Table:
        try:
            committed = _integers(table.column("trial").combine_chunks()) < self._committed_trials
        except (ValueError, pa.ArrowException) as error:
            path = files.table_path(self.folder, name)
            raise files.damaged(path, "its column 'trial' does not hold the numbers of trials") from error
        return table if committed.all() else table.filter(pa.array(committed))

    @cached_property
    def _journal(self) -> list[dict[str, Any]]:
        entries = files.read_journal(self.folder)[0]
        return list(map(self._older.hide, entries)) if self._older else entries

    @cached_property
    def _measured_by_case(self) -> dict[str, list[int]]:
        trials: dict[str, list[int]] = {case: [] for case in self.cases}
        for row in self.rows:
            if row["status"] in MEASURED:
                trials[row["case"]].append(row["trial"])
        return trials

    def _measured(self, case: str | None) -> list[int]:
        if case is None:
            return [row["trial"] for row in self.rows if row["status"] in MEASURED]
        return self._measured_by_case[self.case_name(case)]

    @cached_property
    def _histograms(self) -> dict[tuple[str, int], Histogram]:
        table = self.table("histograms")
        try:
            return _histograms_of(table)
        except (ValueError, pa.ArrowException) as error:
            raise files.damaged(files.table_path(self.folder, "histograms"), error) from error

    def _read(self, path: Path, columns: Sequence[str] | None = None) -> pa.Table:
        table = _read_parquet(path, columns)
        return self._older.table(table) if self._older else table

    def _read_table_file(self, name: str, columns: Sequence[str] | None = None) -> pa.Table | None:
        path = files.table_path(self.folder, name)
        expected = self.manifest.get("trials")
        if not path.exists():
            if expected is not None and name not in ("edges", "requests"):  # older runs lack these
                raise files.damaged(path, "it is missing")
            return None
        table = self._read(path, columns)
        needed = [*schema.KEY_COLUMNS, *(["status"] if name == "trials" else [])]
        if missing := [column for column in needed if column not in table.column_names]:
            raise files.damaged(path, f"it has no column {missing[0]!r}")
        if name == "trials" and isinstance(expected, int) and table.num_rows < expected:
            raise files.damaged(path, f"it holds {table.num_rows} of the run's {expected} trials")
        return table


def with_keys(table: pa.Table, row: Row, compact: bool = False) -> pa.Table:
    """The table with the columns in front that say which trial it belongs to."""
    for place, (name, kind) in enumerate(_KEYS):
        if compact and kind == pa.string():
            zeros = np.zeros(table.num_rows, dtype=np.int32)
            column = pa.DictionaryArray.from_arrays(zeros, pa.array([row.get(name) or ""], kind))
        else:
            column = pa.repeat(pa.scalar(row.get(name), kind), table.num_rows)
        table = table.add_column(place, name, column)
    return table


def _read_parquet(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(path, pre_buffer=False, page_checksum_verification=True) as file:
            # Arrow skips the columns that the file lacks.
            return file.read(columns and list(dict.fromkeys(columns)), use_threads=False)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise files.damaged(path, str(error).strip().rstrip(".")) from error


def _integers(column: pa.Array) -> Integers:
    """Raises ValueError unless every value is a whole number."""
    if column.null_count:
        raise ValueError("a number is missing")
    # Arrow's own `to_numpy` imports pandas, which `socklab show` has no other use for.
    return cast(Integers, np.from_dlpack(column.cast(pa.int64()))) if len(column) else np.empty(0, np.int64)


def _histograms_of(table: pa.Table) -> dict[tuple[str, int], Histogram]:
    """By the name of the delay and the number of the trial."""
    lows, counts = (table.column(name).combine_chunks() for name in ("lows_ns", "counts"))
    if not lows.value_lengths().equals(counts.value_lengths()):
        raise ValueError("a histogram does not have one count for each bucket")
    ends = _integers(lows.value_lengths()).cumsum()
    all_buckets = np.split(buckets_of(_integers(lows.flatten())), ends)
    all_counts = np.split(_integers(counts.flatten()), ends)
    totals = table.select(["name", "trial", "min_ns", "max_ns", "sum_ns"]).to_pylist()
    return {
        (row["name"], row["trial"]): Histogram(buckets, own, row["min_ns"], row["max_ns"], row["sum_ns"])
        for row, buckets, own in zip(totals, all_buckets, all_counts, strict=False)  # the last part is empty
    }


def _joined(name: str, committed: pa.Table | None, entries: list[dict[str, Any]]) -> pa.Table:
    """One table of the trials that are in the Parquet file and those that are in the journal."""
    earlier = [] if committed is None else [committed]
    if name == "series":
        empty = pa.schema([*_KEYS, *((column, pa.int64()) for column in _SERIES_INTEGERS)]).empty_table()
        parts = [with_keys(_series(entry["series"]), entry["row"]) for entry in entries if entry["series"]]
        return pa.concat_tables([empty, *earlier, *parts], promote_options="permissive")
    if name == "trials":
        rows = [entry["row"] for entry in entries]
    else:
        keys = [{key: entry["row"].get(key) for key in schema.KEY_COLUMNS} for entry in entries]
        rows = [item | key for entry, key in zip(entries, keys, strict=True) for item in entry.get(name, ())]
    if name == "histograms":
        return pa.concat_tables(
            [*(t.cast(_HISTOGRAMS) for t in earlier), pa.Table.from_pylist(rows, _HISTOGRAMS)]
        )
    always = schema.TRIAL_COLUMNS if name == "trials" else schema.KEY_COLUMNS
    return schema.to_table([*(row for table in earlier for row in schema.to_rows(table)), *rows], always)


def _series(columns: dict[str, list[Any]]) -> pa.Table:
    kinds = {name: pa.int64() if name in _SERIES_INTEGERS else pa.float64() for name in columns}
    kinds["label"] = pa.string()
    return pa.table(
        {name: pa.array(values).cast(kinds[name], safe=False) for name, values in columns.items()}
    )


def _frame(table: pa.Table, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    import pandas as pd

    names = schema.column_names(table) if columns is None else list(dict.fromkeys(columns))
    objects, present = schema.object_columns(table), set(table.column_names)
    native = [name for name in names if name in present and name not in objects]
    others = schema.to_columns(table, [name for name in names if name in objects or name not in present])
    frame: pd.DataFrame = table.select(native).to_pandas(use_threads=False)
    if others:
        frame = pd.concat([frame, pd.DataFrame(others, dtype=object)], axis=1)
    return frame[names]
