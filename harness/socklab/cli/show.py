"""`socklab show`."""

import click

from socklab.cli.run import print_json
from socklab.cli.status import reading
from socklab.errors import Error


@click.command("show")
@click.argument("run", metavar="RUN")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "markdown", "csv", "json"], case_sensitive=False),
    default="table",
    show_default=True,
    help="Tables of the cases, or (csv, json) a row for each trial.",
)
def show(run: str, form: str) -> None:
    """Print the results of a stored run."""
    from socklab.report.text import render
    from socklab.results import StoredRun

    try:
        with reading():
            click.echo(render(StoredRun.open(run), form))
    except Error as problem:
        if form == "json":
            print_json(None, str(problem))
        raise
