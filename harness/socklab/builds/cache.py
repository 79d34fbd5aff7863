"""The builds on the controller. Any number of runs may use them at once, and be killed at any moment.

A build is made where it stays, since it may hold its own path. It counts once its record exists, which is
written last. A run has a shared lock on the folder of each build that it uses, so none of those is removed.
"""

import contextlib
import hmac
import json
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from socklab.builds.recipe import Attempt, Recipe
from socklab.store.folder import replacing

MOST_BUILDS = 100
MOST_BYTES = 10 << 30
_KEY_LENGTH = 24
_RECORD = "record.json"

Files = dict[str, list[int]]
"""The size, the time of the last change and the mode of each path in a checkout."""


@dataclass(frozen=True)
class Build:
    checkout: Path
    attempt: Attempt
    cached: bool
    files: Files
    name: str
    """Differs even between two builds of one recipe, so a host never has another build under it."""


class Cache(contextlib.ExitStack):
    """The builds that it has handed out stay until it is closed. Its methods raise OSError."""

    def __init__(self) -> None:
        super().__init__()
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self.folder = Path(os.environ.get("SOCKLAB_BUILD_CACHE") or Path(caches, "socklab/builds")).resolve()

    def key_of(self, recipe: Recipe) -> str:
        """It is salted, because a run stores it, and nobody must be able to guess a secret from it."""
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        with _locked(self.folder / "salt") as file:
            if not (salt := os.read(file, 32)):
                os.write(file, salt := secrets.token_bytes(32))
        return hmac.new(salt, recipe.inputs(), "sha256").hexdigest()[:_KEY_LENGTH]

    def find(self, key: str) -> Build | None:
        """None unless the build is complete, and its files are as it left them."""
        if not _is_key(key):
            return None
        entry = self._hold(key)
        try:
            record = json.loads((entry / _RECORD).read_bytes())
            if any(_state(entry / "checkout" / path) != state for path, state in record["files"].items()):
                return None
        except (OSError, ValueError):
            return None
        return Build(
            entry / "checkout", Attempt(record["output"], None), True, record["files"], record["name"]
        )

    def get(self, key: str, recipe: Recipe, announce: Callable[[], None]) -> Build:
        """A failure is not kept, since its cause may be a full disk or a network that was down."""
        if found := self.find(key):
            return found
        announce()
        entry, name = self.folder / key, secrets.token_hex(12)
        checkout = entry / "checkout"
        with _locked(entry / "lock"):
            if found := self.find(key):  # another run has built it meanwhile
                return found
            (entry / _RECORD).unlink(missing_ok=True)
            _remove(checkout)
            attempt = recipe.build(checkout)
            if attempt.error:
                _remove(checkout)
                return Build(checkout, attempt, False, {}, name)
            files = _flushed(checkout)
            size = sum(state[0] for state in files.values())
            with replacing(entry / _RECORD) as file:
                record = {"name": name, "bytes": size, "output": attempt.output, "files": files}
                file.write(json.dumps(record).encode())
        return Build(checkout, attempt, False, files, name)

    def trim(self) -> None:
        """Removes what is incomplete, and beyond the limits the builds that were used longest ago."""
        used = {}
        for entry in (each for each in self.folder.iterdir() if _is_key(each.name)):
            with contextlib.suppress(FileNotFoundError):
                used[entry] = entry.stat().st_mtime_ns
        count = total = 0
        for entry in sorted(used, key=used.__getitem__, reverse=True):
            with contextlib.suppress(OSError, ValueError):
                total += json.loads((entry / _RECORD).read_bytes())["bytes"]
                count += 1
                if count <= MOST_BUILDS and total <= MOST_BYTES:
                    continue
            with contextlib.suppress(BlockingIOError, FileNotFoundError), _opened(entry, os.O_RDONLY) as held:
                _lock(held, wait=False)
                if os.path.samestat(os.fstat(held), entry.stat()):
                    (entry / _RECORD).unlink(missing_ok=True)
                    _remove(entry)

    def _hold(self, key: str) -> Path:
        entry = self.folder / key
        while True:
            entry.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # another run has just removed it
                held = self.enter_context(_opened(entry, os.O_RDONLY))
                _lock(held, shared=True)
                if os.path.samestat(os.fstat(held), entry.stat()):
                    os.utime(entry)
                    return entry


def _is_key(name: str) -> bool:
    return len(name) == _KEY_LENGTH and not name.strip("0123456789abcdef")


@contextlib.contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    if sys.platform == "win32":  # which loads this module only to read runs
        raise OSError("Windows cannot lock a folder of builds")
    import fcntl

    fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[int]:
    with _opened(path, os.O_RDWR | os.O_CREAT) as descriptor:
        _lock(descriptor)
        yield descriptor


def _state(path: Path) -> list[int]:
    """A folder may gain files, such as Python's bytecode."""
    found = path.lstat()
    return (
        [0, 0, found.st_mode]
        if stat.S_ISDIR(found.st_mode)
        else [found.st_size, found.st_mtime_ns, found.st_mode]
    )


def _flushed(checkout: Path) -> Files:
    """The files are written to the disk now, or the kernel would do it during a trial."""
    files = {}
    for parent, folders, names in os.walk(checkout):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *names)):
            files[str(path.relative_to(checkout))] = state = _state(path)
            if stat.S_ISREG(state[2]):
                with contextlib.suppress(PermissionError), _opened(path, os.O_RDONLY) as file:
                    os.fsync(file)
    return files


def _remove(folder: Path) -> None:
    """Some tools, such as Go's, leave folders that are read-only."""
    for parent, folders, _ in os.walk(folder):
        for path in (Path(parent, name) for name in folders):
            if not path.is_symlink():
                path.chmod(0o700)
    if folder.exists():
        shutil.rmtree(folder)
