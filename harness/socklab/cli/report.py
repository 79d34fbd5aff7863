"""`socklab report`."""

from pathlib import Path

import click

from socklab.cli.exit_status import FAILED, print_error, unreadable_run_as_bad_input


@click.command("report", short_help="Write an HTML or Markdown report of stored runs.")
@click.argument("sources", metavar="RUN_OR_DIR...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="The file to write. Its name must end in .html, or in .md for Markdown.",
)
@click.option("--title", help="The heading of the report.")
def report(sources: tuple[str, ...], output: Path, title: str | None) -> None:
    """Write one self-contained report of the given runs, and of the runs in the given folders."""
    from socklab.api.reporting import gather
    from socklab.report.page import write_report

    with unreadable_run_as_bad_input():
        found = gather(sources)
    points, tables = found.change_points()
    write_report(found.runs, output, title, tables, found.earlier, found.unreadable, points=points)
    click.echo(output)
    for error in found.unreadable:
        print_error(error)
    if found.unreadable:
        raise SystemExit(FAILED)
