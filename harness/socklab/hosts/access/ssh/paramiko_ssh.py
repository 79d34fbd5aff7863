"""Runs commands through paramiko, with one connection for each host and one channel for each command."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import paramiko

from socklab.errors import HostError
from socklab.hosts.access.process import READ_SIZE, Process, Tail, happens_within
from socklab.hosts.access.shell import LoginRefused, no_more_sessions
from socklab.hosts.access.ssh.config import ANSWER_TIMEOUT_S, SshConfig
from socklab.hosts.access.ssh.known_hosts import KnownHost
from socklab.hosts.access.ssh.paramiko_calls import call_apart
from socklab.hosts.access.ssh.paramiko_login import SSH_ERRORS, Login
from socklab.hosts.access.ssh.paramiko_order import keep_order
from socklab.hosts.access.ssh.private_keys import Keys

_PIECE = 32 << 10  # paramiko copies all that is left for each packet it sends


class ParamikoConnection:
    def __init__(
        self,
        config: SshConfig,
        via: str | None,
        attempt: Callable[[], contextlib.AbstractContextManager[str | None]],
        *,
        chosen: bool,
    ) -> None:
        """`attempt` surrounds each further login, and gives its `via`. `chosen` means by the inventory."""
        config.check_paramiko_support()
        self.facts: dict[str, Any] = {"ssh_client": "paramiko", "ssh_client_reason": None}
        self._config = config
        self._known = KnownHost(config)
        self._keys = Keys(config)
        if not chosen:
            self._keys.require_all_that_ssh_has()
        self._attempt = attempt
        self._logins = [Login(config, via, self._known, self._keys)]
        self._opening = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_alive, name="socklab-keepalive", daemon=True).start()

    def _keep_alive(self) -> None:
        interval_s, count = self._config.keepalive
        while not self._closed.wait(interval_s):
            if not all(login.answers(interval_s * count) for login in list(self._logins)):
                self.close()

    def spawn(self, command: str, *, subsystem: bool = False) -> Process:
        try:
            with self._opening:
                login, channel = self._open_channel()
            keep_order(channel)
            start = channel.invoke_subsystem if subsystem else channel.exec_command
            login.call(lambda: start(command), 4 * ANSWER_TIMEOUT_S)
        except SSH_ERRORS as error:
            what = f"the {command} subsystem" if subsystem else "commands"
            raise HostError(f"the SSH connection is lost or refuses {what} ({error})") from None
        return _Channel(channel)

    def _open_channel(self) -> tuple[Login, paramiko.Channel]:
        for login in self._logins:
            try:
                return login, login.call(login.transport.open_session, 4 * ANSWER_TIMEOUT_S)
            except paramiko.ChannelException:  # sshd allows MaxSessions channels, ten by default
                continue
        try:
            with self._attempt() as via:
                login = Login(self._config, via, self._known, self._keys)
        except LoginRefused as refusal:
            raise no_more_sessions(refusal) from None
        self._logins.append(login)
        if self._closed.is_set():
            login.close()
        return login, login.call(login.transport.open_session, 4 * ANSWER_TIMEOUT_S)

    def alive(self) -> bool:
        return all(login.answers(ANSWER_TIMEOUT_S) for login in list(self._logins))

    def close(self) -> None:
        self._closed.set()
        for login in list(self._logins):
            login.close()


class _Channel:
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self.stderr = Tail(lambda: channel.recv_stderr(READ_SIZE))

    def read(self) -> bytes:
        try:
            return call_apart(lambda: self._channel.recv(READ_SIZE))
        except SSH_ERRORS:  # from the window update that a read sends
            return b""

    def write(self, data: bytes) -> None:
        def send() -> None:
            for start in range(0, len(data), _PIECE):
                self._channel.sendall(data[start : start + _PIECE])

        try:
            call_apart(send)
        except SSH_ERRORS as error:
            raise BrokenPipeError(str(error)) from None

    def end_input(self) -> None:
        with contextlib.suppress(*SSH_ERRORS):
            call_apart(self._channel.shutdown_write, ANSWER_TIMEOUT_S)

    def wait(self) -> int | None:
        happens_within(2, self._channel.status_event.wait)
        status = self._channel.exit_status
        self.kill()
        return None if status < 0 else status

    def kill(self) -> None:
        with contextlib.suppress(*SSH_ERRORS):
            call_apart(self._channel.close, ANSWER_TIMEOUT_S)
