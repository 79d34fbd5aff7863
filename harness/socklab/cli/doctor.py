"""`socklab doctor`."""

import json

import click

from socklab.cli import options
from socklab.cli.exit_status import FAILED
from socklab.cli.json_output import error_as_json


@click.command("doctor", short_help="Check hosts for access, features and sources of noise.")
@click.argument("names", metavar="[HOST]...", nargs=-1)
@options.inventory
@click.option(
    "--selftest",
    is_flag=True,
    help="Also run short trials of every workload, transport and engine, and check every message.",
)
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(1, 65535),
    help="Check the paths between hosts on this TCP and UDP port, for a firewall that blocks the others.",
)
@click.option("--all", "in_full", is_flag=True, help="Print every check, even for more than three hosts.")
@options.as_json("Print the checks as one JSON object, even after an error.")
def doctor(
    names: tuple[str, ...], hosts: str | None, selftest: bool, port: int | None, in_full: bool, as_json: bool
) -> None:
    """Check each HOST and the network paths between them, without changing any setting.

    If no HOST is given, every host of the inventory is checked, or this machine if there is no inventory.
    The exit status is 1 if a check failed.
    """
    from socklab.doctor.examine import examine
    from socklab.doctor.formatting import to_json, to_text

    with error_as_json(as_json, to_json([])):
        sections = examine(
            names, hosts, selftest=selftest, port=port or 0, say=lambda line: click.echo(line, err=True)
        )
    click.echo(
        json.dumps(to_json(sections), allow_nan=False) if as_json else to_text(sections, in_full=in_full)
    )
    if any(section.failed for section in sections):
        raise SystemExit(FAILED)
