"""Brings a build to a host, as a stream for its `tar`, which keeps modes and links."""

import contextlib
import logging
import os
import platform
import re
import secrets
import stat
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, cast

from socklab.builds.cache import Build
from socklab.errors import HostError
from socklab.hosts import Host
from socklab.hosts.access.posix import SLOWEST_UPLOAD
from socklab.hosts.access.process import Process, complete, deadline
from socklab.hosts.access.step_log import step
from socklab.hosts.tuning import Refused
from socklab.settings.builds import CHECKOUT

MOST_ON_A_HOST = 16
"""More than a batch has, so none is removed while it takes turns."""
_ELF_MACHINES = {
    3: "i686",
    21: "ppc64le",
    22: "s390x",
    40: "armv7l",
    62: "x86_64",
    183: "aarch64",
    243: "riscv64",
}

# Arguments: the folder of builds, the build's name, and a random word. A dropped connection looks like the
# end of the input, so the archive ends with the file `complete`. Another host may share the folder.
_FIND = '[ -f "$1/$2/complete" ] && touch "$1/$2"'
_REMOVE = 'remove() { [ ! -e "$1" ] || { chmod -R u+w "$1"; rm -rf "$1"; }; }; '
_UNPACK = _REMOVE + (
    'umask 077; mkdir -p "$1/$3" && cd "$1" || exit; '
    f'ls -t | tail -n +{MOST_ON_A_HOST + 1} | while read -r old; do rm -f "./$old/complete"; '
    'remove "./$old"; done; '
    '(cd "$3" && tar -xpf -) && [ -f "$3/complete" ] && '
    '{ [ -f "$2/complete" ] || { remove "$2"; mv "$3" "$2"; }; }; status=$?; '
    'remove "$3"; remove "$2/$3"; find "$2" -type f -exec sync {} + 2>/dev/null; exit $status'
)


def bring(build: Build, host: Host, commands: Iterable[str]) -> str:
    """The path of the checkout on the host. `commands` will use it there. Raises HostError and Refused."""
    if host.is_local:
        return str(build.checkout)
    if (shell := host.access.shell) is None:
        raise HostError(f"host {host.name} is not connected")
    if host.platform == "windows":
        raise Refused(f"a build cannot be brought to the Windows host {host.name}", "use a Linux host")
    if shell.arch != platform.machine():
        _require_machine(build, host.name, shell.arch, commands)
    folder = f"{shell.facts['agent_dir']}/copied-builds"
    arguments = ["sh", folder, build.name, f"part-{secrets.token_hex(6)}"]
    if complete(shell.spawn(["sh", "-c", _FIND, *arguments], {})).status != 0:
        size = sum(state[0] for state in build.files.values())
        with step(logging.getLogger(__name__), f"host {host.name}: uploading a build of {size:,} B"):
            process = shell.spawn(["sh", "-c", _UNPACK, *arguments], {})
            problem = _upload(build, process, 600 + size / SLOWEST_UPLOAD)
        if problem:
            raise HostError(
                f"the build could not be copied to {folder} on {host.name} ({problem}); "
                "the host needs tar and free space there, or another agent_dir in the inventory"
            )
    return f"{folder}/{build.name}/checkout"


def _upload(build: Build, process: Process, timeout_s: float) -> str | None:
    """Returns what went wrong."""
    problem = "it arrived incomplete"
    try:
        with deadline(timeout_s, process.kill):
            write_archive(build, cast("IO[bytes]", process))
    except OSError as error:  # if it is the host that has stopped reading, it says why
        problem = str(error)
    except BaseException:
        process.kill()
        raise
    outcome = complete(process, timeout_s=600)
    return None if outcome.status == 0 else outcome.errors or problem


def write_archive(build: Build, stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT, bufsize=1 << 18) as archive:
        for name in ("", *build.files):
            path = build.checkout / name

            def portable(member: tarfile.TarInfo, path: Path = path) -> tarfile.TarInfo:
                member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
                member.mode &= 0o777
                if member.issym() and Path(member.linkname).is_relative_to(build.checkout):
                    member.linkname = os.path.relpath(member.linkname, path.parent)
                return member

            archive.add(path, f"checkout/{name}", recursive=False, filter=portable)
        archive.addfile(tarfile.TarInfo("complete"))


def _require_machine(build: Build, host: str, machine: str, commands: Iterable[str]) -> None:
    """A host may emulate another processor without a word. Scripts and cross-compiled programs can run."""
    named = [name for text in commands for name in re.findall(rf"\{{{CHECKOUT}\}}\"?/([\w./+-]+)", text)]
    programs = (name for name, (_, _, mode) in build.files.items() if stat.S_ISREG(mode) and mode & 0o100)
    if foreign := _machines(build, named) - {machine}:
        built_for = foreign
    elif machine in (built_for := _machines(build, programs)) or not built_for:
        return
    raise Refused(
        f"the build is for {' and '.join(sorted(built_for))}, and host {host} is {machine}",
        f"cross-compile in build.command, or start socklab on a machine that is {machine}",
    )


def _machines(build: Build, names: Iterable[str]) -> set[str]:
    """Those that the ELF files among these are made for."""
    found = set()
    for name in names:
        with contextlib.suppress(OSError), (build.checkout / name).open("rb") as file:
            if (head := file.read(20)).startswith(b"\x7fELF"):
                number = int.from_bytes(head[18:], "big" if head[5:6] == b"\x02" else "little")
                found.add(_ELF_MACHINES.get(number, f"ELF machine {number}"))
    return found
