"""Verdicts between real runs of default `pingpong`, each in a folder of its own. It takes seven minutes.

With BENCH_RUNS=DIR, the runs are kept in that folder. Those that are there already are not measured again.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import socklab
from bench.result import Result

PAIRS = 20
HISTORY = 5
BLOCK = 7  # so many plain runs share the slowed runs that are measured in their middle
SLOWDOWNS = {"doubled": 1.0, "slower": 0.3}


@contextlib.contextmanager
def busy_program() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as program:
        try:
            yield
        finally:
            program.kill()


def stored(out: Path, **settings) -> socklab.Run:
    for manifest in sorted(out.glob("*/manifest.json")):
        if (run := socklab.load(manifest.parent)).manifest["state"] == "finished":
            return run
    return socklab.run(workload="pingpong", out=out, progress=False, **settings)


def counted(name: str, found: Sequence[socklab.Comparison], verdicts: set[str], target: str) -> Result:
    count = sum(any(change.verdict in verdicts for change in each.changes) for each in found)
    spans = []
    for metric in ("rtt_p50", "rtt_p99"):
        ratios = [c.ratio for each in found for c in each.changes if c.metric == metric and c.ratio]
        spans += [f"{metric} ratios {min(ratios):.2f} to {max(ratios):.2f}"] if ratios else []
    sign, limit = target.split()
    met = count <= int(limit) if sign == "<=" else count >= int(limit)
    return Result(f"{name}, of {len(found)} comparisons", count, target, met, detail=", ".join(spans))


def judged(root: Path) -> Iterator[Result]:
    idle, slowed = [], {name: [] for name in SLOWDOWNS}
    for number in range(PAIRS + 1):
        idle.append(stored(root / f"idle-{number:02}"))
        if number % BLOCK == BLOCK // 2:
            rtt_ns = statistics.median(run.trials["rtt_p50_ns"].median() for run in idle[-(BLOCK // 2 + 1) :])
            for name, share in SLOWDOWNS.items():
                slowed[name].append(stored(root / f"{name}-{number:02}", work=f"{round(share * rtt_ns)}ns"))
    with busy_program():
        busy = [stored(root / f"busy-{number:02}") for number in range(PAIRS + 1)]

    alike = [socklab.compare(old, new) for runs in (idle, busy) for old, new in pairwise(runs)]
    yield counted("identical runs with no history that get a verdict", alike, {"better", "worse"}, "<= 2")
    doubled = [socklab.compare(idle[n], slowed["doubled"][n // BLOCK]) for n in range(PAIRS)]
    yield counted("a doubled round trip with no history is `worse`", doubled, {"worse"}, ">= 20")
    slower = [
        socklab.compare(
            idle[n], slowed["slower"][n // BLOCK], history=idle[max(n + 1 - HISTORY, 0) :][:HISTORY]
        )
        for n in range(PAIRS)
    ]
    yield counted("30% slower after five runs is `worse`", slower, {"worse"}, ">= 18")
    later = [
        socklab.compare(*idle[n : n + 2], history=idle[: n + 1][-HISTORY:]) for n in range(HISTORY - 1, PAIRS)
    ]
    yield counted("identical runs after five runs that get a verdict", later, {"better", "worse"}, "<= 2")


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from judged(Path(os.environ.get("BENCH_RUNS") or scratch))
