"""Writes a plot or a page where the user asked for it."""

import errno
from pathlib import Path

from socklab.errors import InputError, StoreError
from socklab.store.folder import cannot_write, disk_is_full, replacing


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
        if disk_is_full(error):
            raise StoreError(f"{cannot_write(path, error)} Make room there.") from error
        if error.errno in (errno.EIO, errno.EFBIG):  # the file's name is not at fault either
            raise StoreError(cannot_write(path, error)) from error
        raise InputError(f"{cannot_write(path, error)} Choose another file.") from error
