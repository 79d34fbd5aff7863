"""Exit statuses, and how an error reaches the user."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from socklab.errors import Error, InputError, StoreError

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


def status_of(problem: Error) -> int:
    return BAD_INPUT if isinstance(problem, InputError) else FAILED


def complain(problem: object) -> None:
    click.echo(f"error: {problem}", err=True)


@contextmanager
def reading() -> Iterator[None]:
    """For a command that only reads runs, one that cannot be read is bad input."""
    try:
        yield
    except StoreError as problem:
        raise InputError(str(problem)) from problem


@contextmanager
def terminating_as_interrupt() -> Iterator[None]:
    """A scheduler's SIGTERM ends a run as cleanly as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
