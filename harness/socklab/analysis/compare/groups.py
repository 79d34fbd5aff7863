"""Sorts stored runs into groups by the value of a tag. Each run counts once, however often it is named."""

import os
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from socklab.errors import InputError, StoreError, near_miss
from socklab.results.manifest import Manifest
from socklab.store import StoredRun
from socklab.store.folder import run_folders

_MOST_NAMED = 4


@dataclass
class Grouping:
    """The runs of each value of the tag, in the order in which the values were first met."""

    tag: str
    runs: dict[str, list[StoredRun]] = field(default_factory=dict)
    untagged: list[StoredRun] = field(default_factory=list)
    copies: list[StoredRun] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def label(self, value: str) -> str:
        return f"{self.tag}={value}"


def group_runs(sources: Iterable[str | os.PathLike[str]], tag: str) -> Grouping:
    """A run that is named must be readable and have the tag. In a folder, the others are set aside."""
    if not isinstance(tag, str) or not tag:
        raise InputError(f"The tag to group by must be a name such as 'kernel', and not {tag!r}.")
    found = Grouping(tag)
    folders: set[Path] = set()
    origins: set[Hashable] = set()
    opened = [each for given in sources for each in _opened(Path(given), found.unreadable)]
    if not opened:
        raise StoreError("\n".join(found.unreadable)) if found.unreadable else InputError("No run was given.")
    _require_tag([run for run, _ in opened], tag)
    for run, named in opened:
        value = _tags(run).get(tag)
        if value is None and named:
            raise InputError(
                f"{run.folder} has no tag {tag!r}. Leave that run out, or name the folder that holds the "
                "runs, in which those without the tag are skipped."
            )
        if run.folder.resolve() in folders:
            continue
        folders.add(run.folder.resolve())
        if value is None:
            found.untagged.append(run)
        elif (source := (value, origin(run.manifest))) in origins:
            found.copies.append(run)
        elif _readable(run, None if named else found.unreadable):
            origins.add(source)
            found.runs.setdefault(str(value), []).append(run)
    _require_two_groups(found)
    found.unreadable = list(dict.fromkeys(found.unreadable))
    return found


def some(names: Iterable[object], joint: str = ", ") -> str:
    """The first few names, and how many more there are."""
    texts = list(map(str, names))
    if len(texts) <= _MOST_NAMED + 1:
        return joint.join(texts)
    return f"{joint.join(texts[:_MOST_NAMED])} and {len(texts) - _MOST_NAMED:,} more"


def _opened(source: Path, unreadable: list[str]) -> Iterator[tuple[StoredRun, bool]]:
    """Each run, and whether it was named itself. Those of a folder come oldest first."""
    folders = run_folders(source)
    if folders in ([], [source]):
        yield StoredRun.open(source), True
        return
    runs = []
    for folder in folders:
        try:
            runs.append(StoredRun.open(folder))
        except StoreError as error:
            unreadable.append(str(error))
    for run in sorted(runs, key=lambda run: run.manifest["started"]):
        yield run, False


def _readable(run: StoredRun, unreadable: list[str] | None) -> bool:
    try:
        run.table()
    except StoreError as error:
        if unreadable is None:
            raise
        unreadable.append(str(error))
        return False
    return True


def _tags(run: StoredRun) -> dict[str, str]:
    return run.manifest.get("tags") or {}


def origin(manifest: Manifest) -> Hashable:
    """What a run shares with its copies. A copy would pass for a repeat that agrees perfectly."""
    own = (manifest.get("id"), manifest["started"], str(manifest.get("seed")))
    return (manifest.get("imported") or {}).get("digest") or own


def _require_tag(runs: list[StoredRun], tag: str) -> None:
    known = list(dict.fromkeys(name for run in runs for name in _tags(run)))
    if tag in known:
        return
    if near := near_miss(tag.partition("=")[0], known):
        remedy = f"Did you mean {near!r}?"
    elif known:
        remedy = f"Their tags are {some(map(repr, known))}."
    else:
        remedy = f"Give each run one with `socklab run --tag {tag}=VALUE`."
    raise InputError(f"None of these runs has the tag {tag!r}. {remedy}")


def _require_two_groups(found: Grouping) -> None:
    if len(found.runs) > 1:
        return
    if found.unreadable:
        raise StoreError("\n".join(dict.fromkeys(found.unreadable)))
    raise InputError(
        f"Every run with the tag {found.tag!r} has the value {next(iter(found.runs))!r}, so there is nothing "
        "to compare. Add runs with another value."
    )
