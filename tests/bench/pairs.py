"""How finely the pairs of slices tell two cases of default `pingpong` apart. BENCH_COUNT is the runs."""

import math
import os
import statistics
from collections.abc import Iterator

from bench.result import Result
from bench.twins import RUNS, half_width, run_twins

COUNT = int(os.environ.get("BENCH_COUNT", RUNS))
TARGETS = {"rtt_p50": 0.004, "rtt_p99": 0.03}
HALF_WIDTHS = 3
"""The size of the planted slowdown."""


def nine_in_ten(name: str, passed: list[bool], detail: str = "") -> Result:
    least = math.ceil(0.9 * len(passed))
    return Result(
        f"{name}, in {len(passed)} runs", sum(passed), f">= {least}", sum(passed) >= least, detail=detail
    )


def measure() -> Iterator[Result]:
    alike, slower = [], {metric: [] for metric in TARGETS}
    for _ in range(COUNT):
        alike.append(run_twins())
        for metric, target in TARGETS.items():
            # The machine drifts, so the work is sized by the latest round trips.
            work_ns = round(HALF_WIDTHS * target * alike[-1].changes[metric].against_value)
            run = run_twins({"work": f"{work_ns}ns"}, effect=f"{100 * target:g}%")
            slower[metric].append(run.changes[metric])
    for metric, target in TARGETS.items():
        yield half_width("identical cases", alike, metric, f"<= {100 * target:g}")
        changes = [run.changes[metric] for run in alike]
        holding = [bool(each.ci_low) and each.ci_low <= 1 <= each.ci_high for each in changes]
        yield nine_in_ten(f"identical cases: the interval of {metric} holds 1", holding)
        found = statistics.median(each.ratio for each in slower[metric]) - 1
        name = f"{HALF_WIDTHS * target:.1%} of work: {metric} is `worse`"
        yield nine_in_ten(
            name, [each.verdict == "worse" for each in slower[metric]], f"measured as {found:.1%}"
        )
