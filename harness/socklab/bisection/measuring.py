"""Answers each question of the search with one stored run, whose rounds go on until it is settled."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from socklab.analysis import bad_trials
from socklab.analysis.cases import Trials, by_case, rounds
from socklab.analysis.compare.contrasts import GAPS, BaselineContrast, Side
from socklab.analysis.compare.looks import alpha_of_look
from socklab.analysis.compare.verdicts import Ratio
from socklab.analysis.statistics import Rules
from socklab.bisection.search import Question
from socklab.bisection.task import REVISION, Target, Task
from socklab.errors import StoreError
from socklab.results.findings import codes_of
from socklab.results.manifest import Manifest
from socklab.results.trial import TrialRow
from socklab.runner.execute import Runner
from socklab.runner.plan import Plan, make_plan
from socklab.runner.progress import Progress
from socklab.runner.schedule import MAX_ROUNDS, DueTrial, one_round
from socklab.runner.trial_log import TrialLog
from socklab.settings.quantities import parse_time
from socklab.slices.policy import Controls
from socklab.store import StoredRun
from socklab.store.folder import read_manifest, run_folders

#: The tag that numbers the runs of a bisection.
STEP_TAG = "bisect_step"


class RunReading:
    """The trials of one run, judged as a budget is: by intervals that allow for a look after every round."""

    def __init__(self, run: StoredRun, names: Mapping[str, str], baseline: str, target: Target, task: Task):
        """`names` has the case of each commit, the oldest first."""
        self.run, self.names = run, names
        self._baseline, self._metric, self._task = baseline, target.metric, task
        cases = by_case(run.rows)
        self._trials: dict[str, Trials] = {commit: cases.get(name, []) for commit, name in names.items()}

    @cached_property
    def unusable(self) -> dict[str, str]:
        return {commit: why for commit in self.names if (why := self._why_unusable(commit))}

    def _why_unusable(self, commit: str) -> str | None:
        trials, oldest = self._trials[commit], next(iter(self._trials.values()))
        if not rounds(trials, self._metric):
            if any("build_failed" in codes_of(row) for row in trials):
                return f"it does not build: {trials[0]['reason']}"
            if stopped := [row for row in trials if row["status"] in ("failed", "unsupported")]:
                return f"it cannot be measured: {stopped[0]['reason']}"
            return f"its trials have no value for {self._metric.name}"
        # Such a commit looks quick, and the one that repairs it would be blamed.
        if self._metric.name not in ("errors", "misses") and bad_trials.serves_less(trials, oldest):
            return "more of its replies are errors or misses than those of the commit it is compared with"
        return None

    def ratio(self, old: str, new: str) -> Ratio:
        these = self._trials[new]
        if old != self._baseline:  # the figures that were measured beside these are the baseline's
            these = [cast(TrialRow, {**row, "baseline_figures": None}) for row in these]
        sides = Side(self.run, self.names[new], these), Side(self.run, self.names[old], self._trials[old])
        contrast = BaselineContrast(self._metric, *sides)
        alpha = alpha_of_look(contrast.evidence().count) / len(self._task.targets)
        ratio = contrast.judged(Rules(alpha, self._task.effect))
        # The search also takes one bound for an answer, and missing trials must not help that either.
        gaps = any(bad_trials.has_gaps(side.trials, self._metric) for side in sides)
        return replace(ratio, doubt=ratio.doubt or GAPS) if gaps and ratio.verdict != "worse" else ratio


class _UntilSettled:
    """The schedule of one question."""

    def __init__(self, plan: Plan, question: Question, target: Target, task: Task) -> None:
        source = target.metric.histogram
        self.log = TrialLog(keep_rows=True, delays=[source.delay] if source else [])
        self._plan, self._question, self._target, self._task = plan, question, target, task
        self._cases = plan.scenario.cases()
        self._rounds = self._cases[0].repetitions

    def reading(self, run: StoredRun) -> RunReading:
        names = {case.value(REVISION): case.name for case in self._cases}
        return RunReading(run, names, self._question.baseline, self._target, self._task)

    def rounds(self) -> Iterator[list[DueTrial]]:
        manifest: Manifest = self._plan.manifest()
        for repetition in range(MAX_ROUNDS):
            begun = any(repetition in done for done in self.log.done.values())  # when resuming
            if repetition and not begun and self._is_over(repetition, manifest):
                return
            self._rounds = max(self._rounds, repetition + 1)
            yield one_round(self._cases, self._plan.seed, repetition, self.log)

    def _is_over(self, rounds: int, manifest: Manifest) -> bool:
        reading = self.reading(self.log.before(rounds, manifest))
        if reading.unusable:
            # A trial can fail by accident, so a commit that builds gets a second one.
            last = (self.log.rows[reading.names[commit]][-1] for commit in reading.unusable)
            return rounds > 1 or any("build_failed" in codes_of(row) for row in last)
        if rounds < self._rounds:
            return False
        return self.log.wall_ns >= parse_time(self._task.time_budget) or self._question.is_settled(reading)

    def remaining(self) -> int:
        return sum(self.log.still_due(case, self._rounds) for case in self._cases)

    def manifest_keys(self) -> dict[str, Any]:
        prolonged = self._rounds > self._cases[0].repetitions
        return {"until_decided": {"time_budget": self._task.time_budget, "prolonged": prolonged}}


class Measurer:
    """The search depends only on its runs, so to resume is to search again and read those that are stored."""

    def __init__(self, task: Task, folder: Path, progress: Progress) -> None:
        self.runs: list[StoredRun] = []
        self._task, self._folder, self._progress = task, folder, progress
        self._stored = {read_manifest(run).get("tags", {}).get(STEP_TAG): run for run in run_folders(folder)}

    def measure(self, target: Target, controls: Controls, question: Question) -> RunReading:
        """With the target's `controls`, a commit that has passed the control of slices is spared it.

        One that has failed it takes it again, or one disturbance would leave every later step unsliced.
        """
        for name in [name for name, failure in controls.items() if failure]:
            del controls[name]
        step = str(len(self.runs) + 1)
        of_case = f" ({target.name})" if len(self._task.targets) > 1 else ""
        self._progress.say(f"Step {step}{of_case}: {question.purpose}")
        stored = self._stored.get(step)
        if stored and read_manifest(stored)["scenario"]["sweep"][REVISION] != list(question.commits):
            raise StoreError(
                f"{stored} measured other commits than step {step} needs. Remove it and the later runs from "
                f"{shlex.quote(str(self._folder))}, or start a new bisection."
            )
        request = replace(
            self._task.plan.request,
            source=target.scenario(question.commits, question.baseline, question.fewest_rounds),
            settings={},
            out=self._folder,
            tags={} if stored else {**self._task.plan.tags, STEP_TAG: step},
            resume=stored,
            # These may be meant for other cases of the scenario.
            backend=self._task.plan.backend if "backend" in target.case.roles else None,
            proxy=self._task.plan.proxy if "proxy" in target.case.host_roles else None,
        )
        plan = make_plan(request)
        schedule = _UntilSettled(plan, question, target, self._task)
        if not stored or read_manifest(stored)["state"] != "finished":
            stored = Runner(plan, self._progress, schedule=(schedule, schedule.log), controls=controls).run()
        self.runs.append(StoredRun.open(stored))
        return schedule.reading(self.runs[-1])
