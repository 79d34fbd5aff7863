"""The paths of files on the controller. A run stores them absolute, so it can be resumed from anywhere."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from socklab.settings.host_and_link import LONGEST_VALUE, raw_text
from socklab.settings.kinds import Kind

_FOLDER: ContextVar[Path] = ContextVar("folder")


@contextlib.contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """While a scenario's file is read. Any other path is relative to the working directory."""
    token = _FOLDER.set(folder)
    try:
        yield
    finally:
        _FOLDER.reset(token)


def absolute_path(value: object) -> str:
    text = raw_text(os.fspath(value) if isinstance(value, os.PathLike) else value, LONGEST_VALUE).strip()
    if not text:
        raise ValueError("is empty; write the path of a file")
    if "://" in text:  # which may have a password, and must not be quoted
        raise ValueError("takes a path on this machine, and no URL; clone or download it, and name the copy")
    return os.path.realpath(_FOLDER.get(Path()) / os.path.expanduser(text))  # noqa: PTH111 (pathlib may raise)


PATH = Kind("a path, relative to the scenario's file", absolute_path, spell=lambda path: Path(path).name)
