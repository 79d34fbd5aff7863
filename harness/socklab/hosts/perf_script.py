"""Reads what `perf script` prints with `OPTIONS`."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath

from socklab.measurement.recording import KERNEL_MARK, UNKNOWN, Process, Stack, Tick

OPTIONS = "--ns --no-inline --show-task-events --show-mmap-events -F comm,pid,tid,cpu,time,period,ip,sym,dso"

_HEAD = re.compile(r"(.*?) +(-?\d+)/(-?\d+) +\[(-?\d+)\] +(\d+)\.(\d{9}): +(.*)")
_FORK = re.compile(r"PERF_RECORD_FORK\((\d+):(\d+)\):\((\d+):\d+\)")
_NAMING = re.compile(r"PERF_RECORD_COMM(?: exec)?: (.*):(\d+)/(\d+)")
_MAPPING = re.compile(r"PERF_RECORD_MMAP2 (\d+)/\d+: \[\S+ @ \S+ (\S+ \d+) \d+\]: \S+ (/.*)")
_FRAME = re.compile(r"\t *([0-9a-f]+) (.*?) \(([/\[].*|\S*)\)")
_HIDDEN_KERNEL = re.compile(r"\t *[89a-f][0-9a-f]{15} \[unknown\] \(\[unknown\]\)")
_CLONE = re.compile(r"(\.(constprop|isra|part|cold|lto_priv|llvm)(\.\d+)?)+$")
"""What a compiler appends to its copies of a function, differently from one build to the next."""
_SYMBOL_MAP = re.compile(r"perf-\d+\.map")
_STARTS_THREADS = re.compile(r"(libc|libpthread|ld)[-.].*")
_FIRST_FUNCTION = re.compile(r"_*(start|start_thread|libc_start\w*|clone3?|main)|runtime\.(goexit|mstart).*")
_KERNEL_ADDRESSES = 1 << 63


class _Files:
    """perf reads symbols by path once all is over, so it takes them from whichever file came there last."""

    def __init__(self) -> None:
        self.mapped: dict[Process, dict[str, str]] = defaultdict(dict)
        """The device and the inode of each path."""
        self.named: dict[Process, set[str]] = defaultdict(set)
        self._history: list[tuple[Process, str, str]] = []

    def map(self, process: Process, inode: str, path: str) -> None:
        self.mapped[process][path] = inode
        self._history.append((process, inode, path))

    def mark_replaced(self, agents: Collection[int]) -> None:
        """Only the agents' programs count, since a stranger's container has its own files at these paths."""
        ours = {process for process in self.mapped if any(map(process.descends_from, agents))}
        latest = {path: inode for process, inode, path in self._history if process in ours}
        for process in ours:
            for path in self.named[process] & latest.keys():
                if self.mapped[process].get(path, latest[path]) != latest[path]:
                    process.replaced_file = path


def read_ticks(
    lines: Iterable[str], clock_offset_ns: int = 0, agents: Collection[int] = ()
) -> Iterator[Tick]:
    """Each sample is a line, a line for each frame from the innermost on, and an empty line."""
    files = _Files()
    processes: dict[int, Process] = {}
    stacks: dict[Stack, Stack] = {}
    head, frames = None, list[str]()

    def process(pid: str) -> Process:
        return processes.get(int(pid)) or processes.setdefault(int(pid), Process(int(pid)))

    for line in lines:
        if head and line.startswith("\t"):
            frames.append(line)
            continue
        if head:
            name, pid, thread, cpu, seconds, nanos, period = head.groups()
            known = _frames(frames)
            owner, stack = process(pid), _stack(known)
            files.named[owner].update(path for _, path, is_named in known if is_named)
            owner.name = owner.name or name.strip()
            time_ns = int(seconds + nanos) + clock_offset_ns
            yield Tick(time_ns, int(period), int(cpu), owner, int(thread), stacks.setdefault(stack, stack))
        head, frames = _HEAD.fullmatch(line), []
        if not head or head[7].strip().isdigit():
            continue
        if (fork := _FORK.match(head[7])) and fork[1] == fork[2]:
            parent = process(fork[3])
            if int(head[5] + head[6]):  # those that were there before the recording have no time
                processes[int(fork[1])] = Process(int(fork[1]), parent.name)
            process(fork[1]).parent = parent
            files.mapped[process(fork[1])] |= files.mapped[parent]
        elif (naming := _NAMING.fullmatch(head[7])) and naming[2] == naming[3]:
            process(naming[2]).name = naming[1]
        elif mapping := _MAPPING.fullmatch(head[7]):
            files.map(process(mapping[1]), mapping[2], mapping[3])
        head = None
    files.mark_replaced(agents)


def _frames(lines: list[str]) -> list[tuple[str, str, bool]]:
    """If the kernel hides its symbols, its frames lie in no file either, but they come before all others."""
    hidden = len(list(itertools.takewhile(_HIDDEN_KERNEL.fullmatch, lines)))
    kernel = [(f"[kernel]{KERNEL_MARK}", UNKNOWN, False)] if hidden else []
    return kernel + [frame for line in lines[hidden:] if (frame := _frame(line))]


def _stack(frames: list[tuple[str, str, bool]]) -> Stack:
    frames = frames or [(UNKNOWN, "", False)]
    user = [frame for frame in frames if not frame[0].endswith(KERNEL_MARK)]
    # Without frame pointers the walk goes on through data, which lies in no file.
    kept = [frames[0], *(frame for frame in frames[1:] if frame[0] != UNKNOWN)]
    callers = [frame for frame in user[1:] if frame[0] != UNKNOWN]
    reaches_start = any(_FIRST_FUNCTION.fullmatch(name) for name, _, _ in user) or bool(
        callers and _STARTS_THREADS.fullmatch(callers[-1][1].rpartition("/")[2])
    )
    running, _, is_named = frames[0]
    names = tuple(name for name, _, _ in reversed(kept))
    return Stack(names, None if is_named else running, bool(user) and not reaches_start)


@functools.lru_cache(1 << 16)
def _frame(line: str) -> tuple[str, str, bool] | None:
    """Its name, the path of its file, and whether the name is a symbol."""
    if not (found := _FRAME.fullmatch(line)):
        return None
    address, symbol, path = found.groups()
    file = _SYMBOL_MAP.sub("jit", PurePosixPath(path.removesuffix(" (deleted)")).name).strip("[]")
    name = f"[{file}]" if symbol == UNKNOWN else _CLONE.sub("", symbol)
    in_kernel = int(address, 16) >= _KERNEL_ADDRESSES and path != UNKNOWN
    return name.replace(";", ":") + (KERNEL_MARK if in_kernel else ""), path, symbol != UNKNOWN
