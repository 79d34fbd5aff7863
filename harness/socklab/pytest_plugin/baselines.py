"""Finds the earlier run that a test's run is compared with."""

from pathlib import Path
from typing import Final

from socklab.analysis.cases import identities
from socklab.analysis.compare.budgets import error_failures
from socklab.analysis.differences import host_pair
from socklab.analysis.history.series import list_nights
from socklab.errors import InputError, StoreError
from socklab.store import StoredRun
from socklab.store.folder import MANIFEST, cannot_write, read_manifest, write_manifest

#: The tag that names the test which made a run.
TEST_TAG = "test"
#: The key in a manifest that names the baseline run, from the same folder, against which its test failed.
_REJECTED: Final = "failed_against"


class Baselines:
    """One run, or a folder of runs as it was before the session measured anything."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._single = (path / MANIFEST).is_file()
        found = list_nights(path)
        runs = [StoredRun.open(night.folder) for night in reversed(found.nights)]
        self._runs = [run for run in runs if self._single or run.manifest["state"] == "finished"]
        if not self._runs:
            remedy = "give a run, or a folder that --socklab-out named"
            raise InputError(next(iter(found.unreadable), f"baseline {path} holds no finished run; {remedy}"))

    def find(self, run: StoredRun) -> StoredRun | None:
        """The latest usable run of the same test on the same hosts, or else its latest of any kind.

        If the baseline is a single run, its hosts do not matter.
        """
        latest = None
        for old in self._runs:
            comparable = self._single or host_pair(old.manifest) == host_pair(run.manifest)
            if comparable and _same_test(old, run):
                fresh = StoredRun.open(old.folder)  # so that its tables are freed after the test
                if _usable(fresh):
                    return fresh
                latest = latest or fresh
        return latest


def reject(run: StoredRun, baseline: StoredRun) -> None:
    """Keeps a run that failed its test from becoming the next baseline, against which a rerun would pass."""
    if run.folder.resolve().parent == baseline.folder.resolve().parent:
        try:
            write_manifest(run.folder, read_manifest(run.folder) | {_REJECTED: baseline.folder.name})
        except OSError as error:
            raise StoreError(cannot_write(run.folder, error)) from error


def _usable(run: StoredRun) -> bool:
    rows = run.read_rows(["errors", "received"])
    statuses = {row["status"] for row in rows}
    measured = "failed" not in statuses and statuses != {"unsupported"}
    return _REJECTED not in run.manifest and measured and not error_failures(run, rows)


def _same_test(old: StoredRun, new: StoredRun) -> bool:
    if test := (old.manifest.get("tags") or {}).get(TEST_TAG):
        return bool(test == new.manifest["tags"][TEST_TAG])
    # A run made outside pytest: the same scenario, or the same traffic under another name.
    old_cases, new_cases = (set(identities(run.manifest["cases"]).values()) for run in (old, new))
    return old.name == new.name or old_cases == new_cases
