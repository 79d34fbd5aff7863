"""A Windows host behind its own OpenSSH server, whose login shell is cmd.exe or PowerShell.

Commands go through the shell, and files through SFTP: neither shell can copy its input to a file unchanged.
"""

from __future__ import annotations

import contextlib
import logging
import ntpath
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import paramiko

from socklab.errors import HostError
from socklab.hosts.access.posix import SLOWEST_UPLOAD, server_address
from socklab.hosts.access.process import Process, complete
from socklab.hosts.access.shell import Connection, ForeignShell
from socklab.hosts.access.ssh.sftp import open_sftp
from socklab.hosts.access.step_log import step
from socklab.hosts.access.uploads import read_upload
from socklab.scenario.inventory import HostEntry

_log = logging.getLogger(__name__)

_DEFAULT_FOLDER = r"~\AppData\Local\socklab"
_ARCHES = {"AMD64": "x86_64", "ARM64": "aarch64"}

# Each is harmless in the other shell, where it does not print Windows_NT.
_SURVEYS = {
    "cmd": "echo socklab,%OS%,%PROCESSOR_ARCHITECTURE%,%SSH_CONNECTION%,",
    "powershell": "echo ('socklab',$env:OS,$env:PROCESSOR_ARCHITECTURE,$env:SSH_CONNECTION,'' -join ',')",
}


def cmd_line(argv: Sequence[str], env: Mapping[str, str]) -> str:
    """sshd runs `cmd.exe /c "LINE"`. Within quotes, cmd.exe reads only the closing quote and %NAME%."""
    words = [*(f"{name}={value}" for name, value in env.items()), *argv]
    if "".join(words).count("%") > 1:
        raise HostError(
            f"cmd.exe would expand the % signs in {' '.join(words)}; set agent_dir to a folder without them"
        )
    quoted = [f'"{_plain(word)}"' for word in words]
    return "".join(f"set {pair} && " for pair in quoted[: len(env)]) + " ".join(quoted[len(env) :])


def powershell_line(argv: Sequence[str], env: Mapping[str, str]) -> str:
    """A program that is last in its pipeline inherits the three streams, so PowerShell recodes no byte."""

    def quote(word: str) -> str:  # it takes the typographic single quotes for the plain one
        return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", _plain(word)) + "'"

    settings = "".join(f"$env:{name} = {quote(value)}; " for name, value in env.items())
    # Without the first exit code, a program that never started would count as a success.
    return f"$LASTEXITCODE = 1; {settings}& {' '.join(map(quote, argv))}; exit $LASTEXITCODE"


def _plain(word: str) -> str:
    if re.search(r'["\x00-\x1f]', word) or word.endswith("\\"):
        raise HostError(
            f"{word!r} contains a double quote or a control character, or ends in a backslash, "
            "which a Windows shell cannot pass on"
        )
    return word


def windows_path(path: str, home: str) -> str:
    r"""C:\a\b, from that, C:/a/b, SFTP's /C:/a/b, or a path that starts at the home folder."""
    path = re.sub(r"^[/\\](?=[A-Za-z]:)", "", path)
    path = ntpath.normpath(ntpath.join(home, re.sub(r"^~([/\\]|$)", "", path)))
    if not re.match(r"[A-Za-z]:\\", path):
        raise HostError(rf"{path} is not on a local drive; set agent_dir to a folder such as 'C:\socklab'")
    return path


def sftp_path(path: str) -> str:
    return "/" + path.replace("\\", "/")


