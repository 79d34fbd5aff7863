"""SFTP over either kind of connection."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import cast

import paramiko

from socklab.errors import HostError
from socklab.hosts.access.process import Process, deadline
from socklab.hosts.access.shell import Connection


class _Stream:
    """Gives a process the methods of a channel that paramiko's SFTP client calls."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._unread = b""

    def get_name(self) -> str:
        return "sftp"

    def send(self, data: bytes) -> int:
        self._process.write(data)
        return len(data)

    def recv(self, size: int) -> bytes:
        unread = self._unread or self._process.read()
        self._unread = unread[size:]
        return unread[:size]


@contextlib.contextmanager
def open_sftp(connection: Connection, doing: str, timeout_s: float = 60) -> Iterator[paramiko.SFTPClient]:
    """A session that lasts `timeout_s` at most. Its errors become a HostError that says what failed."""
    process = connection.spawn("sftp", subsystem=True)
    try:
        with deadline(timeout_s, process.kill) as expired:
            yield paramiko.SFTPClient(cast(paramiko.Channel, _Stream(process)))
    except (EOFError, BrokenPipeError, paramiko.SSHException, paramiko.SFTPError) as error:
        cause = f"no answer within {timeout_s:g} s" if expired.is_set() else str(error)
        raise HostError(
            f"{doing} failed because SFTP stopped ({process.stderr.text() or cause}); check that `sftp` "
            "reaches the host, and that its sshd_config has the line `Subsystem sftp sftp-server.exe`"
        ) from None
    except OSError as error:
        raise HostError(f"{doing} failed: {error}") from None
    finally:
        process.end_input()
        process.wait()
