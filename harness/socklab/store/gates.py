"""Stores what a gate found out about a finished run, so that every view of the run can show it."""

import warnings

from socklab.results.manifest import GateCheck, Manifest
from socklab.store.folder import cannot_write, read_manifest, write_manifest
from socklab.store.stored import StoredRun


def record_check(run: StoredRun, check: GateCheck, *, keep: bool = False) -> None:
    """Stores a check that failed, or one to `keep`. It replaces an earlier result of the same check."""
    earlier = run.manifest.get("checks") or []
    if not (check["problems"] or keep or any(_same(check, each) for each in earlier)):
        return
    manifest = read_manifest(run.folder)  # another gate may have written to it since the run was opened
    checks = [*(each for each in manifest.get("checks") or [] if not _same(check, each)), check]
    run.manifest["checks"] = manifest["checks"] = checks
    if manifest["state"] != "finished":  # the manifest still belongs to whatever measures the run
        return
    try:
        write_manifest(run.folder, manifest)
    except OSError as error:
        warnings.warn(f"The check was not stored. {cannot_write(run.folder, error)}", stacklevel=4)


def failed_checks(manifest: Manifest) -> list[GateCheck]:
    return [check for check in manifest.get("checks") or [] if check["problems"]]


def _same(one: GateCheck, other: GateCheck) -> bool:
    return all(one.get(key) == other.get(key) for key in ("gate", "budget", "case"))
