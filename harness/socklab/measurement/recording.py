"""What a profiler saw on the CPUs of one host."""

from dataclasses import dataclass
from typing import NamedTuple

KERNEL_MARK = "_[k]"
UNKNOWN = "[unknown]"


@dataclass(eq=False)
class Process:
    """One life of a pid, which the kernel may give out again during a trial."""

    pid: int
    name: str = ""
    parent: "Process | None" = None
    replaced_file: str | None = None
    """One that it ran, and whose names perf has read from another file that took its path."""

    def descends_from(self, pid: int) -> bool:
        seen: set[Process] = set()
        ancestor = self.parent
        while ancestor and ancestor.pid != pid and ancestor not in seen:
            seen.add(ancestor)
            ancestor = ancestor.parent
        return bool(ancestor and ancestor.pid == pid)


class Stack(NamedTuple):
    frames: tuple[str, ...]
    """From the root. A function without a symbol has its file's name in brackets."""
    unnamed: str | None
    """The frame that was running, if it has no symbol."""
    is_cut: bool
    """Whether its frames in user space end before the start of their thread."""


class Tick(NamedTuple):
    """One sample of a CPU that was not idle. It stands for `period_ns` of that CPU's time."""

    time_ns: int
    """On the clock of the host's agents."""
    period_ns: int
    cpu: int
    process: Process
    thread: int
    stack: Stack
