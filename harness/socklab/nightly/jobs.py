"""Runs the entries of a nightly file. One that fails does not stop the others."""

import shutil
import traceback
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from socklab.analysis import shortfalls
from socklab.analysis.compare import budgets
from socklab.analysis.differences import host_pair
from socklab.analysis.history.series import JOB_TAG, list_nights
from socklab.errors import Error, InputError, StoreError
from socklab.nightly.definition import Definition, Entry
from socklab.results.metrics import metric
from socklab.runner.execute import Runner
from socklab.runner.outcome import failures
from socklab.runner.permission import require_permission
from socklab.runner.plan import Plan, Request, make_plan
from socklab.runner.progress import progress_for_screen
from socklab.scenario.inventory import load_inventory
from socklab.scenario.loading import load_scenario
from socklab.store import StoredRun
from socklab.store.folder import PROFILES, SAMPLES


@dataclass
class Job:
    """One entry of the nightly file, and its outcome tonight."""

    name: str
    plan: Plan | None = None
    folder: Path | None = None
    failures: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)

    @property
    def hosts(self) -> str:
        return host_pair(self.plan.manifest()) if self.plan else ""


def plan_jobs(definition: Definition, tags: Mapping[str, str]) -> list[Job]:
    """A mistake in one scenario fails only that job, so that the others still run."""
    load_inventory(definition.hosts)
    jobs: list[Job] = []
    for entry in definition.run:
        try:
            plan = _plan(entry, definition, {**definition.tags, **tags, JOB_TAG: definition.name})
        except InputError as problem:
            jobs.append(Job(Path(entry.scenario).stem, failures=[str(problem)]))
            continue
        job = Job(plan.name, plan)
        if any((other.name, other.hosts) == (job.name, job.hosts) for other in jobs):
            raise InputError(
                f"{job.name} is listed twice for {job.hosts}, and the two would share one history; "
                f'give one its own name, as in set = {{ name = "{job.name}-2" }}'
            )
        jobs.append(job)
    if all(plans := [job.plan for job in jobs]):
        declared = [each for plan in plans if plan for each in plan.scenario.client_metrics]
        for name in definition.metrics or ():
            metric(name, declared)  # a misspelt metric of a client would never be watched
    return jobs


def run_job(job: Job, definition: Definition) -> None:
    if job.plan is None:
        return
    runner = Runner(job.plan, progress_for_screen())
    try:
        runner.run()
    except Error as problem:
        job.failures.append(str(problem))
    except Exception as problem:  # nobody is watching, and the other scenarios may be fine
        with suppress(OSError):
            traceback.print_exc()
        job.failures.append(f"socklab itself failed: {problem!r}")
    job.folder = runner.folder
    if not job.failures:
        judge_job(job, definition)


def judge_job(job: Job, definition: Definition) -> None:
    """Adds whatever would have made `socklab run` exit with 1, and the errors that no budget allows."""
    assert job.folder is not None
    try:
        run = StoredRun.open(job.folder)
        job.statuses.update(row["status"] for row in run.rows)
        job.failures += [*failures(run, strict=bool(definition.strict)), *shortfalls.failures(run.rows)]
        job.failures += [line for line in budgets.error_failures(run, run.rows) if line not in job.failures]
        job.undecided = budgets.undecided(run)
    except StoreError as problem:
        job.failures.append(str(problem))
        return
    if run.manifest["state"] != "finished":
        job.failures.append(f"the run did not finish: {run.manifest.get('error') or run.manifest['state']}")


def drop_samples(jobs: list[Job], definition: Definition) -> None:
    """Raw samples are nearly all of a run's size. Every figure, histogram and time series stays."""
    keep = definition.keep_samples
    if keep is True:
        return
    folders = [job.folder for job in jobs if job.folder]
    if keep:
        oldest = datetime.now(UTC) - timedelta(days=keep)
        folders = [
            night.folder
            for night in list_nights(definition.out).nights
            if datetime.fromisoformat(night.started) < oldest and night.job == definition.name
        ]
    names = (SAMPLES, PROFILES) if keep else (SAMPLES,)  # the next nights' explanations need the profiles
    for folder in folders:
        for raw in filter(Path.is_dir, (folder / name for name in names)):
            shutil.rmtree(raw)


def _plan(entry: Entry, definition: Definition, tags: dict[str, str]) -> Plan:
    # A host that is named for the whole file is meant for the scenarios that have its role.
    roles = {role for case in load_scenario(entry.scenario, entry.set).cases() for role in case.host_roles}
    backend = entry.backend if "backend" in roles or entry.backend != definition.backend else None
    proxy = entry.proxy if "proxy" in roles or entry.proxy != definition.proxy else None
    hosts = (entry.sender or [], entry.receiver or [], backend)
    allow = frozenset(entry.allow)
    plan = make_plan(
        Request(entry.scenario, entry.set, definition.hosts, *hosts, definition.out, tags, None, allow, proxy)
    )
    require_permission(plan.scenario.cases(), allow)
    return plan