class WindowsShell:
    temporary = ""

    platform = "windows"

    def __init__(self, connection: Connection, entry: HostEntry, traceless: bool) -> None:
        self._connection = connection
        self._entry = entry
        self._traceless = traceless
        self._agent = ""
        for shell, survey in _SURVEYS.items():
            output = complete(connection.spawn(survey)).output
            if said := re.search(r"socklab,Windows_NT,(\w+),([^,\r\n]*),", output):
                self._line = cmd_line if shell == "cmd" else powershell_line
                break
        else:
            raise ForeignShell("neither cmd.exe nor PowerShell answers there")
        self.arch = _ARCHES.get(said[1], said[1])
        self.reached = server_address(said[2])
        with open_sftp(connection, "finding the agent's folder") as sftp:
            home = windows_path(sftp.normalize("."), "")
            self._folder = self._make_folder(sftp, windows_path(entry.agent_dir or _DEFAULT_FOLDER, home))
        self.facts: dict[str, Any] = {"agent_dir": self._folder, "shell": shell}

    def _make_folder(self, sftp: paramiko.SFTPClient, folder: str) -> str:
        """A new folder inherits its parent's permissions, which under the home folder are private."""
        existing, new = folder, []
        while ntpath.basename(existing) and not _exists(sftp, existing):
            new.append(existing)
            existing = ntpath.dirname(existing)
        if self._traceless:
            folder = ntpath.join(existing, f".socklab-visit.{secrets.token_hex(6)}")
            new = [folder]
        for path in reversed(new):
            try:
                sftp.mkdir(sftp_path(path))
            except OSError as error:
                if not _exists(sftp, path):  # another controller may have been quicker
                    raise HostError(
                        f"cannot make the folder {path} ({error}); set agent_dir in the inventory to a "
                        "private folder that is writable"
                    ) from None
        return folder

    def python(self, module_name: str) -> str:
        raise HostError("the module is not built for Windows")

    def place(self, file: Path) -> str:
        content, digest = read_upload(file)
        if not content.startswith(b"MZ"):
            raise HostError(f"{file} is not a Windows program; build one with `make agent-windows`")
        path = ntpath.join(self._folder, f"socklab-agent-{digest[:24]}.exe")
        doing = f"the upload to {self._folder}"
        with open_sftp(self._connection, doing, 60 + 2 * len(content) / SLOWEST_UPLOAD) as sftp:
            if not _has_content(sftp, sftp_path(path), content):
                with step(_log, f"ssh {self._entry.ssh}: uploading {len(content):,} B to {path}"):
                    _upload(sftp, sftp_path(path), content)
        self._agent = path
        return path

    def spawn(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        return self._connection.spawn(self._line([*self._entry.prefix, *argv], env))

    def kill(self, token: str) -> None:
        """Starts another agent to do it; see native/platform/windows/process.cpp."""
        if not self._agent:
            raise HostError("no agent is in place")
        outcome = complete(self.spawn([self._agent, token.replace("--id=", "--end=")], {}), timeout_s=10)
        if outcome.status != 0:
            raise HostError(outcome.errors)

    def remove_agent(self) -> None:
        with open_sftp(self._connection, f"removing {self._folder}", 10) as sftp:
            if self._agent:
                sftp.remove(sftp_path(self._agent))
            sftp.rmdir(sftp_path(self._folder))


def _exists(sftp: paramiko.SFTPClient, path: str) -> bool:
    try:
        sftp.stat(sftp_path(path))
    except FileNotFoundError:
        return False
    return True


def _has_content(sftp: paramiko.SFTPClient, path: str, content: bytes) -> bool:
    """Reads the file back: a power cut can leave one of the right name, and Windows has no sha256sum."""
    try:
        with sftp.open(path, "rb", bufsize=1 << 15) as file:
            return file.read(len(content) + 1) == content
    except FileNotFoundError:
        return False


def _upload(sftp: paramiko.SFTPClient, path: str, content: bytes) -> None:
    draft = f"{path}.part{secrets.token_hex(4)}"
    try:
        with sftp.open(draft, "wb") as file:
            file.write(content)
        with contextlib.suppress(OSError):  # a damaged copy; renaming replaces nothing
            sftp.remove(path)
        sftp.rename(draft, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            sftp.remove(draft)
        if not _has_content(sftp, path, content):  # another controller's copy may be running already
            raise OSError(f"{error}; free some space there, or set agent_dir in the inventory") from None
