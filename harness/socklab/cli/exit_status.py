"""The exit statuses, and how errors and signals turn into them."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import click

from socklab.errors import Error, InputError, StoreError

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


def exit_status_for(error: Error) -> int:
    return BAD_INPUT if isinstance(error, InputError) else FAILED


def print_error(error: object) -> None:
    click.echo(f"error: {error}", err=True)


def discard_output(stream: TextIO) -> None:
    """Python flushes a stream at exit. For a broken one, that would fail again and change the exit status."""
    with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def unreadable_run_as_bad_input() -> Iterator[None]:
    """For commands that only read runs. A missing or damaged run makes them exit with 2 instead of 1."""
    try:
        yield
    except StoreError as error:
        raise InputError(str(error)) from error


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Makes SIGTERM, from cron or systemd, and SIGHUP, from a lost terminal, stop a run as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {
        number: signal.signal(number, signal.default_int_handler)
        for number in signal.Signals
        if number.name == "SIGTERM"
        or (number.name == "SIGHUP" and signal.getsignal(number) != signal.SIG_IGN)  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
