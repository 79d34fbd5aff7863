"""Carries out a plan. Each trial is stored as soon as it and those that take turns with it have ended."""

import itertools
import logging
import shlex
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from socklab import __version__
from socklab.errors import HostError, StoreError
from socklab.figures.recent_load import RecentLoad
from socklab.hosts import Host, lock_hosts, open_hosts
from socklab.hosts.agent.launchers import require_controller
from socklab.hosts.attendance import Latecomers
from socklab.results.client_metrics import named
from socklab.results.findings import Finding, warning
from socklab.results.manifest import Manifest, Resumption, timestamp
from socklab.results.metrics import TOTAL_PREFIX
from socklab.results.trial import Trial, TrialRow
from socklab.runner.batches import Batch, batches, run_batch
from socklab.runner.host_losses import HostLosses
from socklab.runner.host_readiness import Readiness, enough_hosts
from socklab.runner.permission import require_permission
from socklab.runner.plan import SCENARIO_COPY, Plan
from socklab.runner.progress import Progress
from socklab.runner.recovery import lost_with_its_host
from socklab.runner.run_builds import RunBuilds
from socklab.runner.schedule import DueTrial, Rounds, Schedule
from socklab.runner.search import CapacitySearch
from socklab.runner.stop_signals import remembering_stops
from socklab.runner.trial_log import TrialLog
from socklab.scenario import Case
from socklab.scenario.writing import to_toml
from socklab.settings.quantities import SECOND_NS
from socklab.slices.policy import Controls
from socklab.store.stored import StoredRun
from socklab.store.writer import RunWriter
from socklab.trial import Placement

#: A trial that takes its host down every time must not hold up the others for ever.
MOST_RETRIES = 2


def schedule_for(plan: Plan) -> tuple[Schedule, TrialLog]:
    scenario = plan.scenario
    budgeted = (scenario.budget or {}) if scenario.runs_until_decided else {}
    watched = [named(name.removeprefix(TOTAL_PREFIX)) for name in budgeted]
    delays = {each.histogram.delay for each in watched if each.histogram}
    log = TrialLog(keep_rows=bool(scenario.search or scenario.precision or watched), delays=delays)
    if scenario.search:
        return CapacitySearch(scenario, scenario.search, plan.seed, log), log
    return Rounds(scenario, plan.seed, log), log


