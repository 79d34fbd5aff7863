"""Are verdicts right on this machine, as it is? Real trials, with and without a planted slowdown."""

import statistics
import tempfile
from collections import Counter

import socklab
from bench.result import Result

SLOWDOWN = 1.3
TRIAL = {"workload": "pingpong", "wait": "spin", "duration": "40ms", "warmup": "10ms", "max_samples": 0}


def measure(runs: int = 20, repetitions: int = 7) -> list[Result]:
    alike, slower, ratios = Counter(), Counter(), []
    with tempfile.TemporaryDirectory() as out:

        def run(**second: str) -> socklab.Run:
            cases = [{"label": "a"}, {"label": "b", **second}]
            return socklab.run(case=cases, repetitions=repetitions, out=out, progress=False, **TRIAL)

        for _ in range(runs):
            twins = run()
            alike[socklab.compare(twins, metrics="rtt_p50").changes[0].verdict] += 1
            # The machine drifts, so the work is sized by the latest round trips.
            work_ns = round((SLOWDOWN - 1) * twins.trials["rtt_p50_ns"].median())
            (change,) = socklab.compare(run(work=f"{work_ns}ns"), metrics="rtt_p50").changes
            slower[change.verdict] += 1
            ratios.append(change.ratio)
    wrong, caught = (alike["better"] + alike["worse"]) * 20 / runs, slower["worse"] * 20 / runs
    detail = f"{_tally(slower)}; median ratio {statistics.median(ratios):.2f}"
    return [
        Result("identical cases called different, in 20", wrong, "<= 1", wrong <= 1, detail=_tally(alike)),
        Result("30% slowdown caught, in 20", caught, ">= 18", caught >= 18, detail=detail),
    ]


def _tally(verdicts: Counter[str]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
