"""The JSON object that `socklab run` and `socklab show` print when they have no complete run to show."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from socklab.errors import StoreError


def print_run_json(folder: Path | None, **extra_keys: object) -> None:
    """Prints the trials that are stored in `folder`, or none if it is missing or cannot be read."""
    document: dict[str, Any] = {"format": 1, "run": folder and str(folder), "trials": []}
    if folder:
        from socklab.report.text import render
        from socklab.store.stored import StoredRun

        with suppress(StoreError):
            document = json.loads(render(StoredRun.open(folder), "json"))
    click.echo(json.dumps(document | extra_keys, allow_nan=False))
