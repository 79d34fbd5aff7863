"""`socklab run`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from socklab.cli import options
from socklab.cli.exit_status import FAILED, INTERRUPTED, exit_status_for, print_error, sigterm_as_interrupt
from socklab.cli.json_output import print_json, stored_so_far
from socklab.errors import Error, InputError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from socklab.runner.plan import Plan, Request
    from socklab.store.stored import StoredRun

STUDIES = "studies"
"""In the place of a scenario, it names all that rerun a published study."""


def _complete_scenario(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    from socklab.scenario.loading import shipped

    names = [CompletionItem(name) for name in (*shipped(), STUDIES) if name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


def _complete_key(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from socklab.scenario.keys import KEYS

    return [
        path + ("." if key.setting.kind.named else "=")
        for path, key in KEYS.items()
        if path.startswith(typed)
    ]


def hosts_and_settings(command: options.F) -> options.F:
    """The options that say where a scenario runs, and what is changed in it."""
    for option in reversed(_HOSTS_AND_SETTINGS):
        command = option(command)
    return command


_HOSTS_AND_SETTINGS: tuple[Any, ...] = (
    options.inventory,
    options.repeatable("--sender", "senders", metavar="HOST", help="Run a sender on HOST."),
    click.option(
        "--receiver",
        "receivers",
        metavar="HOST",
        multiple=True,
        help="Run a receiver on HOST. Can be repeated for multicast.",
    ),
    click.option(
        "--backend",
        metavar="HOST",
        help="Run the backend of the `tiered` workload on HOST instead of on the receiver's host.",
    ),
    click.option(
        "--proxy", metavar="HOST", help="Run the scenario's proxy on HOST instead of on the receiver's host."
    ),
    options.repeatable(
        "--set",
        "settings",
        metavar="KEY=VALUE",
        shell_complete=_complete_key,
        help="Override a key of the scenario in every case.",
    ),
)


class _RunCommand(click.Command):
    """With --json, even a mistake on the command line is reported as a JSON object."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                print_json(stored_so_far(None) | {"error": error.format_message()})
            raise


@click.command("run", cls=_RunCommand, short_help="Run a scenario, store the results and print them.")
@click.argument("scenario", required=False, shell_complete=_complete_scenario)
@hosts_and_settings
@options.out("Store the run in a new folder inside DIR.")
@options.tags
@click.option(
    "--resume", metavar="RUN", type=options.PATH, help="Run the missing trials of an interrupted run."
)
@options.allow
@click.option(
    "--dry-run", is_flag=True, help="Check the input and list the cases without connecting to any host."
)
@click.option(
    "--strict",
    is_flag=True,
    help="Also exit with status 1 if a trial is degraded or unsupported, or a budget is undecided.",
)
@options.as_json("Print the trials as one JSON object, even after an error, and draw no plots.")
def run(dry_run: bool, strict: bool, as_json: bool, **given: Any) -> None:
    """Run SCENARIO, which is a TOML file or one of the names that `socklab list` prints.

    With --set workload=NAME, no SCENARIO is needed. `socklab run studies` runs every published study that
    the hosts support, and writes one report.

    A HOST is `local` (the default), a name from the inventory, an SSH alias, or user@host:port.
    """
    runner = None
    try:
        from socklab.runner.plan import make_plan

        request = read_request(**given)
        if request.source == STUDIES and not Path(STUDIES).is_file():
            from socklab.cli.run_studies import run_studies

            raise SystemExit(run_studies(request, dry_run=dry_run, strict=strict, as_json=as_json))
        plan = make_plan(request)
        if dry_run:
            _print_plan(plan, as_json)
            return
        from socklab.runner.execute import Runner
        from socklab.runner.progress import progress_for_screen

        runner = Runner(plan, progress_for_screen())
        with sigterm_as_interrupt():
            folder = runner.run()
    except (Error, KeyboardInterrupt) as error:
        message = str(error) or "interrupted"
        if as_json:
            print_json(stored_so_far(runner.folder if runner else None) | {"error": message})
        print_error(message)
        raise SystemExit(exit_status_for(error) if isinstance(error, Error) else INTERRUPTED) from None
    if errors := _print_results(folder, strict, as_json):
        for line in errors:
            print_error(line)
        raise SystemExit(FAILED)


def read_request(
    scenario: str | None, settings: tuple[str, ...], tags: tuple[str, ...], hosts: str | None, **rest: Any
) -> Request:
    from socklab.runner.permission import read_permissions
    from socklab.runner.plan import Request
    from socklab.scenario.parsing import canonical_key
    from socklab.scenario.writing import read_assignment, read_tag

    overrides = {canonical_key(key): value for key, value in map(read_assignment, settings)}
    if scenario is None and rest["resume"] is None and "workload" not in overrides:
        raise InputError(
            "no scenario given; name a file or a scenario from `socklab list`, as in `socklab run quickstart`"
        )
    rest["allow"] = read_permissions(rest["allow"])
    return Request(scenario, overrides, hosts, tags=dict(map(read_tag, tags)), **rest)


def _print_plan(plan: Plan, as_json: bool) -> None:
    from socklab.runner.permission import actions
    from socklab.runner.preview import preview

    if as_json:
        cases = plan.scenario.cases()
        needs = {"needs": needed} if (needed := actions(cases)) else {}
        print_json(stored_so_far(None) | {"cases": [case.columns() for case in cases], **needs})
    else:
        click.echo(preview(plan))


def _print_results(folder: Path, strict: bool, as_json: bool) -> list[str]:
    """Returns a message for each reason to exit with status 1."""
    from socklab.report.text import render
    from socklab.runner.outcome import failures
    from socklab.store.stored import StoredRun

    stored = StoredRun.open(folder)
    click.echo(render(stored, "json" if as_json else "table", short=True).rstrip("\n"))
    plot_errors = []
    if not as_json:
        click.echo(f"\nRun:  {folder}")
        plot_errors = _draw_plots(stored)
    return [*plot_errors, *failures(stored, strict=strict)]


def _draw_plots(stored: StoredRun) -> list[str]:
    """Returns its errors instead of raising them, so that failed trials and budgets are still reported."""
    from socklab.report.plots import save_default_plots

    try:
        drawn = save_default_plots(stored)
    except Error as error:
        command = shlex.join(["socklab", "plot", str(stored.folder), "-o", "plot.png"])
        return [f"{error} The run itself is stored whole. To draw the plot later, run: {command}"]
    for plot in drawn:
        click.echo(f"Plot: {plot}")
    for kind in stored.manifest.get("plots") or []:
        if not any(plot.stem.startswith(kind) for plot in drawn):
            hint = f"`socklab plot --kind {kind}` says what is missing."
            click.echo(f"No {kind} plot was drawn, because the run has no data for it. {hint}", err=True)
    return []
