"""All that shapes a build, and the running of its command on the controller."""

import contextlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from socklab.builds import git
from socklab.errors import InputError
from socklab.hosts.access.process import READ_SIZE, describe_signal
from socklab.hosts.commands import MAX_OUTPUT_BYTES, conceal
from socklab.scenario.variables import real_command
from socklab.secrecy import Secrets
from socklab.settings.builds import CHECKOUT
from socklab.settings.host_and_link import Value

_OF_THE_SESSION = re.compile(
    r"_|(OLD)?PWD|SHLVL|LINES|COLUMNS|DISPLAY|WINDOW(ID)?|STY|MAIL|GPG_TTY|INVOCATION_ID|JOURNAL_STREAM"
    r"|(COLOR)?TERM(_\w+)?|TMUX(_\w+)?|HOSTNAME|BUILD_(ID|NUMBER|TAG|URL)|XDG_(SESSION_\w+|VTNR|SEAT)"
    r"|(SSH|DBUS|SYSTEMD|PYTEST|SOCKLAB|JPY|VSCODE|GITHUB|RUNNER|ACTIONS|CI)_\w+"
)
"""Variables that differ between two terminals or two jobs. They count only if the command names them."""
_WRITTEN = re.compile(r"(>+|\b(tee|touch)\s+(-\w+\s)?)\s*[^\s;&|]+")
_USUAL_TOOLS = "cc c++ gcc g++ clang clang++ as ld make cmake ninja meson go rustc cargo javac python3 node"

# The watcher ends the whole group once the controller's pipe closes, even if the controller was killed.
# It is no child of the command's shell, whose `wait` would never return.
_WATCHED = "exec 3<&0 </dev/null; ({ read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 &); exec 3<&-; "


class Attempt(NamedTuple):
    output: str
    error: str | None
    """Completes "the build of this commit"."""


@dataclass(frozen=True)
class Recipe:
    repo: str
    commit: str
    command: str | None
    variables: Mapping[str, Value]
    timeout_s: float
    secrets: Secrets = field(repr=False)

    def inputs(self) -> bytes:
        """Equal for two builds if one can stand for the other. It has secrets."""
        command = real_command(self.command or "", self.variables, self.secrets)
        named = set(re.findall(r"\$[{(]?(\w+)", command)) - {"PWD", "OLDPWD"}
        env = {k: v for k, v in git.environment().items() if k in named or not _OF_THE_SESSION.fullmatch(k)}
        tools = " ".join([_USUAL_TOOLS, command, env.get("CC", ""), env.get("CXX", "")])
        system = [platform.system(), platform.machine(), platform.libc_ver()]
        return json.dumps([self.commit, command, env, [*_files_in(tools)], system], sort_keys=True).encode()

    def build(self, checkout: Path) -> Attempt:
        try:
            git.check_out(self.repo, self.commit, checkout)
        except InputError as problem:
            return Attempt("", f"could not be checked out: {self.secrets.scrub_output(str(problem))}")
        variables = {**self.variables, CHECKOUT: str(checkout)}
        status, output = _run(
            real_command(self.command or "", variables, self.secrets), checkout, self.timeout_s
        )
        error = None
        if status is None:
            error = f"was killed after {self.timeout_s:g} s, which is its build.timeout"
        elif status:
            error = f"failed with status {status}" if status > 0 else f"ended by {describe_signal(-status)}"
        return Attempt(self.secrets.scrub_output(output)[-MAX_OUTPUT_BYTES:], error)


def _files_in(command: str) -> Iterator[tuple[str, int, int]]:
    """The programs and the other files outside the checkout that a command names, unless it writes them."""
    for word in re.findall(r"""[^\s;&|()<>'"=`]+""", _WRITTEN.sub(" ", command)):
        path = os.path.expanduser(os.path.expandvars(word))  # noqa: PTH111 (pathlib may raise)
        found = path if path.startswith("/") else "/" not in path and shutil.which(path)
        with contextlib.suppress(OSError):
            if found and (file := Path(found).resolve()).is_file():
                yield str(file), file.stat().st_size, file.stat().st_mtime_ns


def _run(command: str, folder: Path, timeout_s: float) -> tuple[int | None, str]:
    """The exit status, or None at the deadline, and the end of the output. Its process group ends with it."""
    line, script = conceal(command)
    process = subprocess.Popen(
        ["sh", "-c", _WATCHED + line],
        bufsize=0,
        cwd=folder,
        env=git.environment() | script | {"PWD": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdin
    kept = bytearray()

    def read() -> None:
        assert process.stdout
        with process.stdout as output:
            while piece := output.read(READ_SIZE):
                kept.extend(piece)
                del kept[: -2 * MAX_OUTPUT_BYTES]

    reader = threading.Thread(target=read, name="socklab-build", daemon=True)
    try:
        reader.start()
        status = process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        status = None
    finally:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        process.stdin.close()
        process.wait()
    reader.join(5)  # a compiler's daemon may keep the pipe open
    return status, bytes(kept).decode(errors="replace")
