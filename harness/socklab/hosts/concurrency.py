"""Does one thing on many hosts at once."""

import collections
import sys
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from socklab.errors import HostError

T = TypeVar("T")

MOST_AT_ONCE = 64
"""With more, a small controller would be so slow at each login that its deadline could pass."""
_FILES_FOR_A_HOST = 32
"""A login by the system's ssh or an `exec` command takes three or four for each process on the host."""
_OTHER_FILES = 256


def side_by_side(
    hosts: Iterable[T], work: Callable[[T], object], given_up: Callable[[T], object] = lambda _: None
) -> dict[T, HostError]:
    """Returns the failures, in the order of the hosts. Any other exception is raised once all have ended.

    Ctrl-C does not wait for work that has begun. When that ends, it is followed by `given_up`.
    """
    hosts = list(dict.fromkeys(hosts))
    waiting, interrupted = collections.deque(hosts), threading.Event()
    errors: dict[T, Exception] = {}

    def serve() -> None:
        while not interrupted.is_set():
            try:
                host = waiting.popleft()
            except IndexError:
                return
            try:
                work(host)
            except Exception as error:
                errors[host] = error
            if interrupted.is_set():
                given_up(host)

    # Daemon threads, unlike a pool's, do not hold up the exit after Ctrl-C.
    threads = [
        threading.Thread(target=serve, name="socklab-hosts", daemon=True) for _ in hosts[:MOST_AT_ONCE]
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except BaseException:
        interrupted.set()
        raise
    failures = {}
    for host in hosts:
        if isinstance(error := errors.get(host), HostError):
            failures[host] = error
        elif error:
            raise error
    return failures


def allow_open_files(hosts: int) -> None:
    """Raises this process's soft limit, which is 256 on macOS, as far as so many hosts may need."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OTHER_FILES + _FILES_FOR_A_HOST * hosts
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
