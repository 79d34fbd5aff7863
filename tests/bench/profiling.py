"""Whether a profile adds up to the measured CPU time, and what it costs."""

import functools
import os

from bench import ours
from bench.result import Result, interleave, ratio
from lab import servers

COUNT = int(os.environ.get("BENCH_COUNT", "20"))


def measure() -> list[Result]:
    shapes = {
        "pingpong": {},
        "stream": {"workload": "stream"},
        "redis": {
            "workload": "rpc",
            "flows": 16,
            "server": {"protocol": "redis", "command": servers.redis()},
        },
    }
    return [result for name, settings in shapes.items() for result in _of_shape(name, settings)]


def _of_shape(name, settings):
    profiled = []

    def thousands_per_s(profile):
        trial = ours.trial(duration="500ms", profile=profile, **settings)
        profiled.extend([trial] if profile else [])
        return trial.row["messages_per_s"] / 1e3

    contenders = {profile: functools.partial(thousands_per_s, profile) for profile in (True, False)}
    rates = interleave(contenders, 2 * COUNT)
    yield ratio(f"{name} rate, with a profile / without", *rates.values(), ">= 0.97", "k/s")
    for role in ("sender", "receiver"):
        seen_ns = sum(row["ns"] for trial in profiled for row in trial.stacks if row["role"] == role)
        share = seen_ns / sum(trial.row[f"{role}_cpu_ns"] for trial in profiled)
        yield Result(f"{name} {role}, profile / CPU time", share, "0.9 to 1.1", 0.9 <= share <= 1.1)
