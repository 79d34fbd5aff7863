"""Does a sweep of one sysctl get a verdict? Its two values cost the same, and every turn switches them."""

import contextlib
import os
from collections.abc import Iterator

from bench.result import Result, interleave, ratio
from bench.twins import Twins, half_width, run_twins
from lab import Lab

NAME = "a sweep of one sysctl"
RUNS = int(os.environ.get("BENCH_COUNT", "20"))


@contextlib.contextmanager
def own_namespace() -> Iterator[None]:
    """Within it, the host `local` is a new network namespace."""
    with Lab():
        yield


def run_sweep(second: dict | None = None, **settings) -> Twins:
    """As `run_twins`, within `own_namespace`. The first case has the host's TTL, and the second another."""
    swept = {"sysctl": {"net.ipv4.ip_default_ttl": 65}}
    return run_twins(swept | (second or {}), allow=["settings"], **settings)


def measure() -> Iterator[Result]:
    with own_namespace():
        runs = [run_sweep() for _ in range(RUNS)]
        walls = interleave(
            {"sliced": lambda: run_sweep().wall_s, "unbroken": lambda: run_sweep(slice=False).wall_s},
            rounds=min(RUNS, 3),
        )
    yield half_width(NAME, runs, "rtt_p50", "<= 3")
    changes = [run.changes["rtt_p50"] for run in runs]
    holding = sum(bool(change.ci_low) and change.ci_low <= 1 <= change.ci_high for change in changes)
    least = RUNS * 18 // 20
    yield Result(f"{NAME}: the interval holds 1, in {RUNS} runs", holding, f">= {least}", holding >= least)
    yield ratio(
        f"{NAME}: wall time over that with slice = false", walls["sliced"], walls["unbroken"], "<= 1.25", "s"
    )
