"""`socklab nightly`."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from socklab.cli import options
from socklab.cli.exit_status import FAILED, discard_output, sigterm_as_interrupt
from socklab.errors import InputError

if TYPE_CHECKING:
    from socklab.nightly.assessment import Assessment
    from socklab.nightly.definition import Definition
    from socklab.nightly.jobs import Job


@click.command("nightly", short_help="Run a list of scenarios and report what changed.")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@options.tags
@click.option(
    "--dry-run", is_flag=True, help="Check the file and its scenarios without connecting to any host."
)
@click.option(
    "--report-only",
    is_flag=True,
    help="Analyse the stored history and rebuild the index without running any scenario.",
)
@options.as_json("Print the night's result as one JSON object.")
def nightly(file: Path, tags: tuple[str, ...], dry_run: bool, report_only: bool, as_json: bool) -> None:
    """Run the scenarios in FILE, add them to the history, and write a dated report and an index.

    The exit status is 1 if a scenario failed, or if a regression has been neither fixed nor accepted.
    """
    from socklab.nightly.assessment import assess
    from socklab.nightly.bisecting import bisect_regressions
    from socklab.nightly.definition import load_definition
    from socklab.nightly.jobs import drop_samples, plan_jobs, run_job
    from socklab.nightly.site import write_dated_report, write_index
    from socklab.report.table import printable
    from socklab.scenario.writing import read_tag

    if dry_run and (report_only or as_json):
        raise InputError("--dry-run only lists what would run; leave out --report-only and --json.")
    definition, started = load_definition(file), datetime.now(UTC)
    jobs = plan_jobs(definition, dict(map(read_tag, tags)))
    mistakes = [mistake for job in jobs for mistake in job.failures]
    if mistakes and (dry_run or len(mistakes) == len(jobs)):
        raise InputError("\n".join(mistakes))
    if dry_run:
        _say(_dry_run_text(definition, jobs))
        return
    for mistake in mistakes:
        _say(f"error: {mistake}", err=True)
    with sigterm_as_interrupt():
        for number, job in enumerate([] if report_only else jobs, 1):
            _say(f"Scenario {number} of {len(jobs)}: {printable(job.name)}", err=True)
            run_job(job, definition)
    findings = assess(definition, jobs, started, stored=report_only)
    if definition.bisect and not report_only:
        with sigterm_as_interrupt():
            findings = replace(findings, blamed=bisect_regressions(findings.alarms, jobs, definition))
    written = []
    # The files come first, since output can fail or block. The verdict is printed even if they fail.
    try:
        if not report_only:
            written.append(f"Report: {write_dated_report(findings)}")
            drop_samples(jobs, definition)
        written.append(f"Index:  {write_index(findings)}")
    finally:
        _say(json.dumps(findings.to_json(), allow_nan=False) if as_json else _verdict_text(findings, file))
        for line in written:
            _say(line, err=as_json)
        _say("", err=True, nl=False)  # flushes any progress that could not be written
    if findings.failed:
        raise SystemExit(FAILED)


def _say(text: str, *, err: bool = False, nl: bool = True) -> None:
    """Prints the text if anybody still reads it. A full disk under stdout remains an error."""
    from socklab.store.folder import disk_is_full

    try:
        click.echo(text, err=err, nl=nl)
    except OSError as error:
        if disk_is_full(error) and not err:
            raise
        discard_output(sys.stderr if err else sys.stdout)


def _verdict_text(findings: Assessment, file: Path) -> str:
    from socklab.report.table import paragraph

    parts = [
        paragraph(findings.answer),
        *(table.terminal() for table in findings.tables()),
        findings.headline,
    ]
    if findings.alarms:
        parts.append(f"To accept these regressions, add this to {file}:\n{findings.acceptances()}")
    return "\n\n".join(parts)


def _dry_run_text(definition: Definition, jobs: list[Job]) -> str:
    from socklab.report.table import Column, Table, printable
    from socklab.runner.permission import actions, describe_actions

    rows, permitted = [], []
    for job in jobs:
        cases = job.plan.scenario.cases() if job.plan else []
        rows.append([job.name, job.hosts, str(len(cases)), str(sum(case.repetitions for case in cases))])
        if needed := actions(cases):
            permitted += ["", printable(f"{job.name} ({job.hosts})"), *describe_actions(needed)]
    keep = definition.keep_samples
    metrics = ", ".join(definition.metrics or ["each workload's headline metrics"])
    notes = [
        f"History: {definition.out}",
        f"Reports: {definition.reports}",
        f"Watched: {metrics}, for changes of {definition.effect:.1%} or more",
        f"Raw samples: {'kept' if keep is True else f'kept for {keep} days' if keep else 'not kept'}",
        *(f"Tag: {key}={value}" for key, value in definition.tags.items()),
        *(f"Accepted: {one.run or one.date}: {one.reason}" for one in definition.accept),
    ]
    columns = [Column("scenario", text=True), Column("hosts", text=True), Column("cases"), Column("trials")]
    return "\n".join([Table(definition.name, columns, rows, notes).terminal(), *permitted])
