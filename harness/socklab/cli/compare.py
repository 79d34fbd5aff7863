"""`socklab compare`."""

from typing import TYPE_CHECKING

import click

from socklab.cli import options
from socklab.cli.exit_status import FAILED, unreadable_run_as_bad_input
from socklab.cli.json_output import print_json
from socklab.errors import InputError

if TYPE_CHECKING:
    from socklab.analysis.compare.changes import Comparison


@click.command("compare", short_help="Compare cases with their baseline, two runs, or groups of runs.")
@click.argument("runs", metavar="RUN_OR_DIR...", nargs=-1, required=True)
@click.option(
    "--by",
    metavar="TAG",
    help="Group the runs by their value of this tag, and compare each group with the first.",
)
@options.repeatable(
    "--metric",
    "metrics",
    metavar="NAME",
    help="Compare this metric instead of the workload's headline metrics.",
)
@click.option(
    "--effect",
    default="5%",
    show_default=True,
    help="The smallest difference that is reported as better or worse.",
)
@options.repeatable(
    "--history",
    metavar="RUN_OR_DIR",
    help="Learn the machine's drift from these runs instead of those beside the two runs.",
)
@click.option("--no-history", is_flag=True, help="Read no runs but the two that are compared.")
@click.option("--strict", is_flag=True, help="Exit with 1 unless every case is shown to be same or better.")
@options.as_json("Print the comparison as one JSON object.")
@click.option("--markdown", is_flag=True, help="Print the comparison as Markdown, such as for a CI summary.")
def compare(
    runs: tuple[str, ...],
    by: str | None,
    metrics: tuple[str, ...],
    effect: str,
    history: tuple[str, ...],
    no_history: bool,
    strict: bool,
    as_json: bool,
    markdown: bool,
) -> None:
    """Compare the cases of one run with their baseline, a newer run with an older one, or groups of runs.

    Give one run, or the older and then the newer of two. With --by, give any number of runs and folders of
    runs.

    With two runs or with --by, the exit status is 1 if a case is worse, has failed or has errors in the newer
    run or in a later group, or if nothing could be compared. With one run it is 0, unless you give --strict.
    """
    from socklab.api.comparing import compare

    if as_json and markdown:
        raise InputError("--json and --markdown cannot be combined; choose one of them.")
    if history and no_history:
        raise InputError("--history and --no-history cannot be combined; choose one of them.")
    earlier = history if history or no_history else None
    if by is None and len(runs) > 2:
        raise InputError(f"{len(runs)} runs were given. Name one or two, or group them with --by TAG.")
    with unreadable_run_as_bad_input():
        if by is None:
            comparison = compare(*runs, metrics=metrics, effect=effect, history=earlier)
        else:
            comparison = compare(runs, by=by, metrics=metrics, effect=effect, history=earlier)
    if as_json:
        print_json(comparison.to_json())
    else:
        click.echo(comparison.markdown() if markdown else comparison)
    if comparison.regressed or comparison.failures:
        raise SystemExit(FAILED)
    if strict and (lacking := _why_not_passed(comparison)):
        click.echo(f"--strict: {lacking}", err=True)
        raise SystemExit(FAILED)


def _why_not_passed(comparison: "Comparison") -> str | None:
    if not any(change.trials for change in comparison.changes):
        return "nothing was compared"
    worse = [change for change in comparison.changes if change.verdict == "worse"]
    lacking = [f"{c.title}: {c.metric} is {c.verdict}" for c in (*worse, *comparison.undecided)]
    return "; ".join([*lacking, *comparison.unjudged]) or None
