"""Lets ssh ask for a password, and keeps it from sending an empty one when nobody answers.

An ssh that cannot ask, or whose dialog is cancelled, sends an empty password three times. BatchMode prevents
that, but does not reach an ssh inside a ProxyCommand. The environment does. So every ssh that socklab starts
has no terminal, and asks through `askpass.py`. The answer goes from there to ssh, never through this process.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import shutil
import socket
import sys
import tempfile
import threading
from pathlib import Path

from socklab.errors import HostError
from socklab.hosts.access.ssh import askpass
from socklab.hosts.access.ssh.askpass import NOBODY, PROGRAM, TERMINAL
from socklab.hosts.access.ssh.config import SshConfig
from socklab.hosts.access.ssh.mux import unix_socket
from socklab.hosts.access.step_log import step

PROMPT_TIMEOUT_S = 300

_log = logging.getLogger(__name__)
_one_question = threading.Lock()


def terminal() -> int | None:
    """A descriptor of the terminal, if this process is in its foreground."""
    if sys.platform == "win32":
        return None
    import fcntl

    for descriptor in filter(os.isatty, (0, 2, 1)):
        with contextlib.suppress(OSError):
            both_ways = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
            if both_ways and os.tcgetpgrp(descriptor) == os.getpgrp():
                return descriptor
    return None


def who_answers(config: SshConfig) -> str:
    """Follows ssh's own choice between the terminal and SSH_ASKPASS."""
    if config.get("batchmode"):
        return NOBODY
    wish = os.environ.get("SSH_ASKPASS_REQUIRE", "").lower()
    display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    allowed = os.environ.get("SSH_ASKPASS") and (wish == "force" or (display and wish != "never"))
    if allowed and wish in ("force", "prefer"):
        return PROGRAM
    if terminal() is not None:
        return TERMINAL
    return PROGRAM if allowed else NOBODY


def private_folder() -> Path:
    """A new folder in which a script can run, and whose path leaves room for the name of a Unix socket."""
    usual = (tempfile.gettempdir(), "/tmp", os.environ.get("XDG_RUNTIME_DIR"), "/var/tmp", os.getenv("HOME"))
    for parent in usual:
        # macOS allows 104 bytes, and ssh adds 17 to the name of its socket at first.
        if not parent or len(os.fsencode(parent)) > 60 or set(parent) & set(" %$"):
            continue
        with contextlib.suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="socklab-", dir=parent))
            (folder / "askpass").touch(0o700)
            if os.access(folder / "askpass", os.X_OK):
                return folder
            shutil.rmtree(folder)
    raise HostError(
        "no temporary folder on this machine is writable and allows programs to run; "
        "set TMPDIR to a short path that does"
    )


class Prompts:
    """Serves the questions of one login. Those of all logins reach the user one at a time."""

    def __init__(self, config: SshConfig, folder: Path) -> None:
        self.answerer = who_answers(config)
        self.asked = self.unanswered = False
        self._name = config.name
        self._closed = False
        self._address = str(folder / "ask")
        program = os.environ.get("SSH_ASKPASS", "")
        asking = shlex.join([sys.executable, "-IS", askpass.__file__, self._address, self.answerer, program])
        (folder / "askpass").write_bytes(
            os.fsencode(
                f'#!/bin/sh\n[ "$SSH_ASKPASS_PROMPT" != none ] || exec {asking} "$1"\n'
                f'{asking} "$1" || kill -s KILL "$PPID"\n'
            )
        )
        self.environment = os.environ | {
            "SSH_ASKPASS": str(folder / "askpass"),
            "SSH_ASKPASS_REQUIRE": "force",
        }
        if "sessiontype" not in config.options:  # an ssh this old may use SSH_ASKPASS only with a display
            self.environment["DISPLAY"] = os.environ.get("DISPLAY") or ":"
        self._listener = unix_socket()
        self._listener.bind(self._address)
        self._listener.listen()
        self._thread = threading.Thread(target=self._serve, name="socklab-prompts", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while not self._closed:
                link, _ = self._listener.accept()
                with link, contextlib.suppress(OSError):
                    if kind := link.recv(1):
                        self.asked |= kind == askpass.QUESTION
                        with step(_log, f"ssh {self._name}: waiting for the user"), _one_question:
                            self._give_turn(link)

    def _give_turn(self, link: socket.socket) -> None:
        if sys.platform == "win32" or self._closed:
            return
        descriptor = terminal() if self.answerer == TERMINAL else None
        if descriptor is not None:
            socket.send_fds(link, [b"."], [descriptor])
        elif self.answerer != TERMINAL:
            link.sendall(b".")
        else:
            return
        self.unanswered |= link.recv(1) == askpass.UNANSWERED

    def stop(self) -> None:
        """Takes no more questions."""
        self._closed = True
        with contextlib.suppress(OSError), unix_socket() as waker:
            waker.connect(self._address)

    def close(self) -> None:
        """Also waits briefly for a question that was broken off, so that the terminal is as it was."""
        self.stop()
        self._thread.join(1)
