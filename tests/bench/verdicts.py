"""Do verdicts decide on this machine, as it is? Real runs of TCP `pingpong`, with the default settings."""

import statistics
from collections.abc import Iterator

from bench.result import Result, interleave, judge, ratio
from bench.twins import RUNS, identical, run_twins, verdict_count

SLOWDOWN = 0.02
SHORT_DURATION = "100ms"


def measure() -> Iterator[Result]:
    alike, slower = [], []
    for _ in range(RUNS):
        alike.append(run_twins())
        # The machine drifts, so the work is sized by the latest round trips.
        work_ns = round(SLOWDOWN * alike[-1].changes["rtt_p50"].against_value)
        slower.append(run_twins({"work": f"{work_ns}ns"}, effect="1%"))
    yield from identical("identical cases", alike)
    found = statistics.median(run.changes["rtt_p50"].ratio for run in slower)
    yield verdict_count(f"2% of work, measured as {found - 1:.1%}", slower, "rtt_p50", "worse", 18)

    walls = interleave(
        {
            "sliced": lambda: run_twins().wall_s,
            "unbroken": lambda: run_twins(slice=False).wall_s,
        },
        rounds=3,
    )
    yield ratio("wall time over that with slice = false", walls["sliced"], walls["unbroken"], "<= 1.25", "s")

    runs = [run_twins(precision="1%", duration=SHORT_DURATION, time_budget="30s") for _ in range(RUNS)]
    times = [run.wall_s if run.precise else float("inf") for run in runs]
    yield judge(f"wall time to a precision of 1%, with trials of {SHORT_DURATION}, s", times, "<= 5")
