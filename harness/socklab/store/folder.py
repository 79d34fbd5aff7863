"""The files of a run's folder, and how each is written completely or not at all.

While a run is measured, each trial is one line of the journal. When it ends, the journal's trials move into
the Parquet tables. `trials.parquet` is replaced last, which commits the move: the trials numbered below its
length are in the tables, and any others are in the journal. docs/results.md describes the format.
"""

import errno
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from socklab.errors import StoreError
from socklab.results.manifest import Manifest, problem_with
from socklab.store.older_secrets import OlderSecrets

FORMAT = 1
MANIFEST = "manifest.json"
JOURNAL = "journal.jsonl"
SAMPLES = "samples"
PROFILES = "profiles"


def table_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def samples_path(folder: Path, trial: int) -> Path:
    return folder / SAMPLES / f"{trial:06}.parquet"


def profile_path(folder: Path, name: str, trial: int) -> Path:
    return folder / PROFILES / f"{trial:06}.{name}.parquet"


def run_folders(root: str | os.PathLike[str]) -> list[Path]:
    """`root` itself if it is a run, else the runs directly inside it, oldest first."""
    path = Path(root)
    if (path / MANIFEST).is_file():
        return [path]
    return sorted(manifest.parent for manifest in path.glob(f"*/{MANIFEST}"))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Makes the folder's new names survive a power cut."""
    if sys.platform == "win32":  # it cannot open a folder as a file
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot
            raise
    finally:
        os.close(descriptor)


def disk_is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def cannot_write(path: Path, error: OSError) -> str:
    """The message for a failed write. For a full disk, it says where that disk is mounted."""
    cause = error.strerror or str(error)
    if disk_is_full(error):
        real = path.resolve()
        mount = next(folder for folder in (real, *real.parents) if os.path.ismount(folder))
        what = "your quota on the disk" if error.errno == errno.EDQUOT else "the disk"
        cause = f"{what} mounted at {mount} is full ({cause})"
    return f"Cannot write to {path}: {cause}."


def damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"{path} is damaged: {cause}. The run was left as it is; restore it from a copy, "
        "or move its folder aside."
    )


def write_manifest(folder: Path, manifest: Manifest) -> None:
    with replacing(folder / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=1, ensure_ascii=False).encode() + b"\n")


def read_manifest(folder: Path) -> Manifest:
    return read_manifest_and_secrets(folder)[0]


def read_manifest_and_secrets(folder: Path) -> tuple[Manifest, OlderSecrets | None]:
    """The secrets that an older run has are hidden in the manifest, and must be hidden in its tables."""
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise _not_a_run(folder) from None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is not JSON ({error})") from error
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise damaged(path, "it has no format number")
    if version > FORMAT:
        raise StoreError(
            f"{folder} has format {version}, and this socklab reads formats up to {FORMAT}. "
            "Upgrade socklab to read it; the run was left as it is."
        )
    if problem := problem_with(manifest):
        raise damaged(path, problem)
    older = OlderSecrets.of(manifest)
    return cast(Manifest, older.manifest(manifest) if older else manifest), older


def _not_a_run(folder: Path) -> StoreError:
    if not folder.exists():
        return StoreError(f"There is no run at {folder}. Give a folder that `socklab run` made.")
    inside = run_folders(folder) if folder.is_dir() else []
    if inside:
        return StoreError(f"{folder} is a folder of runs, not a run. Name one, such as {inside[-1]}.")
    return StoreError(f"{folder} is not a run: it has no {MANIFEST}. Give a folder that `socklab run` made.")


def read_journal(folder: Path) -> tuple[list[dict[str, Any]], int]:
    """The journal's complete entries, and their length in bytes. A kill may have cut the last line short."""
    path = folder / JOURNAL
    try:
        *lines, incomplete = path.read_bytes().split(b"\n")
    except FileNotFoundError:
        return [], 0
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error
    entries, length = [], 0
    for number, line in enumerate(lines, 1):
        entry = _entry(line)
        if entry is None:
            # After a power cut, the last line can have its end but not its middle.
            if number == len(lines) and not incomplete:
                break
            raise damaged(path, f"line {number} is not a trial")
        entries.append(entry)
        length += len(line) + 1
    return entries, length


def _entry(line: bytes) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
        numbered = isinstance(entry["row"]["trial"], int)
        return entry if numbered and entry.keys() >= {"roles", "threads", "histograms", "series"} else None
    except (ValueError, KeyError, TypeError):
        return None