class Runner:
    """`folder` is known as soon as there is one, also when `run` then raises."""

    def __init__(
        self,
        plan: Plan,
        progress: Progress,
        *,
        schedule: tuple[Schedule, TrialLog] | None = None,
        controls: Controls | None = None,
    ) -> None:
        """A run that is a part of something larger gets its `schedule` from there, and shares `controls`."""
        self.folder: Path | None = None
        self._plan, self._progress = plan, progress
        self._schedule, self._log = schedule or schedule_for(plan)
        self._is_part = schedule is not None
        self._writer: RunWriter
        self._builds: RunBuilds
        self._hosts: dict[str, Host] = {}
        self._readiness: Readiness
        self._losses: HostLosses
        self._manifest_keys: dict[str, Any] = {}
        self._lost: TrialRow | None = None
        self._baselines = {case.name: case for case in plan.scenario.cases() if case.is_baseline}
        self._controls: Controls = {} if controls is None else controls
        self._warned: set[str] = set()
        self._waited = False
        self._load = RecentLoad()

    def run(self) -> Path:
        """Raises HostError for a host that stays lost. Whatever ends it, finished trials are kept."""
        resume = self._plan.request.resume
        if resume is not None and StoredRun.open(resume).manifest["state"] == "finished":
            self._progress.say(f"{resume} is already finished.")
            self._progress.close()
            return Path(resume)
        with closing(self._progress), remembering_stops():
            require_controller()  # before a run that is to be resumed is touched
            require_permission(self._plan.scenario.cases(), self._plan.request.allow)
            try:
                self._run()
            except BaseException as cause:
                self._break_off(cause)
                raise
        self._writer.finish("finished")
        return self._writer.folder

    def _run(self) -> None:
        plan = self._plan
        if plan.request.resume is not None:
            self._reopen(Path(plan.request.resume))
        stored = self._writer.manifest.get("builds") if self.folder else None
        self._builds = RunBuilds(plan.scenario.cases(), stored or [])
        rounds = filter(None, self._schedule.rounds())
        if first := next(rounds, None):
            enough = enough_hosts(plan)
            with (
                open_hosts(plan.host_names, plan.inventory, enough=enough) as hosts,
                lock_hosts(hosts, f"scenario {plan.name}", self._tell_of_wait, enough=enough),
                closing(Latecomers(hosts.values())) as latecomers,
                closing(self._builds),
            ):
                self._hosts, self._readiness = hosts, Readiness(plan, hosts, self._progress.say)
                self._begin()
                self._losses = HostLosses(plan, self._readiness, latecomers, self._writer, self._progress.say)
                # Under the lock, so that a compiler disturbs no other run on this machine either.
                self._builds.make(self._writer, self._progress.say)
                for trials in itertools.chain([first], rounds):
                    self._update_manifest()
                    for batch in self._batches(trials):
                        self._losses.take_attendance(batch.cases)
                        self._announce(batch.trials)
                        self._measure(batch)
                        self._losses.tell_of_absent()
                    self._lost = None
        self._update_manifest()

    def _reopen(self, folder: Path) -> None:
        self._writer = RunWriter.reopen(folder)
        self.folder = folder
        self._writer.update(error=None)
        stored = StoredRun.open(folder)
        self._lost = lost_with_its_host(stored)
        self._log.restore(stored, stored.rows[:-1] if self._lost else stored.rows)

    def _begin(self) -> None:
        plan = self._plan
        self._readiness.prepare(waited=self._waited)
        facts = {host.name: host.facts for host in self._readiness.present}
        if self.folder:
            if self._lost:
                self._writer.withdraw_last()
            kept = self._log.statuses.total()
            resumed: Resumption = {
                "time": timestamp(),
                "trials": kept,
                "hosts": facts,
                "socklab": __version__,
            }
            self._writer.update(resumed=[*self._writer.manifest.get("resumed", []), resumed])
            return
        settings = self._readiness.network_settings()
        facts = {name: facts[name] for name in settings}
        kernels = {name: self._hosts[name].kernel_id for name in facts}
        manifest: Manifest = {**plan.manifest(), "hosts": facts, "kernels": kernels}
        manifest["network_settings"] = settings
        if self._builds.entries:
            manifest["builds"] = self._builds.entries
        self._writer = RunWriter.create(plan.request.out, plan.name, manifest)
        self.folder = self._log.folder = self._writer.folder
        self._writer.update(command=plan.command(self.folder))
        self._writer.attach(SCENARIO_COPY, to_toml(manifest["scenario"]))

    def _warn_once(self, text: str) -> None:
        """Through `logging`, which reaches stderr even if the progress output is off."""
        if text not in self._warned:
            self._warned.add(text)
            logging.getLogger(__name__).warning("%s", text)

    def _break_off(self, cause: BaseException) -> None:
        if self.folder is None:
            return
        # If this fails too, as on a full disk, the journal still holds every finished trial.
        with closing(self._writer), suppress(StoreError):
            self._writer.update(error=str(cause) or None)
            self._writer.finish("interrupted")
        if self._is_part:
            return
        kept = self._writer.trials
        again = "SCENARIO [--set ...] " if self._plan.scenario.cases()[0].secrets.typed else ""
        self._progress.say(
            f"Stopped with {kept} finished trial{'' if kept == 1 else 's'} kept. "
            f"To go on: socklab run {again}--resume {shlex.quote(str(self.folder))}"
            + "".join(f" --allow {name}" for name in sorted(self._plan.request.allow))
        )

    def _update_manifest(self) -> None:
        if (keys := self._schedule.manifest_keys()) != self._manifest_keys:
            self._writer.update(**keys)
            self._manifest_keys = keys
            until = None if self._is_part or "precision" in keys else keys.get("until_decided")
            if until and until["prolonged"]:
                self._progress.say(
                    "A budget is still undecided, so the run goes on for the cases in doubt, "
                    f"within a time_budget of {until['time_budget']}."
                )

    def _batches(self, trials: list[DueTrial]) -> list[Batch]:
        runnable = {name: case for name, case in self._baselines.items() if name not in self._log.unsupported}
        return batches(trials, runnable, self._placement)

    def _announce(self, trials: list[DueTrial], number: int = 0, of: int = 1) -> None:
        """`number` is that of the next step of a pattern, which has `of` them."""
        case = trials[0].case
        log, remaining = self._log, self._schedule.remaining()
        done = log.statuses.total()
        timed = done - log.statuses["unsupported"]
        each_s = log.wall_ns / timed / SECOND_NS if timed else self._plan.seconds_of(case)
        name = case.name + (f" and {len(trials) - 1} more, in turns" if len(trials) > 1 else "")
        name += f", step {number + 1} of {of}" if of > 1 else ""
        share = number / of
        self._progress.advance(done + share, done + remaining, each_s and each_s * (remaining - share), name)

    def _measure(self, batch: Batch, attempt: int = 0) -> None:
        """A trial that lost a host says nothing about its case: it goes into `retries`, and runs again."""
        lost: list[Host] = []
        disturbed: list[tuple[DueTrial, Trial]] = []
        stored_ns = time.monotonic_ns()
        with closing(
            run_batch(
                batch,
                self._placement,
                self._plan.seed,
                self._controls,
                self._warn_once,
                self._builds.of,
                partial(self._announce, batch.trials),
            )
        ) as finished:
            for due, result in finished:
                retries = self._earlier_retries(due) + attempt
                result.add_columns(due.columns | {"retries": retries})
                result.add(*(warning(**each) for each in due.case.warnings), *self._warnings(retries))
                trial = result.build(self._load)
                failed = trial.row["status"] == "failed"
                if failed and not lost:
                    lost = self._losses.spoiling(due.case, trial)
                if failed and lost:
                    disturbed.append((due, trial))
                else:
                    self._store(due, trial)
                stored_ns = time.monotonic_ns()
        self._log.wall_ns += time.monotonic_ns() - stored_ns  # putting the hosts back is in no trial's row
        if not disturbed:
            return
        try:
            self._losses.recover(lost, disturbed[0][1])
        except HostError:
            self._store(*disturbed[0])  # resuming repeats this one, and finds the others missing
            raise
        trials = [due for due, _ in disturbed]
        if attempt == MOST_RETRIES:
            self._store(*disturbed[0])
            return
        # The last attempt is alone, so that a trial that takes its host down fails no other.
        for again in (
            [Batch([due]) for due in trials] if attempt + 1 == MOST_RETRIES else self._batches(trials)
        ):
            self._measure(again, attempt + 1)

    def _earlier_retries(self, due: DueTrial) -> int:
        lost = self._lost
        if not lost or (lost["case"], lost["repetition"]) != (due.case.name, due.repetition):
            return 0
        return (lost.get("retries") or 0) + 1

    def _placement(self, case: Case) -> Placement:
        plan, hosts = self._plan, self._hosts
        backend = plan.backend_of(case)
        return Placement(
            [hosts[name] for name in plan.senders],
            [hosts[name] for name in plan.receivers_of(case)],
            hosts[backend] if backend else None,
            hosts[plan.proxy] if plan.proxy else None,
        )

    def _store(self, due: DueTrial, trial: Trial) -> None:
        row = trial.row
        self._log.add(self._writer.add(trial), trial.histograms)
        if row["status"] == "failed":
            self._progress.say(f"{due.case.name}: failed: {row['reason']}")

    def _warnings(self, retries: int) -> list[Finding]:
        warnings = [
            warning(
                code="host_changed",
                cause=f"host {name} has been rebooted or replaced since the run began",
                remedy="Start a new run if its kernel or settings changed.",
            )
            for name, kernel in self._writer.manifest.get("kernels", {}).items()
            if (host := self._hosts.get(name)) and not host.absent and host.kernel_id != kernel
        ]
        if retries:
            cause = "a connection dropped during this trial, so it was run again"
            warnings.append(
                warning(code="retried", cause=cause, remedy="See `retries` in the run's manifest.")
            )
        return warnings

    def _tell_of_wait(self, host: str, holder: str) -> None:
        self._waited = True
        self._progress.say(f"Waiting for host {host}, which is in use by {holder}")
