"""Runs of two cases that are identical, or differ by a planted slowdown, and a count of their verdicts."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import socklab
from bench.result import Result, judge
from socklab.analysis.compare.changes import Change

RUNS = 20


@dataclass(frozen=True)
class Twins:
    """What is kept of a run after its folder is gone."""

    changes: dict[str, Change]
    wall_s: float
    slices: float
    precise: bool


def run_twins(
    second: dict | None = None, effect: str = "5%", metrics: list | None = None, **settings
) -> Twins:
    """Without `metrics`, the intervals are those that `socklab compare` prints by default."""
    cases = [{"label": "a"}, {"label": "b", **(second or {})}]
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        run = socklab.run(case=cases, progress=False, **settings | {"out": out})
        wall_s = time.perf_counter() - began
        return Twins(
            {
                change.metric: change
                for change in socklab.compare(run, metrics=metrics, effect=effect).changes
            },
            wall_s,
            run.trials["slices"].median(),
            bool((run.manifest.get("precision") or {}).get("reached")),
        )


def half_width(name: str, runs: Sequence[Twins], metric: str, target: str) -> Result:
    changes = [run.changes[metric] for run in runs]
    widths = [100 * (math.sqrt(c.ci_high / c.ci_low) - 1) if c.ci_low else math.inf for c in changes]
    slices = sorted(run.slices for run in runs)[len(runs) // 2]
    return judge(
        f"{name}: half-width of the {metric} ratio, %", widths, target, f"{slices:.0f} slices a trial"
    )


def verdict_count(name: str, runs: Sequence[Twins], metric: str, verdict: str, least: int) -> Result:
    verdicts = Counter(run.changes[metric].verdict for run in runs)
    detail = ", ".join(f"{count} {each}" for each, count in verdicts.most_common())
    return out_of_runs(f"{name}: {metric} is `{verdict}`", verdicts[verdict], least, detail)


def out_of_runs(name: str, count: int, least: int, detail: str = "") -> Result:
    return Result(f"{name}, in {RUNS} runs", count, f">= {least}", count >= least, detail=detail)


def identical(name: str, runs: Sequence[Twins]) -> Iterator[Result]:
    yield half_width(name, runs, "rtt_p50", "<= 1")
    yield half_width(name, runs, "rtt_p99", "<= 3")
    yield verdict_count(name, runs, "rtt_p50", "same", 19)
    medians = [run.changes["rtt_p50"] for run in runs]
    holding = sum(bool(change.ci_low) and change.ci_low <= 1 <= change.ci_high for change in medians)
    yield out_of_runs(f"{name}: the interval of rtt_p50 holds 1", holding, 18)
