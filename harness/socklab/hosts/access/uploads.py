"""Reads a file that goes to hosts. All hosts share one copy of it in memory, and its checksum."""

import functools
import hashlib
import threading
from pathlib import Path

from socklab.errors import HostError

_reading = threading.Lock()


def read_upload(file: Path) -> tuple[bytes, str]:
    """The content and its SHA-256."""
    try:
        status = file.stat()
        with _reading:
            return _read(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        raise HostError(f"cannot read {file}: {error.strerror}") from None


@functools.lru_cache(maxsize=4)
def _read(file: Path, _version: object) -> tuple[bytes, str]:
    content = file.read_bytes()
    return content, hashlib.sha256(content).hexdigest()
