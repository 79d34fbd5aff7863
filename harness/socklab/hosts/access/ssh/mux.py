"""Opens sessions and tunnels on a logged-in ssh, through its control socket (OpenSSH's PROTOCOL.mux).

`ssh -S` would do the same, but when the master refuses or is gone, it silently logs in by itself.
"""

from __future__ import annotations

import contextlib
import socket
import struct
import sys
from collections.abc import Sequence

from socklab.errors import HostError
from socklab.hosts.access.process import READ_SIZE, Tail

_VERSION = 4
_HELLO, _NEW_SESSION, _NEW_TUNNEL = 0x00000001, 0x10000002, 0x10000008
_FAILED, _EXITED, _OPENED = 0x80000003, 0x80000004, 0x80000006
_NO_ESCAPE_KEY = 0xFFFFFFFF


class ServerRefused(HostError):
    """The connection works, but its sshd does not open this session or tunnel."""


def unix_socket() -> socket.socket:
    if sys.platform == "win32":
        raise HostError("Windows has no control sockets for ssh")
    return socket.socket(socket.AF_UNIX)


def _message(*fields: int | str) -> bytes:
    body = b""
    for field in fields:
        text = b"" if isinstance(field, int) else field.encode(errors="surrogateescape")
        body += struct.pack(">I", field if isinstance(field, int) else len(text)) + text
    return struct.pack(">I", len(body)) + body


def _read_exactly(control: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := control.recv(min(size - len(data), READ_SIZE))):
            raise ConnectionError("ssh has ended")
        data += piece
    return data


def _receive(control: socket.socket) -> tuple[int, bytes]:
    body = _read_exactly(control, int.from_bytes(_read_exactly(control, 4)))
    return int.from_bytes(body[:4]), body[4:]


def _greet(control: socket.socket, path: str, timeout_s: float) -> None:
    control.settimeout(timeout_s)
    control.connect(path)
    control.sendall(_message(_HELLO, _VERSION))
    kind, rest = _receive(control)
    if (kind, int.from_bytes(rest[:4])) != (_HELLO, _VERSION):
        raise ConnectionError("ssh speaks another protocol on its control socket")


def is_open(path: str) -> bool:
    """Whether a master listens there."""
    with contextlib.suppress(OSError), unix_socket() as control:
        _greet(control, path, 10)
        return True
    return False


def _open(path: str, request: bytes, streams: Sequence[socket.socket], timeout_s: float) -> socket.socket:
    """Hands the streams to the master. It serves them for as long as the returned socket is open."""
    with contextlib.ExitStack() as unless_opened:
        control = unless_opened.enter_context(unix_socket())
        try:
            _greet(control, path, timeout_s)
            control.sendall(request)
            if sys.platform != "win32":
                for stream in streams:
                    socket.send_fds(control, [b"\0"], [stream.fileno()])
            kind, rest = _receive(control)
        except TimeoutError:
            raise HostError(f"the SSH connection gave no answer within {timeout_s:g} s") from None
        except OSError as error:
            raise HostError(f"the SSH connection is lost ({error.strerror or error})") from None
        if kind != _OPENED:
            reason = rest[8:].decode(errors="replace")
            raise (
                ServerRefused(reason)
                if kind == _FAILED
                else HostError(f"ssh does not share its connection ({reason})")
            )
        unless_opened.pop_all()
        return control


def _shut(link: socket.socket) -> None:
    """Unlike closing, this wakes every thread that is blocked on the socket."""
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


def open_tunnel(path: str, host: str, port: int, far_end: socket.socket, timeout_s: float) -> socket.socket:
    """Joins `far_end` to a port that the master's server connects to, until the result is closed."""
    return _open(path, _message(_NEW_TUNNEL, 0, "", host, port), [far_end, far_end], timeout_s)


class Session:
    """A command or a subsystem on the master's host."""

    def __init__(
        self, path: str, command: str, *, subsystem: bool, variables: Sequence[str], timeout_s: float
    ) -> None:
        no_terminal_or_forwarding = (0, 0, 0)
        request = _message(
            _NEW_SESSION,
            0,
            "",
            *no_terminal_or_forwarding,
            subsystem,
            _NO_ESCAPE_KEY,
            "",
            command,
            *variables,
        )
        ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        try:
            self._control = _open(path, request, theirs, timeout_s)
        except BaseException:
            for link in ours:
                link.close()
            raise
        finally:
            for link in theirs:
                link.close()
        self._input: socket.socket = ours[0]
        self._output: socket.socket = ours[1]
        self.stderr = Tail(lambda: ours[2].recv(READ_SIZE), ours[2].close)
        self._status: int | None = None

    def read(self) -> bytes:
        try:
            return self._output.recv(READ_SIZE)
        except OSError:
            return b""

    def write(self, data: bytes) -> None:
        self._input.sendall(data)

    def end_input(self) -> None:
        _shut(self._input)

    def wait(self) -> int | None:
        # The master closes the control socket only after it has passed on the last of stderr.
        with contextlib.suppress(OSError):
            self._control.settimeout(2)
            while True:
                kind, rest = _receive(self._control)
                if kind == _EXITED:
                    self._status = int.from_bytes(rest[4:8])
        self.kill()
        for link in (self._control, self._input, self._output):
            link.close()
        return self._status

    def kill(self) -> None:
        for link in (self._control, self._input, self._output):
            _shut(link)
