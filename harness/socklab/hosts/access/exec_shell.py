"""A container, a pod or a job: a POSIX host that an `exec` command reaches.

Nothing here waits for the end of its input, which some of those commands never pass on.
"""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Mapping, Sequence

from socklab.errors import HostError
from socklab.hosts.access.exec_command import ExecConnection
from socklab.hosts.access.posix import SLOWEST_UPLOAD, PosixShell
from socklab.hosts.access.process import Process, deadline
from socklab.hosts.access.shell import start_with_environment
from socklab.hosts.addresses import default_addresses
from socklab.scenario.inventory import HostEntry

MARK = "SOCKLAB_CONNECTION"
"""The variable by which a connection's processes are known on the host."""

# Arguments: a random word and the prefix. The script arrives as input, so any answer shows that input works.
_LOOK_AROUND = r"""
say() { printf '\nsocklab:%s=%s\n' "$1" "$2"; }
[ -t 0 ] && { say terminal yes; exit; }
say input yes
unique=$1; shift
for program in cat chmod grep id ls mkdir mv rm rmdir uname wc; do
  command -v $program >/dev/null || say missing $program
done
command -v sha256sum >/dev/null && say checksum yes
[ -e /proc/self/stat ] || { say unmounted /proc; exit; }
for folder in /tmp /dev/shm; do # BusyBox's `test -w` tells root that a read-only folder is writable
  tried=$folder/.socklab-try.$unique
  mkdir $tried 2>/dev/null && rmdir $tried && say temporary $folder && break
done
while read -r _ folder kind options _; do
  case $kind,$options, in
    *,noexec,*) ;;
    tmpfs,rw,*) [ -d "$folder" ] && [ -w "$folder" ] && say memory "$folder" ;;
  esac
done </proc/mounts
"$@" cat /proc/net/fib_trie /proc/net/if_inet6 </dev/null 2>/dev/null | while read -r first second third _; do
  case "$first $second $third" in
    '|-- '*) leaf=$second ;;
    '/32 host LOCAL') say address "$leaf" ;;
    ????????????????????????????????' '*) say address "$first" ;;
  esac
done
"""

# Arguments: the process that stands for the connection, and a command. That process ends before the
# connection's agents are looked for, so an agent that passes this is found, however late it has started.
_IF_CONNECTED = (
    '[ -d "/proc/$0" ] && exec "$@"; '
    'echo "the host has restarted or lost contact, or exec does not lead to the same one each time" >&2; '
    "exit 1"
)


class ExecShell(PosixShell):
    _TAKE = 'take() { if head -c 0 </dev/null 2>/dev/null; then head -c "$1"; else cat; fi; }; '

    def __init__(self, connection: ExecConnection, entry: HostEntry, traceless: bool) -> None:
        self.connection, self._entry = connection, entry
        self.mark = secrets.token_hex(12)
        self.tether_pid: int | None = None
        said = self._look_around()
        self._has_checksum = "checksum" in said
        memory = [each for each in said.get("memory", ()) if not each.startswith(("/proc/", "/sys/"))]
        super().__init__(connection, entry, traceless, memory)
        self.temporary = said.get("temporary", ["/tmp"])[0]
        if not entry.address:
            self.reached = default_addresses(said.get("address", ()))
        self.outer_kernel_id = connection.outer_kernel_id()

    def _look_around(self) -> dict[str, list[str]]:
        outcome, said = self._script(_LOOK_AROUND, self.mark, *self._entry.prefix)
        command = f"its exec command `{self.connection.program}`"
        if "terminal" in said:
            raise HostError(f"{command} gives it a terminal, which alters binary data; remove -t or --pty")
        if "input" not in said and outcome.status == 0:
            raise HostError(
                f"{command} does not pass input and output on; it must run its arguments with both "
                "attached, as `podman exec -i NAME` and `kubectl exec -i POD --` do"
            )
        if "input" not in said:
            output = " ".join(self._entry.secrets.scrub(outcome.output).split())[-200:]
            cause = outcome.errors or output or f"status {outcome.status}"
            raise HostError(f"{command} cannot run sh ({cause}); the host must be running, and have a shell")
        if missing := said.get("missing"):
            raise HostError(f"it lacks {', '.join(missing)}; use an image that has BusyBox or coreutils")
        if "unmounted" in said:
            raise HostError("it has no /proc; mount it there")
        return said

    def _start(self, argv: Sequence[str]) -> Process:
        return self.connection.start(argv, brief=True)

    def _is_verified(self, path: str, content: bytes) -> bool:
        """Without `sha256sum`, the file is read back, so that the checksum can be taken here."""
        if self._has_checksum:
            return True
        process, digest = self._start(["cat", path]), hashlib.sha256()
        with deadline(60 + len(content) / SLOWEST_UPLOAD, process.kill):
            while piece := process.read():
                digest.update(piece)
        process.wait()
        process.end_input()
        return digest.digest() == hashlib.sha256(content).digest()

    def spawn(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        if self.tether_pid:
            argv = ["sh", "-c", _IF_CONNECTED, str(self.tether_pid), *argv]
        marked = {**env, MARK: self.mark}
        return start_with_environment(self.connection.start, self._entry.prefix, argv, marked)
