"""`socklab list`."""

import textwrap

import click


@click.command("list")
def list_scenarios() -> None:
    """List the shipped scenarios."""
    from socklab.scenario.files import read_toml
    from socklab.scenario.loading import shipped

    files = shipped()
    width = max(map(len, files)) + 2
    for name, file in files.items():
        about = " ".join(read_toml(file).get("description", "").split())
        click.echo(textwrap.fill(about, 100, initial_indent=name.ljust(width), subsequent_indent=" " * width))
    click.echo(f"\nRun one with `socklab run NAME`, or copy one from {file.parent}", err=True)
