"""The trials of a run so far, which are all that a schedule reads."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from socklab.results.histogram import Histogram
from socklab.results.manifest import Manifest
from socklab.results.trial import TrialRow
from socklab.scenario import Case
from socklab.store.stored import MEASURED, StoredRun

#: By the case and the name of the delay, and then by the number of the trial.
_Histograms = defaultdict[tuple[str, str], dict[int, Histogram]]


class TrialLog:
    """Whole rows, and the histograms of some `delays`, are kept only for a schedule that reads them."""

    def __init__(self, *, keep_rows: bool, delays: Collection[str] = ()) -> None:
        self.done: defaultdict[str, set[int]] = defaultdict(set)
        self.rows: defaultdict[str, list[TrialRow]] = defaultdict(list)
        self.unsupported: set[str] = set()
        self.statuses: Counter[str] = Counter()
        self.wall_ns = 0
        self.folder: Path | None = None  # where they are stored, with their histograms
        self._keep_rows, self._delays = keep_rows, delays
        self._histograms: _Histograms = defaultdict(dict)

    def add(self, row: TrialRow, histograms: Mapping[str, Histogram] | None = None) -> None:
        self.done[row["case"]].add(row["repetition"])
        self.statuses[row["status"]] += 1
        self.wall_ns += row.get("wall_ns") or 0
        if row["status"] == "unsupported":
            self.unsupported.add(row["case"])
        if self._keep_rows:
            self.rows[row["case"]].append(row)
        for delay, histogram in (histograms or {}).items():
            if delay in self._delays:
                self._histograms[row["case"], delay][row["trial"]] = histogram

    def restore(self, run: StoredRun, rows: Iterable[TrialRow]) -> None:
        """Takes over these trials of a run that is to be resumed."""
        self.folder = run.folder
        for row in rows:
            self.add(row)
        for case in self.rows:
            for delay in self._delays:
                self._histograms[case, delay] = run.histograms(case, delay)

    def before(self, repetition: int, manifest: Manifest) -> StoredRun:
        """The run as it would have been stored, had it ended before this round."""
        rows = {
            case: [row for row in own if row["repetition"] < repetition] for case, own in self.rows.items()
        }
        return _RunSoFar(self.folder or Path(), manifest, rows, self._histograms)

    def still_due(self, case: Case, repetitions: int) -> int:
        return 0 if case.name in self.unsupported else max(0, repetitions - len(self.done[case.name]))

    def wants(self, case: Case, repetition: int) -> bool:
        """What cannot run on these hosts is tried only once."""
        return case.name not in self.unsupported and repetition not in self.done[case.name]


class _RunSoFar(StoredRun):
    """Rows and histograms from memory. Reading the whole journal after each round would soon outlast it."""

    def __init__(
        self, folder: Path, manifest: Manifest, rows: Mapping[str, list[TrialRow]], histograms: _Histograms
    ) -> None:
        super().__init__(folder, manifest)
        self.rows = [row for own in rows.values() for row in own]
        self._rows_by_case, self._kept = rows, histograms

    def histograms(self, case: str, name: str = "rtt") -> dict[int, Histogram]:
        kept = self._kept[case, name]
        trials = (row.get("trial") for row in self._rows_by_case[case] if row["status"] in MEASURED)
        return {trial: kept[trial] for trial in trials if trial is not None and trial in kept}
