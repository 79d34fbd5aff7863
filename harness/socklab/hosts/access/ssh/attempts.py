"""Keeps a failed login from being repeated, since servers lock out whoever fails a few times in a row.

Hosts that share a login take turns at it, and once it has failed, those that were waiting fail with it.
A refusal is also remembered for later runs of this process, such as the scenarios of a nightly job or the
tests of a pytest session.
"""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from socklab.errors import HostError
from socklab.hosts.access.process import LocalProcess, complete
from socklab.hosts.access.shell import LoginRefused, NeedsSystemSsh
from socklab.hosts.access.ssh.config import SshConfig
from socklab.hosts.access.ssh.failures import ProxyFailed
from socklab.hosts.access.ssh.prompts import who_answers

REMEMBERED_S = 180

# By default sshd drops connections once ten are logging in, which hosts that share a server can reach.
_LOGINS_AT_ONCE = 6
_proxy_slots = threading.Semaphore(_LOGINS_AT_ONCE)
"""For all proxy commands together, since different ones may log in at the same bastion."""
_server_slots: dict[tuple[str, int], threading.Semaphore] = {}


class _Record:
    """How the latest attempt at one login went."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.tried_at = -math.inf
        self._failure: HostError | None = None
        self._credentials: list[object] | None = None

    def check(self, config: SshConfig, began: float) -> None:
        if not (failure := self._failure):
            return
        if self.tried_at >= began:
            raise type(failure)(f"{failure} (the attempt was made once, for all hosts that need it)")
        left_s = self.tried_at + REMEMBERED_S - time.monotonic()
        if left_s > 0 and self._credentials is not None and self._credentials == _credentials(config):
            raise type(failure)(
                f"{failure} (to avoid a lockout, this process does not try again for {math.ceil(left_s)} s, "
                "unless your keys or your SSH configuration change)"
            )

    def note(self, config: SshConfig, failure: HostError | None) -> None:
        lasting = isinstance(failure, LoginRefused) and not failure.typed
        self._credentials = _credentials(config) if lasting else None
        self.tried_at, self._failure = time.monotonic(), failure


_logins: dict[str, _Record] = {}
_proxies: dict[tuple[str, str], _Record] = {}


@contextlib.contextmanager
def one_attempt(config: SshConfig, began: float) -> Iterator[None]:
    """Surrounds a login. `began` is when the caller set out to connect its hosts, on the monotonic clock."""
    record = _logins.setdefault(config.identity, _Record())
    slots = _server_slots.setdefault((config.host, config.port), threading.Semaphore(_LOGINS_AT_ONCE))
    with record.turn, slots, _through_proxy(config, began):
        record.check(config, began)
        try:
            yield
        except HostError as error:
            if not isinstance(error, NeedsSystemSsh):
                record.note(config, error)
            raise
        record.note(config, None)


@contextlib.contextmanager
def _through_proxy(config: SshConfig, began: float) -> Iterator[None]:
    """A ProxyCommand may log in somewhere each time it runs, so the first host tries it alone."""
    if not config.proxy_command:
        yield
        return
    record = _proxies.setdefault((" ".join(config.program), config.proxy_command), _Record())
    with _proxy_slots, contextlib.ExitStack() as alone:
        alone.enter_context(record.turn)
        record.check(config, began)
        first = record.tried_at < began
        if not first:
            alone.close()
        try:
            yield
        except HostError as error:
            if first or isinstance(error, ProxyFailed):
                record.note(config, error if isinstance(error, ProxyFailed) else None)
            raise
        if first:
            record.note(config, None)


def _credentials(config: SshConfig) -> list[object]:
    """What the user can change on this machine to make a refused login work."""
    found: list[object] = [who_answers(config), os.environ.get("SSH_ASKPASS")]
    keys = [
        Path(f"{file}{suffix}")
        for file in config.identity_files(strict=False)
        for suffix in ("", "-cert.pub")
    ]
    for file in [*keys, *config.files]:
        with contextlib.suppress(OSError):
            found.append((file, file.stat().st_mtime_ns))
    if os.environ.get("SSH_AUTH_SOCK") and shutil.which("ssh-add"):
        found.append(complete(LocalProcess(["ssh-add", "-l"]), timeout_s=10).output)
    return found
