"""How long the commands take that read a large run or a long history, each from start to exit."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.large_stores import large_run, long_history, next_night
from bench.result import Result

_ROUNDS = 3


def measure(sizes: int = 250, nights: int = 365) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        run = large_run(root / "large", sizes)
        history = long_history(root / "history", nights)[0].parent
        size = f"{4 * sizes:,} cases and {20 * sizes:,} trials"
        commands = {
            f"show, {size}": ["show", run],
            f"show --all, {size}": ["show", "--all", run],
            f"compare, one run of {size}": ["compare", run],
            f"compare, two runs of {size}": ["compare", run, next_night(run)],
            f"report, {size}": ["report", run, "-o", "report.html"],
            f"report, {nights} nights of 50 cases": ["report", history, "-o", "report.html"],
        }
        for what, words in commands.items():
            seconds = median(_seconds(root, words) for _ in range(_ROUNDS))
            yield Result(f"{what}: seconds", seconds, target="", met=True)


def _seconds(root: Path, words: list) -> float:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "socklab", *words], cwd=root, capture_output=True)
    seconds = time.perf_counter() - began
    if done.returncode not in (0, 1) or done.stderr or not done.stdout:  # 1 is for the planted failures
        raise RuntimeError(f"socklab {words[0]} failed: {done.stderr.decode()}")
    return seconds
