"""Samples all CPUs of a host with its own `perf`, for as long as a profiled trial has an agent there.

Trials that take turns share one recording, so its cost does not grow with their number. Sampling each
process by itself would instead start and stop a timer at every context switch.

perf's workload is an idle agent, so it ends with the controller's input or with its lease. The data is in a
file without a name, and is read only after the measuring.
"""

import contextlib
import re
import secrets
import shlex
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

from socklab.errors import HostError
from socklab.hosts import perf_script
from socklab.hosts.access.process import SHOWN_CHARACTERS
from socklab.hosts.agent.frames import encode
from socklab.hosts.commands import Scripts, lease
from socklab.measurement.recording import Tick

USUAL_HZ = 997
"""A prime, so that the samples do not fall in step with a timer or with paced traffic."""
_START_S, _READ_S, _LEASE_S = 60, 600, 120
RECORD = "perf record -a -g -e cpu-clock:ukI -k CLOCK_MONOTONIC -B -N --no-bpf-event"
INSTALLATION = "install perf there (linux-perf on Debian)"
PERMISSION = (
    "run as root, put sudo into the host's prefix, give perf the capability CAP_PERFMON, or run "
    "`sysctl -w kernel.perf_event_paranoid=0` there. A container must also permit perf_event_open"
)

_HIDDEN_KERNEL = re.compile(
    r"WARNING: Kernel address maps.*(vmlinux or kallsyms file|permission or run as root)\."
)
"""perf goes on after this warning, so it is never the reason of a failure."""

_SCRIPT = """
command -v perf >/dev/null || {{ echo "{mark} absent"; exit; }}
export PERF_CONFIG=/dev/null DEBUGINFOD_URLS= LC_ALL=C
trap '' PIPE
file=$(mktemp) && exec 3<>"$file" && rm "$file" || exit
while read -r clock seconds nanos; do
  [ "$clock" = monotonic ] && echo "{mark} offset $seconds $nanos"
done 2>/dev/null </proc/self/timens_offsets
{record} -F {hz} -o /proc/self/fd/3 \\
  -- {agent} --id=profiler-{mark} || {{ printf '\\n{mark} refused\\n'; exit; }}
printf '\\n{mark} samples\\n'
perf script -f -i /proc/self/fd/3 {options} </dev/null && printf '\\n{mark} end\\n'
"""


def gist(errors: str) -> str:
    """perf's first sentence gives the reason, and a page of advice follows it."""
    return _HIDDEN_KERNEL.sub("", errors).strip().partition(". ")[0][:SHOWN_CHARACTERS] or "it gave no reason"


class CannotProfile(HostError):
    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.remedy = remedy


class Member(Protocol):
    @property
    def pid(self) -> int | None:
        """That of its agent, once it has one."""


class _Perf:
    """One run of `perf record`, and then of `perf script`."""

    def __init__(self, scripts: Scripts, hz: int) -> None:
        self.ticks: list[Tick] = []
        self.outcome = ""
        self.agents: set[int] = set()
        self.began, self.ended = threading.Event(), threading.Event()
        self._mark = mark = secrets.token_hex(12)
        agent = shlex.join(scripts.agent_argv)
        script = _SCRIPT.format(mark=mark, record=RECORD, hz=hz, agent=agent, options=perf_script.OPTIONS)
        self._process, data = scripts.start(f"socklab-{mark}", script)
        self._stopping = threading.Event()
        threading.Thread(target=self._write, args=(data,), name="socklab-perf", daemon=True).start()
        threading.Thread(target=self._read, name="socklab-perf", daemon=True).start()

    @property
    def errors(self) -> str:
        return gist(self._process.stderr.text())

    def stop(self) -> None:
        self._stopping.set()

    def abandon(self) -> None:
        self.stop()
        self._process.kill()

    def _write(self, script: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # the reader finds out why it has ended
            self._process.write(script + encode(lease(_LEASE_S)))
            while not self._stopping.wait(_LEASE_S / 4):
                self._process.write(encode(lease(_LEASE_S)))
        self._process.end_input()

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError):
                offset_ns, lines = 0, self._lines()
                for line in lines:
                    match line.partition(f"{self._mark} ")[2].split():
                        case ["offset", seconds, nanos]:
                            offset_ns = int(seconds) * 10**9 + int(nanos)
                        case ["samples"]:
                            self.ticks += perf_script.read_ticks(
                                self._until_end(lines), offset_ns, self.agents
                            )
                        case [outcome]:
                            self.outcome = outcome
            self._process.wait()
        finally:
            self.ended.set()
            self.began.set()

    def _until_end(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            if line == f"{self._mark} end":
                self.outcome = "end"
            yield line

    def _lines(self) -> Iterator[str]:
        """perf starts its workload once it samples, so the agent's hello says that it does."""
        rest = b""
        while piece := self._process.read():
            if not self.began.is_set() and b'"hello"' in rest + piece:
                self.began.set()
            *lines, rest = (rest + piece).split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)


