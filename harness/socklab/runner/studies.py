"""Plans every shipped scenario that has a `[study]`, and finds out which of them the hosts support."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from socklab.errors import InputError
from socklab.runner.execute import Runner
from socklab.runner.plan import Plan, Request, make_plan
from socklab.runner.progress import Progress
from socklab.runner.schedule import DueTrial
from socklab.runner.trial_log import TrialLog
from socklab.scenario import Case
from socklab.scenario.loading import load_scenario, shipped
from socklab.scenario.toml_files import read_toml
from socklab.store.stored import StoredRun

_BRIEFLY = {"duration": "20ms", "warmup": 0}


def study_plans(request: Request) -> list[Plan]:
    """A study of one host runs on the receiver, and only those that have a backend get its host."""
    if request.resume is not None:
        raise InputError("--resume continues one run; leave out `studies`, and name the folder of that run")
    plans = []
    for name, file in shipped().items():
        if "study" not in read_toml(file):
            continue
        scenario, own = load_scenario(name, request.settings), replace(request, source=name)
        if (scenario.study or {}).get("one_host"):
            host = request.receivers or request.senders
            own = replace(own, senders=host, receivers=host)
        if not any("backend" in case.roles for case in scenario.cases()):
            own = replace(own, backend=None)
        plans.append(make_plan(own))
    return plans


def trial_count(plan: Plan) -> int:
    return sum(case.repetitions for case in plan.scenario.cases())


def why_unsupported(plan: Plan, progress: Progress) -> str | None:
    """None if the hosts can compare one published row with its baseline. Only a trial can tell."""
    settings = {key: value for key, value in plan.request.settings.items() if key != "count"} | _BRIEFLY
    with tempfile.TemporaryDirectory(prefix="socklab-") as out:
        brief = make_plan(replace(plan.request, settings=settings, out=out))
        log = TrialLog(keep_rows=False, delays=set())
        probe = _Probe(brief.scenario.cases(), log)
        folder = Runner(brief, progress, schedule=(probe, log)).run()
        if probe.supported:
            return None
        return next(
            str(row["reason"]) for row in StoredRun.open(folder).rows if row["status"] == "unsupported"
        )


class _Probe:
    """A schedule that ends with the first published row that is supported, and whose baseline is."""

    def __init__(self, cases: Sequence[Case], log: TrialLog) -> None:
        self.supported = False
        self._log, self._by_name = log, {case.name: case for case in cases}
        published = [case for case in cases if case.reference] or cases
        self._rows = [case for case in published if not case.is_baseline] or published

    def rounds(self) -> Iterator[list[DueTrial]]:
        for row in self._rows:
            for case in (row, self._by_name[row.baseline or row.name]):
                if self._log.wants(case, 0):
                    yield [DueTrial(case, 0, {"order": 0})]
                if case.name in self._log.unsupported:
                    break
            else:
                self.supported = True
                return

    def remaining(self) -> int:
        return 1

    def manifest_keys(self) -> dict[str, Any]:
        return {}


class PartProgress(Progress):
    """Shows the trials of one run as a part of those of several."""

    def __init__(self, whole: Progress, name: str, before: int, after: int, seconds_after: float) -> None:
        self._whole, self._name = whole, name
        self._before, self._after, self._seconds_after = before, after, seconds_after

    def advance(self, done: float, total: int, seconds_left: float | None, case: str) -> None:
        left = None if seconds_left is None else seconds_left + self._seconds_after
        total += self._before + self._after
        self._whole.advance(self._before + done, total, left, f"{self._name}: {case}")

    def say(self, text: str) -> None:
        self._whole.say(text)

    def close(self) -> None:
        self._whole.close()


class OnlyWords(Progress):
    """Passes on what a run says, such as that it waits for a host, and draws no bar."""

    def __init__(self, whole: Progress) -> None:
        self._whole = whole

    def say(self, text: str) -> None:
        self._whole.say(text)


def progress_of(plans: Sequence[Plan], place: int, whole: Progress) -> Progress:
    before, after = plans[:place], plans[place + 1 :]
    seconds = sum((p.seconds_of(case) or 0) * case.repetitions for p in after for case in p.scenario.cases())
    counts = sum(map(trial_count, before)), sum(map(trial_count, after))
    return PartProgress(whole, plans[place].name, *counts, seconds)
