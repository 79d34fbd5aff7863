"""`socklab show`."""

import click

from socklab.cli.exit_status import unreadable_run_as_bad_input
from socklab.cli.json_output import error_as_json, stored_so_far


@click.command("show")
@click.argument("run")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "markdown", "csv", "json", "folded"], case_sensitive=False),
    default="table",
    show_default=True,
    help="markdown prints the answer and every table. csv and json print one row for each trial. "
    "folded prints the stacks of a profile.",
)
@click.option("--all", "everything", is_flag=True, help="Print every case, table and warning.")
def show(run: str, output_format: str, everything: bool) -> None:
    """Print the answer of a stored run, the picture of its ratios and its main table."""
    from socklab.report.text import render
    from socklab.store import StoredRun

    with error_as_json(output_format == "json", stored_so_far(None)), unreadable_run_as_bad_input():
        click.echo(render(StoredRun.open(run), output_format, short=not everything))
