"""`socklab plot`."""

from pathlib import Path

import click

from socklab.cli.status import reading
from socklab.results.views import PLOTS


@click.command("plot")
@click.argument("run", metavar="RUN")
@click.option("--kind", metavar="KIND", help=f"One of: {', '.join(PLOTS)}. Default: the run's first plot.")
@click.option("--metric", metavar="NAME", help="The metric to draw, or the delay (such as send_lag).")
@click.option("--x", metavar="KEY", help="The swept setting to put on the x axis.")
@click.option("--case", "cases", metavar="CASE", multiple=True, help="Draw only this case. Repeatable.")
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), help="A .png, .svg or .pdf file."
)
def plot(
    run: str, kind: str | None, metric: str | None, x: str | None, cases: tuple[str, ...], output: Path
) -> None:
    """Draw a plot of a stored run."""
    from socklab.analysis.summary import Summary
    from socklab.report import plots
    from socklab.results import StoredRun

    with reading():
        figure = plots.draw(Summary(StoredRun.open(run)), kind, metric=metric, x=x, cases=cases or None)
    plots.save(figure, output)
    click.echo(output)
