"""`socklab bisect`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from socklab.cli import options
from socklab.cli.exit_status import FAILED, INTERRUPTED, exit_status_for, print_error, sigterm_as_interrupt
from socklab.cli.json_output import print_json
from socklab.cli.run import hosts_and_settings, read_request
from socklab.errors import Error, InputError

if TYPE_CHECKING:
    from socklab.bisection.task import Task

_NO_ANSWER = {"format": 1, "culprits": [], "skipped": [], "builds": 0, "decided": False}


@click.command("bisect", short_help="Find the commits that made a scenario worse.")
@click.argument("scenario", required=False)
@click.argument("good", required=False)
@click.argument("bad", required=False)
@click.option("--metric", metavar="NAME", help="Judge by this metric instead of the first headline metric.")
@click.option("--effect", metavar="SHARE", help="The smallest change that counts as worse, by default 2%.")
@hosts_and_settings
@options.out("Store the runs in a new folder inside DIR.")
@options.tags
@click.option("--resume", metavar="DIR", type=options.PATH, help="Go on with an interrupted bisection.")
@options.allow
@click.option("--dry-run", is_flag=True, help="Check the input without building or measuring anything.")
@click.option("--strict", is_flag=True, help="Also exit with status 1 after a degraded trial or a skip.")
@options.as_json("Print the result as one JSON object, even after an error.")
def bisect(
    good: str | None,
    bad: str | None,
    metric: str | None,
    effect: str | None,
    dry_run: bool,
    strict: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Find the commits after GOOD, and up to BAD, that made SCENARIO worse. It must have a [build].

    The exit status is 0 for an answer, which may be "none", and 1 if a part of the range is undecided.
    """
    from socklab.bisection.execute import Bisector
    from socklab.bisection.task import make_task
    from socklab.runner.progress import progress_for_screen

    bisector = None
    try:
        if given["scenario"] is None and given["resume"] is None:
            raise InputError("give a scenario and two commits, as in `socklab bisect api.toml v1.2 HEAD`")
        task = make_task(read_request(**given), good, bad, metric, effect)
        if dry_run:
            _print_task(task, as_json)
            return
        bisector = Bisector(task, progress_for_screen())
        with sigterm_as_interrupt():
            result = bisector.run()
    except (Error, KeyboardInterrupt) as error:
        message = str(error) or "interrupted"
        if as_json:
            folder = bisector and bisector.folder and str(bisector.folder)
            print_json(_NO_ANSWER | {"folder": folder, "error": message})
        print_error(message)
        raise SystemExit(exit_status_for(error) if isinstance(error, Error) else INTERRUPTED) from None
    if as_json:
        print_json(result.to_json())
    else:
        click.echo(f"{result!r}\n\nRuns: {result.folder}")
    if not result.decided or (strict and (result.skipped or result.degraded)):
        raise SystemExit(FAILED)


def _print_task(task: Task, as_json: bool) -> None:
    from socklab.report.table import printable
    from socklab.report.wording import counted
    from socklab.runner.permission import actions, describe_actions

    needed = actions(task.plan.scenario.cases())
    if as_json:
        print_json(_NO_ANSWER | {"good": task.good, "bad": task.bad, "needs": needed})
        return
    count = counted(task.commits.count(task.good, task.bad), "commit")
    lines = [
        f"{task.plan.name}: {count} in {task.good}..{task.bad}",
        *(f"{each.name}: {each.metric.name}, for a change of {task.effect:.1%}" for each in task.targets),
    ]
    click.echo("\n".join([*map(printable, lines), "", *describe_actions(needed)]))
