"""What a bisection is to do: checked before anything runs, and stored so that it can be resumed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from socklab.analysis.compare.run_comparison import smallest_effect
from socklab.bisection.commits import Commits
from socklab.errors import InputError
from socklab.results import metrics
from socklab.results.metrics import Metric
from socklab.runner.permission import require_secrets
from socklab.runner.plan import Plan, Request, make_plan
from socklab.scenario import Case, Scenario
from socklab.scenario.budget import parse_budgets
from socklab.scenario.loading import load_scenario
from socklab.store.folder import FORMAT
from socklab.workloads import headline_metrics

REVISION = "build.revision"
TASK_FILE = "task.json"
DEFAULT_EFFECT = 0.02


@dataclass(frozen=True)
class Target:
    """One case of the scenario, and the metric by which its commits are judged."""

    plan: Plan
    case: Case
    metric: Metric

    @property
    def name(self) -> str:
        return self.case.name

    def scenario(self, commits: Sequence[str], baseline: str, fewest_rounds: int) -> Scenario:
        """The case alone, at each of the commits."""
        keys = keys_of(self.case)
        keys["repetitions"] = max(fewest_rounds, keys.get("repetitions", 0))
        whole = self.plan.scenario
        # This bound says which error replies are harmless. The others would judge a step as a gate does.
        budget = {name: text for name, text in (whole.budget or {}).items() if name == "errors"}
        return Scenario(
            **keys,
            name=self.plan.name,
            sweep={REVISION: list(commits)},
            baseline={REVISION: baseline},
            budget=budget or None,
            seed=whole.seed,
            reconnect_timeout=whole.reconnect_timeout,
        )


def keys_of(case: Case) -> dict[str, Any]:
    """Those that act on the case, with its secrets as they were typed."""

    def restored(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: restored(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(restored, value))
        return case.secrets.restore(value) if isinstance(value, str) else value

    return {key: restored(value) for key, value in case.given.items() if key not in case.idle}


@dataclass(frozen=True)
class Task:
    """`good` and `bad` are full hashes. `folder` is that of the bisection to resume."""

    plan: Plan
    commits: Commits
    good: str
    bad: str
    targets: list[Target]
    effect: float
    folder: Path | None
    uncommitted: bool
    """Whether the bad commit was given as the current one, while the working tree differed from it."""

    @property
    def time_budget(self) -> str:
        """Of each run."""
        return str(self.plan.scenario.value("time_budget"))

    def to_json(self) -> dict[str, Any]:
        manifest, chosen = self.plan.manifest(), [target.metric.name for target in self.targets]
        return {
            "format": FORMAT,
            "good": self.good,
            "bad": self.bad,
            "metrics": chosen,
            "effect": self.effect,
            "uncommitted": self.uncommitted,
            "scenario": manifest["scenario"],
            "placement": manifest["placement"],
            "tags": manifest["tags"],
            "inventory": manifest["inventory"],
        }


def make_task(
    request: Request, good: str | None, bad: str | None, metric: str | None, effect: float | str | None
) -> Task:
    """Raises InputError for whatever can be found without reaching a host."""
    if request.resume is None:
        return _fresh(request, good, bad, metric, effect)
    folder = Path(request.resume)
    if (folder.parent / TASK_FILE).is_file():  # one of its runs
        folder = folder.parent
    try:
        stored = json.loads((folder / TASK_FILE).read_bytes())
        scenario, placement = Scenario(**stored["scenario"]), stored["placement"]
        completed = replace(
            request,
            source=request.source or scenario,
            settings={**request.settings, "name": scenario.name},
            inventory=request.inventory or stored["inventory"],
            senders=request.senders or placement["senders"],
            receivers=request.receivers or placement["receivers"],
            backend=request.backend or placement["backend"],
            proxy=request.proxy or placement.get("proxy"),
            tags={**stored["tags"], **request.tags},
            out=folder,
        )
        good, bad = good or stored["good"], bad or stored["bad"]
        uncommitted = stored["uncommitted"]
        effect = stored["effect"] if effect is None else effect
        metric = metric or (stored["metrics"][0] if len(set(stored["metrics"])) == 1 else None)
    except (OSError, ValueError, KeyError, TypeError, IndexError) as problem:
        raise InputError(
            f"{folder}: is not a bisection that can be resumed ({problem}); "
            "give a folder that `socklab bisect` made"
        ) from None
    task = replace(_fresh(completed, good, bad, metric, effect), folder=folder, uncommitted=uncommitted)
    asked = json.loads(json.dumps(task.to_json())) | {"inventory": stored["inventory"]}
    if what := next((key for key in asked if asked[key] != stored.get(key)), None):
        raise InputError(
            f"{folder}: was started with another value of `{what}`, and a bisection cannot mix them; "
            "give --resume alone, or start a new one"
        )
    return task


def _fresh(
    request: Request, good: str | None, bad: str | None, metric: str | None, effect: float | str | None
) -> Task:
    if not (good and bad):
        raise InputError("give a scenario and two commits, as in `socklab bisect api.toml v1.2 HEAD`")
    smallest = smallest_effect(DEFAULT_EFFECT if effect is None else effect)
    if not smallest:
        raise InputError('effect: no measurement can show that nothing changed at all; give one such as "1%"')
    if REVISION in request.settings:
        raise InputError(f"{REVISION} is what a bisection varies; do not set it")
    scenario = _load(request)
    require_secrets(scenario.cases(), resuming=request.resume is not None)
    if scenario.search:
        raise InputError("a scenario with a [search] cannot be bisected; set a `rate` in its place")
    cases = _distinct_cases(scenario)
    repos = {case.build.repo for case in cases if case.build}
    if len(repos) != 1:
        raise InputError("a bisection needs a [build], and of one repository; see docs/bisecting.md")
    commits = Commits(repos.pop())
    plan = make_plan(replace(request, source=scenario, settings={}, resume=None))
    targets = [Target(plan, case, _metric_of(case, scenario, metric)) for case in cases]
    ends = commits.ends(good, bad)
    uncommitted = "commands" in request.allow and commits.lacks_local_changes(bad)
    return Task(plan, commits, *ends, targets, smallest, None, uncommitted)


def _distinct_cases(scenario: Scenario) -> list[Case]:
    """Those that use a build, without their revision. The cases of a gate then become one."""
    found: dict[str, Case] = {}
    for case in (case for case in scenario.cases() if case.uses_build):
        given, point = ({k: v for k, v in keys.items() if k != REVISION} for keys in (case.given, case.point))
        found.setdefault(repr(sorted(given.items())), replace(case, given=given, point=point))
    return list(found.values())


def _load(request: Request) -> Scenario:
    try:
        return load_scenario(request.source, request.settings)
    except InputError as problem:
        # A `time_budget` is refused unless the scenario adds rounds, which a bisection always does.
        try:
            return load_scenario(request.source, {"precision": DEFAULT_EFFECT, **request.settings})
        except InputError:
            raise problem from None


def _metric_of(case: Case, scenario: Scenario, name: str | None) -> Metric:
    """The one that is named, or that a gate compares with the baseline, or else the first of the headline."""
    if name is not None:
        return metrics.metric(name, scenario.client_metrics)
    bounds = parse_budgets(scenario.budget or {}, scenario.client_metrics)
    own = [each.metric for each in case.client.printed] if case.client else headline_metrics(case.workload)
    return next((bound.definition for bound in bounds if bound.relative), own[0])
