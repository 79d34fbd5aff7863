"""`socklab list`."""

import textwrap

import click


@click.command("list")
def list_scenarios() -> None:
    """List the scenarios that come with socklab."""
    from socklab.scenario.loading import shipped
    from socklab.scenario.toml_files import read_toml

    files = shipped()
    width = max(map(len, files)) + 2
    for name, file in files.items():
        text = " ".join(read_toml(file).get("description", "").split())
        click.echo(textwrap.fill(text, 100, initial_indent=name.ljust(width), subsequent_indent=" " * width))
    folder = next(iter(files.values())).parent
    click.echo(f"\nRun one with `socklab run NAME`, or copy its file from {folder}", err=True)
