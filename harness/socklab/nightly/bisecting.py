"""Bisects each new regression of a scenario with a [build], between the commits of its two nights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from socklab.analysis.cases import identities
from socklab.analysis.history.changepoints import ChangePoint
from socklab.analysis.history.series import DERIVED, Night, SeriesKey
from socklab.bisection.execute import Bisector
from socklab.bisection.result import Bisection
from socklab.bisection.task import keys_of, make_task
from socklab.errors import Error, StoreError
from socklab.nightly.definition import Definition
from socklab.nightly.jobs import Job
from socklab.results.trial import cell
from socklab.runner.plan import Plan
from socklab.runner.progress import progress_for_screen
from socklab.scenario import Case, Scenario
from socklab.store import StoredRun

FOLDER = "bisections"
"""Inside the history, where its runs are not taken for nights."""
_MOST_BISECTED = 5
"""Each takes minutes. When many cases regress at once, the first few tell why."""


class Blame(NamedTuple):
    lines: list[str]
    bisection: Bisection | None = None

    def to_json(self) -> dict[str, Any]:
        return {"bisection": self.bisection.to_json()} if self.bisection else {}


def bisect_regressions(
    alarms: Sequence[ChangePoint], jobs: Sequence[Job], definition: Definition
) -> dict[SeriesKey, Blame]:
    """A case is bisected once, by the metric whose change is known best. An error costs only its answer."""
    plans = {(job.name, job.hosts): job.plan for job in jobs}
    found: dict[SeriesKey, Blame] = {}
    seen = set()
    for point in sorted(
        (point for point in alarms if point.state == "new" and not point.series.key.edge), key=_uncertainty
    ):
        key = point.series.key
        plan, which = plans.get((key.scenario, key.hosts)), (key.scenario, key.hosts, point.series.case)
        cases = plan.scenario.cases() if plan else []
        case = next((case for case in cases if case.name == point.series.case and case.uses_build), None)
        if plan is None or case is None or which in seen:
            continue
        seen.add(which)
        try:
            if sum(bool(each.bisection) for each in found.values()) == _MOST_BISECTED:
                raise Error(f"one night bisects at most {_MOST_BISECTED} cases")
            result = _bisect(point, plan, case, definition)
            found[key] = Blame([f"{case.name}, bisected: {line}" for line in result.answer], result)
        except Error as problem:
            found[key] = Blame([f"{case.name} was not bisected: {problem}"])
    return found


def _uncertainty(point: ChangePoint) -> float:
    low, high = point.ratio.low, point.ratio.high
    return high / low if low and high and point.series.key.metric.name not in DERIVED else math.inf


def _bisect(point: ChangePoint, plan: Plan, case: Case, definition: Definition) -> Bisection:
    key = point.series.key
    if key.metric.name in DERIVED:
        raise Error(f"{key.metric.name} is no figure of a trial")
    good, bad = (_commit_of(night, key) for night in (point.night_before, point.night))
    if good == bad:
        raise Error("both nights measured the same commit, so the cause lies elsewhere")
    whole = plan.scenario
    # The precision only makes the time_budget valid, and a bisection does not use it.
    alone = Scenario(
        **keys_of(case), name=plan.name, budget=whole.budget, precision=1, time_budget=whole.time_budget
    )
    request = replace(
        plan.request,
        source=alone,
        settings={},
        out=definition.out / FOLDER,
        backend=plan.backend_of(case),
        proxy=plan.proxy if "proxy" in case.host_roles else None,
    )
    # A change that just raised the alarm would lie on the threshold, where no number of rounds decides.
    task = make_task(request, good, bad, key.metric.name, definition.effect / 2)
    return Bisector(task, progress_for_screen()).run()


def _commit_of(night: Night, key: SeriesKey) -> str:
    run = StoredRun.open(night.folder)
    known = identities(run.manifest["cases"])
    for row in run.rows:
        if known.get(row["case"]) == (key.case_id, key.occurrence) and (commit := cell(row, "build_commit")):
            return str(commit)
    raise StoreError(f"{night.folder} does not say which commit it measured")
