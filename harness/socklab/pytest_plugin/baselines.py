"""Finds the earlier run that a test's run is held against."""

from pathlib import Path

from socklab.analysis.differences import host_pair
from socklab.analysis.history import identities, list_nights
from socklab.errors import InputError
from socklab.results import StoredRun
from socklab.results.folder import MANIFEST

#: The tag that names the test which made a run.
TEST_TAG = "test"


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
        """The latest run of the same test on the same hosts. A single run counts on whatever hosts."""
        for old in self._runs:
            comparable = self._single or host_pair(old.manifest) == host_pair(run.manifest)
            if comparable and _same_subject(old, run):
                return StoredRun.open(old.folder)  # a fresh one, whose tables are not kept here
        return None


def _same_subject(old: StoredRun, new: StoredRun) -> bool:
    if test := (old.manifest.get("tags") or {}).get(TEST_TAG):
        return bool(test == new.manifest["tags"][TEST_TAG])
    # A run made outside pytest: the same scenario, or the same traffic under another name.
    old_cases, new_cases = (set(identities(run.manifest["cases"]).values()) for run in (old, new))
    return old.name == new.name or old_cases == new_cases
