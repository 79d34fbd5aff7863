"""`socklab explain`."""

import json

import click

from socklab.cli import options
from socklab.cli.exit_status import unreadable_run_as_bad_input


@click.command("explain", short_help="Say what differs between a case and its baseline, or two runs.")
@click.argument("run")
@click.argument("newer_run", required=False)
@click.option("--case", metavar="CASE", help="Explain only this case, given by its name, label or id.")
@options.as_json("Print the explanation as one JSON object.")
def explain(run: str, newer_run: str | None, case: str | None, as_json: bool) -> None:
    """Say what was observed to differ between each case of RUN and its baseline, most telling first.

    With NEWER_RUN, each of its cases is set beside the same case in RUN.
    """
    from socklab.api.explaining import Explanation
    from socklab.store import StoredRun

    with unreadable_run_as_bad_input():
        runs = [StoredRun.open(folder) for folder in (newer_run, run) if folder is not None]
        found = Explanation(runs[0], runs[1] if len(runs) > 1 else None, case)
    click.echo(json.dumps(found.to_json(), allow_nan=False) if as_json else found)