class Recording:
    """It lasts from the first `join` until all have left."""

    def __init__(self, host_name: str, scripts: Callable[[], Scripts], hz: int) -> None:
        self._host_name, self._scripts, self._hz = host_name, scripts, hz
        self._members: set[Member] = set()
        self._all_members: set[Member] = set()
        self._perf: _Perf | None = None
        self._ticks: list[Tick] = []
        self._is_wanted = False
        """Whether one that has left may ask for samples that perf still holds."""
        self._error: HostError | None = None

    @property
    def is_running(self) -> bool:
        return self._perf is not None

    def join(self, member: Member) -> None:
        """Raises CannotProfile if the host cannot be profiled. Call `leave` whatever happens."""
        self._members.add(member)
        self._all_members.add(member)
        if not self._perf:
            self._start()

    def leave(self, member: Member, *, will_read: bool) -> None:
        """The last one waits for the symbols, so that finding them disturbs no other trial."""
        if member not in self._members:
            return
        self._members.remove(member)
        self._is_wanted |= will_read
        if not self._members:
            self._stop()

    def read(self) -> list[Tick]:
        """For one that has left, while any others are between their turns. Raises HostError."""
        if self._is_wanted:
            self._stop()
            try:
                self._start()
            except HostError as error:
                self._error = HostError(f"perf did not start again on {self._host_name}: {error}")
        if self._error:
            raise self._error
        return self._ticks

    def _start(self) -> None:
        self._perf = perf = _Perf(self._scripts(), self._hz)
        if perf.began.wait(_START_S) and not perf.ended.is_set():
            return
        self._perf, name = None, self._host_name
        perf.abandon()
        if perf.outcome == "absent":
            raise CannotProfile(f"host {name} has no perf", INSTALLATION)
        if perf.outcome == "refused":
            raise CannotProfile(f"perf cannot sample the CPUs of host {name}: {perf.errors}", PERMISSION)
        raise HostError(f"perf did not start on {name}: {perf.errors}")

    def _stop(self) -> None:
        perf, self._perf = self._perf, None
        is_wanted, self._is_wanted = self._is_wanted, False
        if not perf:
            return
        try:
            if is_wanted:
                perf.agents.update(each.pid for each in self._all_members if each.pid)
                perf.stop()
                if perf.ended.wait(_READ_S) and perf.outcome == "end":
                    self._ticks += perf.ticks
                else:
                    self._error = HostError(f"perf gave no profile on {self._host_name}: {perf.errors}")
        finally:
            perf.abandon()


class Profiler:
    """Gives a host's current recording to whoever needs one."""

    def __init__(self, host_name: str, scripts: Callable[[], Scripts]) -> None:
        self._host_name, self._scripts = host_name, scripts
        self._latest: Recording | None = None

    def recording(self, hz: int = USUAL_HZ) -> Recording:
        """One that is running keeps its own frequency."""
        if not (self._latest and self._latest.is_running):
            self._latest = Recording(self._host_name, self._scripts, hz)
        return self._latest
