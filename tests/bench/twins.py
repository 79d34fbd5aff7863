"""Runs of two cases that are identical, or differ by a planted slowdown, and a count of their verdicts.

Its own rows have identical builds, clients, TLS cases and containers. BENCH_COUNT is the number of their
runs, and BENCH_ROWS chooses among them.
"""

import contextlib
import math
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import socklab
from bench.result import Result, is_chosen, judge
from lab import Lab, servers, tool
from lab.containers import Containers
from lab.repositories import Repository
from socklab.analysis.compare.changes import Change

RUNS = 20
BRIEFLY = {"duration": "200ms", "allow": "commands"}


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
            run.trials["slices"].median() if "slices" in run.trials else 1,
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


@contextlib.contextmanager
def two_builds(work_us: int = 50) -> Iterator[tuple[dict, dict]]:
    """The settings of a server from git, and of its next commit. The first spends 50 us on a request."""
    source = Path(servers.__file__).with_name("misbehaving.py").read_text()
    with tempfile.TemporaryDirectory() as folder:
        repo = Repository(Path(folder, "repo"))
        for each in (50, work_us):
            repo.commit(f"Work for {each} us", {"source": source.replace("= 50e-6", f"= {each}e-6")})
        build = {"repo": repo.path, "command": "cp source server.py", "revision": "HEAD~1"}
        command = f"{sys.executable} -I -S {{checkout}}/server.py Plain {{address}} {{port}}"
        with mock.patch.dict(os.environ, SOCKLAB_BUILD_CACHE=f"{folder}/cache"):
            server = {"protocol": "http", "command": command}
            yield {"build": build, "server": server, **BRIEFLY}, {"build.revision": "HEAD"}


def not_called_different(name: str, second: dict | None = None, **settings) -> Iterator[Result]:
    if not is_chosen(name):
        return
    runs = [run_twins(second, **settings) for _ in range(int(os.environ.get("BENCH_COUNT", RUNS)))]
    verdicts = [[change.verdict for change in run.changes.values()] for run in runs]
    called, most = (
        sum(bool({"better", "worse"} & {*each}) for each in verdicts),
        math.ceil((len(runs) - 1) / 20),
    )
    judged = all(change.ci_low for run in runs for change in run.changes.values()) and all(verdicts)
    counts = Counter(verdict for each in verdicts for verdict in each)
    detail = ", ".join(f"{count} {each}" for each, count in counts.most_common())
    title = f"{name}: `better` or `worse` in any metric, in {len(runs)} runs"
    yield Result(title, called, f"<= {most}", called <= most and judged, detail=detail)


def measure() -> Iterator[Result]:
    with two_builds() as (settings, second):
        yield from not_called_different("identical builds", second, repetitions=5, **settings)
    command = (
        f"{tool('redis-benchmark', 'redis-tools')} -h {{address}} -p {{port}} -c 4 -n 10000 -t set --csv"
    )
    metrics = {"rate": {"better": "higher", "regex": r'"SET","([\d.]+)'}}
    programs = {"client": {"command": command, "metrics": metrics}, "server": {"command": servers.redis()}}
    yield from not_called_different("identical clients", **programs, allow="commands")
    yield from not_called_different("identical cases with TLS", tls=True, **BRIEFLY)
    if is_chosen(name := "identical cases between containers"):
        with Lab() as lab, Containers(lab) as containers:
            containers.start("a")
            containers.start("b")
            # Slices through `exec` last 100 ms, and a trial needs four to be cut.
            yield from not_called_different(name, duration="400ms", repetitions=3, **lab.placement)
