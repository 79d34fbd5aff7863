"""`socklab run studies`: each study that the hosts support as a run of its own, and one report of them."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from socklab.cli.exit_status import FAILED, INTERRUPTED, exit_status_for, print_error, sigterm_as_interrupt
from socklab.cli.json_output import print_json, stored_so_far
from socklab.errors import Error
from socklab.report.studies_page import study_text, write_studies
from socklab.report.table import paragraph
from socklab.runner.execute import Runner
from socklab.runner.outcome import failures
from socklab.runner.plan import Plan, Request
from socklab.runner.preview import preview
from socklab.runner.progress import progress_for_screen
from socklab.runner.studies import OnlyWords, progress_of, study_plans, why_unsupported
from socklab.store.folder import FORMAT
from socklab.store.stored import StoredRun


def run_studies(request: Request, *, dry_run: bool, strict: bool, as_json: bool) -> int:
    """Returns the exit status. After an error or an interruption, the report has the finished runs."""
    plans = study_plans(request)
    if dry_run:
        _print_plans(plans, as_json)
        return 0
    runs: list[StoredRun] = []
    skipped: dict[str, str] = {}
    stop, status, report = None, 0, None
    try:
        with sigterm_as_interrupt():
            _run(plans, runs, skipped, as_json)
    except (Error, KeyboardInterrupt) as error:
        stop = str(error) or "interrupted"
        status = exit_status_for(error) if isinstance(error, Error) else INTERRUPTED
        done = {*skipped, *(run.name for run in runs)}
        skipped |= {plan.name: f"the command stopped ({stop})" for plan in plans if plan.name not in done}
    errors = [f"{run.name}: {line}" for run in runs for line in failures(run, strict=strict)]
    if runs:
        # The folder's name starts with the time, which keeps the reports of several days apart.
        report = Path(request.out) / f"{runs[0].folder.name.replace(runs[0].name, 'studies')}.html"
        write_studies(runs, skipped, report)
    elif not stop:
        errors.append("these hosts support none of the studies")
    if as_json:
        document: dict[str, Any] = {"format": FORMAT, "report": report and str(report), "skipped": skipped}
        document["runs"] = [stored_so_far(run.folder) for run in runs]
        print_json(document | ({"error": stop} if stop else {}))
    elif report:
        click.echo(f"Report: {report}")
    for line in [*errors, *filter(None, [stop])]:
        print_error(line)
    return status or (FAILED if errors else 0)


def _run(plans: list[Plan], runs: list[StoredRun], skipped: dict[str, str], quiet: bool) -> None:
    """Adds to `runs` and `skipped` as it goes."""
    progress = progress_for_screen()
    for place, plan in enumerate(plans):
        progress.advance(place, len(plans), None, f"checking that the hosts support {plan.name}")
        with closing(progress):
            reason = why_unsupported(plan, OnlyWords(progress))
        if reason:
            skipped[plan.name] = reason
            if not quiet:
                click.echo(paragraph([f"{plan.name} is left out: {reason}"]) + "\n")
    supported = [plan for plan in plans if plan.name not in skipped]
    for place, plan in enumerate(supported):
        runs.append(StoredRun.open(Runner(plan, progress_of(supported, place, progress)).run()))
        if not quiet:
            click.echo(f"{study_text(runs[-1])}\nRun: {runs[-1].folder}\n")


def _print_plans(plans: list[Plan], as_json: bool) -> None:
    if as_json:
        cases = {plan.name: [case.columns() for case in plan.scenario.cases()] for plan in plans}
        print_json({"format": FORMAT, "report": None, "skipped": {}, "runs": [], "cases": cases})
    else:
        click.echo("\n\n".join(map(preview, plans)))
