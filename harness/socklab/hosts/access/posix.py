"""A POSIX host behind a connection. It needs `sh` and a few basic commands: no SFTP, no Python, no root."""

from __future__ import annotations

import ipaddress
import logging
import re
import secrets
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from socklab.errors import HostError
from socklab.hosts.access.process import Outcome, Process, complete
from socklab.hosts.access.shell import (
    Connection,
    ForeignShell,
    hiding_secrets,
    kill_agent,
    start_with_environment,
)
from socklab.hosts.access.step_log import step
from socklab.hosts.access.uploads import read_upload
from socklab.scenario.inventory import HostEntry

_log = logging.getLogger(__name__)

SLOWEST_UPLOAD = 10_000  # bytes a second

# Arguments: the inventory's agent_dir or nothing, "traceless" or nothing, a random word, and the prefix.
# Hosts may share a home folder and have the same process ids, so the word makes names unique.
_SURVEY = r"""
say() { printf '\nsocklab:%s=%s\n' "$1" "$2"; }
say system "$(uname -sm)"
say connection "$SSH_CONNECTION"
umask 077
asked=$1 traceless=$2 unique=$3
shift 3

# Under sudo, root cannot enter a private folder on NFS with root_squash. A prefix that does not even run cat
# says nothing about the folder. A shell would not do here, because it gives up an effective user.
hidden_from() {
  [ $# -gt 0 ] && ! "$@" cat "$d/.try.$unique" && "$@" cat /dev/null
} </dev/null >/dev/null 2>&1

# Arguments: a folder, "public" if others can write to its parent, and the prefix.
try() {
  d=$1 public=$2
  shift 2
  case $d in /*) ;; '~') d=$HOME ;; '~/'*) d=$HOME/${d#??} ;; *) d=$HOME/$d ;; esac
  name=$d
  if [ "$traceless" ]; then
    while [ ! -d "$d" ]; do d=${d%/*}; d=${d:-/}; done
    d=$d/.socklab-visit.$unique
    mkdir "$d" 2>/dev/null || { say refused "$name is not writable"; return 1; }
  fi
  if ! mkdir -p "$d" 2>/dev/null; then why="is not writable"
  elif [ ! -O "$d" ] || { [ -h "$d" ] && [ "$public" ]; }; then why="belongs to another user"
  elif case $(ls -ldL "$d") in ?????w*|????????w*) ;; *) false ;; esac; then why="is writable by other users"
  elif ! (echo '#!/bin/sh' >"$d/.try.$unique") 2>/dev/null; then why="is not writable"
  elif ! { chmod 700 "$d/.try.$unique" && "$d/.try.$unique" 2>/dev/null; }; then why="is mounted noexec"
  elif hidden_from "$@"; then why="cannot be read under the prefix"
  else why=
  fi
  rm -f "$d/.try.$unique" 2>/dev/null
  [ "$why" ] || { say folder "$d"; return 0; }
  [ "$traceless" ] && rmdir "$d"
  say refused "$name $why"
  return 1
}
if [ "$asked" ]; then try "$asked" '' "$@"; exit; fi
try '~/.cache/socklab' '' "$@" && exit
for parent in /var/tmp /tmp $XDG_RUNTIME_DIR /dev/shm; do
  try "$parent/socklab-$(id -u)" public "$@" && exit
done
for parent in $more; do try "$parent/socklab-$(id -u)" public "$@" && exit; done
"""

# Arguments: the module's file name, then interpreters.
_FIND_PYTHON = r"""
module=$1; shift
for python do
  "$python" -I -S -c 'import sys, importlib.machinery as m
fits = "_native" + m.EXTENSION_SUFFIXES[0] == sys.argv[1]
print("\nsocklab:other=%d.%d" % sys.version_info[:2] if not fits else "\nsocklab:python=" + sys.executable)
sys.exit(not fits)' "$module" </dev/null 2>/dev/null && exit
done
"""

# Arguments: a path, its size and its SHA-256. A dropped connection looks like the end of the input, and a
# power cut can leave an empty file, so both a fresh upload and a cached one are checked.
_INTACT = (
    'intact() { [ -x "$1" ] && [ $(wc -c <"$1") -eq "$2" ] && '
    '{ ! command -v sha256sum >/dev/null || [ "$(sha256sum <"$1")" = "$3  -" ]; }; }; '
)
_CHECK = _INTACT + 'intact "$@"'
# The fourth argument is a random word. Another host with the same home may have been quicker, and over NFS
# its running agent would crash if the file were replaced. So only a damaged file ever is.
_UPLOAD = _INTACT + (
    'umask 077; t=$1.part$4; take "$2" >"$t" && chmod 700 "$t" && intact "$t" "$2" "$3" && '
    '{ ln "$t" "$1" 2>/dev/null || intact "$@" || mv -f "$t" "$1"; }; s=$?; rm -f "$t"; exit $s'
)


def quote(word: str) -> str:
    """Quotes for sh, bash, zsh, ksh, csh and fish alike, since any of them may be the login shell.

    Inside single quotes fish still reads backslashes and csh still reads "!", so those go outside.
    """
    if "\n" in word or "\0" in word:
        raise HostError(f"{word!r} contains a line break, which not every login shell can pass on")
    if re.fullmatch(r"[\w./-][\w./=-]*", word, re.ASCII):
        return word
    pieces = filter(None, re.split(r"(['\\!])", word))
    return "".join(f"\\{piece}" if piece in ("'", "\\", "!") else f"'{piece}'" for piece in pieces) or "''"


