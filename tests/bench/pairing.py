"""How finely default settings tell two cases of each workload apart.

BENCH_COUNT is the number of runs, and BENCH_ROWS a regular expression that chooses rows by their names.
"""

import contextlib
import math
import os
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from bench.result import Result
from bench.twins import RUNS, Twins, half_width, run_twins
from lab import Lab, servers
from socklab.results.metrics import metric

COUNT = int(os.environ.get("BENCH_COUNT", RUNS))
HALF_WIDTHS = 3
"""The size of the planted slowdown."""
MOST_WALL = 1.25


@dataclass(frozen=True)
class Row:
    settings: dict
    metric: str
    target: float
    second: dict = field(default_factory=dict)
    """A setting that makes no difference, in a network namespace of its own."""

    @property
    def column(self) -> str:
        return metric(self.metric).column

    def run(self, work_ns: int = 0, **settings) -> Twins:
        role = "receiver" if self.metric.startswith("rtt") else "sender"  # a sender's is in no round trip
        second = self.second | ({role: {"work": f"{work_ns}ns"}} if work_ns else {})
        return run_twins(second, f"{100 * self.target:g}%", **self.settings | settings)

    def cycle_ns(self, run: Twins) -> float:
        """The time to which the work on a message adds. The sender limits a stream and a flood."""
        figure = run.changes[self.metric].against_value
        if self.metric == "goodput":
            return 65536 * 8e9 / figure
        return 1e9 * self.settings.get("threads", 1) / figure if self.metric == "messages_per_s" else figure


def rows() -> dict[str, Row]:
    def serving(protocol: str, command: str) -> Row:
        server = {"protocol": protocol, "command": command}
        return Row({"workload": "rpc", "server": server, "allow": ["commands"]}, "messages_per_s", 0.015)

    ttl = {"sysctl": {"net.ipv4.ip_default_ttl": 65}}
    return {
        "pingpong, p50": Row({"workload": "pingpong"}, "rtt_p50", 0.004),
        "pingpong, p99": Row({"workload": "pingpong"}, "rtt_p99", 0.03),
        "stream with CUBIC": Row({"workload": "stream", "congestion": "cubic"}, "goodput", 0.02),
        "stream with BBR": Row({"workload": "stream", "congestion": "bbr"}, "goodput", 0.05),
        "rpc with two threads": Row({"workload": "rpc", "threads": 2}, "messages_per_s", 0.03),
        "flood": Row({"workload": "flood"}, "messages_per_s", 0.03),
        "one sysctl": Row({"workload": "pingpong", "allow": ["settings"]}, "rtt_p50", 0.03, ttl),
        "nginx": serving("http", servers.nginx()),
        "Redis": serving("redis", servers.redis()),
    }


def is_chosen(name: str) -> bool:
    return bool(re.search(os.environ.get("BENCH_ROWS", ""), name))


def nine_in_ten(name: str, passed: list[bool], detail: str = "") -> Result:
    count, least = sum(passed), math.ceil(0.9 * len(passed))
    return Result(f"{name}, in {len(passed)} runs", count, f">= {least}", count >= least, detail=detail)


def results(name: str, row: Row) -> Iterator[Result]:
    alike, slower, planted = [], [], HALF_WIDTHS * row.target
    for _ in range(COUNT):
        alike.append(row.run())
        # The machine drifts, so the work is sized by the latest run.
        slower.append(row.run(round(planted * row.cycle_ns(alike[-1]))).changes[row.metric])
    yield half_width(name, alike, row.metric, f"<= {100 * row.target:g}")
    changes = [run.changes[row.metric] for run in alike]
    yield nine_in_ten(
        f"{name}: the interval holds 1", [bool(it.ci_low) and it.ci_low <= 1 <= it.ci_high for it in changes]
    )
    found = statistics.median(max(each.ratio, 1 / each.ratio) for each in slower) - 1
    worse = [each.verdict == "worse" for each in slower]
    yield nine_in_ten(f"{name}: {planted:.1%} of work is `worse`", worse, f"measured as {found:.1%}")
    wall_s, unbroken_s = statistics.median(run.wall_s for run in alike), row.run(slice=False).wall_s
    wall, detail = wall_s / unbroken_s, f"{wall_s:.1f} against {unbroken_s:.1f} s"
    yield Result(
        f"{name}: wall time over unbroken", wall, f"<= {MOST_WALL}", wall <= MOST_WALL, detail=detail
    )


def measure() -> Iterator[Result]:
    for name, row in rows().items():
        if is_chosen(name):
            with Lab() if row.second else contextlib.nullcontext():
                yield from results(name, row)
