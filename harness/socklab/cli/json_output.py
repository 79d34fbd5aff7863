"""What `--json` prints: one object, even after an error."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from socklab.errors import Error, StoreError


def print_json(document: Mapping[str, Any]) -> None:
    click.echo(json.dumps(document, allow_nan=False))


@contextmanager
def error_as_json(wanted: bool, empty: Mapping[str, Any]) -> Iterator[None]:
    """If JSON is `wanted`, an error also prints the command's `empty` object, with the message."""
    try:
        yield
    except Error as error:
        if wanted:
            print_json({**empty, "error": str(error)})
        raise


def stored_so_far(folder: Path | None) -> dict[str, Any]:
    """The trials that are stored in `folder`, or none if it is missing or cannot be read."""
    if folder:
        from socklab.report.text import run_document
        from socklab.store import StoredRun

        with suppress(StoreError):
            return run_document(StoredRun.open(folder))
    return {"format": 1, "run": folder and str(folder), "trials": []}
