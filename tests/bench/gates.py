"""Is a budget 2% away from the truth decided rightly, and soon? Real runs of TCP `pingpong`."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator

import socklab
from bench.result import Result, judge
from socklab.analysis.compare.budgets import check_run
from socklab.store import StoredRun

RUNS = int(os.environ.get("BENCH_COUNT", "20"))
AWAY = 1.02
# The receiver of both cases works, so that the machine's drift is a small part of the true ratio.
WORK_NS, PLANTED_NS = 200_000, 20_000


def measure() -> Iterator[Result]:
    yield from either_side("identical cases", [{}, {}], 1)
    with tempfile.TemporaryDirectory() as out:
        trials = socklab.run(work=f"{WORK_NS}ns", repetitions=3, out=out, progress=False).trials
    truth = 1 + PLANTED_NS / trials["rtt_p50_ns"].astype(float).median()
    works = [{"work": f"{work_ns}ns"} for work_ns in (WORK_NS, WORK_NS + PLANTED_NS)]
    yield from either_side(f"{truth - 1:.1%} more work", works, truth)


def either_side(name: str, settings: list[dict], truth: float) -> Iterator[Result]:
    cases = [{"label": label, **own} for label, own in zip("ab", settings, strict=True)]
    for side, limit, right in (("above", truth * AWAY, "met"), ("below", truth / AWAY, "broken")):
        runs = [gate(cases, limit) for _ in range(RUNS)]
        outcomes, least = Counter(outcome for outcome, _ in runs), RUNS - RUNS // 20
        detail = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
        title, count = f"{name}, a budget 2% {side} the truth", outcomes[right]
        yield Result(
            f"{title}: `{right}`, in {RUNS} runs", count, f">= {least}", count >= least, detail=detail
        )
        yield judge(f"{title}: wall time, s", [wall_s for _, wall_s in runs], "<= 30")


def gate(cases: list[dict], limit: float) -> tuple[str, float]:
    """The outcome of the stored run, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        run = socklab.run(case=cases, budget={"rtt_p50": f"< {limit:.5f}x baseline"}, out=out, progress=False)
        wall_s = time.perf_counter() - began
        (check,) = check_run(StoredRun.open(run.folder))
        return check.outcome, wall_s
