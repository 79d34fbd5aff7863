"""A tool's process on a host, whose output is read while it runs and which can be stopped early.

`Host.run` can do neither. This uses the same supervisor, so the host kills the process tree at the
deadline, and as soon as the controller's end of its input closes.
"""

import contextlib
import logging
import re
import secrets
import threading
from collections.abc import Mapping, Sequence

from socklab.hosts import Host
from socklab.hosts.commands import TIMED_OUT, program_of, supervised, to_argv

_STOP_S = 10
_LAST_LINE_BYTES = 64


class RunningCommand:
    """Close it, whatever happens."""

    def __init__(
        self, host: Host, argv: Sequence[str], env: Mapping[str, str], timeout_s: float, most_bytes: int
    ) -> None:
        self.result: str | None = None
        """The exit status or TIMED_OUT. It is None while it runs, and if the connection was lost."""
        self.truncated = False
        self._most_bytes = most_bytes
        self._kept = bytearray()
        self._mark = mark = secrets.token_hex(12)
        self._ended = threading.Event()
        line = supervised(secrets.token_hex(12), to_argv(argv, env), timeout_s)
        script = f'echo {mark}; echo {mark} >&2\nattended=yes\n{line}\necho "{mark}=$result;"'
        logging.getLogger(__name__).info("host %s: starting %s", host.name, program_of(argv))
        self._process, data = host.scripts().start(f"socklab-{secrets.token_hex(12)}", script)
        self._reader = threading.Thread(target=self._read, args=(data,), name="socklab-tool", daemon=True)
        self._reader.start()

    def _read(self, script: bytes) -> None:
        last = re.compile(rf"{self._mark}=(\d+|{TIMED_OUT});".encode())
        tail = b""
        try:
            with contextlib.suppress(OSError, ValueError):  # it has ended, or its input was closed
                self._process.write(script)
            while self.result is None and (piece := self._process.read()):
                tail = tail[-_LAST_LINE_BYTES:] + piece
                if not self.truncated:
                    self._kept += piece
                if len(self._kept) > self._most_bytes and not self.truncated:
                    self.truncated = True
                    self._process.end_input()
                if found := last.search(tail):
                    self.result = found[1].decode()
        finally:
            self._ended.set()

    def wait(self, timeout_s: float) -> bool:
        """Whether it has ended."""
        return self._ended.wait(timeout_s)

    @property
    def output(self) -> str:
        """Without what a login shell printed before it."""
        text = bytes(self._kept).decode(errors="replace")
        return text.partition(f"{self._mark}\n")[2].partition(f"{self._mark}=")[0]

    @property
    def errors(self) -> str:
        return self._process.stderr.text().rpartition(self._mark)[2].strip()

    def close(self) -> None:
        """Returns once the host has killed it, unless the host no longer answers."""
        try:
            self._process.end_input()
            self._ended.wait(_STOP_S)
        finally:
            self._process.kill()
            threading.Thread(target=self._release, name="socklab-tool", daemon=True).start()

    def _release(self) -> None:
        self._reader.join()
        self._process.wait()
