"""Exit statuses, and how an error reaches the user."""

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
