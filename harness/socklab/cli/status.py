"""Exit statuses, and how an error reaches the user."""

import click

from socklab.errors import Error, InputError

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


def status_of(problem: Error) -> int:
    return BAD_INPUT if isinstance(problem, InputError) else FAILED


def complain(problem: object) -> None:
    click.echo(f"error: {problem}", err=True)
