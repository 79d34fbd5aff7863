"""`socklab plot`."""

from pathlib import Path

import click

from socklab.cli import options
from socklab.cli.exit_status import unreadable_run_as_bad_input
from socklab.results.plot_kinds import PLOTS


@click.command("plot")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option(
    "--kind",
    metavar="KIND",
    help=f"The kind of plot: {', '.join(PLOTS)}. The default is the first that `socklab run` draws.",
)
@click.option("--metric", metavar="NAME", help="The metric to draw, or a delay such as send_lag.")
@click.option("--x", metavar="KEY", help="The swept setting to put on the x axis.")
@options.repeatable("--case", "cases", metavar="CASE", help="Draw only this case.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="The file to write. Its name must end in .png, .svg or .pdf.",
)
def plot(
    runs: tuple[str, ...],
    kind: str | None,
    metric: str | None,
    x: str | None,
    cases: tuple[str, ...],
    output: Path,
) -> None:
    """Draw a plot of one stored run, or of several together."""
    from socklab.analysis.summary import Summary
    from socklab.report import plots
    from socklab.report.plots.encoding import save
    from socklab.store import StoredRun

    with unreadable_run_as_bad_input():
        summaries = [Summary(StoredRun.open(run)) for run in runs]
        figure = plots.draw(summaries, kind, metric=metric, x=x, cases=cases or None)
    save(figure, output)
    click.echo(output)
