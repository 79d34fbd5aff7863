"""What a long history costs: the nightly index and `socklab report`, each in a process of its own."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.result import Result, interleave, ratio
from planted import nights_of, store_history

# VmHWM is the peak of this process alone. getrusage would also count what the parent held when it forked.
_COMMAND = """
import atexit, pathlib, time
import socklab.nightly.site
from socklab.cli import main
began = time.perf_counter()
peak = lambda: pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
atexit.register(lambda: pathlib.Path("cost").write_text(f"{time.perf_counter() - began} {peak()}"))
main()
"""


class _Cost(NamedTuple):
    seconds: float
    after_imports: float
    gigabytes: float


def measure(nights: int = 365, cases: int = 50, rounds: int = 7) -> list[Result]:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        figures = nights_of(np.random.default_rng(1), 2 * nights, cases)
        figures[nights // 2 :, ::5] *= 1.2
        runs = store_history(root / "all", figures, lambda night: {"tags": {"commit": f"{night:07x}"}})
        (root / "planted.toml").write_text('workload = "pingpong"')
        year = _index(root, runs[:nights])
        growth = interleave(
            {
                "long": lambda: _index(root, runs).after_imports,
                "short": lambda: _index(root, runs[: nights // 5]).after_imports,
            },
            rounds,
        )
        report = _cost(root, "report", str(nights), "-o", "report.html")
    results = []
    for what, cost in (("nightly index", year), ("report", report)):
        size = f"{what} over {nights} nights of {cases} cases"
        results.append(Result(f"{size}, seconds", cost.seconds, "< 30", cost.seconds < 30))
        results.append(Result(f"{size}, GB", cost.gigabytes, "< 1", cost.gigabytes < 1))
    return [*results, ratio("cost of ten times the history", *growth.values(), "<= 12", "s")]


def _index(root: Path, runs: list[Path]) -> _Cost:
    out = root / str(len(runs))
    if not out.exists():
        out.mkdir()
        for run in runs:
            (out / run.name).symlink_to(run)
    (root / "nightly.toml").write_text(f'out = "{out.name}"\nscenarios = ["planted.toml"]')
    return _cost(root, "nightly", "nightly.toml", "--report-only")


def _cost(root: Path, *words: str) -> _Cost:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _COMMAND, *words], cwd=root, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode not in (0, 1) or done.stderr:  # 1 is the planted regression
        raise RuntimeError(f"socklab {words[0]} failed: {done.stderr}")
    after_imports, peak_kib = map(float, (root / "cost").read_text().split())
    return _Cost(seconds, after_imports, peak_kib * 1024 / 1e9)
