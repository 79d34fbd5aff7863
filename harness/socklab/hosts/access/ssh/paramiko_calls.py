"""Keeps the calls of a logged-in paramiko transport off the main thread, and gives them a deadline.

Paramiko takes its lock for sending some lines before the `try` that frees it. A Ctrl-C in between leaves the
lock taken, and every later call waits for it without a timeout, even once the transport is closed. Python
raises KeyboardInterrupt only on the main thread, and a call on another thread can be given up.
"""

import queue
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def call_apart(call: Callable[[], T], within_s: float | None = None) -> T:
    """Raises TimeoutError after `within_s`. The call then goes on, as it does after Ctrl-C."""
    if within_s is None and threading.current_thread() is not threading.main_thread():
        return call()
    # Unlike a Future, this queue has no lock that Ctrl-C could leave taken.
    outcomes: queue.SimpleQueue[tuple[T] | Exception] = queue.SimpleQueue()

    def work() -> None:
        try:
            outcomes.put((call(),))
        except Exception as error:
            outcomes.put(error)

    threading.Thread(target=work, name="socklab-paramiko", daemon=True).start()
    try:
        outcome = outcomes.get(timeout=within_s)
    except queue.Empty:
        raise TimeoutError(f"no answer within {within_s:g} s") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]