class PosixShell:
    temporary = "/tmp"
    _TAKE = "take() { cat; }; "
    """Copies an upload from its input. The argument is its size."""

    def __init__(
        self, connection: Connection, entry: HostEntry, traceless: bool, more_parents: Sequence[str] = ()
    ) -> None:
        """`more_parents` may hold the agent's folder if none of the usual ones can."""
        self._connection = connection
        self._entry = entry
        choices = (entry.agent_dir or "", "traceless" if traceless else "")
        more = " ".join(each for each in more_parents if each not in ("/var/tmp", "/tmp", "/dev/shm"))
        survey = f"more={shlex.quote(more)}\n{_SURVEY}"
        outcome, said = self._script(survey, *choices, secrets.token_hex(6), *entry.prefix)
        if "system" not in said:
            answer = outcome.errors or " ".join(outcome.output.split())[-200:]
            raise ForeignShell(f"sh does not run there ({answer!r})")
        self.platform, _, self.arch = said["system"][0].lower().partition(" ")
        self.reached = server_address(said["connection"][0])
        refused = ", ".join(said.get("refused", ()))
        if "folder" not in said:
            raise HostError(
                f"no folder can hold the agent: {refused}; set agent_dir in the inventory to a private "
                "folder that is writable and allows programs to run"
                + (", such as a volume or an emptyDir" if entry.exec else "")
            )
        self._folder = said["folder"][0]
        self.facts: dict[str, Any] = {"agent_dir": self._folder, "agent_dir_reason": refused or None}

    def _start(self, argv: Sequence[str]) -> Process:
        return hiding_secrets(self._connection.spawn(" ".join(["exec", *map(quote, argv)])), self._entry)

    def _script(self, script: str, *arguments: str) -> tuple[Outcome, dict[str, list[str]]]:
        """Runs a script from stdin, so that no login shell parses it, and collects its answers."""
        outcome = complete(self._start(["sh", "-s", "--", *arguments]), f"{script}\nexit\n".encode())
        said: dict[str, list[str]] = {}
        for key, value in re.findall(r"^socklab:(\w+)=(.*?)\r?$", outcome.output, re.MULTILINE):
            said.setdefault(key, []).append(value)
        return outcome, said

    def python(self, module_name: str) -> str:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        names = [self._entry.python] if self._entry.python else [f"python{version}", "python3", "python"]
        _, said = self._script(_FIND_PYTHON, module_name, *names)
        if "python" in said:
            return said["python"][0]
        found = (
            f"Python {said['other'][0]} on {self.arch}" if "other" in said else f"no {names[0]} or Python 3"
        )
        if self._entry.python and "other" not in said:
            found = f"no working {self._entry.python}"
        raise HostError(f"the host has {found}, and the module is {module_name}")

    def place(self, file: Path) -> str:
        content, digest = read_upload(file)
        path = f"{self._folder}/socklab-agent-{digest[:24]}{'.so' if file.suffix == '.so' else ''}"
        arguments = ["sh", path, str(len(content)), digest, secrets.token_hex(6)]
        cached = complete(self._start(["sh", "-c", _CHECK, *arguments])).status == 0
        if not (cached and self._keep_if_verified(path, content)):
            timeout_s = 60 + len(content) / SLOWEST_UPLOAD
            with step(_log, f"{self._entry.route}: uploading {len(content):,} B to {path}"):
                outcome = complete(
                    self._start(["sh", "-c", self._TAKE + _UPLOAD, *arguments]), content, timeout_s
                )
            if outcome.status != 0 or not self._keep_if_verified(path, content):
                cause = outcome.errors or "it arrived damaged or cut short"
                remedy = "check that exec passes all input on unchanged, " if self._entry.exec else ""
                raise HostError(
                    f"the upload to {self._folder} failed ({cause}); "
                    f"{remedy}free some space there, or set agent_dir in the inventory"
                )
        return path

    def _keep_if_verified(self, path: str, content: bytes) -> bool:
        if not (verified := self._is_verified(path, content)):
            complete(self._start(["rm", "-f", path]))
        return verified

    def _is_verified(self, path: str, content: bytes) -> bool:
        """For a file that has passed the host's own check. SSH itself lets no byte change on the way."""
        return True

    def spawn(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        return start_with_environment(self._start, self._entry.prefix, argv, env)

    def kill(self, token: str) -> None:
        kill_agent(self._start, self._entry.prefix, token)

    def remove_agent(self) -> None:
        script = 'rm -f "$1"/socklab-agent-*; rmdir "$1"'
        complete(self._start(["sh", "-c", script, "sh", self._folder]), timeout_s=10)


def server_address(ssh_connection: str) -> tuple[str, ...]:
    """The host's own end of the connection, which is right behind a jump host or NAT too."""
    try:
        address = ipaddress.ip_address(ssh_connection.split()[2])
    except (IndexError, ValueError):
        return ()
    return (str(getattr(address, "ipv4_mapped", None) or address),)
