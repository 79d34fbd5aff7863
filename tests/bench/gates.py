"""Is a budget 2% away from the truth decided rightly, and soon? Real runs of TCP `pingpong`.

The last row is a pull request's gate on two builds. BENCH_ROWS chooses rows by their names.
"""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator

import socklab
from bench.result import Result, is_chosen, judge
from bench.twins import two_builds
from socklab.analysis.compare.budgets import check_run
from socklab.store import StoredRun

RUNS = int(os.environ.get("BENCH_COUNT", "20"))
AWAY = 1.02
# The receiver of both cases works, so that the machine's drift is a small part of the true ratio.
WORK_NS, PLANTED_NS = 200_000, 20_000


def measure() -> Iterator[Result]:
    if is_chosen("identical cases"):
        yield from either_side("identical cases", [{}, {}], 1)
    if is_chosen("more work"):
        yield from with_more_work()
    yield from of_builds("builds of which one works 40% longer", 70, "broken")


def with_more_work() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as out:
        trials = socklab.run(work=f"{WORK_NS}ns", repetitions=3, out=out, progress=False).trials
    truth = 1 + PLANTED_NS / trials["rtt_p50_ns"].astype(float).median()
    works = [{"work": f"{work_ns}ns"} for work_ns in (WORK_NS, WORK_NS + PLANTED_NS)]
    yield from either_side(f"{truth - 1:.1%} more work", works, truth)


def of_builds(name: str, work_us: int, right: str) -> Iterator[Result]:
    if not is_chosen(name):
        return
    with two_builds(work_us) as (settings, second):
        cases = [{"label": "main"}, {"label": "branch", **second}]
        runs = [gate(cases, 1.1, time_budget="30s", **settings) for _ in range(RUNS)]
    yield counted(f"{name}, a budget of 1.1 times", runs, right)


def counted(title: str, runs: list[tuple[str, float]], right: str) -> Result:
    outcomes, least = Counter(outcome for outcome, _ in runs), RUNS - RUNS // 20
    detail = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    count = outcomes[right]
    return Result(f"{title}: `{right}`, in {RUNS} runs", count, f">= {least}", count >= least, detail=detail)


def either_side(name: str, settings: list[dict], truth: float) -> Iterator[Result]:
    cases = [{"label": label, **own} for label, own in zip("ab", settings, strict=True)]
    for side, limit, right in (("above", truth * AWAY, "met"), ("below", truth / AWAY, "broken")):
        runs = [gate(cases, limit) for _ in range(RUNS)]
        title = f"{name}, a budget 2% {side} the truth"
        yield counted(title, runs, right)
        yield judge(f"{title}: wall time, s", [wall_s for _, wall_s in runs], "<= 30")


def gate(cases: list[dict], limit: float, **settings) -> tuple[str, float]:
    """The outcome of the stored run, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        run = socklab.run(
            case=cases, budget={"rtt_p50": f"< {limit:.5f}x baseline"}, out=out, progress=False, **settings
        )
        wall_s = time.perf_counter() - began
        (check,) = check_run(StoredRun.open(run.folder))
        return check.outcome, wall_s
