"""Writes a plot or a page where the user asked for it."""

from pathlib import Path

from socklab.errors import InputError
from socklab.results.folder import replacing


def write_file(path: Path, content: bytes) -> None:
    """Whole or not at all, so that a full disk leaves the last report in place."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
            path.write_bytes(content)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.resolve()) as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another file.") from error
