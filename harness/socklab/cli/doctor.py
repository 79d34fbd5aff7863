"""`socklab doctor`."""

import json

import click

from socklab.cli.status import FAILED
from socklab.errors import Error


@click.command("doctor", short_help="Check hosts: reachability, capabilities and sources of noise.")
@click.argument("names", metavar="[HOST]...", nargs=-1)
@click.option("--hosts", metavar="FILE", type=click.Path(readable=False), help="The inventory of hosts.")
@click.option("--selftest", is_flag=True, help="Also run the conformance checks on the hosts.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, also on failure.")
@click.pass_context
def doctor(
    ctx: click.Context, names: tuple[str, ...], hosts: str | None, selftest: bool, as_json: bool
) -> None:
    """Check each HOST and the data paths between them, and change nothing.

    Without HOST: every host of the inventory, or else this machine. Exits with 1 if a check failed.
    """
    from socklab.doctor.examine import examine
    from socklab.doctor.findings import as_document, as_text

    try:
        sections = examine(names, hosts, selftest=selftest, say=lambda line: click.echo(line, err=True))
    except Error as problem:
        if as_json:
            click.echo(json.dumps(as_document([]) | {"error": str(problem)}))
        raise
    click.echo(json.dumps(as_document(sections), allow_nan=False) if as_json else as_text(sections))
    ctx.exit(FAILED if any(section.failed for section in sections) else 0)
